"""Finds ganforge's own packages, wherever Python was started."""

import importlib.machinery
import sys
from pathlib import Path

_HOME = Path(__file__).resolve().parent.parent


class _Finder:
    """Finds `ganforge.search`, which a checkout keeps at its top level and an install inside `ganforge`."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name == "ganforge.search" and not (_HOME / "ganforge" / "search").is_dir():
            return importlib.machinery.PathFinder.find_spec(name, [str(_HOME)])
        return None


def install() -> None:
    sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
