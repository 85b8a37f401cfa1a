"""Finding and building the task that the settings name."""

import importlib

from ganforge.config.settings import Settings
from ganforge.team import Team
from ganforge.training.seeds import seeded
from ganforge.training.task import Inputs, Task

# Imported on demand, so one task's libraries never slow another's start.
_TASKS = {
    "unconditional": "ganforge.tasks.unconditional:UnconditionalTask",
    "cyclegan": "ganforge.tasks.cyclegan.task:CycleTask",
    "caption": "ganforge.tasks.caption.task:CaptionTask",
}


def task_class(settings: Settings) -> type[Task]:
    module, name = _TASKS[settings.task].split(":")
    return getattr(importlib.import_module(module), name)


def build_task(settings: Settings, team: Team, inputs: Inputs | None = None) -> Task:
    """Every rank builds under one seed, and so starts from the same weights."""
    kind = task_class(settings)
    inputs = inputs or kind.load_inputs(settings, team)
    with seeded(team.device, settings.random_seed, "build"):
        return kind(settings, team, inputs)
