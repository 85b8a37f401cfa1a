import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from ganforge.config.groups.objective import LOSS_TRAITS, REGULARIZER_TRAITS
from ganforge.objectives.losses import LOSSES
from ganforge.objectives.regularizers import REGULARIZERS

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


def test_the_repulsive_loss_equals_its_formula_pair_by_pair():
    torch.manual_seed(0)
    real, fake = torch.randn(5, 3), 0.3 * torch.randn(4, 3)

    def distances(pairs):
        return [math.dist(a, b) ** 2 for a, b in pairs]

    def kernel(values):
        return sum(math.exp(-d / 2) for d in values) / len(values)

    rr, ff = (distances(itertools.permutations(side.tolist(), 2)) for side in (real, fake))
    rf = distances(itertools.product(real.tolist(), fake.tolist()))
    assert min(rr) < 4 < max(rr) and min(ff) < 0.25 < max(ff), "both bounds apply to some pairs"
    repulsive = kernel([min(d, 4) for d in rr]) - kernel([max(d, 0.25) for d in ff])
    assert LOSSES["mmd"].discriminator(real, fake).item() == pytest.approx(repulsive)
    assert LOSSES["mmd"].generator(real, fake).item() == pytest.approx(
        kernel(rr) + kernel(ff) - 2 * kernel(rf)
    )
    same = torch.ones(3, 16)
    assert LOSSES["mmd"].discriminator(same, same).item() == pytest.approx(0.1175, abs=1e-4)
    assert LOSSES["mmd"].generator(same, same).item() == 0


@pytest.mark.parametrize(("score", "expected"), [(0.0, 2 * 0.9), (0.9, 2 * 0.025), (1.0, 0)])
def test_the_random_hinge_draws_its_margins_between_four_fifths_and_one(score, expected):
    torch.manual_seed(0)
    real = torch.full((100, 100), score)
    assert LOSSES["hinge-random"].discriminator(real, -real).item() == pytest.approx(expected, abs=0.003)


def test_the_settings_offer_exactly_the_losses_and_regularisers_that_exist():
    assert (LOSS_TRAITS.keys(), REGULARIZER_TRAITS.keys()) == (LOSSES.keys(), REGULARIZERS.keys())
    assert all((LOSSES[name].boundary is None) == (each.outputs > 1) for name, each in LOSS_TRAITS.items())
