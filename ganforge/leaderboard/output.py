"""Writing a leaderboard in the format that the file's suffix names."""

from collections.abc import Sequence
from pathlib import Path

from ganforge.errors import UserError
from ganforge.files import atomic_write, write_json, write_text
from ganforge.leaderboard import unranked
from ganforge.leaderboard.latex import to_latex
from ganforge.leaderboard.page import to_html
from ganforge.leaderboard.records import to_csv, to_json
from ganforge.leaderboard.search_report import SearchReport
from ganforge.leaderboard.table import Table
from ganforge.leaderboard.text import to_markdown

_SUFFIXES = (".html", ".md", ".csv", ".json", ".tex", ".pdf", ".svg")


def check_out(out: Path) -> None:
    """Refuse a name that `write` could not use, before any work is done for it."""
    if out.name in ("result.json", unranked.FILE_NAME):
        raise UserError(f"{out} would take the place of a run's result. Give --out another name.")
    if out.suffix.lower() not in (*_SUFFIXES, ".htm"):
        raise UserError(f"Cannot tell a format from {out}. End --out with one of {', '.join(_SUFFIXES)}.")
    if out.is_dir():
        raise UserError(f"{out} is a folder. Give --out the name of a file.")


def write(tables: Sequence[Table], out: Path, search: SearchReport | None = None) -> None:
    """Write the tables to a file. Only the HTML page shows the search."""
    check_out(out)
    match suffix := out.suffix.lower():
        case ".html" | ".htm":
            write_text(out, to_html(tables, search))
        case ".md":
            write_text(out, to_markdown(tables))
        case ".csv":
            write_text(out, to_csv(tables))
        case ".json":
            write_json(out, to_json(tables))
        case ".tex":
            write_text(out, to_latex(tables))
        case ".pdf" | ".svg":
            # Matplotlib is slow to import.
            from ganforge.leaderboard.figure import to_figure

            content = to_figure(tables, suffix[1:])
            with atomic_write(out) as file:
                file.write(content)
