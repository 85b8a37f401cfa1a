"""`--init_from` weights of other colours, and weights that another tool wrote."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import ganforge
from ganforge.config.resolve import resolve
from ganforge.training.colours import recoloured
from models_search.registry import build_discriminator, build_generator
from tests.training.helpers import latest

NETWORKS = {"img_size": 16, "gf_dim": 4, "df_dim": 4, "latent_dim": 6}
STILL = "--g_lr 1e-12 --d_lr 1e-12 --max_iter 1 -gen_bs 4 -dis_bs 4 --metrics none --json"


@pytest.fixture
def train(cli, tiny_images):
    np.save("colour.npy", np.random.default_rng(0).integers(0, 256, (16, 16, 16, 3), np.uint8))
    return lambda flags, data=tiny_images: json.loads(
        cli("train", "--data_path", data, *f"{STILL} {flags}".split()).out
    )["run_dir"]


def converted(build, model, before, after):
    source, target = (
        build(resolve(NETWORKS | {"gen_model": model, "channels": channels})).eval()
        for channels in (before, after)
    )
    target.load_state_dict(recoloured(source.state_dict(), target, before, after))
    return source, target


@pytest.mark.parametrize("model", ["dcgan", "sngan", "conv_gen", "stylegan2", "r3gan"])
def test_a_gray_generator_starts_with_the_same_picture_in_every_colour(model):
    gray, colour = converted(build_generator, model, 1, 3)
    z = torch.randn(2, 6)
    torch.testing.assert_close(colour(z), gray(z).expand(-1, 3, -1, -1))


@pytest.mark.parametrize("model", ["dcgan", "conv_gen", "stylegan2"])
@pytest.mark.parametrize("channels", [(3, 4), (4, 3), (1, 4)])
def test_a_generator_keeps_its_colours_as_alpha_comes_or_goes(model, channels):
    source, target = converted(build_generator, model, *channels)
    z = torch.randn(2, 6)
    torch.testing.assert_close(target(z)[:, :3], source(z)[:, :3].expand(-1, 3, -1, -1))


def test_a_colour_generator_starts_with_its_pictures_luma():
    colour, gray = converted(build_generator, "stylegan2", 3, 1)
    red, green, blue = colour(z := torch.randn(2, 6)).unbind(1)
    torch.testing.assert_close(gray(z)[:, 0], 0.299 * red + 0.587 * green + 0.114 * blue)


@pytest.mark.parametrize("channels", [(1, 3), (3, 1)])
def test_a_discriminator_gives_gray_pictures_the_scores_that_it_did(channels):
    images = torch.randn(2, 1, 16, 16)
    networks = converted(build_discriminator, "dcgan", *channels)
    scores = [net(images.repeat(1, count, 1, 1)) for net, count in zip(networks, channels, strict=True)]
    torch.testing.assert_close(*scores)


def test_gray_weights_train_in_colour_only_on_colour_images(train):
    gray = train("--gen_model fastgan --channels 1 --img_size 16 --gf_dim 2 --df_dim 2")
    colour = train(f"--init_from {gray}", "colour.npy")
    runs = [colour, train(f"--init_from {gray}"), train(f"--init_from {colour} --channels 1", "colour.npy")]
    generators = [ganforge.load_generator(run) for run in runs]
    assert [each(torch.randn(2, each.latent_dim)).shape[1] for each in generators] == [3, 1, 1]


def test_another_tools_weights_are_known_by_their_content_and_cannot_resume_alone(train, cli, tiny_images):
    flags = "--gen_model dcgan " + " ".join(f"--{name} {value}" for name, value in NETWORKS.items())
    designs = []
    for seed, name in enumerate(("g.pth", "g.pth", "copy.pth")):
        torch.manual_seed(seed)
        if name == "g.pth":
            torch.save(build_generator(resolve(NETWORKS | {"gen_model": "dcgan"})).state_dict(), name)
        else:
            Path("g.pth").rename(name)
        designs.append(latest(train(f"{flags} --init_from {name}"))["design"])
    assert designs[0] != designs[1] == designs[2]
    torch.save({"gen_state_dict": torch.load("copy.pth"), "epoch": 3}, "late.pth")
    words = [
        "train",
        "--data_path",
        tiny_images,
        *f"{STILL} {flags} --load_path late.pth --max_iter 900".split(),
    ]
    assert "--init_from" in cli(*words, status=2).err
