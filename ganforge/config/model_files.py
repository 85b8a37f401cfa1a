"""Tells a user's model file from a built-in model, and finds the source that a model's name means."""

import contextlib
import dataclasses
import functools
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ganforge.config.catalog import models
from ganforge.config.option import Values
from ganforge.console import log
from ganforge.files import digest, read_json, validated, write_json
from ganforge.source import MODEL_SETTINGS, BuiltIn, ModelFile, Source, model_path, read_source
from ganforge.trust import is_in_own_project

if TYPE_CHECKING:
    from ganforge.config.spec import Spec

_UPSTREAM_NAMES = ("shared_gan", "autogan_cifar10_", "ViT_custom_")
# Files by which AutoGAN's and TransGAN's `models_search/` is known.
_UPSTREAM_FILES = ("building_blocks_search.py", "controller.py", "ViT_helper.py", "diff_aug.py", "../cfg.py")
# The variable by which a command's workers find the folder of the sources that it has read.
_HELD = "GANFORGE_HELD_SOURCES"


def users_file(name: str) -> Path | None:
    """Return the file that a model's name means: a path, or else `./models_search/NAME.py`.

    In an AutoGAN or TransGAN checkout, the names of their own models mean ganforge's networks.
    """
    if isinstance(name, ModelFile) and name.source:
        return name.file
    if isinstance(name, BuiltIn) or not (path := model_path(name)).is_file():
        return None
    folder = path.resolve().parent
    upstreams = name in models() and name.startswith(_UPSTREAM_NAMES)
    if upstreams and any((folder / file).is_file() for file in _UPSTREAM_FILES):
        _say_which_is_meant(name, folder)
        return None
    return path


@functools.cache  # Once in a process.
def _say_which_is_meant(name: str, _folder: Path) -> None:
    log.warning(
        f"{name} means ganforge's own network, which takes this checkout's flags and checkpoints. "
        f"To use the file here instead, give its path: models_search/{name}.py"
    )


@contextlib.contextmanager
def holding_sources() -> Iterator[None]:
    """Read each model file only once, in this process and its children, so that no later edit gets in."""
    with tempfile.TemporaryDirectory(prefix="ganforge_sources_") as folder:
        outer = os.environ.setdefault(_HELD, folder)
        try:
            yield
        finally:
            if outer == folder:
                del os.environ[_HELD]


def _read(name: str) -> Source | None:
    held = Path(os.environ[_HELD], digest(name)) if _HELD in os.environ else None
    if held and held.is_file():
        return validated(read_json(held, 2**30, own=True), Source, held)
    if not (file := users_file(name)):
        return None
    source = read_source(file)
    if held:
        write_json(held, dataclasses.asdict(source))
    return source


def with_source(name: str) -> str:
    """Return a user's model as a `ModelFile` that holds its source from now on. Other names are unchanged."""
    if isinstance(name, BuiltIn) or source_of(name) or not (source := _read(name)):
        return name
    named_by = name.came_with if isinstance(name, ModelFile) else None
    is_a_model = re.search(r"\b(Generator|Discriminator)\b", source.modules[source.model].text)
    own = named_by is None or (is_a_model and is_in_own_project(model_path(name), named_by))
    return ModelFile.of(name, source, None if own else named_by)


def source_of(name: str) -> Source | None:
    """Return the source that a model's name carries, if it carries one."""
    return name.source if isinstance(name, ModelFile) else None


def with_sources(values: Mapping[str, Any]) -> Values:
    """Return settings whose models hold their source."""
    return {name: with_source(value) if name in MODEL_SETTINGS else value for name, value in values.items()}


def sources_of(spec: "Spec") -> dict[str, Source]:
    """Return the source of each of the models that is a user's, by its setting."""
    found = {setting: source_of(with_source(spec.value(setting))) for setting in MODEL_SETTINGS}
    return {setting: source for setting, source in found.items() if source}


def source_digests(spec: "Spec") -> list[str]:
    """Hash the source of each of the models that is a user's, with the neighbours that it imports."""
    return [source.digest for source in sources_of(spec).values()]
