"""The report of mode collapse."""

import pytest
import torch

from ganforge.data.images import ImageSet
from ganforge.data.sources import open_images
from ganforge.metrics import collapse
from tests.training.helpers import MLP, words


@pytest.mark.parametrize(("modes", "reported"), [(1, True), (8, True), (64, False)])
def test_a_few_pictures_repeated_are_collapse_and_other_real_ones_are_not(modes, reported):
    pixels = torch.tensor(open_images("demo").pixels[:128])
    noise = torch.randint(8, pixels[:64].shape, generator=torch.Generator().manual_seed(0))
    generated = (pixels[:modes].repeat(64 // modes, 1, 1, 1) + noise).clamp(max=255).byte()
    assert collapse.has_collapsed(generated, ImageSet.from_pixels("real", pixels[64:].numpy())) == reported


@pytest.mark.parametrize(("first_step", "reported"), [(2, True), (3, False)])
def test_a_run_reports_it_once_the_generator_has_had_time(
    cli, tiny_images, monkeypatch, first_step, reported
):
    monkeypatch.setattr(collapse, "FIRST_STEP", first_step)
    flags = "--gen_model dcgan --gf_dim 4 --init_type normal --init_gain 1e-6 --g_lr 1e-9 --max_iter 2"
    printed = cli("train", *words(tiny_images, f"{MLP} {flags}")).err
    assert ("At step 2, the generator has collapsed" in printed) == reported
