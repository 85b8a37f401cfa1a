"""StyleGAN2-ADA's transforms, against plain image operations and their stated distributions."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from ganforge.objectives import bgc
from ganforge.objectives.warp import SYM6, warp

ALL = dict.fromkeys(("blit", "geometry", "color", "cutout"), 1.0)
ALWAYS, MANY = torch.tensor(1.0), 20_000


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_the_filter_is_an_orthogonal_wavelets_with_six_vanishing_moments():
    taps, places = torch.tensor(SYM6, dtype=torch.float64), torch.arange(12.0, dtype=torch.float64)
    assert [(taps[n:] @ taps[: 12 - n]).item() for n in range(0, 12, 2)] == pytest.approx(
        [1] + [0] * 5, abs=1e-9
    )
    assert max(abs(taps @ ((-1) ** places * places**power)) for power in range(6)) < 1e-5


def test_an_oversampled_warp_keeps_still_images_and_moves_waves_where_the_map_says():
    images = torch.randn(2, 3, 7, 7)
    torch.testing.assert_close(warp(images, torch.eye(3).expand(2, 3, 3)), images)

    def wave(x, y):
        return (3 * x + 2 * y).sin()[None, None]

    y, x = torch.meshgrid(*[torch.linspace(-63 / 64, 63 / 64, 64)] * 2, indexing="ij")
    found = warp(wave(x, y), torch.tensor([[[0.6, -0.2, 0.1], [0.3, 0.5, -0.1], [0, 0, 1]]]))
    expected = wave(0.6 * x - 0.2 * y + 0.1, 0.3 * x + 0.5 * y - 0.1)
    torch.testing.assert_close(found, expected, atol=0.03, rtol=0)


def test_blitting_gives_every_mirroring_turn_and_whole_shift_with_reflected_borders():
    image = torch.rand(1, 1, 8, 8)
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate")[0]
    views = [side.rot90(turns, (1, 2)) for side in (padded, padded.flip(2)) for turns in range(4)]
    wanted = torch.stack(
        [view[:, y : y + 8, x : x + 8] for view in views for y in range(3) for x in range(3)]
    )
    found = bgc.augment(image.expand(1500, -1, -1, -1), ALWAYS, {"blit": 1})
    matches = torch.cdist(found.flatten(1), wanted.flatten(1), p=math.inf) < 1e-5
    assert matches.any(1).all() and matches.any(0).all()


def test_geometry_draws_scales_stretches_rotations_and_shifts_at_their_rates():
    maps = bgc.geometry_maps(ALWAYS, MANY)
    long, short = torch.linalg.svdvals(maps[:, :2, :2]).log2().unbind(1)
    shift = torch.linalg.solve(maps[:, :2, :2], maps[:, :2, 2]) / 2
    deviations = [
        each.square().mean().sqrt().item() for each in ((long + short) / 2, (long - short) / 2, shift)
    ]
    assert deviations == pytest.approx([0.2, 0.2, 0.125], rel=0.02)

    maps = bgc.geometry_maps(torch.tensor(0.3), MANY)
    happened = (maps[:, 0, 1] != 0, maps[:, 0, 2] != 0, (maps.det() - 1).abs() > 1e-5)
    assert [each.float().mean().item() for each in happened] == pytest.approx([0.3] * 3, abs=0.01)


def test_color_draws_brightness_contrast_sign_hue_and_saturation_from_their_distributions():
    # Black, white, and a pixel of length one at right angles to the grey axis.
    tint, across = torch.tensor([1.0, -1, 0]) / 2**0.5, torch.tensor([1.0, 1, -2]) / 6**0.5
    pixels = torch.stack([torch.zeros(3), torch.ones(3), tint], 1).expand(MANY, 3, 3)
    black, white, tinted = bgc.color(pixels[..., None], ALWAYS)[..., 0].unbind(2)
    gain, chroma = (white - black)[:, 0], tinted - black
    assert white.std(1).max() < 1e-5 and chroma.sum(1).abs().max() < 1e-3
    draws = (black[:, 0] / gain, gain.abs().log2(), (chroma.norm(dim=1) / gain.abs()).log2())
    hue = torch.atan2(chroma @ across, chroma @ tint)
    assert [each.std().item() for each in (*draws, hue)] == pytest.approx(
        [0.2, 0.5, 1, math.pi / 3**0.5], rel=0.02
    )
    assert (gain < 0).float().mean().item() == pytest.approx(0.5, abs=0.01)


def test_one_channel_is_coloured_as_a_grey_image_of_three_is():
    grey, found = torch.rand(9, 1, 4, 4), []
    for images in (grey, grey.expand(-1, 3, -1, -1)):
        torch.manual_seed(1)
        found.append(bgc.color(images, ALWAYS)[:, 0])
    torch.testing.assert_close(*found)


def test_cutout_zeroes_a_square_of_half_the_side_with_the_groups_share_of_p():
    holes = bgc.augment(torch.ones(4000, 1, 16, 16), torch.tensor(0.6), {"cutout": 0.5})[:, 0] == 0
    heights, widths = holes.any(2).sum(1), holes.any(1).sum(1)
    assert torch.equal(holes.sum((1, 2)), heights * widths)
    assert set(heights.tolist()) == {0, 4, 5, 6, 7, 8}
    assert (heights > 0).float().mean().item() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("p", [0, 0.1])
def test_an_image_stays_as_it_is_when_none_of_its_transforms_is_drawn(p):
    images = torch.rand(4000, 3, 16, 16)
    same = (bgc.augment(images, torch.tensor(float(p)), ALL) - images).abs().amax((1, 2, 3)) < 1e-5
    # Ten transforms always show. A mirroring and a sign do in half their draws, and a turn in three of four.
    expected = (1 - p) ** 9 * (1 - p * 15 / 16) * (1 - p / 2) ** 2 * (1 - p * 3 / 4)
    assert same.float().mean().item() == pytest.approx(expected, abs=0.2 * p)


def test_the_pipeline_has_exact_first_and_second_derivatives():
    def repeatable(images):
        torch.manual_seed(1)
        return bgc.augment(images, torch.tensor(0.7), ALL).square()

    images = torch.rand(2, 3, 6, 6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(repeatable, images, fast_mode=True)
    assert torch.autograd.gradgradcheck(repeatable, images, fast_mode=True)


def test_off_the_cpu_the_pipeline_reads_no_value():
    images = torch.empty(2, 3, 8, 8, device="meta", requires_grad=True)
    bgc.augment(images, ALWAYS.to("meta"), ALL).sum().backward()
    assert images.grad.shape == images.shape


def test_blitting_moves_a_rectangles_pixels_whole_and_never_turns_it_on_its_side():
    image = torch.rand(1, 1, 8, 16)
    padded = torch.tensor(np.pad(image[0], ((0, 0), (1, 1), (2, 2)), "symmetric"))
    views = [padded.flip(axes) for axes in ((), (1,), (2,), (1, 2))]
    wanted = torch.stack([v[:, y : y + 8, x : x + 16] for v in views for y in range(3) for x in range(5)])
    found = bgc.augment(image.expand(1500, -1, -1, -1), ALWAYS, {"blit": 1})
    matches = torch.cdist(found.flatten(1), wanted.flatten(1), p=math.inf) < 1e-5
    assert matches.any(1).all() and matches.any(0).all()


def test_geometry_distorts_a_rectangles_pixels_no_more_than_a_squares():
    to_pixels = torch.tensor([3.0, 1]).diag()
    maps = to_pixels @ bgc.geometry_maps(ALWAYS, MANY, aspect=3)[:, :2, :2] @ to_pixels.inverse()
    long, short = torch.linalg.svdvals(maps).log2().unbind(1)
    assert ((long - short) / 2).square().mean().sqrt().item() == pytest.approx(0.2, rel=0.02)
    images = torch.randn(2, 3, 5, 9)
    torch.testing.assert_close(warp(images, torch.eye(3).expand(2, 3, 3)), images)


def test_color_and_cutout_know_alpha_and_both_sides():
    images = torch.rand(200, 4, 8, 16)
    images[:, :3, 0], images[:, 3, 0], images[:, 3, 1:] = 0, -1, 1
    changed = bgc.augment(images, ALWAYS, {"color": 1}) != images
    assert changed[:, :3, 1:].all() and not changed[:, :, 0].any() and not changed[:, 3].any()
    holes = bgc.cutout(torch.ones(200, 1, 8, 16), ALWAYS)[:, 0] == 0
    assert (holes.any(2).sum(1).max(), holes.any(1).sum(1).max()) == (4, 8)
