"""The settings of `--task caption`, and the defaults that it brings."""

from dataclasses import dataclass
from typing import Any

from ganforge.config.option import option

RECIPE: dict[str, Any] = {"dataset": "folder"}


@dataclass(frozen=True)
class CaptionDataSettings:
    """caption data"""

    captions: str | None = option(None, "COCO or Karpathy JSON, a Flickr token file, or CSV")


@dataclass(frozen=True)
class CaptionModelSettings:
    """caption networks"""


@dataclass(frozen=True)
class CaptionRecipeSettings:
    """caption recipe"""
