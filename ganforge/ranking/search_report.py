"""What a search tells its page, as plain data."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class TrialSummary:
    """Describes one trial: its `change` from an earlier one, and the `effect` of that, in words.

    `state` is its job's, such as complete or pruned. `score` is the one at `step`, its last rung.
    """

    number: int
    state: str
    change: str = ""
    effect: str = ""
    score: float | None = None
    step: int | None = None
    macs: int | None = None
    params: int | None = None


@dataclass(frozen=True)
class ModelSummary:
    """Describes one trained model, in a sentence and as a point of score against cost."""

    description: str
    score: float
    macs: float
    is_on_front: bool


@dataclass(frozen=True)
class FrontReport:
    """Holds trained models to choose among. `picture` has a row for each, drawn from the same latents."""

    models: list[ModelSummary]
    score_label: str
    picture: str


@dataclass(frozen=True)
class SearchReport:
    """Holds the page's parts, in their order: the model that is handed over, the trials, the statistics."""

    summary: list[str] = field(default_factory=list)
    # The model's grid of samples, its `architecture`, and the command that continues it.
    samples: str | None = None
    winner: dict[str, Any] = field(default_factory=dict)
    command: str = ""
    trained: FrontReport | None = None
    score_label: str = "score"
    trials: list[TrialSummary] = field(default_factory=list)
    on_trials: str = (
        "Each trained briefly on one seed, so small gaps may be noise, and these scores do not compare with "
        "the finals'. A change is judged after equal training."
    )
    # The numbers of those that no other beats in both score and MACs.
    front: list[int] = field(default_factory=list)
    # One for each pair of designs, then anything else that a reader of the finals should know.
    verdicts: list[str] = field(default_factory=list)
    importances: dict[str, float] = field(default_factory=dict)
