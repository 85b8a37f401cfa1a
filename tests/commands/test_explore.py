"""`sample` by seed, by class, truncated, and along a loop."""

from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import ganforge
from ganforge.commands.drawing import along_a_loop, parse_classes, parse_seeds
from ganforge.errors import UserError
from ganforge.generator import GeneratorInput, GeneratorInterface


@pytest.fixture
def draw(cli):
    def run(source, *flags):
        cli("sample", "--load_path", source, "--out", "x.npy", *flags)
        return np.load("x.npy")

    return run


def as_pixels(images):
    return ((images + 1) * 127.5).clip(0, 255).transpose(0, 2, 3, 1)


def test_lists_of_seeds_and_classes_are_read_as_people_type_them():
    assert parse_seeds("1-3,20") == parse_seeds(" 1 – 3, 20,") == parse_seeds("1 2 3 20") == [1, 2, 3, 20]
    for text in ("", "3-1", "-1", "1.5", "1-2-3", "0-99999999999"):
        with pytest.raises(UserError, match="--seeds"):
            parse_seeds(text)
    names = ["tench, Tinca tinca", "tench", "Ship", "ship", "Truck"]
    assert parse_classes("tench, Tinca tinca,ship, truck,tench,2", names) == [0, 3, 4, 1, 2]
    assert parse_classes("2,10", ["1", "10", "2"]) == [2, 1]
    for text, known in (("SHIP", names), ("5", names), ("", names), ("0", ["1", "2"])):
        with pytest.raises(UserError, match="There is no class"):
            parse_classes(text, known)


def test_a_seed_is_always_the_same_image(cli, draw, styled_run):
    many = draw(styled_run, "--seeds", "1-3,20")
    assert len(np.unique(many, axis=0)) == 4
    few = draw(styled_run, "--seeds", "20,2", "--seed", 7, "--eval_batch_size", 1)
    np.testing.assert_array_equal(few, many[[3, 1]])
    np.testing.assert_allclose(draw(styled_run, "--seed", 20)[0], many[3], atol=1e-4)
    cli("sample", "--load_path", styled_run, "--seeds", "20", "--out", "folder")
    np.testing.assert_allclose(Image.open("folder/seed0020.png"), as_pixels(many)[3], atol=1)


def test_classes_are_drawn_by_name_and_a_grid_has_a_row_for_each(cli, draw, conditional_run):
    generator = ganforge.load_generator(conditional_run)
    assert generator.class_names == ["a, [b]", "ship", "truck"]
    np.save("z.npy", z := torch.randn(3, 8, generator=torch.Generator().manual_seed(0)))
    flags = ["--latents", "z.npy", "--classes", "truck,a, [b]"]
    expected = generator(z, label=torch.tensor([2, 0, 2])).numpy()
    assert np.abs(expected - generator(z, label=torch.tensor([0, 2, 0])).numpy()).max() > 0.05
    np.testing.assert_allclose(draw(conditional_run, *flags), expected, atol=1e-5)

    for out in ("grid.png", "folder"):
        cli("sample", "--load_path", conditional_run, *flags, "--out", out)
    grid = np.array(Image.open("grid.png"))
    assert grid.shape == (38, 38, 3)
    np.testing.assert_allclose(
        [grid[2:18, 2:18], grid[20:36, 2:18], grid[2:18, 20:36]], as_pixels(expected), atol=1
    )
    names = sorted(path.name for path in Path("folder").iterdir())
    assert names == ["000000_2_truck.png", "000001_0_a-b.png", "000002_2_truck.png"]
    assert len(draw(conditional_run, "--classes", "truck,ship", "--num_images", 5)) == 5
    both = draw(conditional_run, "--seeds", "4,5", "--classes", "truck,ship")
    np.testing.assert_array_equal(both[3], draw(conditional_run, "--seeds", "5", "--classes", "ship")[0])


def test_truncation_scales_the_latent_or_else_the_style(draw, conditional_run, styled_run):
    np.save("z.npy", z := np.random.default_rng(0).normal(size=(6, 8)))
    np.save("half.npy", z / 2)
    truncated = draw(conditional_run, "--latents", "z.npy", "--truncation", 0.5)
    np.testing.assert_allclose(truncated, draw(conditional_run, "--latents", "half.npy"), atol=1e-5)
    # StyleGAN2 ignores its latent's length. At 0, the latent must not matter at all.
    np.save("other.npy", -z)
    gaps = [
        np.abs(
            np.subtract(
                *(draw(styled_run, "--latents", f, "--truncation", psi) for f in ("z.npy", "other.npy"))
            )
        ).mean()
        for psi in (0, 0.5, 1)
    ]
    assert gaps[0] == 0 < gaps[1] < 0.8 * gaps[2]


def test_a_loop_meets_its_keys_keeps_their_length_and_has_no_corner():
    keys = torch.randn(4, 64, generator=torch.Generator().manual_seed(0))
    path = along_a_loop(GeneratorInput(keys), 100, []).inputs(range(400)).latent
    torch.testing.assert_close(path[::100], keys)
    assert path.norm(dim=1).min() > 0.95 * keys.norm(dim=1).min()
    steps = path.roll(-1, 0) - path
    assert torch.cosine_similarity(steps, steps.roll(1, 0)).min() > 0.99


def frames_of(name):
    if name.endswith(".mp4"):
        with av.open(name) as video:
            return np.array([frame.to_ndarray(format="rgb24")[8::16, 8::16] for frame in video.decode()])
    with Image.open(name) as animation:
        assert animation.info["loop"] == 0
        return np.array([frame.convert("RGB") for frame in ImageSequence.Iterator(animation)])


@pytest.mark.parametrize(("out", "tolerance"), [("x.gif", 1), ("x.webp", 0.3), ("x.mp4", 3)])
def test_an_animation_holds_the_loops_frames(cli, draw, styled_run, out, tolerance):
    flags = ["--seeds", "1-3", "--interpolate", 2]
    expected = draw(styled_run, *flags)
    np.testing.assert_allclose(expected[::2], draw(styled_run, "--seeds", "1-3"), atol=1e-3)
    assert "6 frames" in cli("sample", "--load_path", styled_run, *flags, "--out", out).out
    errors = np.abs(frames_of(out)[:, None] - as_pixels(expected)).mean((2, 3, 4))
    assert errors.argmin(1).tolist() == [0, 1, 2, 3, 4, 5] and errors.diagonal().max() < tolerance


def test_an_animation_shows_the_classes_side_by_side(cli, conditional_run):
    flags = ["--num_images", 2, "--classes", "ship,truck", "--out", "x.webp", "--interpolate"]
    cli("sample", "--load_path", conditional_run, *flags)
    assert frames_of("x.webp").shape == (50, 20, 38, 3)


def test_mistakes_are_named_and_write_nothing(cli, conditional_run, styled_run):
    for run, flags, message in [
        (conditional_run, "--classes trukc --out x.png", "Did you mean truck"),
        (styled_run, "--classes ship --out x.png", "has no classes"),
        (styled_run, "--out x.gif", "add --interpolate"),
        (styled_run, "--seeds 1 --interpolate --out x.gif", "needs 2 to"),
        (styled_run, "--seeds 1-4 --num_images 9 --out x.png", "Leave out --num_images"),
        (styled_run, "--truncation nan --out x.png", "from 0 to 2"),
    ]:
        assert message in cli("sample", "--load_path", run, *flags.split(), status=2).err
    assert not list(Path().iterdir())


def test_a_truncation_that_would_change_nothing_is_refused(cli, conditional_run, monkeypatch):
    plain = GeneratorInterface.__call__

    def normalising(self, inputs):
        return plain(self, inputs._replace(latent=torch.nn.functional.normalize(inputs.latent)))

    monkeypatch.setattr(GeneratorInterface, "__call__", normalising)
    sample = ["sample", "--load_path", conditional_run, "--num_images", 1, "--out", "x.png"]
    assert "no effect" in cli(*sample, "--truncation", 0.5, status=2).err
    cli(*sample, "--truncation", 1)
