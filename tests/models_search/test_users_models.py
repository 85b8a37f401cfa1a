"""Model files as people write them, in the folders where they keep them."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from ganforge.config.spec import Spec
from ganforge.errors import UserError
from models_search import layers
from models_search.registry import build_discriminator, build_generator
from tests.support import TINY

DCGAN = """
from torch import nn

class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.main = nn.Sequential(
            nn.ConvTranspose2d(100, 4, 8), nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 3, 4, 2, 1), nn.Tanh()
        )

    def forward(self, z):
        return self.main(z)
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture(autouse=True)
def _private_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_another_dcgan_is_explained_and_then_samples_and_trains_from_its_own_file(cli, tiny_images):
    write({"theirs.py": DCGAN})
    theirs = runpy.run_path("theirs.py")["Generator"]().eval()
    torch.save(theirs.state_dict(), "netG.pth")
    np.save("z.npy", z := np.random.default_rng(0).standard_normal((3, 100), np.float32))
    sample = ["sample", "--load_path", "netG.pth", "--latents", "z.npy", "--out", "x.npy", "--gen_model"]

    refusal = cli(*sample, "dcgan", status=2).err
    assert "main.0.weight" in refusal and ".py file as --gen_model" in refusal
    assert "Give --latent_dim 100" in cli(*sample, "theirs.py", status=2).err
    cli(*sample, "theirs.py", "--latent_dim", 100)
    expected = theirs(torch.from_numpy(z)[..., None, None]).detach()
    np.testing.assert_allclose(np.load("x.npy"), expected, atol=1e-6)
    flags = "--gen_model theirs.py --latent_dim 100 --channels 3 --max_iter 1 --init_from netG.pth"
    cli("train", *TINY, "--data_path", tiny_images, *flags.split())


def with_parameters(parameters):
    code = f"from torch import nn\ndef Generator({parameters}):\n    return nn.Linear(z_dim, width)"
    write({"mine.py": code})


@pytest.mark.parametrize(
    ("parameters", "options", "width"),
    [
        ("z_dim=100, width=5", None, 5),
        ("width=5, z_dim=1", {"width": 3}, 3),
        ("z_dim, width", {"width": 2}, 2),
    ],
)
def test_a_constructors_own_parameters_are_filled_by_name(parameters, options, width):
    with_parameters(parameters)
    built = build_generator(Spec(gen_model="mine.py", latent_dim=7, model_options=options))
    assert built.weight.shape == (width, 7)


@pytest.mark.parametrize("parameters", ["z_dim, width", "width, z_dim=1", "width, *, z_dim"])
def test_a_parameter_without_a_value_is_named(parameters):
    with_parameters(parameters)
    with pytest.raises(UserError, match=r"--model_options '\{width: VALUE\}'"):
        build_generator(Spec(gen_model="mine.py"))


def test_a_model_file_imports_its_neighbours_in_every_way():
    model = """
from torch import nn
import beside_it
from . import relative
from models_search.layers import THEIRS
from models_search.growth import Growing
from their_utils.sizes import ABOVE

def Generator(args):
    return nn.Linear(args.latent_dim, beside_it.N * relative.N * THEIRS * ABOVE)
"""
    folder = {"mine": model, "beside_it": "N = 2", "relative": "N = 3", "layers": "THEIRS = 5"}
    write({f"models_search/{name}.py": text for name, text in folder.items()})
    write({"their_utils/sizes.py": "ABOVE = 7"})
    assert build_generator(Spec(gen_model="mine")).out_features == 210
    assert sys.modules["models_search.layers"] is sys.modules["models_search"].layers is layers


CHECKOUT = {
    "models_search/__init__.py": "from models_search import shared_gan",
    "models_search/building_blocks_search.py": "WIDTH = 4",
    "models_search/shared_gan.py": "from models_search.building_blocks_search import WIDTH",
    "models_search/ViT_custom_rp.py": "from models_search.ViT_helper import absent",
    "models_search/mine.py": """
from torch import nn
from models_search.building_blocks_search import WIDTH

def Discriminator(args):
    return nn.Sequential(nn.Flatten(), nn.Linear(args.channels * 16 * 16, WIDTH), nn.Linear(WIDTH, 1))
""",
    **dict.fromkeys(["search.py", "datasets.py", "functions.py", "utils/__init__.py"], "raise SystemExit(9)"),
}
SCRIPT = """
import sys
import models_search.shared_gan as theirs
import ganforge
from ganforge.cli.parser import parse

ganforge.train(**parse("train", sys.argv[1:]).flags)
assert theirs.WIDTH == 4
"""


@pytest.mark.parametrize("start", [["-m", "ganforge", "train"], ["script.py"]])
def test_training_works_inside_an_autogan_checkout(tiny_images, start):
    write(CHECKOUT | {"script.py": SCRIPT})
    flags = f"--gen_model shared_gan --arch {'0 ' * 14} --dis_model mine --max_iter 1".split()
    command = [sys.executable, *start, *TINY, "--data_path", os.fspath(tiny_images), *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("shared_gan means ganforge's own network") == 1
    assert len(list(Path("logs").glob("*/Model/checkpoint.pth"))) == 1


def test_upstreams_names_mean_our_networks_only_in_its_checkouts():
    write({"models_search/ViT_custom_rp.py": "from torch.nn import Identity as Generator"})
    spec = Spec(gen_model="ViT_custom_rp", gf_dim=16, g_depth="1", img_size=4, bottom_width=4)
    assert type(build_generator(spec)) is torch.nn.Identity
    write({"models_search/ViT_helper.py": ""})
    assert type(build_generator(spec)).__module__ == "models_search.families.transgan.ViT_custom_rp"
    assert (
        type(build_generator(spec.replace(gen_model="models_search/ViT_custom_rp.py"))) is torch.nn.Identity
    )


@pytest.mark.parametrize(("build", "flag"), [(build_generator, "gf_dim"), (build_discriminator, "df_dim")])
def test_a_network_too_large_for_memory_names_its_flag(build, flag):
    spec = Spec(gen_model="sngan", dis_model="sngan", gf_dim=10**6, df_dim=10**6)
    with pytest.raises(UserError, match=rf"too large.* Lower --{flag} 1000000\.$"):
        build(spec)
    assert not any(
        parameter.is_meta for parameter in build(spec.replace(**{flag: 4, "latent_dim": 2048})).parameters()
    )
