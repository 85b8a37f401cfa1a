"""Proposes learning rates for `--tune`, as multiples of an entrant's own."""

import functools

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution

RATES = ("g_lr", "d_lr")
Factors = tuple[float, ...]

_SPACE: dict[str, BaseDistribution] = dict.fromkeys(RATES, FloatDistribution(0.1, 10, log=True))
_RANDOM_TRIALS = 4


@functools.cache
def next_factors(earlier: tuple[tuple[Factors, float], ...]) -> Factors:
    """Ask Optuna, given the earlier trials' factors and losses. The first trial keeps the entrant's rates.

    The answer depends on `earlier` alone, so all workers agree, and all entrants begin with the same tries.
    """
    if not earlier:
        return (1.0,) * len(RATES)
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=len(earlier))
    )
    for factors, loss in earlier:
        params = dict(zip(RATES, factors, strict=True))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=_SPACE, value=loss))
    params = study.ask(_SPACE).params
    return tuple(float(f"{params[name]:.2g}") for name in RATES)
