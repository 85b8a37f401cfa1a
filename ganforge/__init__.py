"""Find a GAN architecture for your images, train it, and rank it honestly against others.

The names in `__all__` are the whole public API. Every submodule is private.
"""

# ruff: noqa: E402
from ganforge import import_paths

# First, because the settings import `ganforge.search`.
import_paths.install()

from ganforge.api import compare, evaluate, load_generator, run_search, shrink, status, train
from ganforge.errors import Diverged, UserError

__all__ = [
    "Diverged",
    "UserError",
    "compare",
    "evaluate",
    "load_generator",
    "run_search",
    "shrink",
    "status",
    "train",
]
