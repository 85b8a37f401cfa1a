"""Optuna's samplers and pruners, as the settings choose them."""

import random
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from ganforge.config.groups.search import SearchSettings


def rung_steps(settings: SearchSettings, last: int) -> list[int]:
    """The steps at which a trial is scored: 150 and 450 for two rungs, three times apart."""
    return sorted({max(last // settings.reduction**rung, 1) for rung in range(settings.rungs)})


def directions(settings: SearchSettings) -> list[optuna.study.StudyDirection]:
    return [optuna.study.StudyDirection.MINIMIZE] * (2 if settings.multi_objective else 1)


def make_sampler(settings: SearchSettings, seed: int, published: int) -> optuna.samplers.BaseSampler:
    startup = published + settings.startup_trials
    match settings.sampler:
        case "tpe":
            # A constant liar keeps parallel workers from proposing the same neighbourhood.
            return optuna.samplers.TPESampler(
                n_startup_trials=startup, seed=seed, multivariate=True, group=True, constant_liar=True
            )
        case "gp":
            return optuna.samplers.GPSampler(
                n_startup_trials=startup, seed=seed, warn_independent_sampling=False
            )
    return optuna.samplers.RandomSampler(seed)


def make_pruner(settings: SearchSettings, rungs: list[int]) -> optuna.pruners.BasePruner:
    match settings.pruner:
        case "halving":
            return optuna.pruners.SuccessiveHalvingPruner(rungs[0], settings.reduction)
        case "median":
            return optuna.pruners.MedianPruner(n_startup_trials=2)
        case "hyperband":
            return optuna.pruners.HyperbandPruner(rungs[0], rungs[-1], settings.reduction)
    return optuna.pruners.NopPruner()


def neighbour(choices: BaseDistribution, value: Any, dice: random.Random) -> Any:
    """Return another value near this one: the next number up or down, or any other word."""
    if isinstance(choices, CategoricalDistribution):
        place, is_ordered = choices.choices.index(value), isinstance(value, int | float)
        near = [
            c for n, c in enumerate(choices.choices) if n != place and (abs(n - place) == 1 or not is_ordered)
        ]
        return dice.choice(near or [value])
    assert isinstance(choices, FloatDistribution | IntDistribution)
    # A tenth to a third of the range, on the range's own scale.
    share = dice.choice((-1, 1)) * dice.uniform(0.1, 1 / 3)
    low, high = choices.low, choices.high
    moved = value * (high / low) ** share if choices.log else value + (high - low) * share
    if step := choices.step:
        moved = value + step * (round((moved - value) / step) or (1 if share > 0 else -1))
    return min(max(moved, low), high)


class LeaningSampler(optuna.samplers.RandomSampler):
    """Random, except that each choice takes its first and cheapest option with probability `lean`."""

    def __init__(self, seed: int, lean: float = 0.0) -> None:
        super().__init__(seed)
        self.lean = lean
        self._coin = random.Random(seed)

    def sample_independent(
        self, study: Any, trial: Any, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        if self._coin.random() >= self.lean:
            return super().sample_independent(study, trial, param_name, param_distribution)
        if isinstance(param_distribution, CategoricalDistribution):
            return param_distribution.choices[0]
        return getattr(param_distribution, "low")  # noqa: B009
