"""Shows progress from a study's records, so that it covers every worker and host."""

import contextlib
from collections.abc import Callable, Iterator

from ganforge.console import Bar, log
from ganforge.errors import Interrupted
from ganforge.protocol import AnyProtocol
from ganforge.ranking.cells import visible
from ganforge.storage.results import SCORE_SIGNS
from ganforge.storage.study import JobRecord, Scores

from .job import History


class Monitor:
    """Prints a line for each job that ends, and moves a bar.

    `left` estimates the work that remains, in any unit. `describe` says how a job ended, if that is news.
    """

    def __init__(
        self,
        bar: Bar,
        history: History,
        left: Callable[[History], float],
        describe: Callable[[JobRecord, History], str],
    ) -> None:
        self._bar, self._left, self._describe = bar, left, describe
        self._told = {key for key, record in history.records.items() if record.has_ended}
        # Only this launch's work goes on the bar, so that its pace gives the time left.
        self._total = left(history)

    def __call__(self, history: History) -> None:
        for key, record in history.records.items():
            if key not in self._told and record.has_ended:
                self._told.add(key)
                if ending := self._describe(record, history):
                    log.info(visible(f"{record.title}: {ending}"))
        left = self._left(history)
        self._total = max(self._total, left)
        self._bar.update(self._total - left, self._total)


@contextlib.contextmanager
def saying_how_to_go_on() -> Iterator[None]:
    """Replace an interrupted job's own advice, which is for a run that stands alone."""
    try:
        yield
    except Interrupted as stop:
        raise Interrupted("Stopped. The same command continues.", stop.signal_number) from stop


def ranking_score(scores: Scores) -> tuple[str, float]:
    """Return the metric that decides a rank, and its value."""
    return next((metric, scores[metric]) for metric in SCORE_SIGNS if metric in scores)


def describe_ending(record: JobRecord, protocol: AnyProtocol | None) -> str:
    """Say how a job ended, with its scores under `protocol` and under any judges."""
    if not (scores := record.scores):
        if record.result and record.result.get("step"):
            return f"step {record.result['step']:,}"
        return (
            record.state
            if record.state == "diverged" or not record.reason
            else f"{record.state} ({record.reason})"
        )
    metric, value = ranking_score(scores)
    step = record.result["step"] if record.result else record.rungs[-1][0]
    parts = [f"{'pruned at ' * (record.state == 'pruned')}step {step:,}"] if step is not None else []
    parts += [protocol.counted(metric, f"{value:.4g}") if protocol else f"score {value:.4g}"]
    parts += [
        f"FD-{name.removesuffix('/fid')} {v:.4g}" for name, v in scores.items() if name.endswith("/fid")
    ]
    flaw = record.result and record.result.get("disqualified")
    return ", ".join([*parts, *[f"but it {flaw}"] * bool(flaw)])
