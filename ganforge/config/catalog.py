"""Finds the descriptors of all model families and tasks."""

import functools
import importlib
import pkgutil

from ganforge.config.descriptors import Family, Model, TaskDescriptor

DEFAULT_TASK = "unconditional"


def _members(package: str) -> list[pkgutil.ModuleInfo]:
    return list(pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."))


@functools.cache
def families() -> list[Family]:
    modules = [importlib.import_module(member.name) for member in _members("models_search.families")]
    return [module.FAMILY for module in modules if hasattr(module, "FAMILY")]


@functools.cache
def models() -> dict[str, Model]:
    return {name: model for family in families() for name, model in family.models.items()}


@functools.cache
def tasks() -> dict[str, TaskDescriptor]:
    packages = [member.name for member in _members("ganforge.tasks") if member.ispkg]
    return {name.rpartition(".")[2]: importlib.import_module(f"{name}.descriptor").TASK for name in packages}
