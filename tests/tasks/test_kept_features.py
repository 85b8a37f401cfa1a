"""Keeping the real images' frozen features saves passes, and changes no number."""

import pytest
import torch

from ganforge.tasks.unconditional.kept_features import KeptFeatures
from tests.training.helpers import assert_identical

IMAGES = torch.randn(12, 3, 4, 4, generator=torch.Generator().manual_seed(0))
# Of 12 images and their mirror images, with two layers of 48 and 12 floats.
BYTES = 24 * 60 * 4


def layers(images):
    return [images.square().contiguous(memory_format=torch.channels_last), images[:, :, 0] + 1]


def passes_by_epoch(compute, mirrors=True, limit=BYTES):
    """Go through three epochs, check every batch against `compute`, and count the calls of it."""
    calls, random = [], torch.Generator().manual_seed(1)
    kept = KeptFeatures(lambda images: calls.append(epoch) or compute(images), 12, mirrors, limit)
    for epoch in range(3):  # noqa: B007
        for numbers in torch.randperm(12, generator=random).split(4):
            mirrored = (torch.rand(4, generator=random) < 0.5) & mirrors
            images = torch.where(mirrored.view(-1, 1, 1, 1), IMAGES[numbers].flip(3), IMAGES[numbers])
            found, expected = kept(images, numbers, mirrored if mirrors else None), compute(images)
            assert_identical(found, expected)
            assert [layer.stride() for layer in found] == [layer.stride() for layer in expected]
    return [calls.count(epoch) for epoch in range(3)]


def test_one_epoch_fills_the_store_and_two_with_mirror_images():
    assert passes_by_epoch(layers, mirrors=False)[1:] == [0, 0]
    assert passes_by_epoch(layers)[2] == 0


def test_nothing_is_kept_above_the_cap():
    assert passes_by_epoch(layers, limit=BYTES - 1)[2] == 3


@pytest.mark.parametrize(
    "compute", [lambda images: [images.cumsum(0)], lambda images: [images[:, 1:, ::2]]], ids=["batch", "view"]
)
def test_features_that_depend_on_the_batch_or_have_gaps_are_computed_each_time(compute):
    assert passes_by_epoch(compute)[2] == 3
