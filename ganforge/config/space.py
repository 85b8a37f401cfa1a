"""Defines a search space, and the helpers that spaces are written with. It does not import Optuna."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

from ganforge.config.option import Values
from ganforge.errors import UserError


class Trial(Protocol):
    """The part of an Optuna trial that makes choices."""

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any: ...
    def suggest_int(self, name: str, low: int, high: int) -> int: ...
    def suggest_float(self, name: str, low: float, high: float, *, log: bool = False) -> float: ...


class Space:
    """Turns a trial's choices into settings. Choices list their cheapest option first.

    `settings` has each of the search's settings as an attribute. A user's space needs no base class:
    only the constructor, `generator` and `discriminator`.
    """

    # Whether a shipped profile's networks and recipe suit the space, or only its budgets and extractors.
    keeps_profile_recipe: ClassVar[bool] = True

    def __init__(self, settings: Namespace) -> None:
        self.settings = settings

    def generator(self, trial: Trial) -> Values:
        raise NotImplementedError

    def discriminator(self, trial: Trial) -> Values:
        raise NotImplementedError

    def recipe(self, trial: Trial) -> Values:
        """Return the settings of the recipe that the space searches, such as the rates."""
        return {}

    def changes(self) -> list[Values]:
        """Return choices to try in turn on the best trial so far, before any are changed at random."""
        return []

    def published(self) -> list[Values]:
        """Return choices to try first, by parameter name. Those left out are sampled."""
        return []

    def baselines(self) -> dict[str, Values]:
        """Return what the finalists must beat, by name.

        Widths left out are matched to the best trial's. A recipe gives way to one that the user typed.
        """
        return {}

    @staticmethod
    def adapt_profile(profile: Mapping[str, Any]) -> Values:
        """Return what this space changes in a shipped profile, which is written for the default space."""
        return {}


def baseline_recipe(settings: Namespace) -> Values:
    """Return a recipe for a published baseline, whose discriminator would collapse at the demo's rates."""
    rates = {"g_lr": settings.g_lr, "d_lr": settings.d_lr}
    return {name: min(rate, 1e-3) for name, rate in rates.items()} | {"init_type": "xavier_uniform"}


def choose(trial: Trial, name: str, options: Sequence[Any]) -> Any:
    return trial.suggest_categorical(name, options)


def width(trial: Trial, name: str, widths: Sequence[int]) -> Values:
    return {name: choose(trial, name, sorted(set(widths)))}


class Tokens:
    """A genotype of integers, chosen under readable names.

    Each cell maps the names of its positions to their options, and each option to its integer. A trial's
    parameters are named `prefix`, the cell's number, and the position, as in `cell2_norm`.
    """

    def __init__(self, prefix: str, *cells: Mapping[str, Mapping[str, int]]) -> None:
        places = [(n, name, options) for n, cell in enumerate(cells, 1) for name, options in cell.items()]
        self._positions = {f"{prefix}{n}_{name}": options for n, name, options in places}
        self._allowed = {f"cell {n}'s {name}": sorted(options.values()) for n, name, options in places}

    def checked(self, genotype: Sequence[int] | None, flag: str, model: str) -> tuple[int, ...]:
        """Return the genotype that `flag` gave to `model`, or refuse it."""
        if genotype is None or len(genotype) != len(self._allowed):
            given = "none was given" if genotype is None else f"it has {len(genotype)}"
            raise UserError(
                f"{model} needs {flag} with {len(self._allowed)} integers, or a genotype file, and {given}. "
                "A fixed model, such as --gen_model autogan_cifar10_a, needs no genotype."
            )
        for position, (name, allowed) in enumerate(self._allowed.items(), 1):
            if (value := genotype[position - 1]) not in allowed:
                raise UserError(
                    f"{flag} has {value!r} at position {position}, {name}, "
                    f"which takes {allowed[0]} to {allowed[-1]}."
                )
        return tuple(map(int, genotype))

    def suggest(self, trial: Trial) -> list[int]:
        return [options[choose(trial, name, list(options))] for name, options in self._positions.items()]

    def choices_of(self, genotype: Sequence[int]) -> Values:
        pairs = zip(self._positions.items(), genotype, strict=True)
        return {
            name: next(label for label in options if options[label] == token)
            for (name, options), token in pairs
        }
