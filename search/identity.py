"""Checks that a study goes on as it began, so that its trials compare."""

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Iterable

import optuna
from optuna.trial import FrozenTrial

from ganforge.config.catalog import models
from ganforge.config.genotype import Genotype
from ganforge.config.model_files import source_digests
from ganforge.config.option import Values, without
from ganforge.config.spec import DEFAULTS, NETWORK_SETTINGS, RECIPE_SETTINGS
from ganforge.config.values import coerce
from ganforge.errors import UserError
from ganforge.files import check_format_version, digest
from ganforge.source import MODEL_SETTINGS
from ganforge.storage.migrations import ADDED_SETTINGS, study_defaults
from ganforge.training.task import Inputs

from .plan import Begun, SearchPlan
from .records import StudyRecord, forget_jobs, note, study_record, trial_record
from .spaces import is_built_in
from .storage import open_storage, study_exists
from .trials import genotype_of

FORMAT_VERSION = 2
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
    *("max_params", "max_macs", "multi_objective", "rungs", "reduction"),
    *NETWORK_SETTINGS,
    *RECIPE_SETTINGS,
]
_LATER_FACTS = {"--random_seed", "--precision", "--judges", _SOURCE, _FINALS}


class OtherStart(Exception):
    """Another launch has just begun the study, by a plan of its own, which this one must take up."""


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
    if _begins_anew(record, plan):
        return None
    start = coerce(record.start, f"The study {name}")
    _refuse(plan, _foreign_models(start, plan))
    return Begun(
        record.identity.get("--space"),
        start,
        record.terms,
        record.spent,
        _TIMED in record.identity,
        record.identity,
    )


def _begins_anew(record: StudyRecord, plan: SearchPlan) -> bool:
    """A study that had no time to search has no trials to compare with, so more time starts it again."""
    if not record.terms or record.terms.unit or "time_budget" not in plan.pinned:
        return False
    return (plan.spec.run.budget_seconds or 0) > record.terms.budget_seconds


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


def as_begun(plan: SearchPlan) -> SearchPlan:
    """Where a default has changed, keep the value that the study ran under, unless the user sets it."""
    if not (identity := plan.begun.identity):
        return plan
    earlier = {
        name: value
        for name, value in ADDED_SETTINGS.items()
        if name in _SETTINGS and f"--{name}" not in identity
    }
    if identity.get("--ema_warmup") == 0:
        earlier["ema_warmup"] = 0.0
    formerly = without(earlier, *plan.pinned)
    return dataclasses.replace(plan, spec=plan.spec.replace(**formerly), formerly=formerly)


def check_identity(study: optuna.Study, plan: SearchPlan, now: Values, is_running: bool) -> None:
    """Record what a new study is about, or refuse to continue one that was about something else."""
    record = study_record(study)
    other_start = coerce(record.start, "the study") != coerce(plan.begun.start, "the plan")
    anew = _begins_anew(record, plan)
    if anew and record.identity:
        _refuse(
            plan, _differences(record.identity, now, [_DATA, _LABELS, *record.identity.keys() & {_SOURCE}])
        )
        if is_running:
            raise UserError(f"The search in {plan.folder} is running. Stop it to give it a larger budget.")
    if record.identity is None or anew:
        if study.get_trials(deepcopy=False):
            raise UserError(
                f"The study {study.study_name} was not made by ganforge. Choose another --exp_name."
            )
        forget_jobs(study)
        # With the same settings, the model that it has so far trains on.
        is_same = record.identity and record.identity.items() <= now.items() and not other_start
        note(study, terms=None, spent=0, chosen_at=None, about=record.about if is_same else digest(now))
        note(study, format_version=FORMAT_VERSION, start=plan.begun.start, identity=now)
        return
    if record.terms != plan.begun.terms or (plan.begun.space is None and other_start):
        raise OtherStart
    check_format_version(record.format_version, FORMAT_VERSION, f"The study {study.study_name}")
    # A study holds no value for the settings that were added after it began.
    absent = DEFAULTS | ADDED_SETTINGS
    before = {f"--{name}": absent[name] for name in _SETTINGS}
    # Earlier releases did not keep these, so their studies take them from this launch.
    adopted = {name: now[name] for name in (now.keys() & _LATER_FACTS) - record.identity.keys()}
    before |= (study_defaults() if record.format_version == 1 else {}) | adopted
    before = json.loads(json.dumps(before | record.identity))
    _refuse(plan, _differences(before, now, before | now))
    _refuse(plan, _changes_in_trials(study, plan))
    if adopted:
        note(study, identity=record.identity | adopted)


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


def _changes_in_trials(study: optuna.Study, plan: SearchPlan) -> list[str]:
    """Describe the first trial that would now be another design.

    A user's space may be mended, as long as it still gives every earlier trial's choices and genotype.
    """
    for trial in study.get_trials(deepcopy=False):
        if not (record := trial_record(trial)).genotype:
            continue
        genotype = genotype_of(trial)
        if is_built_in(plan.search.space):
            if foreign := _foreign_models(genotype.values, plan):
                return foreign
        elif not _is_still_offered(trial, genotype, plan):
            return [f"--space {plan.search.space} no longer offers what it did to trial {trial.number}"]
        elif record.sources and record.sources != source_digests(plan.trial_spec(genotype)):
            return [f"the source of a model in trial {trial.number} has changed"]
    return []


def _is_still_offered(trial: FrozenTrial, genotype: Genotype, plan: SearchPlan) -> bool:
    again = optuna.trial.FixedTrial(trial.params)
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        return plan.suggest(again).key == genotype.key and again.distributions == trial.distributions
    return False
