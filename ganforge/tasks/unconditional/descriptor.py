"""Describes the default task, whose networks, defaults and spaces come from the model families."""

import contextlib
import re
from argparse import Namespace
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from ganforge.config.catalog import families, models
from ganforge.config.descriptors import Model, Network, TaskDescriptor
from ganforge.config.groups.data import DataSettings
from ganforge.config.groups.networks import NetworkSettings
from ganforge.config.groups.objective import LOSS_TRAITS, ObjectiveSettings
from ganforge.config.groups.training import default_warm_up
from ganforge.config.model_names import model_copied_by, users_file
from ganforge.config.option import Group, Values, names
from ganforge.config.space import Space
from ganforge.diagram import Diagram, settings_box
from ganforge.errors import UserError
from ganforge.size import Size
from ganforge.source import CLASS_PREFIX, source_of
from ganforge.storage.migrations import MODEL_FILE_SETTINGS
from models_search.families.autogan import SpaceWithAutoGanBaseline

_ROLES = {"gen_model": "generator", "dis_model": "discriminator"}
_FAMILY_GROUPS = [group for family in families() for group in family.options]
# How the settings begin that a plain box leaves out, as the other network's.
_OF_THE_OTHER = {
    "generator": ("d_", "df_", "dis_"),
    "discriminator": ("g_", "gf_", "gen_", "arch", "latent_"),
}


def _network(name: str, role: str) -> Network | None:
    return getattr(models().get(name), role, None)


def _not_at_default(args: Namespace, *groups: type[Group]) -> list[str]:
    return [name for group in groups for name, value in vars(group()).items() if getattr(args, name) != value]


def _read_by_a_users_file(args: Namespace, _model: str) -> list[str]:
    """Name every setting that a model file might read. Later families' count only where they are set."""
    return [*MODEL_FILE_SETTINGS, "gen_range", *_not_at_default(args, *_FAMILY_GROUPS)]


def _named_by_a_users_file(args: Namespace, model: str) -> list[str]:
    """Name those that a model's source mentions. If it may pass its `args` on, add those that were set."""
    texts = [each.text for each in source.modules.values()] if (source := source_of(model)) else []
    words = {"model_options", *re.findall(r"\w+", " ".join(texts))}
    if not texts or words & {"models_search", "vars", "__dict__"}:
        words.update(_not_at_default(args, NetworkSettings, *_FAMILY_GROUPS))
    return [name for name in _read_by_a_users_file(args, model) if name in words]


def _read_by_networks(args: Namespace, by_a_users: Callable[[Namespace, str], list[str]]) -> list[str]:
    found = [*_ROLES, "latent_dim"]
    for setting, role in _ROLES.items():
        name = getattr(args, setting)
        if network := None if users_file(name) else _network(name, role):
            found += network.reads(args) if callable(network.reads) else network.reads
        else:
            found += by_a_users(args, name)
    return found


class Unconditional(TaskDescriptor):
    implementation, command = "UnconditionalTask", "sample"
    phases_read = ("flip", "conditional", "balance_classes", *names(ObjectiveSettings))
    base_space = SpaceWithAutoGanBaseline
    recipe_choices: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        "loss": ("hinge", "standard", "lsgan", "wgangp", "r3gan"),
        "n_critic": (1, 2, 5),
        "diff_aug": ("None", "translation", "translation,cutout,color"),
    }

    def defaults(self, chosen: Values) -> Values:
        chosen = {"gen_model": NetworkSettings.gen_model, "img_size": DataSettings.img_size, **chosen}
        name = chosen["gen_model"]
        recipe = (models().get(name) or models().get(model_copied_by(name) or "", Model())).recipe
        partner = "conv_dis" if name.startswith(CLASS_PREFIX) else name  # A class brings no discriminator.
        general = {"dis_model": partner, "bottom_width": max(Size.of(chosen["img_size"]).width // 8, 1)}
        if chosen.get("augment_p") or "augment_p" in (chosen.get("schedule") or {}):
            general["augment"] = "fixed"
        if "loss" in chosen:
            general["d_outputs"] = LOSS_TRAITS[chosen["loss"]].outputs
        return general | default_warm_up(chosen) | (recipe(chosen) if callable(recipe) else recipe)

    def network_settings(self, args: Namespace) -> list[str]:
        return _read_by_networks(args, _read_by_a_users_file)

    def shown_settings(self, args: Namespace) -> list[str]:
        return _read_by_networks(args, _named_by_a_users_file)

    def spaces(self) -> Mapping[str, type[Space]]:
        return {name: space for family in families() for name, space in family.spaces.items()}

    def default_space(self, chosen: Values) -> str | None:
        named = models().get(chosen.get("gen_model", ""), Model())
        return named.space or models()[NetworkSettings.gen_model].space

    def diagrams(self, architecture: Values, defaults: Values) -> list[Diagram]:
        known = {name: value for name, value in architecture.items() if value is not None}
        return [
            _draw(role, str(known[key]), known, defaults) for key, role in _ROLES.items() if known.get(key)
        ]


def _draw(role: str, name: str, known: Values, defaults: Values) -> Diagram:
    # The settings come from a file. Those that describe no network get the plain box too.
    with contextlib.suppress(UserError, LookupError, TypeError, ValueError, ArithmeticError):
        if (network := _network(name, role)) and network.draw:
            network.draw(diagram := Diagram(f"{role.title()}: {name}"), Namespace(**defaults | known))
            return diagram
    own = {key: value for key, value in known.items() if not key.startswith(_OF_THE_OTHER[role])}
    return settings_box(role.title(), name, own)


TASK = Unconditional()
