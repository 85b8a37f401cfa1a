"""Tables for programs and spreadsheets: unrounded numbers under fixed keys."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from ganforge.leaderboard.cells import notes, visible
from ganforge.leaderboard.table import Table
from ganforge.leaderboard.verdict import neighbours
from ganforge.results import SCORE_SIGNS


def to_json(tables: Sequence[Table]) -> list[dict[str, Any]]:
    """`[{"protocol", "rows"}]`, best row first. What was not measured is None."""
    return [{"protocol": table.protocol.to_dict(), "rows": _records(table)} for table in tables]


def to_csv(tables: Sequence[Table]) -> str:
    """One line per row. The last two columns say which table it belongs to."""
    lines = [
        {key: value for key, value in record.items() if key not in ("architecture", "runs")}
        | {"table": number, "protocol": table.protocol.describe()}
        for number, table in enumerate(tables, 1)
        for record in _records(table)
    ]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows(line.keys() for line in lines[:1])
    writer.writerows(map(_as_data, line.values()) for line in lines)
    return text.getvalue()


def _records(table: Table) -> list[dict[str, Any]]:
    distinct = [*(verdict.distinct for verdict in neighbours(table)), None]
    records = []
    for rank, (row, note) in enumerate(zip(table.rows, notes(table), strict=True), 1):
        record: dict[str, Any] = {"rank": rank, "name": row.name}
        for metric in SCORE_SIGNS:
            record |= {metric: row.mean(metric), f"{metric}_std": row.spread(metric)}
        for key in ("seeds", "params", "macs", "train_images", "train_seconds", "checkpoint", "design"):
            record[key] = getattr(row, key)
        record |= {
            "distinct_from_next": distinct[rank - 1],
            "note": note,
            "dataset": row.best.dataset,
            "command": row.best.command,
            "architecture": row.architecture,
            "runs": [
                {"name": run.name, "seed": run.seed, "scores": run.scores, "checkpoint": run.checkpoint}
                for run in row.runs
            ],
        }
        records.append(record | {"flattered_by": row.flattered_by})
    return records


def _as_data(value: Any) -> Any:
    """Make a cell safe: a leading apostrophe stops a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    text = visible(value)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text
