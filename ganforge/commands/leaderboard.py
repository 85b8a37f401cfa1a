"""`ganforge leaderboard`: rank every result under some folders."""

from collections.abc import Sequence

from ganforge.console import log
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.leaderboard import Table, gather, write
from ganforge.leaderboard.gathering import result_files


def leaderboard(dirs: Sequence[str] = (), out: str | None = None) -> list[Table]:
    """One table per protocol, from the results under `dirs` (default: logs), also written to `out`."""
    folders = [expanded(name) for name in dirs or ["logs"]]
    if out == "":
        raise UserError("--out is empty. Name a file, such as board.html or table.tex.")
    if out and (path := expanded(out)).exists() and any(map(path.samefile, result_files(folders))):
        raise UserError(f"{out} is one of the results to rank, and would be replaced. Choose another --out.")
    tables = gather(folders)
    if not tables:
        raise UserError(
            f"Found no scored result.json under {', '.join(map(str, folders))}. "
            "Run ganforge search, train or eval first, or name the folders that hold their results."
        )
    if out:
        write(tables, expanded(out))
        log.info(f"Wrote {out}")
    return tables
