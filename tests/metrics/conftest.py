"""Real images, and the cheapest real extractor."""

import functools

import pytest

from ganforge.config.groups.scoring import ScoreSettings
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_images


@pytest.fixture(scope="session")
def clothes():
    """`clothes(start, stop)` is that part of the embedded Fashion-MNIST images."""
    pixels = open_images("demo").pixels
    return lambda start, stop: ImageSet.from_pixels("clothes", pixels[start:stop])


@pytest.fixture(scope="session")
def photos(cifar):
    """`photos(split, step)` is every `step`th of a thousand CIFAR-10 images."""
    return lambda split, step=1: ImageSet.from_pixels("photos", open_images(cifar / split).pixels[::step])


@pytest.fixture
def cheap():
    return functools.partial(ScoreSettings, feature_extractor="resnet18", extractor_size=32, num_eval_imgs=40)
