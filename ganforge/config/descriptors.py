"""Defines how a model family and a task describe themselves. A descriptor imports no torch."""

import dataclasses
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from ganforge.config.option import Group, Values
from ganforge.config.space import Space
from ganforge.diagram import Diagram, settings_box
from ganforge.protocol import AnyProtocol, Protocol


@dataclasses.dataclass(frozen=True)
class Widths:
    """Says that a generator can be cut: the `setting` that lists its widths, and what they `are` now.

    Its network then has a method `channel_groups`, which `models_search.layers.cutting` describes.
    """

    setting: str
    are: Callable[[Namespace], Sequence[int]]
    # Other settings, tuples or comma lists, that have an entry for each of those widths.
    alongside: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Network:
    """Describes a generator or a discriminator: the settings that it `reads`, and how to `draw` it."""

    reads: Iterable[str] | Callable[[Namespace], Iterable[str]]
    draw: Callable[[Diagram, Namespace], None] | None = None
    # Names the extractor whose frozen features a discriminator judges by, and whose scores it flatters.
    backbone: Callable[[Namespace], str] | None = None
    widths: Widths | None = None


@dataclasses.dataclass(frozen=True)
class Model:
    """Describes a name that `--gen_model` or `--dis_model` takes."""

    generator: Network | None = None
    discriminator: Network | None = None
    # The defaults that its generator brings, which may depend on the settings that were chosen.
    recipe: Values | Callable[[Values], Values] = dataclasses.field(default_factory=dict)
    # The space that a search uses when it is given this generator. Without one, the generator is held fixed.
    space: str | None = None


@dataclasses.dataclass(frozen=True)
class Family:
    """Describes related models. Each member of `models_search.families` that defines a `FAMILY` is one."""

    models: Mapping[str, Model]
    options: tuple[type[Group], ...] = ()
    spaces: Mapping[str, type[Space]] = dataclasses.field(default_factory=dict)


class TaskDescriptor:
    """Describes a `--task`. Each package of `ganforge.tasks` has a `descriptor.TASK`, and a `task` module."""

    # The name of its `Task` class, and of the command that uses its checkpoints.
    implementation: ClassVar[str]
    command: ClassVar[str]
    options: ClassVar[tuple[type[Group], ...]] = ()
    # Its defaults, and the settings that its networks and its phases read, besides those of the engine.
    recipe: ClassVar[Values] = {}
    networks_read: ClassVar[tuple[str, ...]] = ()
    phases_read: ClassVar[tuple[str, ...]] = ()
    protocol: ClassVar[type[AnyProtocol]] = Protocol
    # Settings from other groups that its trained weights depend on.
    tied_to_weights: ClassVar[tuple[str, ...]] = ()
    # What a user's space file inherits its optional methods from.
    base_space: ClassVar[type[Space]] = Space
    # What `--search_recipe` chooses among, besides the rates.
    recipe_choices: ClassVar[Mapping[str, tuple[Any, ...]]] = {}

    def defaults(self, chosen: Values) -> Values:
        """Return the settings that follow from the `chosen` ones, where nothing else sets them."""
        return self.recipe

    def network_settings(self, args: Namespace) -> Sequence[str]:
        """Name the settings that its networks read, where that depends on the settings."""
        return self.networks_read

    def shown_settings(self, args: Namespace) -> Sequence[str]:
        """Name those of them that describe the networks to a person."""
        return self.network_settings(args)

    def spaces(self) -> Mapping[str, type[Space]]:
        return {}

    def default_space(self, chosen: Values) -> str | None:
        return next(iter(self.spaces()), None)

    def diagrams(self, architecture: Values, defaults: Values) -> list[Diagram]:
        """Draw the networks that a result's `architecture` describes."""
        return [settings_box("Networks", str(architecture["task"]), architecture)]
