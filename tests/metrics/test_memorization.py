"""Copies of real training images are flagged, and honest images are not."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
import torch

from ganforge.data.images import ImageSet
from ganforge.errors import UserError
from ganforge.metrics.generated import draw_stored
from ganforge.metrics.memorization import check_memorization


def check(pixels, training, held_out=None):
    return check_memorization(draw_stored(pixels), len(pixels), training, held_out, torch.device("cpu"))


def noisy(pixels):
    return (pixels + np.random.default_rng(0).normal(0, 8, pixels.shape)).clip(0, 255).astype(np.uint8)


DISGUISES = {
    "exact": lambda pixels: pixels,
    "noisy": noisy,
    "mirrored": lambda pixels: pixels[..., ::-1],
    "shifted": lambda pixels: np.roll(pixels, (2, -1), axis=(2, 3)),
    "mirrored, shifted and noisy": lambda pixels: noisy(np.roll(pixels[..., ::-1], 3, axis=3)),
    "enlarged": lambda pixels: pixels.repeat(2, axis=2).repeat(2, axis=3),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_replay_of_the_training_set_is_flagged(photos, disguise):
    training = photos("train", 2)
    found, rows = check(DISGUISES[disguise](training.pixels[::5]), training, photos("test", 5))
    assert found.flagged
    assert found.copy_rate > 0.9
    assert found.held_out_rate < 0.02
    assert rows.shape == (12, 6, 3, 32, 32)


def test_a_few_copies_among_honest_images_are_flagged_and_shown_beside_their_sources(clothes):
    training = clothes(0, 1500)
    found, rows = check(np.concatenate([clothes(2000, 2270).pixels, training.pixels[::50]]), training)
    assert found.flagged
    assert found.copy_rate == pytest.approx(0.1, abs=0.03)
    assert rows[:, 0].equal(rows[:, 1])


@pytest.mark.parametrize("blur", [0, 1, 4])
@pytest.mark.parametrize("data", ["photos", "clothes"])
def test_new_images_are_not_flagged_however_blurry(request, data, blur):
    part = request.getfixturevalue(data)
    training, new = (
        (part("train", 2), part("test", 4)) if data == "photos" else (part(0, 500), part(500, 750))
    )
    found, _ = check(scipy.ndimage.gaussian_filter(new.pixels, (0, 0, blur, blur)), training)
    assert not found.flagged


def test_blank_images_copy_nothing_though_one_training_image_is_nearly_blank(photos):
    pixels = photos("train", 5).pixels.copy()
    pixels[0] = 112 + pixels[0] // 8
    found, _ = check(np.full_like(pixels, 128), ImageSet.from_pixels("with fog", pixels))
    assert found.copy_rate == 0


def test_duplicates_in_the_real_images_do_not_hide_a_replay(clothes):
    training = ImageSet.from_pixels("twice", clothes(0, 100).pixels.repeat(2, axis=0))
    assert check(training.pixels, training, held_out=training)[0].flagged


def test_too_few_real_images_are_refused(clothes):
    with pytest.raises(UserError, match="needs 20 real images"):
        check(clothes(0, 30).pixels, clothes(0, 5))


def test_noisy_repeats_count_once_and_are_reported(photos):
    pixels = photos("train", 5).pixels
    training = ImageSet.from_pixels("repeats", np.concatenate([pixels, noisy(pixels[:60])]))
    found, _ = check(training.pixels[::4], training)
    assert found.flagged
    assert found.held_out_rate < 0.03
    assert found.num_repeats == pytest.approx(120, abs=5)
    assert not check(photos("test", 10).pixels, training)[0].flagged


def test_exact_repeats_are_reported_too(clothes):
    pixels = clothes(0, 60).pixels
    training = ImageSet.from_pixels("repeats", np.concatenate([pixels, *[pixels[:10]] * 3]))
    found, _ = check(pixels, training)
    assert found.flagged and found.num_repeats == 40


def test_held_out_images_that_are_copies_themselves_do_not_hide_a_replay(clothes):
    training = clothes(0, 100)
    found, _ = check(training.pixels, training, ImageSet.from_pixels("leaked", noisy(training.pixels)))
    assert found.flagged
    assert found.num_repeats > 80


def test_the_p_value_is_that_of_fishers_exact_test(clothes):
    found, _ = check(clothes(94, 140).pixels, clothes(0, 100))
    copies, by_chance = round(46 * found.copy_rate), round(100 * found.held_out_rate)
    table = [[copies, 46 - copies], [by_chance, 100 - by_chance]]
    assert copies >= 6
    assert found.p_value == pytest.approx(scipy.stats.fisher_exact(table, alternative="greater").pvalue)
