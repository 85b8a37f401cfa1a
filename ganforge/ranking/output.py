"""Writing a leaderboard in the format that the file's suffix names."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ganforge import outputs
from ganforge.errors import UserError
from ganforge.files import atomic_write, expanded
from ganforge.marks import with_checksum, write_checksummed_json
from ganforge.ranking.latex import to_latex
from ganforge.ranking.page import to_html
from ganforge.ranking.records import to_csv, to_json
from ganforge.ranking.search_report import SearchReport
from ganforge.ranking.table import Table
from ganforge.ranking.text import to_markdown
from ganforge.storage import unranked

_SUFFIXES = (".html", ".md", ".csv", ".json", ".tex", ".pdf", ".svg")


def check_out(out: str, inputs: Iterable[Path], overwrite: bool) -> None:
    """Refuse an `--out` that `write` could not or may not use, before any work is done for it."""
    if (path := expanded(out)).name in ("result.json", unranked.FILE_NAME):
        raise UserError(f"{out} would take the place of a run's result. Give --out another name.")
    if path.suffix.lower() not in (*_SUFFIXES, ".htm"):
        raise UserError(f"Cannot tell a format from '{out}'. End --out with one of {', '.join(_SUFFIXES)}.")
    outputs.check_out(out, "leaderboard", [path], inputs, overwrite)


def write(tables: Sequence[Table], out: Path, search: SearchReport | None = None) -> None:
    """Write the tables to a file. Only the HTML page shows the search."""
    if (suffix := out.suffix.lower()) == ".json":
        write_checksummed_json(out, to_json(tables))
        return
    content = with_checksum(_document(tables, suffix, search), suffix, "search" if search else "leaderboard")
    with atomic_write(out) as file:
        file.write(content)


def _document(tables: Sequence[Table], suffix: str, search: SearchReport | None) -> bytes:
    match suffix:
        case ".pdf" | ".svg":
            # Matplotlib is slow to import.
            from ganforge.ranking.figure import to_figure

            return to_figure(tables, suffix[1:])
        case ".csv":
            text = to_csv(tables)
        case ".md":
            text = to_markdown(tables)
        case ".tex":
            text = to_latex(tables)
        case _:
            text = to_html(tables, search)
    return text.encode(errors="backslashreplace")
