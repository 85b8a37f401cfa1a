"""`ganforge compare`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ganforge import clock
from ganforge.config.groups.search import SearchSettings
from ganforge.config.model_files import holding_sources
from ganforge.config.option import without
from ganforge.console import log, progress
from ganforge.files import expanded
from ganforge.outputs import named_files
from ganforge.protocol import Protocol
from ganforge.ranking.output import check_out, write
from ganforge.ranking.records import to_json
from ganforge.ranking.text import to_text
from ganforge.storage.launches import recorded
from ganforge.storage.study import JobRecord

from ..jobs.database import database_errors
from ..jobs.job import History
from ..jobs.monitor import Monitor, describe_ending, saying_how_to_go_on
from ..tournament import Standings
from .report import conclude, describe_plan, describe_terms, seconds_left
from .session import ComparisonSession, Options
from .stages import Comparison


@holding_sources()
def compare(
    flags: Mapping[str, Any],
    entrants: Sequence[str],
    out: str | None = None,
    overwrite: bool = False,
    started: float | None = None,
    **options: Any,
) -> tuple[dict[str, Any], str]:
    """Run or continue a comparison. Return what `--json` prints, and the text for people."""
    session = ComparisonSession(entrants, flags, Options(**options), started or clock.now())
    if out is not None:
        inputs = named_files(session.shared, *(entrant.values or {} for entrant in session.entrants))
        check_out(out, inputs, overwrite)
    with database_errors(session.spec[SearchSettings].storage), saying_how_to_go_on():
        comparison = session.open()
        lines, warnings, seconds = describe_plan(session, comparison)
        if session.options.dry_run:
            plan = "\n".join([*lines, *(f"Warning: {warning}" for warning in warnings)])
            return {"plan": plan, "seconds": seconds}, plan
        log.info("\n".join(lines))
        for warning in warnings:
            log.warning(warning)
        own = without(vars(session.options), "dry_run") | {"out": out}
        words = ["compare", *entrants, *["--overwrite"] * overwrite]
        typed = {**flags, **{name: value for name, value in own.items() if value}}
        with recorded(session.folder, words, typed, seeds=comparison.seeds):
            tables = conclude(session, comparison, _train(session, comparison))
            write(tables, page := session.folder / "leaderboard.html")
    if out is not None:
        write(tables, expanded(out))
        log.info(f"Wrote {out}")
    text = f"{to_text(tables)}\n\n{describe_terms(comparison)}\nThe page, with samples: {page}"
    (main,) = to_json(tables[:1])  # Any other table is a judge's.
    return {"run_dir": str(session.folder), "protocol": main["protocol"], "rows": main["rows"]}, text


def _train(session: ComparisonSession, comparison: Comparison) -> Standings:
    def describe(record: JobRecord, history: History) -> str:
        if record.stage not in tournament.stages:  # Another launch has measured a cost or the floor.
            return record.reason or "measured"
        return describe_ending(record, record.result and Protocol(**record.result["protocol"]))

    tournament, scheduler = comparison.tournament(), session.scheduler
    with progress("comparing", 1) as bar:
        monitor = Monitor(bar, scheduler.history(), functools.partial(seconds_left, comparison), describe)
        session.share(tournament, next(iter(comparison.contenders.values())).spec, monitor)
        return scheduler.finish(tournament, monitor)
