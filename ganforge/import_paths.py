"""Finds ganforge's own packages wherever Python was started, and imports users' source beside them.

An AutoGAN or TransGAN checkout has a `models_search` of its own. Here that name is always ganforge's
package, which also reaches the checkout's modules where it has none of the same name.
"""

import builtins
import hashlib
import importlib
import importlib.util
import linecache
import os
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from ganforge.errors import UserError
from ganforge.source import (
    BESIDE,
    HOME,
    MODELS,
    SITES,
    Source,
    built_in_modules,
    places_of,
    read_source,
    with_parents,
)

# How the name of each imported source's own package begins.
_PACKAGE = "_ganforge_user_"


class _Finder(Loader):
    """Finds `models_search`, and `ganforge.search`, which a checkout keeps at its top level.

    It also gives each built-in model and layer the short name `models_search.NAME`, as AutoGAN does.
    """

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name == "ganforge.search" and not (HOME / "ganforge" / "search").is_dir():
            return PathFinder.find_spec(name, [str(HOME)])
        if name == MODELS and (spec := PathFinder.find_spec(name, [str(HOME)])):
            folders = (Path(place, MODELS).resolve() for place in (str(HOME), *sys.path))
            spec.submodule_search_locations = [str(f) for f in dict.fromkeys(folders) if f.is_dir()]
            return spec
        package, _dot, short = name.partition(".")
        if package == MODELS and (full := built_in_modules().get(short, name)) != name:
            return ModuleSpec(name, self, loader_state=full)
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    # A script that has already imported a checkout's modules keeps them, under its own names for them.
    earlier = getattr(sys.modules.get(MODELS), "__path__", None)
    if earlier and Path(next(iter(earlier))).resolve() != HOME / MODELS:
        for name in [name for name in sys.modules if name.partition(".")[0] == MODELS]:
            del sys.modules[name]


class _SourceImporter(Loader):
    """Imports one source's modules from memory, into a package of their own.

    They get an `__import__` that looks there first, so two models can each have their own `blocks.py`.
    """

    def __init__(self, package: str, source: Source, folder: Path, local: bool) -> None:
        self._package, self._modules, self._folder, self._local = package, source.modules, folder, local
        self._names = {each for name in source.modules for each in with_parents(name)}

    def find_spec(self, full_name: str, *_: object) -> ModuleSpec | None:
        package, _dot, name = full_name.partition(".")
        if package != self._package or (name and name not in self._names):
            return None
        spec = ModuleSpec(full_name, self, is_package=True)
        if module := self._modules.get(name):
            spec.origin, spec.has_location = os.path.normpath(self._folder / module.file), True
            if not module.file.endswith("__init__.py"):
                spec.submodule_search_locations = None
            elif self._local:
                spec.submodule_search_locations = [str(Path(spec.origin).parent)]
        elif self._local:
            places = (place.joinpath(*name.split(".")) for place in places_of(self._folder))
            folders = [self._folder] if name == BESIDE else places
            spec.submodule_search_locations = [str(folder) for folder in folders]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.partition(".")[2]
        if name == MODELS:
            vars(module)["__getattr__"] = self._built_in
        elif (kept := self._modules.get(name)) and (file := module.__file__):
            # Tracebacks and TorchScript then see the text that runs, whatever the file now holds.
            linecache.cache[file] = (len(kept.text), None, kept.text.splitlines(keepends=True), file)
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            exec(compile(kept.content, file, "exec", dont_inherit=True), vars(module))

    def _built_in(self, name: str) -> ModuleType:
        if f"{MODELS}.{name}" in self._names or name not in built_in_modules():
            raise AttributeError(name)
        return importlib.import_module(f"{MODELS}.{name}")

    def _real_name(self, name: str, package: str | None) -> str:
        name = importlib.util.resolve_name(name, package).removeprefix(f"{self._package}.")
        top = name.partition(".")[0]
        return f"{self._package}.{name}" if (name if top == MODELS else top) in self._names else name

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        real_name = self._real_name("." * level + name, (globals or {}).get("__package__"))
        module = builtins.__import__(real_name, globals, locals, fromlist)
        if name == "importlib":
            return SimpleNamespace(**vars(module) | {"import_module": self._import_module})
        top = name.partition(".")[0]
        return self._import_module(top) if top in self._names and not fromlist else module

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        return importlib.import_module(self._real_name(name, package))


def import_source(source: Source, folder: Path, local: bool = True) -> ModuleType:
    """Import a source, once per process, as if it lay in `folder`.

    If that folder is `local`, it also supplies the modules that the source lacks, such as compiled ones.
    """
    package = f"{_PACKAGE}{hashlib.sha256(ascii((source, folder, local)).encode()).hexdigest()[:16]}"
    if package not in sys.modules:
        sys.meta_path.insert(0, _SourceImporter(package, source, folder, local))
    if local:  # The folders go last on the path, so they shadow nothing.
        sys.path += [place for place in dict.fromkeys(map(str, places_of(folder))) if place not in sys.path]
    try:
        return importlib.import_module(f"{package}.{source.model}")
    except Exception as error:
        file = folder / source.modules[source.model].file
        raise UserError(f"Importing {file} failed with {type(error).__name__}: {error}") from error


def own_name(module: str) -> str:
    """Return a module's name without the package that `import_source` may have put it in."""
    return module.partition(".")[2].removeprefix(f"{BESIDE}.") if module.startswith(_PACKAGE) else module


def is_users_module(name: str) -> bool:
    """Say whether a module is the user's: neither Python's, nor ganforge's, nor an installed package's."""
    top = name.partition(".")[0]
    if top == "__main__" or top.startswith(_PACKAGE):
        return True
    if top == "ganforge" or top in sys.stdlib_module_names:
        return False
    files = (getattr(sys.modules.get(each), "__file__", None) for each in (name, top))
    file = Path(next(filter(None, files), ""))
    return set(SITES).isdisjoint(file.parts) and not file.is_relative_to(HOME / MODELS)


def import_file(path: Path) -> ModuleType:
    """Import a Python file that the user named. It may import its neighbours."""
    if not path.is_file():
        raise UserError(f"{path} is not a Python file.")
    return import_source(read_source(path), path.resolve().parent)
