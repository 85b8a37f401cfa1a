"""A table as people read it: the headings and cells that text, Markdown and HTML share."""

import math
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ganforge.metrics.feature_leakage import leakage_note
from ganforge.ranking.search_report import SearchReport
from ganforge.ranking.table import Row, Table, protocol_of
from ganforge.ranking.verdict import beaten, neighbours
from ganforge.storage.results import SCORE_SIGNS, Result

MISSING = "-"
ON_COLUMNS = (
    "Scores are the mean ± standard deviation over seeds, and n counts the generated images behind each. "
    "Parameters and MACs are the generator's. "
    "FLOPs are those of training both networks."
)
LEGEND = (
    f"{ON_COLUMNS} Rows are compared by Welch's t-test at 5%, "
    "with Bonferroni's correction for all the pairs in their table."
)
_DECIMALS = {"fid": 2, "class_fid": 2, "is": 2, "kid": 4, "bleu": 2}
_DIRECTION_MARKS = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


@dataclass(frozen=True)
class Column:
    """Holds one column of a table.

    `values` is what a column of numbers sorts by, and `sign` makes the better end sort first.
    """

    heading: str
    texts: list[str]
    values: list[float | None] | None = None
    sign: int = 1


def columns(table: Table) -> list[Column]:
    """Rank, name, scores, seeds, costs and notes. A column with nothing in it is left out."""
    rows, others = table.rows, table.unranked

    def numbers(heading: str, values: Sequence[float | None], show: Callable[[float], str]) -> Column:
        return _numbers(heading, [*values, *[None] * len(others)], show)

    found = [numbers("#", range(1, len(rows) + 1), str)]
    names = [row.name for row in rows] + [each.name for each in others]
    found.append(Column("name", list(map(visible, names))))
    for metric in table.metrics:
        plain = [each.scores.get(metric) for each in others]
        texts = [*(score(row, metric) for row in rows), *(_rounded(value, metric) for value in plain)]
        means = [*(row.mean(metric) for row in rows), *plain]
        found.append(Column(table.protocol.counted(metric), texts, means, SCORE_SIGNS[metric]))
    found.append(numbers("seeds", [row.seeds for row in rows], str))
    for heading, attribute, show in (*_SIZES, *COMPUTE):
        found.append(numbers(heading, [row.cost(attribute) for row in rows], show))
    found.append(Column("beats", [*map(_ranks, beaten(table)), *[""] * len(others)]))
    found.append(Column("note", [*notes(table), *(visible(each.note) for each in others)]))
    return [column for column in found if set(column.texts) - {MISSING, ""} or column.heading == "name"]


def notes(table: Table) -> list[str]:
    tied = {place for place, verdict in enumerate(neighbours(table)) if verdict.distinct is False}
    found = []
    for place, row in enumerate(table.rows):
        noise = "one seed" if row.seeds == 1 else f"within noise of #{place + 2}" if place in tied else ""
        flattery = leakage_note(visible(row.flattered_by)) if row.flattered_by else ""
        marks = (row.disqualified, "conditional" * row.conditional, visible(row.lost), flattery, noise)
        found.append("; ".join(filter(None, marks)))
    return found


def _ranks(places: list[int]) -> str:
    """Write places, counted from 0, as runs of ranks: `#2, #4–6`."""
    starts = [place + 1 for place in places if place - 1 not in places]
    ends = [place + 1 for place in places if place + 1 not in places]
    return ", ".join(f"#{a}" + f"–{b}" * (b > a) for a, b in zip(starts, ends, strict=True))


def score(row: Row, metric: str) -> str:
    spread = row.spread(metric)
    return _rounded(row.mean(metric), metric) + ("" if spread is None else f" ± {_rounded(spread, metric)}")


def describe_scores(result: Result) -> str:
    """Spell out the score that ranks a result, each judge's, and any reason not to trust them."""
    texts = []
    for each in (result, *(replace(result, **vars(judge)) for judge in result.judges.values())):
        if metric := next((metric for metric in SCORE_SIGNS if metric in each.scores), None):
            text = protocol_of(each, result.name).counted(metric, _rounded(each.scores[metric], metric))
            texts.append(text + " (flattered)" * bool(each.flattered_by))
    flaw = [f"but it {result.disqualified}"] if result.disqualified else []
    return ", ".join([*dict.fromkeys(texts), *flaw])


def trial_columns(search: SearchReport) -> list[Column]:
    """What each trial changed and what that did, then its score and size."""
    trials = search.trials
    return [
        _numbers("trial", [each.number for each in trials], str),
        Column("what changed", [visible(each.change) for each in trials]),
        Column("what that did", [visible(each.effect) for each in trials]),
        _numbers(search.score_label, [each.score for each in trials], "{:.2f}".format),
        _numbers("steps", [each.step for each in trials], "{:,}".format),
        _numbers("params", [each.params for each in trials], count),
        Column("state", [each.state for each in trials]),
    ]


def _numbers(heading: str, values: Sequence[float | None], show: Callable[[float], str]) -> Column:
    finite = [value if value is not None and math.isfinite(value) else None for value in values]
    return Column(heading, [MISSING if value is None else show(value) for value in finite], finite)


def _rounded(value: float | None, metric: str) -> str:
    return MISSING if value is None else f"{value:.{_DECIMALS.get(metric, 3)}f}"


def count(value: float) -> str:
    """Three significant digits and a suffix: 4405251 is 4.41M."""
    for suffix in ("", "k", "M", "G", "T", "P"):
        if abs(value) < 999.5:
            return f"{value:.3g}{suffix}"
        value /= 1000
    return f"{value:.3g}E"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


class Measure(NamedTuple):
    """Describes a column of costs: its heading, the results' field that fills it, and how that is shown."""

    heading: str
    attribute: str
    show: Callable[[float], str]


_SIZES = (Measure("params", "params", count), Measure("MACs", "macs", count))
COMPUTE = (
    Measure("FLOPs", "train_flops", count),
    Measure("time", "train_seconds", duration),
    Measure("images", "train_images", count),
    Measure("steps", "train_steps", count),
)


def visible(text: str) -> str:
    """Spell out the characters that would break a line, drive a terminal or reverse what follows."""
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") or char in _DIRECTION_MARKS
        else char
        for char in text
    )
