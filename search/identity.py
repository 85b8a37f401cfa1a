"""Checks that a study goes on as it began, so that its trials compare."""

import contextlib
import dataclasses
import json
import warnings

import optuna

from ganforge.compat.release_1 import study_defaults
from ganforge.config.option import Values, without
from ganforge.config.spec import DEFAULTS, NETWORK_SETTINGS, RECIPE_SETTINGS, marked
from ganforge.config.values import coerce
from ganforge.errors import UserError
from ganforge.files import check_format_version
from ganforge.training.task import Inputs

from .plan import Begun, SearchPlan
from .records import StudyRecord, forget_jobs, note, study_record, trial_record
from .spaces import is_built_in
from .storage import open_storage, study_exists

FORMAT_VERSION = 2
_TIMED = "--time_budget"
_SETTINGS = [
    *("task", "img_size", "channels", "random_seed", "g_widths", "d_widths", "search_recipe", "hold"),
    *("max_params", "max_macs", "multi_objective", "rungs", "reduction"),
    *NETWORK_SETTINGS,
    *RECIPE_SETTINGS,
]
_LATER_FACTS = {"--random_seed", "--precision", "--judges"}


class OtherStart(Exception):
    """Another host has just begun the study, from a design that suited its own machine."""


def begun_as(plan: SearchPlan) -> Begun | None:
    """Return how the search began, if it has. This creates no study."""
    url, name = plan.search.storage, str(plan.spec.run.exp_name)
    if not study_exists(url, plan.folder):
        return None
    storage, _ = open_storage(url, plan.folder, name)
    known = [each for each in optuna.get_all_study_names(storage) if each == name or not url]
    record = study_record(optuna.load_study(study_name=known[0], storage=storage)) if known else None
    storage.engine.dispose()
    if record is None or record.identity is None:
        return None
    # One that had no time to search has no trials to compare with, so it begins anew with another budget.
    if _did_not_search(record) and plan.typed("time_budget", None) not in (None, _budget_of(record)):
        return None
    start = coerce(record.start, f"The study {name}")
    return Begun(record.identity.get("--space"), start, record.terms, record.spent, _TIMED in record.identity)


def _did_not_search(record: StudyRecord) -> bool:
    return bool(record.terms and not record.terms.unit)


def _budget_of(record: StudyRecord) -> str | None:
    return record.terms.time_budget if record.terms else None


def _identity(plan: SearchPlan, inputs: Inputs, precision: str) -> Values:
    space = plan.search.space if is_built_in(plan.search.space) else "a file"
    facts = {"the data's content": inputs.fingerprint, "--space": space, "--precision": precision}
    facts |= {_TIMED: "given"} if plan.is_timed else {}
    facts |= {"--judges": plan.spec.scoring.judges} if plan.judges_trials else {}
    facts |= {"the labels": inputs.labels} if inputs.labels else {}
    protocol = inputs.protocol.to_dict() if inputs.protocol else {}
    facts |= {f"the protocol's {name}": value for name, value in protocol.items()}
    return json.loads(json.dumps(facts | {f"--{name}": plan.spec.value(name) for name in _SETTINGS}))


def as_begun(study: optuna.Study, plan: SearchPlan) -> SearchPlan:
    """Give the settings that a study predates the values that it ran under, unless the user set them."""
    if (identity := study_record(study).identity) is None:
        return plan
    later = {
        name: value
        for name, value in marked("formerly").items()
        if name in _SETTINGS and f"--{name}" not in identity
    }
    formerly = without(later, *plan.pinned)
    return dataclasses.replace(plan, spec=plan.spec.replace(**formerly), formerly=formerly)


def check_identity(study: optuna.Study, plan: SearchPlan, inputs: Inputs, precision: str) -> None:
    """Record what a new study is about, or refuse to continue one that was about something else."""
    now, record = _identity(plan, inputs, precision), study_record(study)
    if record.identity is None or (_did_not_search(record) and plan.begun.space is None):
        if study.get_trials(deepcopy=False):
            raise UserError(
                f"The study {study.study_name} was not made by ganforge. Choose another --exp_name."
            )
        forget_jobs(study)
        note(study, format_version=FORMAT_VERSION, start=plan.begun.start, terms=None, spent=0, identity=now)
        return
    if plan.begun.space is None and coerce(record.start, "the study") != coerce(plan.begun.start, "the plan"):
        raise OtherStart
    check_format_version(record.format_version, FORMAT_VERSION, f"The study {study.study_name}")
    # A study holds no value for the settings that were added after it began.
    absent = DEFAULTS | marked("formerly")
    before = {f"--{name}": absent[name] for name in _SETTINGS}
    # Earlier releases did not keep these, so their studies take them from this launch.
    adopted = {name: now[name] for name in (now.keys() & _LATER_FACTS) - record.identity.keys()}
    before |= (study_defaults() if record.format_version == 1 else {}) | adopted
    before = json.loads(json.dumps(before | record.identity))
    differences = [
        f"{name} was {before.get(name)!s:.40} and is now {now.get(name)!s:.40}"
        for name in before | now
        if before.get(name) != now.get(name)
    ]
    if not differences and not is_built_in(plan.search.space):
        differences = _changes_in_space(study, plan)
    if differences:
        raise UserError(
            f"The search in {plan.folder} cannot continue, because its trials would not compare: "
            f"{'; '.join(differences)}. Restore that, or choose another --exp_name."
        )
    if adopted:
        note(study, identity=record.identity | adopted)


def _changes_in_space(study: optuna.Study, plan: SearchPlan) -> list[str]:
    """Say how a user's space now differs.

    A user's space may be mended, as long as it still gives every earlier trial's choices and genotype.
    """
    for trial in study.get_trials(deepcopy=False):
        if key := trial_record(trial).key:
            again = optuna.trial.FixedTrial(trial.params)
            with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
                if plan.suggest(again).key == key and again.distributions == trial.distributions:
                    continue
            return [f"--space {plan.search.space} no longer offers what it did to trial {trial.number}"]
    return []
