"""What must stay the same for a study's trials to be comparable."""

import json
from typing import Any

import optuna

from ganforge.config.genotype import MODEL_SETTINGS, RECIPE_SETTINGS
from ganforge.config.record import changed
from ganforge.config.values import FIELDS
from ganforge.errors import UserError
from ganforge.files import check_format_version
from ganforge.training.task import Inputs

from .plan import SearchPlan
from .spaces.registry import space_identity

FORMAT_VERSION = 1
_SETTINGS = [
    *("task", "img_size", "channels", "g_widths", "d_widths", "search_recipe", "hold"),
    *("max_params", "max_macs", "multi_objective", "rungs", "reduction"),
    *MODEL_SETTINGS,
    *RECIPE_SETTINGS,
]


def _identity(plan: SearchPlan, inputs: Inputs) -> dict[str, Any]:
    settings = plan.settings
    facts = {"the data's content": inputs.fingerprint, "--space": space_identity(str(settings.space))}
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
    if differences:
        raise UserError(
            f"The search in {plan.folder} cannot continue, because its trials would not compare: "
            f"{'; '.join(differences)}. Restore that, or choose another --exp_name."
        )


def _shown(identity: dict[str, Any], name: str) -> str:
    field = FIELDS.get(name.removeprefix("--"))
    return f"{identity.get(name, field.default if field else None)!s:.40}"
