"""Turns a class that is given as a model or a space into a file in the cache.

A file is what workers can import, what a run keeps the source of, and what a stored command can name. Its
folder is named after the code, so an edited class is another model.
"""

import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

from ganforge.config.definitions import Definitions, is_definition, members, outline
from ganforge.errors import UserError
from ganforge.files import write_bytes
from ganforge.import_paths import import_source, own_name
from ganforge.source import BESIDE, CLASS_PREFIX, model_path, read_source

# What each setting's file must define, and the methods that such a class needs.
CLASS_SETTINGS = {
    "gen_model": ("Generator", ("forward", "parameters")),
    "dis_model": ("Discriminator", ("forward", "parameters")),
    "space": ("Space", ("generator", "discriminator")),
}
_DEFINITIONS = "_definitions"


def class_file(setting: str, given: Any) -> str:
    """Return the name of a file that defines this class. A model may also be a function that makes one."""
    role, methods = CLASS_SETTINGS[setting]
    made = given.func if isinstance(given, functools.partial) else given
    if not is_definition(made) or (role == "Space" and not isinstance(given, type)):
        kind = type(given).__name__
        is_instance = all(hasattr(given, method) for method in methods)
        fix = f"Give the class {kind} itself, without calling it." if is_instance else ""
        raise UserError(f"{setting} takes a name, a path or a class, not this {kind}. {fix}".strip())
    name = made.__name__ if made.__name__.isidentifier() else role
    if isinstance(made, type) and not all(hasattr(made, method) for method in methods):
        needs = "have generator(trial) and discriminator(trial)" if role == "Space" else "be an nn.Module"
        raise UserError(f"{setting} cannot be the class {name}: it must {needs}.")
    # A space gives its classes again with every proposal, and their source cannot change.
    write = _write if own_name(given.__module__) == given.__module__ else _write_once
    try:
        return CLASS_PREFIX + write(given, name, role, model_path(CLASS_PREFIX))
    except ValueError as error:
        raise UserError(f"{setting} {name} cannot be kept with its run: {error}") from error


def _write(given: Any, name: str, role: str, home: Path) -> str:
    """Write the class's folder in `home`, and return its file's path from there."""
    found, entry = Definitions(given), f"{name}.py"
    files = {
        entry: f"from .{_DEFINITIONS} import {found.name} as {role}\n".encode(),
        f"{_DEFINITIONS}.py": found.text.encode(),
    }
    with tempfile.TemporaryDirectory() as draft:
        for file, content in files.items():
            Path(draft, file).write_bytes(content)
        source = read_source(Path(draft, entry), [*found.folders, Path(sys.path[0]), Path.cwd()])
    for dotted, module in source.modules.items():
        if not dotted.startswith(f"{BESIDE}."):
            ending = "/__init__.py" if module.file.endswith("__init__.py") else ".py"
            files[dotted.replace(".", "/") + ending] = module.content
    folder = home / source.digest[:12]
    # The entry goes last, so that another process never finds it without the rest.
    for file, content in reversed(files.items()):
        if not (path := folder / file).is_file() or path.read_bytes() != content:
            write_bytes(path, content)
    _check_same(found, folder / entry)
    return f"{folder.name}/{entry}"


_write_once = functools.cache(_write)


def _check_same(found: Definitions, file: Path) -> None:
    """Run the file, and refuse it unless it defines what is in memory. Source can be older or newer."""
    source = read_source(file)
    try:
        package = import_source(source, file.parent, local=False).__name__.partition(".")[0]
    except UserError as error:
        raise ValueError(
            f"its source fails by itself, with {error.__cause__!r}. See {file.parent}."
        ) from error
    copy = vars(sys.modules[f"{package}.{BESIDE}.{_DEFINITIONS}"])
    for name, value in found.bound.items():
        if outline(value) != outline(copy[name]):
            raise ValueError(
                f"{name} is no longer what its source defines. If it, or something that it uses, has been "
                "edited, run its cell or import its module again. Set a class's attributes in its body."
            )
    for name in source.modules:
        if (live := sys.modules.get(name)) and (kept := sys.modules.get(f"{package}.{name}")):
            ours, theirs = members(live, _if_fixed), members(kept, _if_fixed)
            if changed := [each for each in ours if ours[each] and ours[each] != theirs.get(each)]:
                raise ValueError(f"{name}.{changed[0]} is not as {live.__file__} has it. Import that again.")


def _if_fixed(value: Any) -> Any:
    """Describe a module's definitions and numbers. Its other variables may be caches, which fill with use."""
    return outline(value) if is_definition(value) or type(value) in (int, float) else None
