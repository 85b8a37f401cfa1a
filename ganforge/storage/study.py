"""Defines what a study stores in Optuna's user attributes: one record of itself, and one of each job."""

from typing import Any, Literal

import msgspec

FORMAT_VERSION = 3
# A trial's record is its own attributes. Any other job's is the study's attribute of this prefix and its key.
JOB_PREFIX = "job:"

# A validation's scores, such as `fid` and `pixels/fid`.
Scores = dict[str, float]
Equal = Literal["time", "flops", "images", "steps"]


class JobRecord(msgspec.Struct, omit_defaults=True):
    """Holds all that is known of a job, from when it is first claimed."""

    # The stage that asked for it, and what people call it.
    stage: str = ""
    title: str = ""
    # A job is pruned if a pruner or a deadline stopped it before its end.
    state: Literal["unfinished", "complete", "pruned", "diverged", "failed"] = "unfinished"
    # Why it has no score.
    reason: str | None = None
    # How often it was begun and not stopped in good order, and how far the last attempt has come.
    attempts: int = 0
    step: int = 0
    # While it runs, this asks the other nodes of its launch to join it as ranks.
    invitation: str | None = None
    # The step and the scores at each of its rungs, or else a run's `result.json`.
    rungs: list[tuple[int, Scores]] = []
    result: Any = None
    # The counted work in one step, where its budget is in work.
    step_work: float | None = None
    # Its seconds in `all`, and with rungs also to `train` and to `score`.
    seconds: dict[str, float] = {}

    # A trial's design, the design's digest, and those of the source of any user's models in it.
    genotype: dict[str, Any] | None = None
    key: str = ""
    sources: list[str] | None = None
    # The number of the best trial when this one was proposed.
    based_on: int | None = None
    # The size of a trial's generator.
    params: int | None = None
    macs: int | None = None

    @property
    def has_ended(self) -> bool:
        return self.state != "unfinished"

    @property
    def scores(self) -> Scores:
        """Return its last scores, the judges' included. A job that diverged or failed has none."""
        if self.state not in ("complete", "pruned"):
            return {}
        if not self.result:
            return self.rungs[-1][1] if self.rungs else {}
        judges = self.result.get("judges", {}).items()
        judged = {f"{name}/{m}": value for name, judge in judges for m, value in judge["scores"].items()}
        return self.result.get("scores", {}) | judged


class TimePlan(msgspec.Struct):
    """Holds how a search by time divides its time, for every worker and host alike."""

    time_budget: str
    # The seconds that were left when the first job began.
    available: float
    # The work in one trial from scratch, or None if there are none, and the starting design's steps in it.
    unit: float | None
    unit_steps: int
    step_seconds: float
    workers: int
    finalists: int
    # Whether it searches from trained weights, and the work that each discriminator gets in their race.
    from_weights: bool = False
    race_unit: float | None = None
    # How many cheaper models it ends with, and the share of the time that they get in all.
    cheaper_models: int = 0
    cheaper_share: float = 0.0

    @property
    def searches(self) -> bool:
        return bool(self.unit or self.from_weights)


class ComparisonTerms(msgspec.Struct):
    """Holds the amount of compute that each run of a comparison gets, in the measure that is held equal."""

    equal: Equal
    # A digest of the settings that led to these terms, and one of each entrant that they have served.
    asked: str
    entrants: list[str]
    # The command's `--time_budget` in seconds, and that divided by its runs.
    budget: float | None = None
    share: float | None = None
    # The scoring that the budget could afford, where flags leave it open.
    scoring: dict[str, Any] = {}
    amount: float = 0.0
    validations: int = 4
    # The seconds that one score takes once its images are drawn, and their number.
    extracting: float = 0.0
    drawn: int = 0
    # Whether its runs' averages warm up by default.
    warms_up: bool = True


class ShrinkRecord(msgspec.Struct):
    """Holds what a shrink decided when it began."""

    # Its scoring, and any networks and recipe that the source does not give.
    settings: dict[str, Any]
    # For each model of the front: its most multiply-accumulates, and its share of the time.
    macs: list[float]
    shares: list[float]
    # Its `--time_budget` in seconds, and the seconds that it had used when that was last raised.
    budget: float
    began_at: float = 0.0


class StudyRecord(msgspec.Struct):
    """Holds what a search or a comparison keeps between launches, besides its jobs."""

    format_version: int = FORMAT_VERSION
    # What must stay the same for a search's trials to compare, and the facts that its next launch adds.
    identity: dict[str, Any] = {}
    unrecorded: list[str] = []
    # A digest of its identity as it began. It is in its runs' folder names, so none resumes another study's.
    about: str | None = None
    # The settings that its data and its budget decided, such as its starting design.
    start: dict[str, Any] = {}
    # The defaults that it began with, where today's differ.
    defaults: dict[str, Any] = {}
    time_plan: TimePlan | None = None
    shrink: ShrinkRecord | None = None
    # The seconds that its launches have used. The next two are moments on that same clock.
    spent: float = 0.0
    # When its pick began to train on, and when the last launch's `--timeout` ends its trials.
    chosen_at: float | None = None
    deadline: float | None = None
    timeout: float | None = None
    # A callback has ended the trials, and the search has not finished since.
    trials_stopped: bool = False
    # The class of any `sampler` and `pruner` that the last launch was given as an object.
    objects: dict[str, str] = {}
    # The numbers of the trials that a bug made fail. They do not count towards `--n_trials`.
    uncounted_trials: list[int] = []
    # Each set of terms that a comparison has been run on.
    comparison_terms: list[ComparisonTerms] = []
