"""A table as people read it: the headings and cells that text, Markdown and HTML share."""

import unicodedata
from dataclasses import dataclass

from ganforge.leaderboard.table import Row, Table
from ganforge.leaderboard.verdict import neighbours
from ganforge.metrics.flattery import flattery_note
from ganforge.results import SCORE_SIGNS

MISSING = "-"
LEGEND = (
    "Scores are the mean ± standard deviation over seeds. Parameters and MACs are the generator's. "
    "Neighbours are compared by Welch's t-test at 5%."
)
_DECIMALS = {"fid": 2, "is": 2, "kid": 4, "precision": 3, "recall": 3, "bleu": 2, "diversity": 3}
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
    rows = table.rows
    ranks: list[float | None] = list(range(1, len(rows) + 1))
    found = [Column("#", list(map(str, ranks)), ranks), Column("name", [visible(row.name) for row in rows])]
    for metric in table.metrics:
        texts, means = [score(row, metric) for row in rows], [row.mean(metric) for row in rows]
        found.append(Column(table.protocol.label(metric), texts, means, SCORE_SIGNS[metric]))
    for heading, attribute, show in (
        ("seeds", "seeds", str),
        ("params", "params", count),
        ("MACs", "macs", count),
        ("images", "train_images", count),
        ("time", "train_seconds", duration),
    ):
        values = [getattr(row, attribute) for row in rows]
        found.append(Column(heading, [MISSING if v is None else show(v) for v in values], values))
    found.append(Column("note", notes(table)))
    return [column for column in found if set(column.texts) - {MISSING, ""} or column.heading == "name"]


def notes(table: Table) -> list[str]:
    tied = {place for place, verdict in enumerate(neighbours(table)) if verdict.distinct is False}
    found = []
    for place, row in enumerate(table.rows):
        noise = "one seed" if row.seeds == 1 else f"within noise of #{place + 2}" if place in tied else ""
        copying = "copies training images" if any(run.memorized for run in row.runs) else ""
        flattery = flattery_note(visible(row.flattered_by)) if row.flattered_by else ""
        found.append("; ".join(filter(None, (copying, flattery, noise))))
    return found


def score(row: Row, metric: str) -> str:
    mean, spread, decimals = row.mean(metric), row.spread(metric), _DECIMALS[metric]
    if mean is None:
        return MISSING
    return f"{mean:.{decimals}f}" + ("" if spread is None else f" ± {spread:.{decimals}f}")


def count(value: float) -> str:
    """Three significant digits and a suffix: 4405251 is 4.41M."""
    for suffix in ("", "k", "M", "G"):
        if abs(value) < 999.5:
            return f"{value:.3g}{suffix}"
        value /= 1000
    return f"{value:.3g}T"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def visible(text: str) -> str:
    """Spell out the characters that would break a line, drive a terminal or reverse what follows."""
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") or char in _DIRECTION_MARKS
        else char
        for char in text
    )
