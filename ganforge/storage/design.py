"""Names a design: the networks and the recipe that all the seeds of one leaderboard row share."""

from collections.abc import Iterable, Mapping
from typing import Any

from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.genotype import read_genotype
from ganforge.config.groups.ignored import IgnoredSettings
from ganforge.config.groups.search import SearchSettings
from ganforge.config.groups.training import AverageSettings, OptimizerSettings, StepSettings
from ganforge.config.option import Values, names, without
from ganforge.config.spec import NETWORK_SETTINGS, RECIPE_SETTINGS, Spec
from ganforge.config.values import GENOTYPE_SETTINGS
from ganforge.files import digest, expanded
from ganforge.source import MODEL_SETTINGS
from ganforge.storage.migrations import ADDED_SETTINGS


def _in_effect(spec: Spec, wanted: Iterable[str]) -> Values:
    # Any setting about classes makes a run conditional, and how many there are is a fact of the data.
    effective = spec.effective() | {"conditional": spec.data.has_classes, "n_classes": 0}
    # Results and reports show a model's name, without the source that it may carry.
    effective |= {name: str(effective[name]) for name in MODEL_SETTINGS}
    return {name: effective[name] for name in wanted if name in effective}


def defining_values(spec: Spec) -> Values:
    """Return the resolved values of the settings that affect training."""
    engine = names(StepSettings, OptimizerSettings, AverageSettings)
    if spec.steps.n_critic * spec.steps.accumulated_times == 1:
        engine.remove("ema_warmup_unit")
    own = [*spec.task.network_settings(spec.args()), *spec.task.phases_read]
    if spec.data.scoring_background:  # A frozen backbone sees it too.
        own.append("background")
    if not spec.steps.equal_batches:
        own = [name for name in own if name != "share_fakes"]
    if spec.run.time_budget:
        engine.remove("max_epoch")
    values = _in_effect(spec, ["task", "img_size", "channels", *engine, *own])
    ramps = {name: ramp for name, ramp in (spec.steps.schedule or {}).items() if name in values}
    return without(values, "schedule") | ({"schedule": ramps} if ramps else {})


def design_values(spec: Spec) -> Values:
    """Return the resolved values of the settings that affect training, besides its length."""
    values = without(defining_values(spec), "max_iter", "max_epoch")
    return without(values, *(name for name, before in ADDED_SETTINGS.items() if values.get(name) == before))


def design(spec: Spec, **facts: Any) -> str:
    """Return one name for all the seeds of a design. `facts`, such as the data, must be equal too."""
    return digest(design_values(spec) | facts)


def architecture(spec: Spec, in_full: bool = False) -> Values:
    """Return the settings that shape the networks, for people to read, or `in_full` all that might."""
    task = [] if spec.run.task == DEFAULT_TASK else ["task"]
    read = spec.task.network_settings(spec.args()) if in_full else spec.task.shown_settings(spec.args())
    shown = [name for name in read if name in NETWORK_SETTINGS]
    values = _in_effect(spec, [*task, *shown, "img_size", "channels", *spec.task.tied_to_weights])
    values |= {"conditional": True} if spec.data.has_classes else {}
    return {name: value for name, value in values.items() if value is not None}


def _set_by(flag: str, value: Any) -> Iterable[str]:
    """Return the settings that a flag gives. A genotype file stands for all those in it."""
    if flag in GENOTYPE_SETTINGS and isinstance(value, str):
        return read_genotype(expanded(value), flag).values
    return [flag]


def without_effect(flags: Mapping[str, Any], spec: Spec) -> list[str]:
    """Return those of a training command's flags that change nothing."""
    possible = {*NETWORK_SETTINGS, *RECIPE_SETTINGS, *names(IgnoredSettings, SearchSettings)}
    unread = possible - defining_values(spec).keys() - {"max_params", "max_macs", "max_latency"}
    return [name for name, value in flags.items() if unread.issuperset(_set_by(name, value))]
