"""What a search tells its leaderboard page, as plain data."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class TrialPoint:
    """Describes one trial for the charts.

    `state` is complete, pruned, failed or running. `score` is the one at `step`, its last rung.
    """

    number: int
    state: str
    score: float | None = None
    step: int | None = None
    macs: int | None = None
    params: int | None = None
    on_front: bool = False


@dataclass(frozen=True)
class SearchReport:
    summary: list[str] = field(default_factory=list)
    command: str = ""
    score_label: str = "score"
    trials: list[TrialPoint] = field(default_factory=list)
    importances: dict[str, float] = field(default_factory=dict)
    # (earlier step, later step, their scores' correlation if it is defined, trials scored at both)
    rung_correlations: list[tuple[int, int, float | None, int]] = field(default_factory=list)
    winner: dict[str, Any] = field(default_factory=dict)
