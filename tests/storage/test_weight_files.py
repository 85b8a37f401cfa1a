"""Weights as other scripts save them, and files that only look like weights."""

import sys
import types
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from ganforge.compat.weights import load_weights
from ganforge.errors import UserError
from ganforge.loading import read_checkpoint

LIGHTNING = {"pytorch-lightning_version": "2.6.0", "epoch": 3, "global_step": 9}


def under(prefix, state):
    return {f"{prefix}.{key}": tensor for key, tensor in state.items()}


# From the weights to be sampled and some others, a file's content.
LAYOUTS = {
    "state_dict": lambda g, other: {"state_dict": g, "epoch": 3},
    "model": lambda g, other: {"model": under("module", g), "optimizer": {"state": {}}},
    "g_ema": lambda g, other: {"g": other, "d": other, "g_ema": g, "ada_aug_p": 0.1},
    "g_ema alone": lambda g, other: {"g_ema": g},
    "netG": lambda g, other: {"netG_state_dict": g, "netD_state_dict": other},
    "prefix": lambda g, other: under("generator", g),
    "nested": lambda g, other: {"state_dict": {"generator": g, "discriminator": other}},
    "lightning": lambda g, other: (
        LIGHTNING
        | {"state_dict": under("generator", g) | under("discriminator", other) | {"z": torch.ones(1)}}
    ),
    "safetensors": lambda g, other: g,
    "safetensors of both": lambda g, other: under("G", g) | under("D", other),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_wrapped_weights_sample_upstreams_images(cli, shared, layout):
    source = shared / "upstream/checkpoints/autogan_cifar10_a"
    stored, content = np.load(f"{source}.npz"), read_checkpoint(f"{source}.pth")
    save = safetensors.torch.save_file if "safetensors" in layout else torch.save
    save(LAYOUTS[layout](content.averages["gen"], content.networks["gen"]), "weights")
    np.save("z.npy", stored["z"])
    flags = " ".join(np.atleast_1d(stored["flags"])).split()
    cli("sample", "--load_path", "weights", *flags, "--latents", "z.npy", "--out", "x.npy")
    np.testing.assert_allclose(np.load("x.npy"), stored["avg_gen_images"], atol=1e-4)


@pytest.mark.parametrize("names", [["generator"], ["g", "head"], ["model"]])
def test_a_layer_named_like_a_wrapper_stays_a_layer(names):
    saved, fresh = (nn.ModuleDict({name: nn.Linear(2, 2) for name in names}) for _ in range(2))
    torch.save(saved.state_dict(), "G.pth")
    load_weights(fresh, read_checkpoint("G.pth").networks["gen"], "generator")
    torch.testing.assert_close(fresh.state_dict(), saved.state_dict())


@pytest.mark.parametrize(
    ("module", "name", "base", "argument"),
    [
        ("lightning_fabric.utilities.data", "AttributeDict", dict, {"lr": 0.1}),
        ("pathlib", "WindowsPath", PureWindowsPath, "C:/data"),
    ],
)
def test_lightnings_settings_and_windows_paths_do_not_bar_the_weights(
    monkeypatch, module, name, base, argument
):
    with monkeypatch.context() as writer:
        kind = type(name, (base,), {"__module__": module})
        for each in {module, module.partition(".")[0]} - sys.modules.keys():
            writer.setitem(sys.modules, each, types.ModuleType(each))
        writer.setattr(sys.modules[module], name, kind, raising=False)
        torch.save({"state_dict": {"w": torch.ones(1)}, "hyper_parameters": kind(argument)}, "G.ckpt")
    assert read_checkpoint("G.ckpt").networks["gen"] == {"w": 1}


def test_damage_inside_a_tensor_is_refused_by_its_checksum():
    torch.save({"w": torch.ones(4096)}, "G.pth")
    content = bytearray(Path("G.pth").read_bytes())
    content[8000:9024] = bytes(1024)
    Path("G.pth").write_bytes(content)
    assert torch.load("G.pth", weights_only=True)["w"].sum() < 4096
    with pytest.raises(UserError, match="fails its checksums"):
        read_checkpoint("G.pth")


def test_a_file_saved_without_checksums_opens():
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"w": torch.ones(1)}, "G.pth")
    finally:
        torch.serialization.set_crc32_options(True)
    assert read_checkpoint("G.pth").networks["gen"] == {"w": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "git lfs pull"),
        (b"<!DOCTYPE html><html><title>Virus scan warning</title>", "a web page"),
        (safetensors.torch.save({"w": torch.ones(99)})[:-9], "damaged"),
    ],
)
def test_what_came_in_place_of_weights_is_named(content, cause):
    Path("G.pth").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read_checkpoint("G.pth")
