"""Writing a leaderboard in the format that the file's suffix names."""

from collections.abc import Sequence
from pathlib import Path

from ganforge.errors import UserError
from ganforge.files import write_json, write_text
from ganforge.leaderboard.page import to_html
from ganforge.leaderboard.records import to_csv, to_json
from ganforge.leaderboard.search_report import SearchReport
from ganforge.leaderboard.table import Table
from ganforge.leaderboard.text import to_markdown


def write(tables: Sequence[Table], out: Path, search: SearchReport | None = None) -> None:
    """Write the tables to a file. Only the HTML page shows the search."""
    if out.name == "result.json":
        raise UserError(f"{out} would take the place of a run's result. Give --out another name.")
    match out.suffix.lower():
        case ".html" | ".htm":
            write_text(out, to_html(tables, search))
        case ".md":
            write_text(out, to_markdown(tables))
        case ".csv":
            write_text(out, to_csv(tables))
        case ".json":
            write_json(out, to_json(tables))
        case _:
            raise UserError(f"Cannot tell a format from {out}. End --out with .html, .md, .csv or .json.")
