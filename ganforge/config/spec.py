"""Joins every group of settings into a `Spec`: the resolved description of one command's work."""

import dataclasses
from argparse import Namespace
from typing import Any, TypeVar, cast

from ganforge.config.catalog import families, tasks
from ganforge.config.groups.data import DataSettings
from ganforge.config.groups.ignored import IgnoredSettings
from ganforge.config.groups.networks import NetworkSettings
from ganforge.config.groups.objective import ObjectiveSettings
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.config.groups.search import SearchSettings
from ganforge.config.groups.training import (
    AverageSettings,
    MachineSettings,
    OptimizerSettings,
    RunSettings,
    StepSettings,
)
from ganforge.config.option import Group, Values, names

G = TypeVar("G", bound=Group)

FAMILY_GROUPS = [group for family in families() for group in family.options]
GROUPS: list[type[Group]] = [
    *(SearchSettings, RunSettings, DataSettings, NetworkSettings, *FAMILY_GROUPS, StepSettings),
    *(ObjectiveSettings, OptimizerSettings, AverageSettings, ScoreSettings, MachineSettings),
    *(group for task in tasks().values() for group in task.options),
    IgnoredSettings,
]
FIELDS = {field.name: field for group in GROUPS for field in dataclasses.fields(group)}
DEFAULTS = {name: field.default for name, field in FIELDS.items()}
NETWORK_SETTINGS = names(*(group for group in GROUPS if group.role == "networks"))
RECIPE_SETTINGS = ["flip", *names(*(group for group in GROUPS if group.role == "recipe"))]
# The part of a recipe that fine-tuning keeps: other values of these easily spoil trained networks.
METHOD_SETTINGS = {
    *("loss", "regularizers", "r1_gamma", "n_critic", "share_fakes"),
    *("optimizer", "g_lr", "d_lr", "beta1", "beta2"),
}
_MEMBERS = {group: names(group) for group in GROUPS}
_GROUP_OF = {name: group for group in GROUPS for name in _MEMBERS[group]}


def marked(trait: str) -> list[str]:
    """Name the settings that were declared with a trait, such as `path`."""
    return [name for name, field in FIELDS.items() if field.metadata[trait]]


class Spec:
    """Holds one of each group. A family's, a task's or the search's is `spec[ItsGroup]`.

    `ganforge.config.resolve` builds it from flags and files. Pass a function only the group that it needs.
    """

    def __init__(self, **values: Any) -> None:
        if unknown := values.keys() - FIELDS:
            raise TypeError(f"No such settings: {unknown}")
        self._groups = {
            group: group(**{name: values[name] for name in members if name in values})
            for group, members in _MEMBERS.items()
        }
        self.run, self.data, self.networks = self[RunSettings], self[DataSettings], self[NetworkSettings]
        self.steps, self.objective = self[StepSettings], self[ObjectiveSettings]
        self.optimizer, self.average = self[OptimizerSettings], self[AverageSettings]
        self.scoring, self.machine = self[ScoreSettings], self[MachineSettings]
        self.task = tasks()[self.run.task]

    def __getitem__(self, group: type[G]) -> G:
        return cast(G, self._groups[group])

    def value(self, name: str) -> Any:
        return getattr(self._groups[_GROUP_OF[name]], name)

    def flat(self) -> Values:
        return {name: value for group in self._groups.values() for name, value in vars(group).items()}

    def effective(self) -> Values:
        """Return `flat()` in one spelling, without the settings that others in their group turn off."""
        return {name: value for group in self._groups.values() for name, value in group.effective().items()}

    def args(self) -> Namespace:
        """Return every setting, and the images' two sides, as model files and search spaces read them."""
        return Namespace(**self.flat(), img_height=self.data.size.height, img_width=self.data.size.width)

    def replace(self, **changes: Any) -> "Spec":
        return Spec(**self.flat() | changes)
