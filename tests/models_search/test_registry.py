import copy
import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ganforge.config.spec import Spec
from ganforge.errors import UserError
from models_search import shared_gan
from models_search.registry import build_discriminator, build_generator, measure, set_epoch
from tests.support import ROOT

USERS_MODEL = """
import torch
from torch import nn

class Generator(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.args = args
        self.conv = nn.Conv2d(args.latent_dim, args.depth, 1)

    def forward(self, z, epoch):
        return torch.full_like(self.conv(z[..., None, None]), epoch)

class Discriminator(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.old = nn.utils.spectral_norm(nn.Conv2d(32, 32, 3))
        self.new = nn.utils.parametrizations.spectral_norm(nn.Conv2d(32, 32, 3))
"""


def write(path, text=USERS_MODEL):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("models_search/mine.py", "mine"),
        ("models_search/dcgan.py", "dcgan"),
        ("my nets/a.py", "my nets/a.py"),
    ],
)
def test_a_users_model_is_found_by_name_or_path(path, name):
    write(path)
    generator = build_generator(Spec(gen_model=name, diff_aug="color", model_options={"depth": 5}))
    assert generator(torch.randn(2, 128)).shape == (2, 5, 1, 1)
    assert list(generator.state_dict()) == ["conv.weight", "conv.bias"]
    assert (generator.args.diff_aug, generator.args.gf_dim) == ("None", 64)


def test_a_users_forward_is_given_the_epoch():
    write("mine.py")
    generator = build_generator(Spec(gen_model="mine.py", model_options={"depth": 1}))
    z = torch.randn(1, 128)
    assert 1000 < generator(z).item() < math.inf
    set_epoch(generator, 3.5)
    assert generator(z).item() == 3


def test_inside_the_checkout_built_in_models_are_not_imported_twice(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert type(build_discriminator(Spec(df_dim=2))) is shared_gan.Discriminator
    by_path = Spec(dis_model="models_search/shared_gan.py", df_dim=2)
    assert type(build_discriminator(by_path)) is shared_gan.Discriminator
    with pytest.raises(UserError, match="--gen_model layers"):
        build_generator(Spec(gen_model="layers"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dcgn", "Did you mean dcgan?"),
        ("minee", "Did you mean mine?"),
        ("layers", "--gen_model layers is not a model"),
        ("absent.py", "no such file"),
        ("conv_dis", "defines no Generator"),
        ("mine", "reads args.depth.*--model_options"),
        ("number.py", "not an nn.Module"),
    ],
)
def test_a_model_that_cannot_be_built_says_why(name, message):
    write("models_search/mine.py")
    write("number.py", "def Generator(args): return 1")
    with pytest.raises(UserError, match=message):
        build_generator(Spec(gen_model=name))


@pytest.mark.parametrize(
    ("init_type", "gain", "std"),
    [
        ("normal", None, 0.02),
        ("normal", 0.5, 0.5),
        ("xavier_uniform", 2, 2 / math.sqrt(288)),
        ("kaiming", None, math.sqrt(2 / 288)),
        ("orth", 3, 3 / math.sqrt(288)),
        ("false", None, 1 / math.sqrt(3 * 288)),
    ],
)
def test_initialisation_reaches_the_weight_behind_any_spectral_norm(init_type, gain, std):
    write("mine.py")
    torch.manual_seed(0)
    common = {"init_type": init_type, "init_gain": gain}
    ours = build_discriminator(Spec(df_dim=32, d_spectral_norm=True, **common))
    users = build_discriminator(Spec(dis_model="mine.py", **common))
    for weight in (
        ours.block3.c1.weight_orig,
        users.old.weight_orig,
        users.new.parametrizations.weight.original,
    ):
        assert weight.std().item() == pytest.approx(std, rel=0.05)


def test_a_models_own_initialiser_overrides_the_flags():
    write("mine.py", USERS_MODEL + "\n    def initialize(self):\n        self.old.weight_orig.fill_(7)\n")
    assert build_discriminator(Spec(dis_model="mine.py")).old.weight_orig.eq(7).all()


def test_macs_count_convolutions_as_defined():
    generator = build_generator(Spec(gen_model="sngan", gf_dim=8, latent_dim=5))
    cells = sum(side**2 * 8 * 8 * (9 + 9 + 1) for side in (8, 16, 32))
    assert measure(generator, 5)[1] == 5 * 8 * 16 + cells + 32**2 * 8 * 3 * 9


def test_macs_count_attention():
    sizes = {"gf_dim": 16, "latent_dim": 5, "img_size": 8, "bottom_width": 8}
    generator = build_generator(Spec(gen_model="ViT_custom_rp", g_depth="1", **sizes))
    linears, attention = 64 * 16 * 16 * (3 + 1 + 4 + 4), 2 * 64 * 64 * 16
    assert measure(generator, 5)[1] == 5 * 64 * 16 + linears + attention + 64 * 16 * 3


def test_measuring_is_at_full_size_and_disturbs_nothing():
    generator = build_generator(Spec(gen_model="sngan", gf_dim=4, g_spectral_norm=True, grow_steps=(1, 2)))
    full_size = measure(generator, 128)
    set_epoch(generator, 1)
    generator.cell1.eval()
    before, rng = copy.deepcopy(generator), torch.get_rng_state()

    assert measure(generator, 128) == full_size
    assert torch.equal(torch.get_rng_state(), rng)
    torch.testing.assert_close(generator.state_dict(), before.state_dict(), atol=0, rtol=0)
    z = torch.randn(2, 128)
    assert torch.equal(generator(z), before(z))


def test_a_script_finds_built_in_models_and_layers_by_their_short_names():
    script = "import models_search.sngan as short, models_search.families.autogan.sngan as full\n"
    script += "from models_search.spectral import add_spectral_norm\nassert short is full"
    subprocess.run([sys.executable, "-c", script], check=True)
