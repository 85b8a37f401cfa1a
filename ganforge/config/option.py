"""Declares settings, and the groups that hold them."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

from ganforge.errors import UserError, suggestion

# Settings by name, as flags and YAML files give them.
Values = dict[str, Any]


def option(
    default: Any,
    text: str = "",
    *,
    choices: Callable[[], Collection[str]] | None = None,
    path: bool = False,
    per_launch: bool = False,
    fixed: bool = False,
    **limits: float,
) -> Any:
    """Declare a setting, with its help text. Limits are `least`, `most`, `above` and `below`.

    A `path` may name a file. A `per_launch` setting is not stored with a run, and a `fixed` one cannot
    follow a schedule. One that joins a released group also goes in `storage.migrations.ADDED_SETTINGS`.
    """
    traits = {"choices": choices, "path": path, "per_launch": per_launch, "fixed": fixed}
    return dataclasses.field(default=default, metadata={"help": text, "limits": limits, **traits})


@dataclasses.dataclass(frozen=True)
class Group:
    """Holds the settings of one part of the program. A subclass's docstring is its heading in the help."""

    # "networks" and "recipe" are part of a design, and a genotype may set them.
    role: ClassVar[str | None] = None

    def effective(self) -> Values:
        """Return the settings that have an effect, each in one spelling."""
        return dict(vars(self))


def names(*groups: type[Group]) -> list[str]:
    return [field.name for group in groups for field in dataclasses.fields(group)]


def without(values: Mapping[str, Any], *unwanted: str) -> Values:
    return {name: value for name, value in values.items() if name not in unwanted}


def listed(text: str | None, flag: str = "", known: Collection[str] = ()) -> list[str]:
    """Split a comma list. With `known`, refuse any other word."""
    words = [word for part in (text or "").split(",") if (word := part.strip().lower()) not in ("", "none")]
    for word in (word for word in words if known and word not in known):
        raise UserError(f"{flag} has no {word!r}: choose from {', '.join(known)}.{suggestion(word, known)}")
    return words
