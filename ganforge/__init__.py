"""Find a GAN architecture for your images, train it, and rank it honestly against others.

The names in `__all__` are the whole public API. Every submodule is private.
"""

from ganforge import import_paths
from ganforge.api import evaluate, load_generator, run_search, train
from ganforge.errors import Diverged, UserError

import_paths.install()

__all__ = ["Diverged", "UserError", "evaluate", "load_generator", "run_search", "train"]
