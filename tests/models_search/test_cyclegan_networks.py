import pytest
import torch

from ganforge.config.resolve import resolve
from ganforge.size import Size
from models_search.families.cyclegan.cyclegan import (
    PatchDiscriminator,
    Translator,
    build_patch_discriminator,
    measure_translator,
    most_patch_layers,
)


@pytest.mark.parametrize(("blocks", "published"), [(9, 11_378_179), (6, 7_837_699)])
def test_the_standard_generators_have_the_published_sizes(blocks, published):
    params, macs = measure_translator(resolve({"task": "cyclegan", "res_blocks": blocks}))
    outer = 2 * 256**2 * 49 * 3 * 64
    resizing = 2 * 9 * (128**2 * 64 * 128 + 64**2 * 128 * 256)
    assert (params, macs) == (published, outer + resizing + 2 * blocks * 64**2 * 9 * 256**2)


def test_the_standard_discriminator_has_the_published_size():
    network = build_patch_discriminator(resolve({"task": "cyclegan"}), "A")
    assert sum(parameter.numel() for parameter in network.parameters()) == 2_764_737


def test_a_standard_discriminators_score_covers_70_by_70_pixels():
    network = PatchDiscriminator(1, 4, 3)
    # Norms let every pixel have a small say in every score.
    convolutions = torch.nn.Sequential(*(m for m in network.patches if isinstance(m, torch.nn.Conv2d)))
    image = torch.zeros(1, 1, 256, 256, requires_grad=True)
    scores = convolutions(image)
    scores[0, 0, 15, 15].backward()
    assert scores.shape == (1, 1, 30, 30)
    assert [int(image.grad[0, 0].any(axis).sum()) for axis in (0, 1)] == [70, 70]


@pytest.mark.parametrize("side", [6, 11, 12, 23, 24, 47, 48])
def test_the_most_patch_layers_is_exactly_what_runs(side):
    most, image = most_patch_layers(Size(side, 2 * side)), torch.rand(2, 1, side, 2 * side)
    assert PatchDiscriminator(1, 2, most)(image).numel() > 0
    with pytest.raises((RuntimeError, ValueError)):
        PatchDiscriminator(1, 2, most + 1)(image)


@pytest.mark.parametrize("upsampling", ["transposed", "nearest", "bilinear"])
@pytest.mark.parametrize("size", [(1, 1), (3, 50), (17, 30), (16, 16)])
def test_a_translation_has_its_inputs_size(upsampling, size):
    assert Translator(1, 3, 2, 1, upsampling)(torch.rand(1, 1, *size)).shape == (1, 3, *size)


def test_with_an_input_skip_a_silent_generator_passes_its_input_through():
    network = Translator(3, 3, width=4, blocks=1, input_skip=True)
    torch.nn.init.zeros_(network.head.weight)
    torch.nn.init.zeros_(network.head.bias)
    images = torch.linspace(-1, 1, 3 * 9 * 11).view(1, 3, 9, 11)
    torch.testing.assert_close(network(images), 0.95 * images)
