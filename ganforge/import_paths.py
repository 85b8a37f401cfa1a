"""Finds ganforge's own packages wherever Python was started, and imports users' files beside them.

An AutoGAN or TransGAN checkout has a `models_search` of its own. Here that name is always ganforge's
package, which also reaches the checkout's modules where it has none of the same name.
"""

import contextlib
import importlib
import importlib.util
import os
import re
import sys
import zlib
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from ganforge.errors import UserError

_HOME = Path(__file__).resolve().parent.parent
_MODELS = "models_search"


class _Finder:
    """Finds `models_search`, and `ganforge.search`, which a checkout keeps at its top level."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name == "ganforge.search" and not (_HOME / "ganforge" / "search").is_dir():
            return PathFinder.find_spec(name, [str(_HOME)])
        if name == _MODELS and (spec := PathFinder.find_spec(name, [str(_HOME)])):
            folders = (Path(place, _MODELS).resolve() for place in (str(_HOME), *sys.path))
            spec.submodule_search_locations = [str(f) for f in dict.fromkeys(folders) if f.is_dir()]
            return spec
        return None


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    # A script that has already imported a checkout's modules keeps them, under its own names for them.
    earlier = getattr(sys.modules.get(_MODELS), "__path__", None)
    if earlier and Path(next(iter(earlier))).resolve() != _HOME / _MODELS:
        for name in [name for name in sys.modules if name.partition(".")[0] == _MODELS]:
            del sys.modules[name]


@contextlib.contextmanager
def _neighbours_first(folder: Path) -> Iterator[None]:
    """While a file in a user's `models_search/` is imported, let `models_search.NAME` mean its neighbour."""
    package = importlib.import_module(_MODELS)
    shared = {f.stem for f in folder.glob("[!_]*.py") if (_HOME / _MODELS / f.name).is_file()}

    def take_out() -> dict[str, ModuleType]:
        for stem in shared:
            vars(package).pop(stem, None)
        return {stem: module for stem in shared if (module := sys.modules.pop(f"{_MODELS}.{stem}", None))}

    ours, places = take_out(), [place for place in package.__path__ if place != str(folder)]
    package.__path__ = [str(folder), *places]
    try:
        yield
    finally:
        take_out()
        package.__path__ = [places[0], str(folder), *places[1:]]
        vars(package).update(ours)
        sys.modules.update({f"{_MODELS}.{stem}": module for stem, module in ours.items()})


def import_file(path: Path) -> ModuleType:
    """Import a Python file that the user named, once per process. It may import its neighbours."""
    path = path.resolve()
    folder = path.parent
    package = f"_ganforge_user_{zlib.crc32(os.fsencode(folder)):08x}"
    name = f"{package}.{re.sub(r'[.]', '_', path.stem)}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise UserError(f"{path} is not a Python file.")

    # A package for `from . import NAME`. The folders go last on the path, so they shadow nothing.
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(folder)]
    in_project = folder.name == _MODELS or (folder / "__init__.py").is_file()
    places = [folder, *[folder.parent] * in_project, *[Path.cwd()] * path.is_relative_to(Path.cwd())]
    sys.path += [place for place in dict.fromkeys(map(str, places)) if place not in sys.path]
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    theirs = folder.name == _MODELS and folder != _HOME / _MODELS
    try:
        with _neighbours_first(folder) if theirs else contextlib.nullcontext():
            spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        raise UserError(f"Importing {path} failed with {type(error).__name__}: {error}") from error
    return module
