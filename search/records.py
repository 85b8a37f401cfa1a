"""Defines what a study and its trials keep in Optuna's user attributes."""

from typing import Any

import msgspec
import optuna
from optuna.trial import FrozenTrial, Trial

from ganforge.config.option import Values
from ganforge.files import validated

_FINAL = "final:"


class TrialRecord(msgspec.Struct):
    genotype: Values | None = None
    # The genotype's digest.
    key: str = ""
    # The step and the score at each rung.
    scores: list[tuple[int, float]] = []
    params: int | None = None
    macs: int | None = None
    seconds: dict[str, float] = {}
    diverged: str | None = None
    failure: str | None = None


class StudyRecord(msgspec.Struct):
    format_version: int | None = None
    # What must stay the same for its trials to compare.
    identity: Values | None = None
    # When `--timeout` ends, and while its finals are unfinished, that `--timeout`.
    deadline: float | None = None
    finals_after: float | None = None
    # The numbers of the trials that a since-mended bug made fail.
    void: list[int] = []


class FinalOutcome(msgspec.Struct):
    """Holds how a final ended: with its `result.json`, or with the reason why it has none."""

    result: Any = None
    diverged: str | None = None
    failed: str | None = None


def trial_record(trial: Trial | FrozenTrial) -> TrialRecord:
    return validated(trial.user_attrs, TrialRecord, f"Trial {trial.number} of the study")


def study_record(study: optuna.Study) -> StudyRecord:
    return validated(study.user_attrs, StudyRecord, f"The study {study.study_name}")


def note(owner: Trial | optuna.Study, **fields: Any) -> None:
    """Store some fields of a trial's or a study's record, checked against its type."""
    record = msgspec.convert(fields, StudyRecord if isinstance(owner, optuna.Study) else TrialRecord)
    for name in fields:
        owner.set_user_attr(name, getattr(record, name))


def final_outcomes(study: optuna.Study) -> dict[str, FinalOutcome]:
    """Return the outcome of each final that has ended, by its key."""
    stored = {k.removeprefix(_FINAL): v for k, v in study.user_attrs.items() if k.startswith(_FINAL) and v}
    return {
        key: FinalOutcome(value) if "scores" in value else validated(value, FinalOutcome, f"The final {key}")
        for key, value in stored.items()
    }


def note_final(study: optuna.Study, key: str, outcome: FinalOutcome | None) -> None:
    study.set_user_attr(_FINAL + key, outcome and (outcome.result or msgspec.to_builtins(outcome)))
