"""Parsing a command line into settings and a command's own options."""

import argparse
import dataclasses
import re
import typing
from collections.abc import Sequence
from typing import Any, NoReturn

from ganforge.cli.commands import COMMANDS
from ganforge.compat.flags import expand_abbreviation
from ganforge.config.profiles import profile_names
from ganforge.config.settings import InertSettings, SearchSettings
from ganforge.config.values import ALIASES, FIELDS, choices, coerce, declared_type, names
from ganforge.console import log
from ganforge.errors import UserError, suggestion

_SPELLINGS = {"gen_batch_size": ["-gen_bs"], "dis_batch_size": ["-dis_bs"], "random_seed": ["--seed"]}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _add_setting(group: Any, name: str, shown: bool) -> None:
    field, (kind, _) = FIELDS[name], declared_type(name)
    default = " ".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
    text = field.metadata["help"] + ("" if default is None or default is False else f" (default: {default})")
    shape: dict[str, Any] = {"metavar": "|".join(choices(name)) or {int: "N", float: "X"}.get(kind, "TEXT")}
    if kind is bool:
        shape = {"nargs": "?", "const": "true", "metavar": "BOOL"}
    elif typing.get_origin(kind) is tuple:
        shape = {"nargs": "+", "metavar": "N"}
    flags = [f"--{name}", *_SPELLINGS.get(name, [])]
    group.add_argument(*flags, default=argparse.SUPPRESS, help=text if shown else argparse.SUPPRESS, **shape)


def _build(name: str) -> tuple[_Parser, list[str]]:
    """The command's parser, and the names of its flags."""
    command = COMMANDS[name]
    parser = _Parser(
        f"ganforge {name}",
        usage=f"ganforge {name} [flags]" + (" [DIR ...]" if name == "leaderboard" else ""),
        description=command.summary,
        epilog="Hyphens and underscores are the same in a flag, and a later flag overrides an earlier one.",
        allow_abbrev=False,
    )
    for option, details in command.options.items():
        parser.add_argument(f"--{option}", **details)
    if name == "leaderboard":
        parser.add_argument(
            "dirs", nargs="*", metavar="DIR", help="folders of runs or searches (default: logs)"
        )
        return parser, ["help", *command.options]

    text = f"a YAML file of settings, or a profile: {', '.join(profile_names())}"
    parser.add_argument("--config", default=argparse.SUPPRESS, metavar="NAME", help=text)
    hidden = dict.fromkeys(FIELDS)
    for entry in command.shown:
        group = parser if isinstance(entry, str) else parser.add_argument_group(entry.__doc__)
        for setting in [entry] if isinstance(entry, str) else names(entry):
            _add_setting(group, setting, shown=True)
            del hidden[setting]
    for setting in hidden:
        _add_setting(parser, setting, shown=False)
    return parser, ["help", "config", *command.options, *FIELDS]


def _canonical(word: str, known: list[str]) -> str:
    """A flag as the parser spells it. Other words pass through."""
    if word in ("-gen-bs", "-dis-bs"):
        return "-" + word[1:].replace("-", "_")
    if not (parts := re.fullmatch(r"--([^=\s]+)(=.*)?", word, re.DOTALL)):
        return word
    name = parts[1].replace("-", "_")
    name = ALIASES.get(name, name)
    if name not in known:
        expanded = expand_abbreviation(name) or ""
        if (full := ALIASES.get(expanded, expanded)) not in known:
            raise UserError(f"Unknown flag --{parts[1]}.{suggestion(name, known, '--')}")
        name = full
    return f"--{name}{parts[2] or ''}"


@dataclasses.dataclass(frozen=True)
class Invocation:
    # The settings that were typed, and `config` if it was.
    given: dict[str, Any]
    options: dict[str, Any]


def parse(command: str, words: Sequence[str]) -> Invocation:
    parser, known = _build(command)
    options = vars(parser.parse_intermixed_args([_canonical(word, known) for word in words]))
    raw = {name: options.pop(name) for name in list(options) if name in FIELDS}
    # A list of one word may be a path, or "None".
    given = coerce({name: v[0] if isinstance(v, list) and len(v) == 1 else v for name, v in raw.items()})
    if (config := options.pop("config", "None")) != "None":
        given["config"] = config

    without_effect = names(InertSettings) + ([] if command == "search" else names(SearchSettings))
    if inert := [f"--{name}" for name in given if name in without_effect]:
        log.info(f"No effect here: {', '.join(inert)}.")
    return Invocation(given, options)
