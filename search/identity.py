"""Checks that a study goes on as it began, so that its trials compare."""

import contextlib
import json
import warnings
from collections.abc import Iterable

import optuna

from ganforge.config.catalog import models
from ganforge.config.genotype import Genotype
from ganforge.config.model_files import source_digests
from ganforge.config.option import Values
from ganforge.config.spec import DEFAULTS, NETWORK_SETTINGS, RECIPE_SETTINGS
from ganforge.config.values import coerce
from ganforge.errors import UserError
from ganforge.files import digest
from ganforge.source import MODEL_SETTINGS
from ganforge.storage.study import JOB_PREFIX, StudyRecord
from ganforge.training.task import Inputs

from .jobs.database import existing_study
from .jobs.job import StoredTrial
from .jobs.ledger import Ledger
from .plan import SearchPlan
from .spaces.lookup import is_built_in

_TIMED, _FINALS = "--time_budget", "the finals' scoring"
_DATA, _LABELS, _SOURCE = "the data's content", "the labels", "the models' source"
_SETTINGS = [
    *(
        "task",
        "img_size",
        "channels",
        "split",
        "random_seed",
        "g_widths",
        "d_widths",
        "search_recipe",
        "hold",
    ),
    *("max_params", "max_macs", "max_latency", "multi_objective", "rungs", "reduction"),
    *NETWORK_SETTINGS,
    *RECIPE_SETTINGS,
]


class OtherStart(Exception):
    """Another launch has just begun the study, by a plan of its own, which this one must take up."""


def stored_study(plan: SearchPlan) -> StudyRecord | None:
    """Return the record of the study that this search continues, if any. This creates none."""
    name = str(plan.spec.run.exp_name)
    with existing_study(plan.search.storage, plan.folder, name) as ledger:
        record = ledger.record() if ledger else StudyRecord()
    if record.comparison_terms or record.shrink:
        owner = "a shrink" if record.shrink else "a comparison"
        raise UserError(f"{plan.folder} belongs to {owner}. Choose another --exp_name.")
    if not record.identity or _begins_anew(record, plan):
        return None
    record.start, record.defaults = (
        coerce(each, f"The study {name}") for each in (record.start, record.defaults)
    )
    _refuse(plan, _foreign_models(record.start | record.defaults, plan))
    return record


def _begins_anew(record: StudyRecord, plan: SearchPlan) -> bool:
    """A study that had no time to search has no trials to compare with, so more time starts it again."""
    if not record.time_plan or record.time_plan.searches or "time_budget" not in plan.pinned:
        return False
    before = plan.spec.replace(time_budget=record.time_plan.time_budget)
    return (plan.spec.run.budget_seconds or 0) > (before.run.budget_seconds or 0)


def identity_of(plan: SearchPlan, inputs: Inputs, final_inputs: Inputs, precision: str) -> Values:
    """Return what must stay the same for a study's scores to compare."""
    space = plan.search.space if is_built_in(plan.search.space) else "a file"
    facts: Values = {_DATA: inputs.fingerprint, "--space": space, "--precision": precision}
    facts |= {_TIMED: "given"} if plan.is_timed else {}
    facts |= {"--judges": plan.spec.scoring.judges} if plan.judges_trials else {}
    facts |= {_LABELS: inputs.labels} if inputs.labels else {}
    facts |= {_SOURCE: sources} if (sources := source_digests(plan.spec)) else {}
    # A counted search trains other finals under another protocol. A timed one has no time to.
    if plan.is_timed and final_inputs.protocol:
        facts[_FINALS] = digest(final_inputs.protocol.to_dict())
    protocol = inputs.protocol.to_dict() if inputs.protocol else {}
    facts |= {f"the protocol's {name}": value for name, value in protocol.items()}
    return json.loads(json.dumps(facts | {f"--{name}": plan.spec.value(name) for name in _SETTINGS}))


def check_identity(ledger: Ledger, plan: SearchPlan, now: Values, is_running: bool) -> None:
    """Record what a new study is about, or refuse to continue one that was about something else."""
    record, history = ledger.record(), ledger.history()
    other_start = coerce(record.start, "the study") != coerce(plan.study.start, "the plan")
    if anew := _begins_anew(record, plan):
        kept = [_DATA, _LABELS, *record.identity.keys() & {_SOURCE}]
        _refuse(plan, _differences(record.identity, now, kept))
        if is_running:
            raise UserError(f"The search in {plan.folder} is running. Stop it to give it a larger budget.")
    if anew or not record.identity:
        if history.next_trial:
            raise UserError(
                f"The study {ledger.study.study_name} was not made by ganforge. Choose another --exp_name."
            )
        ledger.upgrade()
        ledger.note(**{JOB_PREFIX + key: None for key in history.records})
        # With the same settings, the model that it has so far trains on.
        is_same = record.identity and record.identity.items() <= now.items() and not other_start
        ledger.note(time_plan=None, spent=0, chosen_at=None, about=record.about if is_same else digest(now))
        ledger.note(defaults={}, unrecorded=[], start=plan.study.start, identity=now)
        return
    if record.time_plan != plan.study.time_plan or (not plan.study.identity and other_start):
        raise OtherStart
    # A study holds no value for the settings that were added after it began.
    before = {f"--{name}": (DEFAULTS | record.defaults)[name] for name in _SETTINGS}
    adopted = {name: now[name] for name in record.unrecorded if name in now}
    before = json.loads(json.dumps(before | adopted | record.identity))
    _refuse(plan, _differences(before, now, before | now))
    _refuse(plan, _changes_in_trials(history.trials, plan))
    ledger.upgrade()
    if record.unrecorded:
        ledger.note(identity=adopted | record.identity, unrecorded=[])


def _differences(before: Values, now: Values, names: Iterable[str]) -> list[str]:
    return [
        f"{name} was {before.get(name)!s:.40} and is now {now.get(name)!s:.40}"
        for name in names
        if before.get(name) != now.get(name)
    ]


def _refuse(plan: SearchPlan, differences: list[str]) -> None:
    if differences:
        raise UserError(
            f"The search in {plan.folder} cannot continue, because its trials would not compare: "
            f"{'; '.join(differences)}. Restore that, or choose another --exp_name."
        )


def _foreign_models(values: Values, plan: SearchPlan) -> list[str]:
    """Name a stored model that the command does not. The study may be someone else's, so it must not run."""
    allowed = {None, *models(), *map(plan.spec.value, MODEL_SETTINGS)}
    names = [values[setting] for setting in MODEL_SETTINGS if values.get(setting) not in allowed]
    return [f"the study uses the model {name}, which this command does not name" for name in names]


def _changes_in_trials(trials: Iterable[StoredTrial], plan: SearchPlan) -> list[str]:
    """Describe the first trial that would now be another design.

    A user's space may be mended, as long as it still gives every earlier trial's choices and genotype.
    """
    for trial in trials:
        if not (record := trial.record).genotype or not (genotype := trial.genotype).values:
            continue
        if is_built_in(plan.search.space):
            if foreign := _foreign_models(genotype.values, plan):
                return foreign
        elif not _is_still_offered(trial, genotype, plan):
            return [f"--space {plan.search.space} no longer offers what it did to trial {trial.number}"]
        elif record.sources and record.sources != source_digests(plan.trial_spec(genotype)):
            return [f"the source of a model in trial {trial.number} has changed"]
    return []


def _is_still_offered(trial: StoredTrial, genotype: Genotype, plan: SearchPlan) -> bool:
    again = optuna.trial.FixedTrial(trial.params)
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        return plan.suggest(again).key == genotype.key and again.distributions == trial.distributions
    return False
