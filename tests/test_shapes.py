"""Rectangles and transparency, from the files that go in to those that come out."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.models import resnet18

import ganforge
from ganforge import alpha
from ganforge.cli.parser import parse
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.config.resolve import resolve
from ganforge.data.decoding.style import Style
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_images
from ganforge.metrics.extractors import load_extractor
from ganforge.metrics.flaws import find_flaws
from ganforge.metrics.memorization import thumbnails
from ganforge.storage.design import design
from ganforge.tasks.pictures import preview
from models_search.registry import build_discriminator
from tests.training.helpers import latest

CPU = torch.device("cpu")
SHAPE = "--img_size 24x16 --channels 4"
SMALL = "--gf_dim 4 --df_dim 4 --latent_dim 4 -gen_bs 4 -dis_bs 4 --max_iter 2"
SCORED = "--feature_extractor pixels --num_eval_imgs 24"
OWN = """
from torch import nn

def Generator(args):
    return nn.Sequential(nn.Linear(args.latent_dim, args.channels * {0}), nn.Tanh())

def Discriminator(args):
    return nn.Linear(args.channels * {1}, 1)
"""
BOTH_SIDES = "args.img_height * args.img_width"


def sprites(hidden_seed=0, count=24):
    """Return N×32×48×4 coloured boxes, with noise under their transparent pixels."""
    random = np.random.default_rng(0)
    images = np.random.default_rng(hidden_seed).integers(0, 256, (count, 32, 48, 4), np.uint8)
    images[..., 3] = 0
    for image in images:
        top, left = random.integers(1, 14, 2)
        image[top : top + 15, left : left + 25] = (*random.integers(0, 256, 3), 255)
    return images


def saved(images, name="sprites.npy"):
    np.save(name, images)
    return name


def over(colour, image):
    picture = Image.fromarray(image)
    return np.array(Image.alpha_composite(Image.new("RGBA", picture.size, colour), picture).convert("RGB"))


def channels_first(images):
    return torch.tensor(np.asarray(images)).permute(0, 3, 1, 2)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    torch.save(resnet18().state_dict(), path := tmp_path_factory.mktemp("backbone") / "resnet18.pth")
    return str(path)


@pytest.fixture
def train(cli):
    return lambda flags: json.loads(cli("train", "--json", *f"{SMALL} {flags}".split()).out)["run_dir"]


@pytest.mark.parametrize(("width", "height"), [(40, 20), (12, 24)])
@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_images_are_fitted_to_a_rectangle_as_pillow_fits_them(fit, width, height):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8))
    box = {40: (0, 10, 40, 30), 12: (10, 0, 30, 40)}[width]
    expected = {
        "crop": picture.crop(box).resize((width, height)),
        "pad": ImageOps.pad(picture, (width, height), color="white"),
        "stretch": picture.resize((width, height)),
    }
    found = open_images(saved([picture]), size=f"{width}x{height}", style=Style(fit)).pixels[0]
    np.testing.assert_array_equal(found.transpose(1, 2, 0), expected[fit])


@pytest.mark.parametrize("size", [None, "24x16", 20])
def test_hidden_colours_change_no_image_and_stain_no_edge(size):
    first, second = (
        open_images(saved(sprites(seed), f"{seed}.npy"), size=size, channels=4, style=Style("pad"))
        for seed in (1, 2)
    )
    assert first.fingerprint == second.fingerprint
    (image, *_), colour = first.pixels.astype(int), sprites()[0, 14, 14, :3]
    assert image[3, 0, 0] == 0 and (size is None or ((image[3] > 64) & (image[3] < 255)).any())
    assert abs(image[:3, (image[3] > 64) & (image[3] < 255)].T - colour).max(initial=0) <= 8


def test_a_shrunken_preview_has_no_dark_fringe():
    images = torch.zeros(2, 4, 700, 700, dtype=torch.uint8)
    images[:, :, 101:300, 101:300] = 255
    picture = preview(images)
    assert ((picture[3] > 0) & (picture[3] < 255)).any() and (picture[:3, picture[3] > 0] == 255).all()


@pytest.mark.parametrize("colour", ["white", "#204080"])
def test_extractors_and_the_backbone_see_what_a_viewer_shows_over_the_background(backbone, colour):
    images = sprites(count=2)
    images[..., 3] //= 2
    rgba, shown = channels_first(images), channels_first([over(colour, image) for image in images])
    settings = ScoreSettings(feature_extractor="resnet18", extractor_size=32, extractor_weights=backbone)
    ours, theirs = load_extractor(settings, CPU, colour)(rgba), load_extractor(settings, CPU)(shown)
    assert ours.dist(theirs) < 0.01 * theirs.norm()
    flags = {"gen_model": "conv_gen", "dis_model": "projected", "backbone_weights": backbone}
    flags |= {"img_size": "48x32", "background": colour}
    ours, theirs = (
        build_discriminator(resolve(flags | {"channels": each.shape[1]})).features(
            alpha.premultiplied(each / 127.5 - 1)
        )[0]
        for each in (rgba, shown)
    )
    assert ours.dist(theirs) < 0.01 * theirs.norm()


def test_the_pixel_score_sees_alpha_where_the_picture_is_the_same():
    opaque = [np.dstack([over("white", image), np.full((32, 48), 255, np.uint8)]) for image in sprites()]
    hidden, solid = (
        ganforge.evaluate(generated=each, reference=sprites(1), channels=4, feature_extractor="pixels")
        for each in (sprites(2), opaque)
    )
    assert hidden["fid"] < 1e-3 and solid["fid"] > 50 and solid["protocol"]["background"] == "#ffffff"


def test_copies_are_found_whatever_colour_their_faint_pixels_have():
    real = open_images(saved(sprites(count=64)), channels=4)
    copies = channels_first(sprites(5, count=64))
    copies[:, 3].clamp_(min=1)
    assert find_flaws(thumbnails(copies), ImageSet.from_pixels("real", real.pixels), CPU).memorized


def test_the_background_names_a_design_only_where_networks_see_it():
    names = [
        design(resolve({"gen_model": "dcgan", "channels": channels, "background": colour}))
        for channels in (3, 4)
        for colour in ("white", "black")
    ]
    assert names[0] == names[1] and len(set(names)) == 3


def test_a_transparent_rectangle_is_trained_scored_sampled_projected_and_exported(cli, train):
    augmented = "--diff_aug color,translation,cutout --augment_p 0.5 --regularizers r1"
    run = train(f"--data_path {saved(sprites())} {SHAPE} --gen_model conv_gen {augmented} {SCORED}")
    model = ["--load_path", run]
    assert "RGBA over #000000" in cli("eval", *model, "--background", "black", "--memorization").out
    assert "24×16 RGBA" in cli("leaderboard", run).out

    cli("sample", *model, "--num_images", 24, "--out", "drawn")
    drawn = Image.open("drawn/000000.png")
    assert (drawn.mode, drawn.size) == ("RGBA", (24, 16))
    files = ["--generated", "drawn", "--reference", "sprites.npy", *f"{SHAPE} {SCORED}".split()]
    scores = [json.loads(cli("eval", *each, "--json").out)["fid"] for each in (model, files)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-4)
    for name, mode in (("grid.png", "RGBA"), ("loop.webp", "RGBA"), ("loop.gif", "P")):
        cli("sample", *model, "--num_images", 2, "--interpolate", 2, "--out", name)
        assert Image.open(name).mode == mode

    for command in (["sample", "--out", "turned.png"], ["train"]):  # Its weights would fit either way up.
        assert "--img_size 24x16, not 16x24" in cli(*command, *model, "--img_size", "16x24", status=2).err

    cli("project", *model, "--input", "drawn/00000[01].png", "--steps", 2, "--out", "found")
    found = Image.open("found/000000.png")
    assert (found.mode, found.size) == ("RGBA", (24, 16))
    cli("export", *model, "--out", "model.pt2")
    assert torch.export.load("model.pt2").module()(torch.zeros(3, 4)).shape == (3, 4, 16, 24)


def test_a_transparent_rectangle_is_searched_shrunk_and_compared(cli):
    data = f"--data_path {saved(sprites())} {SHAPE} {SCORED} --json".split()
    small = f"{SMALL.removeprefix('--gf_dim 4')} --dis_model conv_dis --g_widths 4".split()
    search = cli("search", *data, *small, *"--n_trials 1 --final_seeds 1 --final_iter 2".split())
    found = json.loads(search.out)["checkpoint"]
    brief = f"{SCORED} --max_iter 1 --n_trials 2 --finalists 1 --json".split()
    cut = json.loads(cli("shrink", "--load_path", found, *brief).out)["checkpoint"]
    for model in (found, cut):
        assert ganforge.load_generator(model)(torch.zeros(2, 4)).shape == (2, 4, 16, 24)
    compared = cli("compare", "dcgan", "conv_gen", *data, *SMALL.split(), "--seeds", 1, "--workers", 1)
    assert {"dcgan", "conv_gen"} <= {row["name"] for row in json.loads(compared.out)["rows"]}


def test_no_loss_sees_the_colours_that_a_generator_hides(train):
    hiding = """
import torch

class Generator(nn.Linear):
    def __init__(self, args):
        super().__init__(4, 4 * 16 * 24)
        self.hidden = args.hidden

    def forward(self, z):
        images = super().forward(z).view(-1, 4, 16, 24).tanh()
        clear = torch.tensor([self.hidden] * 3 + [-1.0]).view(4, 1, 1)
        return torch.where(torch.arange(24) < 12, images, clear)
"""
    Path("own.py").write_text(OWN.format(BOTH_SIDES, BOTH_SIDES) + hiding)
    flags = f"--data_path {saved(sprites())} {SHAPE} --gen_model own.py --metrics none --loss wgangp"
    red, blue = (latest(train(f'{flags} --model_options {{"hidden":{level}}}')) for level in (0.9, -0.9))
    torch.testing.assert_close(red["dis_state_dict"], blue["dis_state_dict"], rtol=0, atol=0)


def test_a_users_flat_networks_take_both_sides(train):
    Path("own.py").write_text(OWN.format(BOTH_SIDES, BOTH_SIDES))
    run = train(f"--data_path {saved(sprites())} {SHAPE} --gen_model own.py --metrics none")
    assert ganforge.load_generator(run)(torch.zeros(2, 4)).shape == (2, 4, 16, 24)


@pytest.mark.parametrize(
    ("flags", "pixels", "message"),
    [
        (f"{SHAPE} --gen_model own.py", ("args.img_size**2", 1), "--gen_model own.py fails .*img_height"),
        (f"{SHAPE} --gen_model own.py", (BOTH_SIDES, 256), "--dis_model own.py fails .*img_height"),
        (f"{SHAPE} --gen_model ViT_custom_rp", (), "only square images"),
        (f"{SHAPE} --gen_model conv_gen --dis_model projected --pixel_dim 0", (), "--pixel_dim above 0"),
        ("--img_size 36 --gen_model sngan", (), "a multiple of 8"),
        ("--img_size 47x32 --config auto", (), "a multiple of 2"),
        ("--task cyclegan --channels 4", (), "cannot keep transparency"),
    ],
)
def test_networks_that_cannot_take_the_images_refuse_before_any_is_read(flags, pixels, message):
    if pixels:
        Path("own.py").write_text(OWN.format(*pixels))
    Path("unreadable.npy").touch()
    with pytest.raises(ganforge.UserError, match=message):
        ganforge.train(**parse("train", f"--data_path unreadable.npy {flags}".split()).flags)


def test_a_comparison_refuses_an_entrant_that_cannot_draw_the_images(cli):
    flags = f"--data_path {saved(sprites())} --img_size 20x16 {SMALL} {SCORED}".split()
    assert "multiple of 8 on both sides" in cli("compare", "dcgan", "sngan", *flags, status=2).err
