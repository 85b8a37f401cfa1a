"""Reads the source of a user's model once, and attaches it to the model's name."""

import contextlib
import dataclasses
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ganforge.config.model_names import users_file
from ganforge.config.option import Values
from ganforge.config.spec import Spec
from ganforge.files import digest, read_json, validated, write_json
from ganforge.source import MODEL_SETTINGS, BuiltIn, ModelFile, Source, model_path, read_source, source_of
from ganforge.trust import is_in_own_project

# The variable by which a command's workers find the folder of the sources that it has read.
_HELD = "GANFORGE_HELD_SOURCES"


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


def with_sources(values: Mapping[str, Any]) -> Values:
    """Return settings whose models hold their source."""
    return {name: with_source(value) if name in MODEL_SETTINGS else value for name, value in values.items()}


def sources_of(spec: Spec) -> dict[str, Source]:
    """Return the source of each of the models that is a user's, by its setting."""
    found = {setting: source_of(with_source(spec.value(setting))) for setting in MODEL_SETTINGS}
    return {setting: source for setting, source in found.items() if source}


def source_digests(spec: Spec) -> list[str]:
    """Hash the source of each of the models that is a user's, with the neighbours that it imports."""
    return [source.digest for source in sources_of(spec).values()]
