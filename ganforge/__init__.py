"""Find a GAN architecture for your images, train it, and rank it honestly against others.

The names in `__all__` are the whole public API. Every submodule is private.
"""

# ruff: noqa: E402
from ganforge import import_paths

# First, because the settings import the families in `models_search`.
import_paths.install()

from ganforge.api import (
    compare,
    evaluate,
    export,
    leaderboard,
    load_generator,
    project,
    run_search,
    sample,
    shrink,
    status,
    train,
)
from ganforge.errors import Diverged, UserError

__all__ = [
    "Diverged",
    "UserError",
    "compare",
    "evaluate",
    "export",
    "leaderboard",
    "load_generator",
    "project",
    "run_search",
    "sample",
    "shrink",
    "status",
    "train",
]
