"""Draws the networks that a result describes, by asking its task's descriptor."""

from ganforge.config.catalog import DEFAULT_TASK, tasks
from ganforge.config.descriptors import TaskDescriptor
from ganforge.config.option import Values
from ganforge.config.spec import DEFAULTS
from ganforge.diagram import Diagram


def diagrams(architecture: Values) -> list[Diagram]:
    task = tasks().get(str(architecture.get("task") or DEFAULT_TASK), TaskDescriptor())
    return task.diagrams(architecture, DEFAULTS)
