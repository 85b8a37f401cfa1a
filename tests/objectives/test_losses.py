import pytest
import torch
from torch.nn import functional as F

from ganforge.objectives.losses import LOSSES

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
        ("r3gan", bce((REAL - FAKE).sigmoid(), ONES), bce((FAKE - REAL).sigmoid(), ONES)),
    ],
)
def test_losses_equal_their_formulas(kind, discriminator, generator):
    assert LOSSES[kind].discriminator(REAL, FAKE).item() == pytest.approx(discriminator, abs=1e-6)
    assert LOSSES[kind].generator(REAL, FAKE).item() == pytest.approx(generator, abs=1e-6)
