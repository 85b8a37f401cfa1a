"""Finds a search space by its name or its path."""

from ganforge.config.catalog import DEFAULT_TASK, tasks
from ganforge.config.space import Space
from ganforge.errors import UserError, suggestion
from ganforge.import_paths import import_file
from ganforge.source import model_path

from .auto import NAME as AUTO
from .auto import AutoSpace


def is_built_in(name: str | None) -> bool:
    return not str(name).endswith(".py")


def _spaces(task: str) -> dict[str, type[Space]]:
    return ({AUTO: AutoSpace} if task == DEFAULT_TASK else {}) | dict(tasks()[task].spaces())


def space_class(name: str, task: str) -> type[Space]:
    if name in (spaces := _spaces(task)):
        return spaces[name]
    if any(name in _spaces(other) for other in tasks()):
        raise UserError(f"--space {name} does not suit --task {task}. Leave out --space, or change --task.")
    if is_built_in(name):
        raise UserError(
            f"--space {name} is not a .py file or one of {', '.join(spaces)}.{suggestion(name, spaces)}"
        )
    own = getattr(import_file(model_path(name)), "Space", None)
    if not isinstance(own, type) or not all(hasattr(own, part) for part in ("generator", "discriminator")):
        raise UserError(f"{name} must define a class Space with generator(trial) and discriminator(trial).")
    # A base class supplies whatever optional parts the user's leaves out.
    return type("UserSpace", (own, tasks()[task].base_space), {})
