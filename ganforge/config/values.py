"""Converts what users type, on a command line or in a file, to a setting's declared type."""

import math
import operator
import os
import re
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal

from ganforge.config.spec import FIELDS
from ganforge.config.yaml_text import parse_mapping
from ganforge.errors import UserError, suggestion

ALIASES = {"seed": "random_seed", "gen_bs": "gen_batch_size", "dis_bs": "dis_batch_size"}
# These take a genotype file in place of their integers.
GENOTYPE_SETTINGS = ("arch", "dis_arch")

_TRUTH = dict.fromkeys(("yes", "true", "t", "y", "1", "on"), True) | dict.fromkeys(
    ("no", "false", "f", "n", "0", "off"), False
)
_LIMITS = {
    "least": (operator.ge, "at least"),
    "most": (operator.le, "at most"),
    "above": (operator.gt, "above"),
    "below": (operator.lt, "below"),
}


def declared_type(name: str) -> tuple[Any, bool]:
    """A setting's type, and whether it may be unset."""
    kind = FIELDS[name].type
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        return typing.get_args(kind)[0], True
    return kind, False


def choices(name: str) -> tuple[str, ...]:
    if listed := FIELDS[name].metadata["choices"]:
        return tuple(listed())
    kind, _ = declared_type(name)
    return typing.get_args(kind) if typing.get_origin(kind) is Literal else ()


def coerce(raw: Mapping[str, Any], source: str | None = None) -> dict[str, Any]:
    """Check and convert settings by name. `source` names their file; without it they are flags."""
    values: dict[str, Any] = {}
    for key, value in raw.items():
        name = str(key).strip().lstrip("-").replace("-", "_")
        name = ALIASES.get(name, name)
        if name not in FIELDS:
            where = f" in {source}" if source else ""
            raise UserError(f"Unknown setting {key!r}{where}.{suggestion(name.lower(), FIELDS)}")
        kind, optional = declared_type(name)
        if value is None and not optional and source:
            raise UserError(f"{name} in {source} has no value. Give it one, or remove it.")
        if value is None or (isinstance(value, str) and value == "None"):
            if optional:
                values[name] = None
            continue
        try:
            values[name] = _within_limits(name, _convert(name, kind, value))
        except ValueError as error:
            label = f"{name} in {source}" if source else f"--{name}"
            shown = " ".join(map(str, value)) if isinstance(value, list | tuple) else value
            raise UserError(f"{label} cannot be {shown!r}: {error}") from error
    return values


def _convert(name: str, kind: Any, value: Any) -> Any:
    if allowed := choices(name):
        word = str(value).strip().lower()
        if word not in allowed:
            raise ValueError(f"choose from {', '.join(allowed)}.{suggestion(word, allowed)}")
        return word
    if typing.get_origin(kind) is tuple:
        return _integers_or_path(value, name in GENOTYPE_SETTINGS)
    if typing.get_origin(kind) is dict:
        mapping = parse_mapping(value) if isinstance(value, str) else value
        if not isinstance(mapping, dict):
            raise ValueError("expected a mapping, such as '{key: value}'.")
        return mapping
    return {bool: _boolean, int: _integer, float: _number, str: _text}[kind](value)


def _boolean(value: Any) -> bool:
    if (word := str(value).strip().lower()) not in _TRUTH:
        raise ValueError("expected true or false.")
    return _TRUTH[word]


def _number(value: Any) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError("expected a number, such as 50000, 0.0002 or 2e-4.")
    return number


def _integer(value: Any) -> int:
    # Seeds can be too long to pass through a float.
    if re.fullmatch(r"\s*[+-]?\d{1,30}\s*", str(value)):
        return int(value)
    if not (number := _number(value)).is_integer():
        raise ValueError("expected a whole number.")
    return int(number)


def _text(value: Any) -> str:
    if isinstance(value, dict):
        raise ValueError("expected text.")
    # A YAML list is the natural way to write the comma strings.
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _integers_or_path(value: Any, path_allowed: bool) -> tuple[int, ...] | str:
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    try:
        numbers = tuple(_integer(word) for word in re.findall(r"[^\s,\[\]()']+", text))
    except ValueError:
        if path_allowed and isinstance(value, str | os.PathLike | list):
            return text
        numbers = ()
    if not numbers:
        raise ValueError("expected whole numbers, separated by spaces.")
    return numbers


def _within_limits(name: str, value: Any) -> Any:
    for limit, bound in FIELDS[name].metadata["limits"].items():
        holds, words = _LIMITS[limit]
        if not holds(value, bound):
            raise ValueError(f"it must be {words} {bound}.")
    return value
