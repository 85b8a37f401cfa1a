"""Tables for terminals and for Markdown."""

import re
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len

from ganforge.ranking import published
from ganforge.ranking.cells import LEGEND, Column, columns, visible
from ganforge.ranking.findings import design_differences, findings
from ganforge.ranking.sharing import shareable
from ganforge.ranking.table import Table

_WIDTH = 110
_RECIPES = "Where the designs differ:"


def to_text(tables: Sequence[Table]) -> str:
    """Plain aligned text. Published figures follow only where a table is about their data."""
    parts = []
    for table in tables:
        parts.append(f"{visible(table.title)}\n{_wrap(table.protocol.describe())}")
        parts.append(_aligned(columns(table)))
        parts.append("\n".join(map(_wrap, findings(table))))
        if recipes := [_wrap(f"  {who}: {settings}", 6) for who, settings in design_differences(table)]:
            parts.append("\n".join([_RECIPES, *recipes]))
    parts.append(_wrap(LEGEND))
    if quoted := published.columns(tables):
        parts += [f"{published.TITLE}\n{_wrap(published.CAVEAT)}", _aligned(quoted)]
    return "\n\n".join(filter(None, parts))


def to_markdown(tables: Sequence[Table]) -> str:
    parts = ["# Leaderboard", LEGEND]
    for table in shareable(tables):
        parts += [
            f"## {escape_markdown(table.title)}",
            escape_markdown(table.protocol.describe()),
            _piped(columns(table)),
        ]
        parts.append("\n".join(f"- {_escape_line(sentence)}" for sentence in findings(table)))
        if recipes := [f"- {_escape_line(f'{who}: {own}')}" for who, own in design_differences(table)]:
            parts += [_RECIPES, "\n".join(recipes)]
    if quoted := published.columns(tables):
        parts += [f"## {published.TITLE}", published.CAVEAT, _piped(quoted)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _wrap(sentence: str, indent: int = 0) -> str:
    return textwrap.fill(
        visible(sentence),
        _WIDTH,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _aligned(table: list[Column]) -> str:
    padded = []
    for column in table:
        width = max(map(cell_len, [column.heading, *column.texts]))
        texts = [column.heading, "-" * width, *column.texts]
        gaps = [" " * (width - cell_len(text)) for text in texts]
        pairs = zip(gaps, texts, strict=True) if column.values else zip(texts, gaps, strict=True)
        padded.append(["".join(pair) for pair in pairs])
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))


def _piped(table: list[Column]) -> str:
    cells = [
        [
            escape_markdown(column.heading),
            "---:" if column.values else "---",
            *map(escape_markdown, column.texts),
        ]
        for column in table
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*cells, strict=True))


def escape_markdown(text: str) -> str:
    """Escape Markdown. Underscores inside a word are left alone, because they emphasise nothing there."""
    text = visible(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _escape_line(text: str) -> str:
    """At the start of a line, a name could also open a heading or a list."""
    return re.sub(r"^(\d*)([#+.)-])", r"\1\\\2", escape_markdown(text).lstrip())
