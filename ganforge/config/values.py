"""Converts what users type, on a command line or in a file, to a setting's declared type."""

import json
import math
import operator
import os
import re
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal

from ganforge.config.class_files import CLASS_SETTINGS, class_file
from ganforge.config.spec import FIELDS
from ganforge.config.yaml_text import parse_mapping
from ganforge.errors import UserError, suggestion
from ganforge.size import Size, SizeSetting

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
# Besides those declared with `path`, which a checkpoint stores and finds again.
_OTHER_PATHS = ("load_path", "init_from", "log_dir", "stats_dir", "space", "final_extractor_weights")
_LONGEST_NAME, _LONGEST_PATH = 255, 4000
# Beyond these, a number overflows float32, or the size of a tensor.
_LARGEST = {float: 3e38, int: 10**12}
# Seeds and counts of steps size nothing, and a huge count is a common way to write "never".
_UNBOUNDED = ("_seed", "_iter", "_epoch", "_freq")


def declared_type(name: str) -> tuple[Any, bool]:
    """A setting's type, and whether it may be unset."""
    kind = FIELDS[name].type
    if types.NoneType in typing.get_args(kind):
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
        # In a file, an empty path was written on purpose. On a command line it is an unset variable.
        unset = ("None", "") if source and optional and FIELDS[name].metadata["path"] else ("None",)
        if value is None or (isinstance(value, str) and value in unset):
            if optional:
                values[name] = None
            continue
        try:
            values[name] = _convert(name, kind, value)
            _check_limits(name, Size.of(values[name]) if kind == SizeSetting else values[name])
        except ValueError as error:
            label = f"{name} in {source}" if source else f"--{name}"
            raise _refusal(label, value, error) from error
    return values


def checked_path(flag: str, path: str | os.PathLike[str]) -> str:
    """Return the text of a path that is no setting, such as `--out`, or refuse it as a setting's would be."""
    if not isinstance(path, str | os.PathLike):
        is_result = isinstance(path, dict) and "run_dir" in path
        given = 'a whole result. Give its ["run_dir"]' if is_result else f"this {type(path).__name__}"
        raise UserError(f"{flag} takes a path, not {given}.")
    try:
        return _path(os.fspath(path))
    except ValueError as error:
        raise _refusal(flag, path, error) from error


def _refusal(label: str, value: Any, reason: ValueError) -> UserError:
    shown = _spaced(value) if isinstance(value, list | tuple) else value
    if isinstance(shown, str) and len(shown) > 120:
        shown = f"{shown[:120]}..."
    return UserError(f"{label} cannot be {shown!r}: {reason}")


def _convert(name: str, kind: Any, value: Any) -> Any:
    if name in CLASS_SETTINGS and not isinstance(value, str | os.PathLike | int | float | list | dict):
        return class_file(name, value)
    if allowed := choices(name):
        word = str(value).strip().lower()
        if word not in allowed:
            raise ValueError(f"choose from {', '.join(allowed)}.{suggestion(word, allowed)}")
        return word
    if kind == SizeSetting:
        return _size(value)
    if kind == tuple[float, float]:
        return _interval(value)
    if typing.get_origin(kind) is tuple:
        return _integers_or_path(value, name in GENOTYPE_SETTINGS)
    if typing.get_origin(kind) is dict:
        return _mapping(value)
    if FIELDS[name].metadata["path"] or name in _OTHER_PATHS:
        return _path(_text(value))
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


def _size(value: Any) -> SizeSetting:
    """Read one side or two. A pair of numbers is refused, because half of all tools put the height first."""
    sides = re.split("[xX×*]", str(value), maxsplit=1)
    try:
        return Size(height=_integer(sides[-1]), width=_integer(sides[0])).setting
    except ValueError:
        raise ValueError("expected a square's side in pixels, or WIDTHxHEIGHT, as in 32 or 48x32.") from None


def _text(value: Any) -> str:
    if isinstance(value, dict):
        raise ValueError("expected text.")
    # A YAML list is the natural way to write the comma strings.
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _path(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty, as an unset shell variable would be. Give a path, or leave it out.")
    if "\0" in text:
        raise ValueError("a path cannot hold a null character.")
    encoded = os.fsencode(text)
    if len(encoded) > _LONGEST_PATH or max(map(len, re.split(rb"[/\\]", encoded))) > _LONGEST_NAME:
        raise ValueError(f"a name has at most {_LONGEST_NAME} bytes, and a whole path {_LONGEST_PATH:,}.")
    return text


def _mapping(value: Any) -> dict[str, Any]:
    mapping = parse_mapping(value) if isinstance(value, str) else value
    if not isinstance(mapping, dict) or not all(isinstance(key, str) for key in mapping):
        raise ValueError("expected a mapping whose keys are names, such as '{key: value}'.")
    try:
        json.dumps(mapping, sort_keys=True)
    except TypeError as error:
        raise ValueError(f"it must be made of numbers, text, lists and mappings ({error}).") from error
    return mapping


def _spaced(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _words(value: Any) -> list[str]:
    return re.findall(r"[^\s,\[\]()']+", _spaced(value))


def _interval(value: Any) -> tuple[float, ...]:
    ends = tuple(map(_number, _words(value)))
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("expected two numbers, the lower first, such as -1 1.")
    return ends


def _integers_or_path(value: Any, path_allowed: bool) -> tuple[int, ...] | str:
    try:
        numbers = tuple(map(_integer, _words(value)))
    except ValueError:
        if path_allowed and isinstance(value, str | os.PathLike | list):
            return _path(_spaced(value))
        numbers = ()
    if not numbers:
        raise ValueError("expected whole numbers, separated by spaces.")
    return numbers


def _check_limits(name: str, value: Any) -> None:
    for item in value if isinstance(value, tuple) else [value]:
        for limit, bound in FIELDS[name].metadata["limits"].items():
            holds, words = _LIMITS[limit]
            if not holds(item, bound):
                raise ValueError(
                    f"{'each side' if isinstance(value, Size) else 'it'} must be {words} {bound}."
                )
        if (largest := _LARGEST.get(type(item))) and abs(item) > largest and not name.endswith(_UNBOUNDED):
            raise ValueError(f"its size must be at most {largest:g}.")
