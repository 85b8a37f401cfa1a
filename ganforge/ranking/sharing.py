"""Takes local paths out of the tables that are made to be shared. A file keeps only its name."""

import dataclasses
import itertools
import json
import re
import shlex
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any

from ganforge.ranking.search_report import FrontReport, SearchReport
from ganforge.ranking.table import Row, Table
from ganforge.storage.results import Result

# A value is a path if it has a separator, unless it is a public address or closes a tag.
_PATH = re.compile(r"^(?!(?:https?|hf)://)(?:.*(?<!<)/|[A-Za-z]:\\|\\\\\w|[\w.-]+\\[\w. \\-]+$)", re.DOTALL)
# In a sentence, a path begins at a root, or ends in a suffix. The names of its folders may hold spaces.
_FOLDERS_IN_TEXT = re.compile(
    r"""(?<![^\s'"`(=\[])
    (?: (?: (?:[a-z0-9+]+:/{2}(?=/))? /+ | (?:[A-Za-z]:|\\|~\w*|\.{1,2}) [/\\]+ ) (?=[^\s/\\])
        (?:(?:(?![.,:;]\ )[^/\\\n])*[^\s/\\<][/\\])*
      | (?:[\w.-]+[/\\])+ (?=[\w.-]+\.[A-Za-z]) )""",
    re.VERBOSE,
)


def shareable(tables: Sequence[Table]) -> list[Table]:
    """Return the tables without local paths, but for `samples`, whose picture a page embeds."""
    return [
        dataclasses.replace(
            table,
            rows=tuple(
                Row(_in_text(row.name), tuple(map(_run, row.runs)), _in_text(row.lost)) for row in table.rows
            ),
            unranked=tuple(
                dataclasses.replace(each, name=_in_text(each.name), note=_in_text(each.note))
                for each in table.unranked
            ),
            judges=tuple(shareable(table.judges)),
        )
        for table in tables
    ]


def shareable_search(search: SearchReport) -> SearchReport:
    return dataclasses.replace(
        search,
        summary=list(map(_in_text, search.summary)),
        verdicts=list(map(_in_text, search.verdicts)),
        trials=[
            dataclasses.replace(each, change=_in_text(each.change), effect=_in_text(each.effect))
            for each in search.trials
        ],
        trained=search.trained and _front(search.trained),
        command=_in_command(search.command),
        winner=_in_value(search.winner),
    )


def _front(report: FrontReport) -> FrontReport:
    models = [dataclasses.replace(each, description=_in_text(each.description)) for each in report.models]
    return dataclasses.replace(report, models=models)


def _file_name(text: str) -> str:
    """Return a path's last part, or any other text as it is."""
    return PureWindowsPath(text).name or "." if _PATH.match(text) else text


def _run(run: Result) -> Result:
    values = {name: getattr(run, name) for name in ("architecture", "recipe", "checkpoint", "dataset")}
    command = run.command and _in_command(run.command)
    return dataclasses.replace(run, name=_in_text(run.name), command=command, **_in_value(values))


def _in_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_value(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_in_value, value))
    return _file_name(value) if isinstance(value, str) else value


def _in_text(text: str) -> str:
    return _FOLDERS_IN_TEXT.sub("", text)


def _in_command(command: str) -> str:
    """Put a word in capitals in place of each path, as in `--data_path DATA_PATH`."""
    try:
        words = shlex.split(command)
    except ValueError:
        return _in_text(command)
    hidden = [_in_word(word, before) for before, word in itertools.pairwise(["", *words])]
    return command if hidden == words else shlex.join(hidden)


def _in_word(word: str, before: str) -> str:
    flag, equals, value = word.partition("=")
    if word.startswith("--") and equals:
        return f"{flag}={_in_word(value, flag)}"
    if not _PATH.match(word):
        return word
    try:
        return json.dumps(_in_value(json.loads(word)))
    except ValueError:
        return before.lstrip("-").upper() if before.startswith("--") else _file_name(word)
