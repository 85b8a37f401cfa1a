"""What must stay the same for a study's trials to be comparable."""

import contextlib
import json
import warnings
from typing import Any

import optuna

from ganforge.config.genotype import MODEL_SETTINGS, RECIPE_SETTINGS
from ganforge.config.record import changed
from ganforge.config.values import FIELDS
from ganforge.errors import UserError
from ganforge.files import check_format_version
from ganforge.training.task import Inputs

from .plan import SearchPlan
from .spaces.registry import is_built_in

FORMAT_VERSION = 1
_SETTINGS = [
    *("task", "img_size", "channels", "g_widths", "d_widths", "search_recipe", "hold"),
    *("max_params", "max_macs", "multi_objective", "rungs", "reduction"),
    *MODEL_SETTINGS,
    *RECIPE_SETTINGS,
]


def _identity(plan: SearchPlan, inputs: Inputs) -> dict[str, Any]:
    settings = plan.settings
    space = settings.space if is_built_in(settings.space) else "a file"
    facts = {"the data's content": inputs.fingerprint, "--space": space}
    protocol = inputs.protocol.to_dict() if inputs.protocol else {}
    facts |= {f"the protocol's {name}": value for name, value in protocol.items()}
    # The rungs are spelt out even at their defaults, which a later release may choose differently.
    chosen = changed(settings, _SETTINGS) | {"rungs": settings.rungs, "reduction": settings.reduction}
    return json.loads(json.dumps(facts | {f"--{name}": value for name, value in chosen.items()}))


def check_identity(study: optuna.Study, plan: SearchPlan, inputs: Inputs) -> None:
    """Record what a new study is about, or refuse to continue one that was about something else."""
    now, attributes = _identity(plan, inputs), study.user_attrs
    if "identity" not in attributes:
        if study.get_trials(deepcopy=False):
            raise UserError(
                f"The study {study.study_name} was not made by ganforge. Choose another --exp_name."
            )
        study.set_user_attr("format_version", FORMAT_VERSION)
        study.set_user_attr("identity", now)
        return
    check_format_version(attributes["format_version"], FORMAT_VERSION, f"The study {study.study_name}")
    before = attributes["identity"]
    differences = [
        f"{name} was {_shown(before, name)} and is now {_shown(now, name)}"
        for name in before | now
        if before.get(name) != now.get(name)
    ]
    if not differences and not is_built_in(plan.settings.space):
        differences = _changes_in_space(study, plan)
    if differences:
        raise UserError(
            f"The search in {plan.folder} cannot continue, because its trials would not compare: "
            f"{'; '.join(differences)}. Restore that, or choose another --exp_name."
        )


def _changes_in_space(study: optuna.Study, plan: SearchPlan) -> list[str]:
    """A user's space may be mended, as long as it still gives every earlier trial's choices and genotype."""
    for trial in study.get_trials(deepcopy=False):
        if "key" in trial.user_attrs:
            again = optuna.trial.FixedTrial(trial.params)
            with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
                if (
                    plan.suggest(again).key == trial.user_attrs["key"]
                    and again.distributions == trial.distributions
                ):
                    continue
            return [f"--space {plan.settings.space} no longer offers what it did to trial {trial.number}"]
    return []


def _shown(identity: dict[str, Any], name: str) -> str:
    field = FIELDS.get(name.removeprefix("--"))
    return f"{identity.get(name, field.default if field else None)!s:.40}"
