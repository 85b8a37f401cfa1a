"""The interface of a search space."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

from optuna.trial import BaseTrial

from ganforge.config.settings import Settings
from models_search.genotypes import AUTOGAN

Values = dict[str, Any]


class Space(abc.ABC):
    """Turns a trial's choices into settings. Choices list their cheapest option first.

    A user's space needs no base class: only the constructor and the two abstract methods.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abc.abstractmethod
    def generator(self, trial: BaseTrial) -> Values: ...

    @abc.abstractmethod
    def discriminator(self, trial: BaseTrial) -> Values: ...

    def published(self) -> list[Values]:
        """Choices to try first, by parameter name. Those left out are sampled."""
        return []

    def baselines(self) -> dict[str, Values]:
        """What the finalists must beat, by name.

        Widths left out are matched to the best trial's. A recipe gives way to one that the user typed.
        """
        models = {"gen_model": "shared_gan", "dis_model": "shared_gan", "d_spectral_norm": True}
        return {"AutoGAN-a": models | gentle_recipe(self.settings) | {"arch": AUTOGAN["autogan_cifar10_a"]}}

    @staticmethod
    def adapt_profile(profile: Mapping[str, Any]) -> Values:
        """What this space changes in a shipped profile, which is written for the default space."""
        return {}


def gentle_recipe(settings: Settings) -> Values:
    """The published discriminators collapse at the demo's rates, and would be beaten too easily."""
    rates = {"g_lr": settings.g_lr, "d_lr": settings.d_lr}
    return {name: min(rate, 1e-3) for name, rate in rates.items()} | {"init_type": "xavier_uniform"}


def choose(trial: BaseTrial, name: str, options: Sequence[Any]) -> Any:
    return trial.suggest_categorical(name, options)


def width(trial: BaseTrial, name: str, widths: Sequence[int]) -> Values:
    return {name: choose(trial, name, sorted(set(widths)))}


class Tokens:
    """A genotype of integers, chosen under readable names.

    `positions` maps each parameter's name to its options, and each option to its integer.
    """

    def __init__(self, positions: Mapping[str, Mapping[str, int]]) -> None:
        self._positions = positions

    def suggest(self, trial: BaseTrial) -> list[int]:
        return [options[choose(trial, name, list(options))] for name, options in self._positions.items()]

    def choices_of(self, genotype: Sequence[int]) -> Values:
        pairs = zip(self._positions.items(), genotype, strict=True)
        return {
            name: next(label for label in options if options[label] == token)
            for (name, options), token in pairs
        }
