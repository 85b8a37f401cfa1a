"""`ganforge compare`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ganforge import clock
from ganforge.config.groups.search import SearchSettings
from ganforge.config.model_files import holding_sources
from ganforge.console import Bar, log, progress
from ganforge.errors import Interrupted
from ganforge.files import expanded
from ganforge.leaderboard import to_text, write
from ganforge.leaderboard.cells import visible
from ganforge.leaderboard.output import check_out
from ganforge.outputs import named_files
from ganforge.protocol import Protocol

from ..jobs import Job, Outcome
from ..storage import database_errors
from .policy import Comparison, ranking_score
from .report import conclude, describe_plan, describe_terms, seconds_left
from .session import Options, Session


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
    session = Session(entrants, flags, Options(**options), started or clock.now())
    if out is not None:
        inputs = named_files(session.shared, *(entrant.values or {} for entrant in session.entrants))
        check_out(out, inputs, overwrite)
    with database_errors(session.spec[SearchSettings].storage):
        try:
            comparison = session.open()
            lines, warnings, seconds = describe_plan(session, comparison)
            if session.options.dry_run:
                plan = "\n".join([*lines, *(f"Warning: {warning}" for warning in warnings)])
                return {"plan": plan, "seconds": seconds}, plan
            log.info("\n".join(lines))
            for warning in warnings:
                log.warning(warning)
            _train(session, comparison)
        except Interrupted as stop:
            raise Interrupted("Stopped. The same command continues.", stop.signal_number) from stop
        tables = conclude(session, comparison)
    write(tables, page := session.folder / "leaderboard.html")
    if out is not None:
        write(tables, expanded(out))
        log.info(f"Wrote {out}")
    text = f"{to_text(tables)}\n\n{describe_terms(comparison)}\nThe page, with samples: {page}"
    return {"run_dir": str(session.folder)}, text


def _train(session: Session, comparison: Comparison) -> None:
    history = session.scheduler.history()
    session.scheduler.mend(job for each in comparison.contenders for job in comparison.runs(each, history))
    with progress("comparing", 1) as bar:
        monitor = _Monitor(session, comparison, bar)
        session.runner.on_step = lambda step: monitor.move()
        session.run(comparison, comparison.contenders[0].spec, monitor.refresh)
        monitor.refresh()


class _Monitor:
    """Tells of each job's end, read from the study so that it covers every worker and host."""

    def __init__(self, session: Session, comparison: Comparison, bar: Bar) -> None:
        self._session, self._comparison, self._bar = session, comparison, bar
        history = session.scheduler.history()
        self._told = set(history.ended)
        self._total = self._left = seconds_left(comparison, history)
        self._longest = max(comparison.terms.seconds(each.cost) for each in comparison.contenders)
        self._last_end = clock.now()

    def refresh(self) -> None:
        history, comparison = self._session.scheduler.history(), self._comparison
        if ended := history.ended.keys() - self._told:
            self._told |= ended
            self._left, self._last_end = seconds_left(comparison, history), clock.now()
            for each in comparison.contenders:
                for turn, job in enumerate(comparison.jobs(each, history), 1):
                    if job.key in ended:
                        log.info(visible(f"{each.name}, {_which(job, turn)}: {_how(history.ended[job.key])}"))
        self.move()

    def move(self) -> None:
        under_way = min(clock.now() - self._last_end, self._longest, self._left)
        self._bar.update(self._total - self._left + under_way, self._total)


def _which(job: Job, turn: int) -> str:
    rates = job.spec.optimizer
    if job.brief:
        return f"trial {turn} (g_lr {rates.g_lr:g}, d_lr {rates.d_lr:g})"
    return f"seed {job.spec.run.random_seed}"


def _how(outcome: Outcome) -> str:
    if outcome.result:
        metric, value = ranking_score(outcome.result["scores"])
        flaw = f", but it {why}" if (why := outcome.result.get("disqualified")) else ""
        return Protocol(**outcome.result["protocol"]).counted(metric, f"{value:.4g}") + flaw
    if outcome.rungs:
        return f"{ranking_score(outcome.rungs[-1][1])[1]:.4g}"
    return "diverged" if outcome.diverged else f"failed. {outcome.failed}"
