"""`ganforge leaderboard`: rank every result under some folders."""

from collections.abc import Sequence

from ganforge.console import log
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.ranking.gathering import gather, result_files
from ganforge.ranking.output import check_out, write
from ganforge.ranking.table import Table


def leaderboard(dirs: Sequence[str] = (), out: str | None = None, overwrite: bool = False) -> list[Table]:
    """One table per protocol, from the results under `dirs` (default: logs), also written to `out`."""
    folders = [expanded(name) for name in dirs or ["logs"]]
    if out is not None:
        check_out(out, result_files(folders), overwrite)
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
