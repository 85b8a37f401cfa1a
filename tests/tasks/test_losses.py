import math

import pytest
import torch
from torch.nn import functional as F

from ganforge.tasks import losses

REAL, FAKE = torch.tensor([[2.0], [0.5]]), torch.tensor([[-3.0], [0.0]])
ONES, ZEROS = torch.ones(2, 1), torch.zeros(2, 1)


def bce(probabilities, target):
    return F.binary_cross_entropy(probabilities, target).item()


@pytest.mark.parametrize(
    ("kind", "discriminator", "generator"),
    [
        ("hinge", 0.25 + 0.5, 1.5),
        ("standard", bce(REAL.sigmoid(), ONES) + bce(FAKE.sigmoid(), ZEROS), bce(FAKE.sigmoid(), ONES)),
        ("lsgan", 0.625 + 4.5, 8.5),
        ("wgangp", -2.75, 1.5),
        ("wgangp-mode", -2.75, 1.5),
        ("wgangp-eps", -2.75 + 0.001 * 1.25**2, 1.5),
        ("r3gan", bce((REAL - FAKE).sigmoid(), ONES), (math.log(1 + math.e**3) + math.log(2)) / 2),
    ],
)
def test_losses_equal_their_formulas(kind, discriminator, generator):
    assert losses.discriminator_loss(kind, REAL, FAKE).item() == pytest.approx(discriminator, abs=1e-6)
    assert losses.generator_loss(kind, FAKE).item() == pytest.approx(generator, abs=1e-6)


def test_penalties_take_each_images_own_norm():
    gradient = torch.tensor([[3.0, 4.0], [0.0, 1.0]]).view(2, 1, 1, 2)
    assert losses.wgan_penalty(gradient, phi=2).item() == pytest.approx(10 / 4 * (9 + 1) / 2)
    assert losses.zero_centred_penalty(gradient, gamma=3).item() == pytest.approx(3 / 2 * (25 + 1) / 2)


def test_a_flat_discriminator_gives_the_penalty_a_finite_gradient():
    gradient = torch.zeros(2, 1, 2, 2, requires_grad=True)
    losses.wgan_penalty(gradient, phi=1).backward()
    assert gradient.grad.isfinite().all()


def test_mode_seeking_compares_halves_and_leaves_out_an_odd_image():
    images, latents = torch.tensor([0.0, 1.0, 99.0]).view(3, 1, 1, 1), torch.tensor([[0.0], [4.0], [7.0]])
    assert losses.mode_seeking(images, latents).item() == pytest.approx(1 / (0.25 + 1e-5))
