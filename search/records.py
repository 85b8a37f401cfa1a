"""Defines what a study and its trials keep in Optuna's user attributes."""

from typing import Any

import msgspec
import optuna
from optuna.trial import FrozenTrial, Trial

from ganforge.config.groups.training import RunSettings
from ganforge.config.option import Values
from ganforge.files import validated

from .jobs import Outcome, Scores

# The first release called every job that is not a trial a final.
_ENDED, _STARTED = "final:", "started:"


class TrialRecord(msgspec.Struct):
    genotype: Values | None = None
    # The genotype's digest.
    key: str = ""
    # The digests of the source of any user's models in it.
    sources: list[str] | None = None
    # The step and the score at each rung.
    scores: list[tuple[int, float]] = []
    params: int | None = None
    macs: int | None = None
    seconds: dict[str, float] = {}
    # Every judge's score at each of those steps, and under a time budget the counted cost of one step.
    judged: list[Scores] = []
    step_work: float | None = None
    diverged: str | None = None
    failure: str | None = None


class Shares(msgspec.Struct, frozen=True):
    """Holds the shares of a timed search's time by which its stages should have ended."""

    trials: float
    # Trials end sooner once there are many.
    many_trials: float
    rungs: float
    # The finals' further seeds. A second one, without which there is no verdict, may end later.
    seeds: float
    second_seed: float


class Terms(msgspec.Struct):
    """Holds how a timed search divides its time, for every worker and host alike."""

    time_budget: str
    # The seconds that were left when the first job began.
    available: float
    # The work in one trial, or None if there is no time to search, and the starting design's steps in it.
    unit: float | None
    unit_steps: int
    step_seconds: float
    workers: int
    finalists: int
    # A study that does not state its shares was begun with these.
    shares: Shares = Shares(trials=0.2, many_trials=0.14, rungs=0.27, seeds=0.4, second_seed=0.45)

    @property
    def budget_seconds(self) -> float:
        return RunSettings(time_budget=self.time_budget).budget_seconds or 0


class StudyRecord(msgspec.Struct):
    format_version: int | None = None
    # What must stay the same for its trials to compare.
    identity: Values | None = None
    # A digest of that as it began. It is in its runs' folder names, so none resumes another study's run.
    about: str | None = None
    # The settings that its data and its budget decided, such as its starting design.
    start: Values = {}
    terms: Terms | None = None
    # The seconds that its launches have used. The next two are moments on that same clock.
    spent: float = 0.0
    # When its pick began to train on, and when `--timeout` ends its trials.
    chosen_at: float | None = None
    deadline: float | None = None
    # While the finals after a `--timeout` are unfinished, that `--timeout`.
    finals_after: float | None = None
    # The numbers of the trials that a since-mended bug made fail.
    void: list[int] = []


class JobStart(msgspec.Struct):
    """Marks a job as claimed, and holds how many workers have died on it."""

    deaths: int = 0


def trial_record(trial: Trial | FrozenTrial) -> TrialRecord:
    return validated(trial.user_attrs, TrialRecord, f"Trial {trial.number} of the study")


def study_record(study: optuna.Study) -> StudyRecord:
    return validated(study.user_attrs, StudyRecord, f"The study {study.study_name}")


def note(owner: Trial | optuna.Study, **fields: Any) -> None:
    """Store some fields of a trial's or a study's record, checked against its type."""
    fields = msgspec.to_builtins(fields)
    record = msgspec.convert(fields, StudyRecord if isinstance(owner, optuna.Study) else TrialRecord)
    for name in fields:
        owner.set_user_attr(name, msgspec.to_builtins(getattr(record, name)))


def _with_prefix(study: optuna.Study, prefix: str) -> dict[str, Any]:
    return {k.removeprefix(prefix): v for k, v in study.user_attrs.items() if k.startswith(prefix) and v}


def outcomes(study: optuna.Study) -> dict[str, Outcome]:
    """Return the outcome of each job that has ended, by its key. Trials keep theirs in their own records."""
    return {
        # The first release stored a bare result.
        key: Outcome(value) if "protocol" in value else validated(value, Outcome, f"The job {key}")
        for key, value in _with_prefix(study, _ENDED).items()
    }


def note_outcome(study: optuna.Study, key: str, outcome: Outcome | None) -> None:
    study.set_user_attr(_ENDED + key, outcome and msgspec.to_builtins(outcome))


def starts(study: optuna.Study) -> dict[str, JobStart]:
    """Return the jobs that were claimed and have not ended, by their keys."""
    return {k: validated(v, JobStart, f"The job {k}") for k, v in _with_prefix(study, _STARTED).items()}


def note_start(study: optuna.Study, key: str, start: JobStart | None) -> None:
    study.set_user_attr(_STARTED + key, start and msgspec.to_builtins(start))


def forget_jobs(study: optuna.Study) -> None:
    """Drop the record of every job that is not a trial."""
    for key in outcomes(study):
        note_outcome(study, key, None)
    for key in starts(study):
        note_start(study, key, None)
