"""Tables for programs and spreadsheets: unrounded numbers under fixed keys."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from ganforge.ranking.cells import notes, visible
from ganforge.ranking.findings import cautions
from ganforge.ranking.sharing import shareable
from ganforge.ranking.table import Table
from ganforge.ranking.verdict import Verdict, beaten, neighbours
from ganforge.storage.results import SCORE_SIGNS

_NESTED = ("architecture", "recipe", "runs", "beats")
_OF_A_RUN = ("name", "seed", "scores", "checkpoint")


def to_json(tables: Sequence[Table]) -> list[dict[str, Any]]:
    """`[{"protocol", "rows", "unranked", "cautions"}]`, best row first. What was not measured is None."""
    return [
        {
            "protocol": table.protocol.to_dict(),
            "rows": _records(table),
            "unranked": [
                {"name": each.name, "kind": each.kind, **each.scores, "note": each.note}
                for each in table.unranked
            ],
            "cautions": cautions(table),
        }
        for table in tables
    ]


def to_csv(tables: Sequence[Table]) -> str:
    """One line per row, and unranked ones have no rank. `table` and `protocol` say which lines compare."""
    lines = []
    for number, (table, content) in enumerate(zip(tables, to_json(shareable(tables)), strict=True), 1):
        place = {"table": number, "protocol": table.protocol.describe()}
        flat = [key for key in content["rows"][0] if key not in _NESTED]
        for record in (*content["rows"], *content["unranked"]):
            lines.append({key: record.get(key) for key in flat} | place)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows(line.keys() for line in lines[:1])
    writer.writerows(map(_as_data, line.values()) for line in lines)
    return text.getvalue()


def _records(table: Table) -> list[dict[str, Any]]:
    verdicts, beats = [*neighbours(table), Verdict("")], beaten(table)
    records = []
    for place, (row, note, verdict) in enumerate(zip(table.rows, notes(table), verdicts, strict=True)):
        record: dict[str, Any] = {"rank": place + 1, "name": row.name}
        for metric in SCORE_SIGNS:
            record |= {metric: row.mean(metric), f"{metric}_std": row.spread(metric)}
        record["seeds"] = row.seeds
        record |= {key: row.cost(key) for key in ("params", "macs", "train_images", "train_seconds")}
        record |= {"checkpoint": row.best.checkpoint, "design": row.design}
        record |= {"distinct_from_next": verdict.distinct, "note": note}
        record |= {key: getattr(row.best, key) for key in ("dataset", "command", "architecture", "recipe")}
        record["runs"] = [{key: getattr(run, key) for key in _OF_A_RUN} for run in row.runs]
        record |= {"flattered_by": row.flattered_by, "conditional": row.conditional}
        record |= {key: row.cost(key) for key in ("train_flops", "train_steps")}
        low, high = verdict.interval or (None, None)
        record |= {"p_value": verdict.p_value, "lead_low": low, "lead_high": high}
        record |= {"more_seeds": verdict.more_seeds, "beats": [n + 1 for n in beats[place]]}
        records.append(record | {"disqualified": row.disqualified})
    return records


def _as_data(value: Any) -> Any:
    """Make a cell safe: a leading apostrophe stops a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    text = visible(value)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text
