"""Parsing a command line into settings and a command's own options."""

import argparse
import dataclasses
import importlib
import os
import re
import typing
from collections.abc import Sequence
from typing import Any, NoReturn

from ganforge.cli.commands import COMMANDS
from ganforge.compat.flags import expand_abbreviation
from ganforge.config.groups.ignored import IgnoredSettings
from ganforge.config.groups.search import SearchSettings
from ganforge.config.option import Values, names, without
from ganforge.config.profiles import profile_names
from ganforge.config.resolve import explicit, resolve
from ganforge.config.spec import DEFAULTS, FIELDS
from ganforge.config.values import ALIASES, checked_path, choices, coerce, declared_type
from ganforge.console import log
from ganforge.errors import UserError, suggestion
from ganforge.size import SizeSetting

_SPELLINGS = {"gen_batch_size": ["-gen_bs"], "dis_batch_size": ["-dis_bs"], "random_seed": ["--seed"]}
_METAVARS: dict[Any, str] = {int: "N", float: "X", SizeSetting: "SIZE"}
# What the help calls the value of an option that is a path.
_PATH_METAVAR = re.compile(r"IMAGES|FOLDER|FILE|PATH|\.npy")
_AUTO_CHOOSES = (
    "These are the ordinary defaults. --config auto chooses its own once it has seen the data;\n"
    "add --dry_run to your command to see its choice."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _, _, unplaced = message.partition("unrecognized arguments: ")
        if unplaced and os.path.lexists(first := unplaced.split(" ")[0]):
            raise UserError(
                f"{first} belongs to no flag. If the shell expanded a pattern, put it in quotes, "
                "as in 'photos/*.png'."
            )
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _add_setting(section: Any, name: str, default: Any = None, shown: bool = True) -> None:
    kind, _ = declared_type(name)
    default = " ".join(map(str, default)) if isinstance(default, tuple) else default
    text = FIELDS[name].metadata["help"]
    if default is not None and default is not False:
        text = f"{text.partition(' (default: ')[0]} (default: {default})"
    shape: dict[str, Any] = {"metavar": "|".join(choices(name)) or _METAVARS.get(kind, "TEXT")}
    if kind is bool:
        shape = {"nargs": "?", "const": "true", "metavar": "BOOL"}
    elif kind == tuple[float, float]:
        shape = {"nargs": 2, "metavar": ("LOW", "HIGH")}
    elif typing.get_origin(kind) is tuple:
        shape = {"nargs": "+", "metavar": "N"}
    flags = [f"--{name}", *_SPELLINGS.get(name, [])]
    section.add_argument(
        *flags, default=argparse.SUPPRESS, help=text if shown else argparse.SUPPRESS, **shape
    )


def _build(name: str, defaults: Values = DEFAULTS, everything: bool = True) -> tuple[_Parser, list[str]]:
    """Return the command's parser, and the names of the flags that its help shows."""
    command = COMMANDS[name]
    parser = _Parser(
        f"ganforge {name}",
        usage=f"ganforge {name} [flags]" + (f" [{command.words[1]} ...]" if command.words else ""),
        description=command.summary,
        epilog="Hyphens and underscores are the same in a flag, and a later flag overrides an earlier one.",
        allow_abbrev=False,
        add_help=False,
    )
    parser.add_argument("-h", "--help", action="store_true", help="show the common flags")
    parser.add_argument("--help_all", "--help-all", action="store_true", help="show every flag")
    for option, details in command.options.items():
        parser.add_argument(f"--{option}", **details)
    if command.words:
        parser.add_argument(command.words[0], nargs="*", metavar=command.words[1], help=command.words[2])
    if not command.common:
        return parser, ["help", "help_all", *command.options]

    text = f"a YAML file of settings, or a profile: {', '.join(profile_names())}"
    if name == "train":
        text += "; or auto, which chooses the networks, recipe and scoring for your data and --time_budget"
    parser.add_argument("--config", default=argparse.SUPPRESS, metavar="NAME", help=text)
    sections: dict[str, Any] = dict.fromkeys(command.common, parser)
    for entry in command.more if everything else ():
        if isinstance(entry, str):
            sections[entry] = parser
        else:
            sections |= dict.fromkeys(names(entry), parser.add_argument_group(entry.__doc__))
    # A command may describe a setting in its own words, among its options.
    for setting in dict.fromkeys(each for each in (*sections, *FIELDS) if each not in command.options):
        _add_setting(sections.get(setting, parser), setting, defaults.get(setting), setting in sections)
    return parser, ["help", "help_all", "config", *command.options, *sections]


def _real_defaults(command: str, config: Values) -> Values:
    """Return what the command would use, under `--config` if that is given."""
    if command == "search":
        return importlib.import_module("ganforge.search.plan").make_plan(config).spec.flat()
    if command in ("train", "compare"):
        return resolve(config).flat()
    # The others take what they can from a checkpoint, or from the images.
    values = resolve(config).flat() | {"img_size": "their own", "channels": "their own"}
    if "load_path" in COMMANDS[command].common:
        for name, value in values.items():
            if value not in (None, False) and not FIELDS[name].metadata["per_launch"]:
                values[name] = f"the checkpoint's, else {value}"
    return values | explicit(config)


def _canonical(word: str, own: list[str], known: list[str]) -> str:
    """Spell a flag as the parser does. A misspelt one is compared with the command's `own`."""
    if word in ("-gen-bs", "-dis-bs"):
        return "-" + word[1:].replace("-", "_")
    if not (parts := re.fullmatch(r"--([^=\s]+)(=.*)?", word, re.DOTALL)):
        return word
    name = parts[1].replace("-", "_")
    name = ALIASES.get(name, name)
    if name not in known:
        expanded = expand_abbreviation(name) or ""
        if (full := ALIASES.get(expanded, expanded)) not in known:
            raise UserError(f"Unknown flag --{parts[1]}.{suggestion(name, own, '--')}")
        name = full
    return f"--{name}{parts[2] or ''}"


@dataclasses.dataclass(frozen=True)
class Invocation:
    # The settings that were typed, and `config` if it was.
    flags: dict[str, Any]
    options: dict[str, Any]


def parse(command: str, words: Sequence[str]) -> Invocation:
    parser, own = _build(command)
    words = [_canonical(word, own, [*own, *FIELDS] if "config" in own else own) for word in words]
    if {"-h", "--help", "--help_all"}.intersection(words):
        finder = _Parser(parser.prog, add_help=False, allow_abbrev=False)
        finder.add_argument("--config", default=argparse.SUPPRESS)
        given = vars(finder.parse_known_args(words)[0])
        auto = command == "train" and given.get("config") == "auto"
        parser, _ = _build(command, _real_defaults(command, {} if auto else given), "--help_all" in words)
        parser.print_help()
        if auto:
            print(f"\n{_AUTO_CHOOSES}")
        parser.exit()
    options = without(vars(parser.parse_intermixed_args(words)), "help", "help_all")
    raw = {name: options.pop(name) for name in list(options) if name in FIELDS}
    # A list of one word may be a path, or "None".
    flags = coerce({name: v[0] if isinstance(v, list) and len(v) == 1 else v for name, v in raw.items()})
    if (config := options.pop("config", "None")) != "None":
        flags["config"] = checked_path("--config", config)
    for name, details in COMMANDS[command].options.items():
        if isinstance(options.get(name), str) and _PATH_METAVAR.search(str(details.get("metavar"))):
            checked_path(f"--{name}", options[name])
    if loose := COMMANDS[command].words:
        for word in options[loose[0]]:
            checked_path(loose[1], word)

    # Training names these itself, with those that its networks and recipe ignore.
    searches = command in ("search", "shrink")
    without_effect = names(IgnoredSettings) + ([] if searches else names(SearchSettings))
    if command == "compare":
        without_effect = [name for name in without_effect if name not in ("workers", "storage")]
    if command != "train" and (ignored := [f"--{name}" for name in flags if name in without_effect]):
        log.info(f"No effect here: {', '.join(ignored)}.")
    return Invocation(flags, options)
