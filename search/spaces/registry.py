"""Finding a space by name or path."""

import importlib

from ganforge.errors import UserError, suggestion
from ganforge.files import expanded, import_file

from .base import Space

_BUILT_IN = {
    "autogan": "AutoGanSpace",
    "dag": "DagSpace",
    "transformer": "TransformerSpace",
    "cyclegan": "CycleSpace",
}


def space_class(name: str, task: str) -> type[Space]:
    if name in _BUILT_IN:
        if (name == "cyclegan") != (task == "cyclegan"):
            raise UserError(
                f"--space {name} does not suit --task {task}. Leave out --space, or change --task."
            )
        return getattr(importlib.import_module(f".{name}", __package__), _BUILT_IN[name])
    if not name.endswith(".py"):
        raise UserError(
            f"--space {name} is not a .py file or one of {', '.join(_BUILT_IN)}.{suggestion(name, _BUILT_IN)}"
        )
    own = getattr(import_file(expanded(name)), "Space", None)
    if not isinstance(own, type) or not all(hasattr(own, part) for part in ("generator", "discriminator")):
        raise UserError(f"{name} must define a class Space with generator(trial) and discriminator(trial).")
    # A base class supplies whatever optional parts the user's leaves out.
    return type("UserSpace", (own, space_class(task, task) if task == "cyclegan" else Space), {})


def is_built_in(name: str | None) -> bool:
    return name in _BUILT_IN
