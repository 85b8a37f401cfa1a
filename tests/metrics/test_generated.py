import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from ganforge.errors import Diverged
from ganforge.generator import GeneratorInterface, latents
from ganforge.metrics.generated import draw_from, quantize


@given(st.integers(0, 300), st.integers(0, 300), st.integers(1, 70))
def test_a_latent_depends_on_its_number_alone(start, stop, step):
    assert latents(range(start, stop, step), 3, seed=1).equal(latents(range(300), 3, seed=1)[start:stop:step])


def test_latents_are_standard_normal_and_never_repeat():
    values = torch.cat([latents(range(500), 8, seed) for seed in (0, 1)])
    assert len(values.unique(dim=0)) == 1000
    assert scipy.stats.kstest(values.flatten(), "norm").pvalue > 0.01


def test_quantising_inverts_the_scaling_of_real_images_and_clips():
    levels = torch.arange(256).view(1, 1, 16, 16)
    np.testing.assert_array_equal(quantize(levels / 127.5 - 1), levels)
    assert quantize(torch.tensor([[[[-3.0, 3.0]]]])).flatten().tolist() == [0, 255]


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_output_that_is_not_finite_is_divergence(value):
    with pytest.raises(Diverged):
        quantize(torch.tensor([0.0, value]))


def test_a_generators_own_noise_follows_the_draws_seed_and_differs_between_batches():
    generator = GeneratorInterface(lambda z: torch.rand(len(z), 1, 8, 8), 4)

    def images(seed, start):
        torch.manual_seed(0)
        return draw_from(generator, seed)(range(start, start + 2))

    assert images(1, 0).equal(draw_from(generator, 1)(range(2)))
    assert not images(1, 0).equal(images(2, 0))
    assert not images(1, 0).equal(images(1, 2))
