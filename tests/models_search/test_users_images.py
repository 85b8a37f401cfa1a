"""Other tools' generators give N×C×H×W in [-1, 1], whatever they return."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import ganforge
from ganforge.compat.weights import load_weights
from ganforge.config.spec import Spec
from ganforge.errors import UserError
from models_search.registry import build_generator

MODEL = """
import torch
from torch import nn

class Generator(nn.Module):
    def __init__(self, nz=4):
        super().__init__()
        self.hidden, self.out = nn.Linear(nz, 6), nn.Linear(6, 64)

    def forward(self, z):
        x = self.out(self.hidden(z).sigmoid())
        return {}

def Discriminator():
    return nn.Sequential(nn.Linear(64, 1))
"""
THEIRS = "--load_path G.pth --gen_model theirs.py --latent_dim 4".split()
Z = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))


def theirs(ending, gain=1.0, bias=0.0):
    """Save a generator as another tool would, and return what its last layer gives for `Z`, as images."""
    Path("theirs.py").write_text(MODEL.format(ending))
    torch.manual_seed(0)
    network = runpy.run_path("theirs.py")["Generator"]().requires_grad_(False)
    network.out.weight *= gain
    network.out.bias.mul_(gain).add_(bias)
    torch.save(network.state_dict(), "G.pth")
    return network.out(network.hidden(Z).sigmoid()).view(5, 1, 8, 8)


def loaded(**flags):
    return ganforge.load_generator("G.pth", gen_model="theirs.py", latent_dim=4, device="cpu", **flags)


# 2 sigmoid(2x) - 1 is tanh(x).
@pytest.mark.parametrize(
    "ending",
    ["x.tanh()", "(2 * x).sigmoid()", "(x.tanh() + 1) / 2", "255 * nn.Sigmoid()(2 * x)", "x.tanh() / 2"],
)
@pytest.mark.parametrize(("gain", "bias"), [(4, 0), (1, 1.5), (0.001, 0)], ids=["plain", "bright", "blank"])
def test_a_bounded_generators_range_is_found_whatever_its_weights(ending, gain, bias):
    x = theirs(ending, gain, bias)
    torch.testing.assert_close(loaded()(Z), x.tanh())


@pytest.mark.parametrize("gain", [1.2, 0.01], ids=["overshooting", "untrained"])
def test_a_linear_generator_about_zero_is_left_as_it_is(gain):
    x = theirs("x", gain)
    torch.testing.assert_close(loaded()(Z), x)


@pytest.mark.parametrize(
    ("ending", "gain", "bias", "white"), [("x", 0.6, 0.5, 1), ("x", 150, 128, 255), ("x.relu()", 0.3, 0.5, 1)]
)
def test_another_unbounded_generator_is_asked_for_its_range(ending, gain, bias, white):
    x = theirs(ending, gain, bias)
    with pytest.raises(UserError, match=rf"--gen_range 0 {white}\."):
        loaded()
    torch.testing.assert_close(loaded(gen_range=(0, white))(Z), 2 * x / white - 1)


@pytest.mark.parametrize("shape", ["-1, 64", "-1, 8, 8", "-1, 8, 8, 1", "-1, 1, 64", "-1, 64, 1"])
def test_other_layouts_become_images(shape):
    x = theirs(f"x.tanh().view({shape})")
    torch.testing.assert_close(loaded()(Z), x.tanh())


def test_channels_last_keeps_its_colours():
    x = theirs("torch.stack([x, -x, 0 * x], 2).view(-1, 8, 8, 3).tanh()")
    torch.testing.assert_close(loaded()(Z), torch.cat([x, -x, 0 * x], 1).tanh())


@pytest.mark.parametrize("ending", ["x[:, :50]", "x.view(-1, 16, 2, 2)", "x, x"])
def test_an_output_that_is_no_images_is_refused(ending):
    theirs(ending)
    with pytest.raises(UserError, match=r"Make it return .*N×C×H×W"):
        loaded()


def test_a_flat_sigmoid_generator_is_sampled_scored_and_exported_as_its_tanh_twin(cli, tiny_images):
    np.save("z.npy", Z)
    scoring = ["--reference", tiny_images, "--feature_extractor", "pixels", "--num_eval_imgs", 16, "--json"]
    theirs("x.tanh().view(-1, 1, 8, 8)", gain=4)
    twin = json.loads(cli("eval", *THEIRS, *scoring, "--img_size", 8, "--channels", 1).out)
    x = theirs("(2 * x).sigmoid()", gain=4)
    assert json.loads(cli("eval", *THEIRS, *scoring).out)["fid"] == pytest.approx(twin["fid"], rel=1e-3)
    cli("sample", *THEIRS, "--latents", "z.npy", "--out", "drawn")
    np.testing.assert_allclose(Image.open("drawn/000004.png"), 255 * (2 * x[4, 0]).sigmoid(), atol=0.51)
    cli("export", *THEIRS, "--out", "G.pt2")
    torch.testing.assert_close(torch.export.load("G.pt2").module()(Z), x.tanh())


@pytest.mark.parametrize(("ending", "flags"), [("x.sigmoid()", ""), ("x", "--gen_range 0 1")])
def test_fine_tuning_reads_the_range_and_the_run_keeps_it(cli, tiny_images, ending, flags):
    x = theirs(ending, gain=0.6, bias=0.5)
    common = "--gen_model theirs.py --latent_dim 4 --img_size 8 --channels 1 --metrics none --max_iter 1"
    train = ["train", "--data_path", tiny_images, "--init_from", "G.pth", *common.split(), "--g_lr", 1e-9]
    if flags:
        assert flags in cli(*train, status=2).err
    run = json.loads(cli(*train, *flags.split(), "--json").out)["run_dir"]
    expected = 2 * (x if flags else x.sigmoid()) - 1
    torch.testing.assert_close(ganforge.load_generator(run, device="cpu")(Z), expected)


@pytest.mark.parametrize("model", ["stylegan2", "r3gan", "fastgan", "conv_gen", "maps.py", "theirs.py"])
@pytest.mark.parametrize("flag", ["latent_dim", "gf_dim"])
def test_a_wrong_latent_length_and_a_wrong_width_are_told_apart(model, flag):
    Path("theirs.py").write_text(
        MODEL.format("x").replace("nz=4", "nz, gf_dim").replace(" 6)", " gf_dim)").replace("(6,", "(gf_dim,")
    )
    Path("maps.py").write_text(
        "from torch import nn\ndef Generator(nz, gf_dim):\n"
        "    return nn.Sequential(nn.ConvTranspose2d(nz, gf_dim, 4), nn.Conv2d(gf_dim, 3, 1))"
    )
    spec = Spec(gen_model=model, img_size=16, gf_dim=16, latent_dim=16)
    with pytest.raises(UserError, match=rf"Set --{flag} as"):
        load_weights(
            build_generator(spec.replace(**{flag: 32})), build_generator(spec).state_dict(), "generator"
        )
