"""Rows and tables: the seeds of one design form a row, and the rows of one protocol a table."""

import functools
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ganforge.config.catalog import DEFAULT_TASK, tasks
from ganforge.files import validated
from ganforge.protocol import AnyProtocol
from ganforge.storage.results import SCORE_SIGNS, Result, reason_to_disqualify
from ganforge.storage.unranked import Unranked


@dataclass(frozen=True)
class Row:
    """Holds one design's results: one per seed, best first, with absolute paths.

    Scores and training costs are means over the seeds. Files and the command are the best seed's.
    """

    name: str
    runs: tuple[Result, ...]
    # Says which of its seeds diverged or failed, and so are missing from its mean.
    lost: str = ""

    def values(self, metric: str) -> list[float]:
        return [run.scores[metric] for run in self.runs if metric in run.scores]

    def mean(self, metric: str) -> float | None:
        return _mean(self.values(metric))

    def spread(self, metric: str) -> float | None:
        """The sample standard deviation over seeds. One seed has none."""
        values = self.values(metric)
        return statistics.stdev(values) if len(values) > 1 else None

    @property
    def best(self) -> Result:
        return self.runs[0]

    @property
    def design(self) -> str:
        return self.best.design

    @property
    def seeds(self) -> int:
        return len(self.runs)

    @property
    def flattered_by(self) -> str | None:
        return next((run.flattered_by for run in self.runs if run.flattered_by), None)

    @property
    def disqualified(self) -> str | None:
        """Why the row cannot win, if any of its seeds cannot: that seed's score is part of the mean."""
        return reason_to_disqualify(
            any(run.memorized for run in self.runs), any(run.collapsed for run in self.runs)
        )

    @property
    def conditional(self) -> bool:
        return bool(self.best.architecture.get("conditional"))

    def cost(self, name: str) -> float | None:
        """Return the mean over seeds of a result's field, such as `params` or `train_seconds`."""
        mean = _mean(getattr(run, name) for run in self.runs)
        return mean if mean is None or name in ("train_seconds", "train_flops") else round(mean)


@dataclass(frozen=True)
class Table:
    """The rows that one protocol scored: best first, and the disqualified last. There is at least one."""

    protocol: AnyProtocol
    rows: tuple[Row, ...]
    # Below the rows: entrants without any score, then the floor.
    unranked: tuple[Unranked, ...] = ()
    # The tables in which judges scored the same runs, and whether this is no more than such a table.
    judges: "tuple[Table, ...]" = ()
    only_judged: bool = False
    # Result files that could not be read. Any of them may belong here.
    unread: int = 0
    # Off in a search's report, which tests each pair of designs once, under all its judges together.
    has_verdicts: bool = True

    @functools.cached_property
    def metrics(self) -> list[str]:
        """The metrics that any row has. The first one ranks the table."""
        return [metric for metric in SCORE_SIGNS if any(row.values(metric) for row in self.rows)]

    @property
    def title(self) -> str:
        label = self.protocol.label(self.metrics[0])
        datasets = sorted({row.best.dataset for row in self.rows if row.best.dataset})
        title = f"{label} on {', '.join(datasets)}" if datasets else label
        sizes = sorted({size for row in self.rows if (size := _image_size(row.best))})
        return ", ".join([title, *sizes]) + ", conditional" * all(row.conditional for row in self.rows)


def protocol_of(result: Result, source: Path | str) -> AnyProtocol:
    task = tasks().get(str(result.protocol.get("task")), tasks()[DEFAULT_TASK])
    return validated(result.protocol, task.protocol, f"The protocol of {source}")


def _image_size(run: Result) -> str | None:
    if run.image_shape:
        channels, size = run.image_shape[0], "{2}×{1}".format(*run.image_shape)
    elif setting := run.architecture.get("img_size"):
        width, _, height = str(setting).partition("x")  # A record may hold anything here.
        channels, size = run.architecture.get("channels", 3), f"{width}×{height or width}"
    else:
        return None
    return size + " gray" * (channels == 1) + " RGBA" * (channels == 4)


def rank_key(runs: Sequence[Result]) -> list[float]:
    """Sorts the best mean scores first. A missing score goes after the others, and the disqualified last."""
    means = {metric: _mean(run.scores.get(metric) for run in runs) for metric in SCORE_SIGNS}
    scores = [math.inf if mean is None else SCORE_SIGNS[metric] * mean for metric, mean in means.items()]
    return [any(run.disqualified for run in runs), *scores]


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
