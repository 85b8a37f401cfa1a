"""Path length and style mixing, on a generator that is linear in its styles."""

import pytest
import torch
from torch import nn

from ganforge.config.spec import Spec
from ganforge.data.batches import Batch
from ganforge.generator import GeneratorInterface
from ganforge.objectives.objective import Gan, Update
from ganforge.objectives.regularizers import PathLength
from ganforge.training.phase import Context
from ganforge.world import World


class Styled(nn.Module):
    """Each of its four styles is the latent, and is one row of the image."""

    num_styles = 4

    def __init__(self):
        super().__init__()
        self.gain, self.shift = nn.Parameter(torch.tensor(3.0)), nn.Parameter(torch.zeros(()))

    def styles(self, z):
        return (z + self.shift)[:, None].expand(-1, 4, -1)

    def forward(self, z, styles=None):
        return self.gain * (self.styles(z) if styles is None else styles)[:, None]


def setting(**settings):
    gan = Gan(GeneratorInterface(Styled(), 4), lambda x: 0 * x, nn.Identity(), path_length=PathLength())
    return gan, Context(World(), torch.Generator().manual_seed(0), Spec(**settings))


def test_path_length_equals_its_formula_on_half_the_batch_and_keeps_a_running_mean():
    gan, context = setting(regularizers="path_length", g_reg_interval=4, path_length_weight=5)
    inputs, mean = gan.random_inputs(context, 6, None), 0
    fake = Batch(gan.generator(inputs))
    for seed in range(2):
        direction = torch.randn(3, 4, 4, generator=torch.Generator().manual_seed(seed)) / 4
        lengths = (3 * direction).square().sum(2).mean(1).sqrt()
        mean += 0.01 * (lengths.mean() - mean)
        context.noise.manual_seed(seed)
        found = Update(gan, context, fake, fake, inputs).generator_objective()
        torch.testing.assert_close(found, 4 * 5 * (lengths - mean).square().mean())
        torch.testing.assert_close(gan.path_length.mean, mean)
    found.backward()
    slope = 4 * 5 * (2 * (lengths - mean) * lengths / 3).mean()
    torch.testing.assert_close(gan.generator.network.gain.grad, slope)


def test_an_overflow_leaves_the_running_mean_alone():
    gan, context = setting()
    gan.generator.network.gain.data.fill_(torch.inf)
    assert not gan.path_length(context, gan.generator, gan.random_inputs(context, 2, None)).isfinite()
    assert gan.path_length.mean == 0


def test_mixing_switches_to_one_other_latent_at_a_uniform_layer_after_the_first():
    gan, context = setting(style_mixing=0.9)
    inputs = gan.random_inputs(context, 10_000, None)
    rows = gan.generator(inputs)[:, 0]
    own, last = (rows == 3 * inputs.latent[:, None]).all(2), (rows == rows[:, -1:]).all(2)
    assert (own | last).all() and (own.int().diff() <= 0).all()
    assert (own.sum(1).bincount() / 10_000).tolist() == pytest.approx([0, 0.3, 0.3, 0.3, 0.1], abs=0.015)
