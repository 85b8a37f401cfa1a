"""Writes a live class down as a module: its own text, and all that it uses from the cells around it."""

import __future__

import ast
import contextlib
import dataclasses
import dis
import functools
import importlib
import inspect
import linecache
import math
import sys
import tokenize
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from ganforge.import_paths import is_users_module, own_name

_MOST_NUMBERS, _LAMBDA = 10_000, "<lambda>"
Definition = ast.ClassDef | ast.FunctionDef | ast.Lambda


class Definitions:
    """Builds a module that defines `root`, under the name `self.name`. Raises `ValueError` if none can.

    Classes and functions are copied from the root's own module and from `__main__`, and imported from any
    other. Variables are written with the values that they have now.
    """

    def __init__(self, root: Any) -> None:
        # What each of the module's names must mean, and the folders of the user's modules that it imports.
        self.bound: dict[str, Any] = {}
        self.folders: list[Path] = []
        self._home = ((root.func if isinstance(root, functools.partial) else root).__module__, "__main__")
        self._imports: set[str] = set()
        self._statements: list[str] = []
        # What methods use is defined after their class, because it may be a subclass.
        self._later: list[tuple[str, Any]] = []
        self.name = "_root" if isinstance(root, functools.partial) else self._expression(root, "it")
        self._bind(self.name, root)
        while self._later:
            self._bind(*self._later.pop(0))

    @property
    def text(self) -> str:
        imports = sorted(self._imports, key=lambda line: ("__future__" not in line, line))
        return "\n\n\n".join(["\n".join(imports), *self._statements]).strip() + "\n"

    def _bind(self, name: str, value: Any) -> None:
        if name in self.bound:
            if self.bound[name] is not value:
                raise ValueError(f"it uses two different things called {name}. Rename one.")
            return
        self.bound[name] = value
        if isinstance(value, ModuleType):
            self._imports.add(f"import {self._imported(value.__name__)} as {name}")
        elif self._is_imported(value):
            self._imports.add(f"from {self._imported(value.__module__)} import {value.__name__} as {name}")
        elif is_definition(value) and value.__name__ in (name, _LAMBDA):
            self._define(name, value)
        else:
            self._statements.append(f"{name} = {self._expression(value, name)}")

    def _is_imported(self, value: Any) -> bool:
        module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
        if not isinstance(module, str) or not isinstance(name, str):
            return False
        is_copied = module in self._home and is_users_module(module)
        return not is_copied and getattr(sys.modules.get(module), name, None) is value

    def _imported(self, module: str) -> str:
        """Return the name by which to import a module, and note where it lies if it is the user's."""
        name, file = own_name(module), getattr(sys.modules.get(module), "__file__", None)
        if module == "__main__":
            raise ValueError("it uses the module __main__. Name what it needs from there directly.")
        if file and is_users_module(module):
            self.folders.append(Path(file).parents[name.count(".") + (Path(file).stem == "__init__")])
        return name

    def _expression(self, value: Any, variable: str) -> str:
        """Return code that gives this value, which is in `variable` or is a part of it."""

        def each(part: Any) -> str:
            return self._expression(part, variable)

        def call(make: Any, /, *parts: Any, **named: Any) -> str:
            return f"{each(make)}({', '.join([*map(each, parts), *[f'**{each(named)}'] * bool(named)])})"

        kind, library = type(value), type(value).__module__
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, complex, str, bytes):
            return repr(value)
        if kind in (list, tuple):
            return ("[{}]" if kind is list else "({})").format("".join(f"{each(item)}, " for item in value))
        if kind in (set, frozenset):
            return f"{kind.__name__}([{', '.join(sorted(map(each, value)))}])"
        if kind is dict:
            return "{" + ", ".join(f"{each(key)}: {each(item)}" for key, item in value.items()) + "}"
        if isinstance(value, ModuleType) or self._is_imported(value):
            parts = [own_name(getattr(value, "__module__", "")), own_name(value.__name__)]
            self._bind(name := "_".join(["", *parts]).replace(".", "_"), value)
            return name
        if is_definition(value) and is_users_module(value.__module__):
            name = f"_lambda_{len(self.bound)}" if value.__name__ == _LAMBDA else value.__name__
            self._bind(name, value)
            return name
        if kind is functools.partial:
            return call(kind, value.func, *value.args, **value.keywords)
        if kind in (Namespace, SimpleNamespace):
            return call(kind, **vars(value))
        if dataclasses.is_dataclass(kind):
            return call(kind, **{f.name: getattr(value, f.name) for f in dataclasses.fields(kind) if f.init})
        if (library, kind.__name__) == ("torch", "dtype"):
            return f"{each(sys.modules['torch'])}.{value.__reduce__()}"
        is_array = (library, kind.__name__) in (("torch", "Tensor"), ("numpy", "ndarray"))
        if (is_array or (library == "numpy" and hasattr(value, "item"))) and _is_small(value):
            if library == "torch":
                return call(
                    sys.modules["torch"].tensor, value.tolist(), dtype=value.dtype, device=value.device
                )
            return call(sys.modules["numpy"].array, value.tolist(), str(value.dtype)) + "[()]" * (
                not is_array
            )
        with contextlib.suppress(TypeError, RuntimeError):
            match value.__reduce__():  # Such as a device, a path or a range.
                case (type() as make, tuple() as arguments) if make is kind:
                    return call(make, *arguments)
        raise ValueError(
            f"`{variable}` holds a {kind.__name__}, which cannot be written as code. Make it in the class."
        )

    def _define(self, name: str, value: Any) -> None:
        functions = _functions_of(value)
        scope = dict(functions[0].__globals__ if functions else _globals_of(value))
        flags = __future__.annotations.compiler_flag * (scope.get("annotations") is __future__.annotations)
        if flags:
            self._imports.add("from __future__ import annotations")
        for function in functions:
            for free, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # It was never assigned.
                    scope[free] = cell.cell_contents
        text = ast.unparse(node := _find(value, functions, scope))
        text = f"{name} = {text}" if isinstance(node, ast.Lambda) else text
        for step in _instructions(compile(text, name, "exec", flags, dont_inherit=True)):
            used = step.argval
            if step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and used in scope and not used.startswith("__"):
                if step.opname == "LOAD_GLOBAL" and isinstance(value, type):
                    self._later.append((used, scope[used]))
                else:
                    self._bind(used, scope[used])
        for part in ast.walk(node):
            if isinstance(part, ast.ImportFrom) and part.level:
                raise ValueError(f"{name} has a relative import inside it. Move that to the top of its file.")
            # `import scipy.stats` binds only `scipy`, which does not bring its submodules along.
            if (module := _module_at(part, scope)) and isinstance(part, ast.Attribute):
                self._imports.add(f"import {self._imported(module.__name__)} as _submodule")
        self._statements.append(text)


def is_definition(value: Any) -> bool:
    """Say whether a value is a class, or a function, which may be decorated."""
    return isinstance(value, type) or (callable(value) and isinstance(inspect.unwrap(value), FunctionType))


def _is_small(array: Any) -> bool:
    return 0 < math.prod(array.shape) <= _MOST_NUMBERS and not getattr(array, "requires_grad", False)


def _module_at(node: ast.AST, scope: dict[str, Any]) -> ModuleType | None:
    found = scope.get(node.id) if isinstance(node, ast.Name) else None
    if isinstance(node, ast.Attribute) and (parent := _module_at(node.value, scope)):
        found = getattr(parent, node.attr, None)
    return found if isinstance(found, ModuleType) and found.__name__ in sys.modules else None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)
        elif not (
            step.opname == "LOAD_FAST" and step.argval in code.co_freevars
        ):  # It only passes a cell on.
            yield step


def _globals_of(value: Any) -> dict[str, Any]:
    return getattr(sys.modules.get(value.__module__), "__dict__", {})


def _functions_of(value: Any) -> list[FunctionType]:
    """Return a function without its decorators, or the methods that are written in a class's body."""
    if not isinstance(value, type):
        return [inspect.unwrap(value)]
    members = (getattr(member, "fget", member) for member in vars(value).values())
    found = (inspect.unwrap(member) for member in members if hasattr(member, "__get__"))
    inside = f"{value.__qualname__}."
    return [f for f in found if isinstance(f, FunctionType) and f.__code__.co_qualname.startswith(inside)]


def _text_of(file: str) -> str:
    """Return a file's text or a cell's, or that of `python -c`."""
    if file == "<string>" and "-c" in sys.orig_argv[:-1]:
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    with contextlib.suppress(OSError, SyntaxError), tokenize.open(file) as opened:
        return opened.read()
    return "".join(linecache.getlines(file))


def _find(value: Any, functions: list[FunctionType], scope: dict[str, Any]) -> Definition:
    """Find a definition by the line of one of its functions. A class with none is the latest of its name."""
    code = functions[0].__code__ if functions else None
    # IPython keeps the cells that have run in `_ih`.
    cells = [] if code else reversed(scope.get("_ih", ()))
    for text in (*cells, _text_of(code.co_filename if code else scope.get("__file__", "<string>"))):
        with contextlib.suppress(SyntaxError):
            named = [
                node
                for node in ast.walk(ast.parse(text))
                if isinstance(node, Definition) and getattr(node, "name", _LAMBDA) == value.__name__
            ]
            for node in reversed(named):
                if not code or _holds(node, code):
                    return node
    raise ValueError(
        f"Python has kept no source of {value.__name__}. Define it in a script, a module or a plain notebook "
        "cell, not in exec() or at the >>> prompt. If its file has been edited, import that again."
    )


def _holds(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):  # Several may share a line.
        return any((at[0], at[2]) == (node.body.lineno, node.body.col_offset) for at in code.co_positions())
    first = min(part.lineno for part in (node, *node.decorator_list))
    return first <= code.co_firstlineno <= (node.end_lineno or first)


def outline(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Describe a value so that a second run of the same source gives an equal description."""
    if id(value) in within:
        return None
    each = functools.partial(outline, within=(*within, id(value)))
    if value is None or type(value) in (bool, int, float, str, bytes):
        return repr(value)
    if isinstance(value, list | tuple):
        return list(map(each, value))
    if isinstance(value, dict):
        return [each(pair) for pair in value.items()]
    if isinstance(value, property):
        return each(value.fget)
    if isinstance(value, functools.partial):
        return each([value.func, value.args, value.keywords])
    if isinstance(value, type) and is_users_module(value.__module__):
        return value.__name__, each(value.__bases__), members(value, each)
    if isinstance(value, staticmethod | classmethod) or (callable(value) and hasattr(value, "__wrapped__")):
        return "decorated", each(value.__wrapped__)
    if isinstance(value, FunctionType) and is_users_module(value.__module__):
        return _operations(value.__code__), each([value.__defaults__, value.__kwdefaults__])
    if dataclasses.is_dataclass(type(value)):
        return each([getattr(value, field.name, None) for field in dataclasses.fields(value)])
    return value.__qualname__ if isinstance(value, type | FunctionType) else type(value).__name__


def members(owner: Any, describe: Any = outline) -> dict[str, Any]:
    """Describe what a class or a module holds, without Python's own bookkeeping."""
    return {
        name: describe(member)
        for name, member in vars(owner).items()
        if not name.startswith(("__", "_abc_", "@")) or isinstance(member, FunctionType)
    }


def _operations(code: CodeType) -> Any:
    """List a function's names, constants and operators. The rest of its bytecode depends on where it lies."""
    endings = ("_FAST", "_DEREF", "_GLOBAL", "_ATTR", "_METHOD", "_CONST", "_INT", "_OP")
    found = [step.argval for step in _instructions(code) if step.opname.endswith(endings)]
    # pytest rewrites the asserts in a test file, so such a function is never as its source says.
    return importlib.import_module("unittest.mock").ANY if "@pytest_ar" in found else found
