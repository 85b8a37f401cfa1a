"""Reads the source of a user's model: its file, and the user's modules that it imports. It runs none."""

import ast
import contextlib
import dataclasses
import functools
import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from ganforge.errors import os_errors
from ganforge.files import cache_dir, expanded

HOME = Path(__file__).resolve().parent.parent
MODELS = "models_search"
MODEL_SETTINGS = ("gen_model", "dis_model")
# The package that stands for the model's own folder, so that `from . import NAME` works.
BESIDE = "_beside"
# Begins the name of a file that was made from a class. That name is the same wherever the cache lies.
CLASS_PREFIX = "class:"
# The folders of installed packages.
SITES = ("site-packages", "dist-packages")


@dataclasses.dataclass(frozen=True)
class Module:
    # Relative to the model's folder.
    file: str
    text: str

    @property
    def content(self) -> bytes:
        return self.text.encode(errors="surrogateescape")


@dataclasses.dataclass(frozen=True)
class Source:
    """Holds modules by the names that import them. `model` names the one that imports the rest."""

    model: str
    modules: dict[str, Module]

    def __post_init__(self) -> None:
        if self.model not in self.modules:
            raise ValueError("the model's file is not among its modules")

    @property
    def digest(self) -> str:
        """A hash of the code, wherever it lay. That of a file which imports no neighbour is its SHA-256."""
        model = self.modules[self.model]
        others = {name: module.text for name, module in self.modules.items() if name != self.model}
        content = json.dumps([model.text, others], sort_keys=True).encode() if others else model.content
        return hashlib.sha256(content).hexdigest()


class ModelFile(str):
    """A value of `--gen_model` or `--dis_model` that carries the source which it means.

    It goes wherever the setting does, and a flag that overrides the name drops the source with it.
    """

    # None where an earlier release stored only the name.
    source: Source | None
    # The checkpoint or genotype that it came from, unless the user named it.
    came_with: Path | None
    # Where the file is, or was.
    file: Path

    @classmethod
    def of(
        cls, name: str, source: Source | None, came_with: Path | None = None, file: Path | None = None
    ) -> "ModelFile":
        model = cls(name)
        model.source, model.came_with, model.file = source, came_with, (file or model_path(name)).absolute()
        return model


class BuiltIn(str):
    """A name that means ganforge's own model, whatever lies in `./models_search/`."""


def source_of(name: str) -> Source | None:
    """Return the source that a model's name carries, if it carries one."""
    return name.source if isinstance(name, ModelFile) else None


def model_path(name: str) -> Path:
    """Return where a user's model of this name would be."""
    if name.startswith(CLASS_PREFIX):
        return cache_dir().absolute() / "classes" / name.removeprefix(CLASS_PREFIX)
    return expanded(name) if name.endswith(".py") else Path(MODELS, f"{name}.py")


@functools.cache
def built_in_modules() -> dict[str, str]:
    """Map each `NAME` for which `models_search.NAME` is ganforge's to that module's full name."""
    folder = HOME / MODELS
    files = [*folder.glob("families/*/[!_]*.py"), *folder.glob("layers/[!_]*.py")]
    found = {file.stem: ".".join(file.relative_to(HOME).with_suffix("").parts) for file in files}
    return found | {name: f"{MODELS}.{name}" for name in ("adapters", "families", "layers", "registry")}


def places_of(folder: Path) -> list[Path]:
    """Return the folders in which the imports of a file in `folder` are looked for."""
    in_project = folder.name == MODELS or (folder / "__init__.py").is_file()
    return [folder, *[folder.parent] * in_project, *[Path.cwd()] * folder.is_relative_to(Path.cwd())]


def with_parents(name: str) -> list[str]:
    """Return `a`, `a.b` and `a.b.c` for `a.b.c`."""
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def read_source(path: Path, more_places: Sequence[Path] = ()) -> Source:
    """Read a file and the neighbours that it imports, which may also lie in `more_places`."""
    path = path.resolve()
    model, places = f"{BESIDE}.{path.stem.replace('.', '_')}", [*places_of(path.parent), *more_places]
    modules: dict[str, Module] = {}
    waiting = [(model, path)]
    while waiting:
        name, file = waiting.pop(0)
        if name in modules:
            continue
        with os_errors(f"read {file}"):
            content = file.read_bytes()
        relative = Path(os.path.relpath(file, path.parent)).as_posix()
        modules[name] = Module(relative, content.decode(errors="surrogateescape"))
        try:
            tree = ast.parse(content)
        except (SyntaxError, ValueError):  # Importing it will say what is wrong.
            continue
        places += _added_to_path(tree, file.parent)
        package = name if file.name == "__init__.py" else name.rpartition(".")[0]
        names = {each for imported in _imports(tree, package) for each in with_parents(imported)}
        waiting += [(each, found) for each in sorted(names) if (found := _locate(each, places))]
    return Source(model, modules)


def _texts(tree: ast.AST) -> list[str]:
    return [n.value for n in ast.walk(tree) if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def _calls(tree: ast.AST, *endings: str) -> list[ast.Call]:
    return [n for n in ast.walk(tree) if isinstance(n, ast.Call) and ast.unparse(n.func).endswith(endings)]


def _added_to_path(tree: ast.AST, folder: Path) -> list[Path]:
    """Return the folders that a module may put on `sys.path`: those that it spells out, and its parent."""
    found = []
    for call in _calls(tree, "sys.path.append", "sys.path.insert"):
        found += [base.joinpath(*_texts(call)).resolve() for base in (folder, folder.parent, Path.cwd())]
    return found


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Name every module that the code may import, also inside its functions."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            names += [start + alias.name for alias in node.names]
    if _calls(tree, "import_module", "__import__"):
        names += [text for text in _texts(tree) if text.replace(".", "_").isidentifier() and len(text) < 200]
    for name in names:
        with contextlib.suppress(ImportError):
            yield importlib.util.resolve_name(name, package)


def _locate(name: str, places: list[Path]) -> Path | None:
    """Return the user's file for a module, unless ganforge or an installed package has that name."""
    top, *parts = name.split(".")
    if top in (BESIDE, MODELS) and not parts:
        return None
    if top == BESIDE:
        roots = places[:1]
    elif top == MODELS:
        # In the user's own `models_search/`, a file's neighbours go before our modules of the same names.
        roots = [folder for folder in places[:1] if folder.name == MODELS and folder != HOME / MODELS]
        roots += [] if parts[0] in built_in_modules() else [place / MODELS for place in (*places, HOME)]
    else:
        roots = [] if _is_installed(top) else places
        parts = [top, *parts]
    stems = [root.joinpath(*parts) for root in roots]
    files = (file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")))
    return next((file for file in files if file.is_file()), None)


def _is_installed(name: str) -> bool:
    sites = [place for place in sys.path if Path(place).name in SITES]
    spec = PathFinder.find_spec(name, sites)
    return name == "ganforge" or name in sys.stdlib_module_names or bool(spec and spec.origin)
