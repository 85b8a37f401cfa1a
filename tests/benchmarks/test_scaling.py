import numpy as np
import pytest

from benchmarks.scaling import best_power


def test_the_fit_finds_a_known_power_and_its_error_covers_the_noise():
    values, seconds = np.array([8, 24, 72]), np.array([10, 30, 90] * 4)
    exact = np.exp(0.2 * np.log(values / (6 * seconds[:, None] ** 0.4)) ** 2) / seconds[:, None] ** 0.3
    assert best_power(values, seconds, exact) == pytest.approx((0.4, 0), abs=1e-6)
    noise = np.random.default_rng(0).lognormal(sigma=0.05, size=(200, *exact.shape))
    powers, errors = np.array([best_power(values, seconds, exact * each) for each in noise]).T
    assert errors.mean() == pytest.approx(powers.std(), rel=0.2)
