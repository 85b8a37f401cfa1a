"""The settings of `--task cyclegan`, and the defaults that it brings."""

from dataclasses import dataclass
from typing import Any

RECIPE: dict[str, Any] = {"dataset": "folder"}


@dataclass(frozen=True)
class CycleModelSettings:
    """cyclegan networks"""


@dataclass(frozen=True)
class CycleRecipeSettings:
    """cyclegan recipe"""
