"""Chooses a design and a scoring for `--config auto`."""

from collections.abc import Mapping
from typing import Any


def with_auto_config(flags: Mapping[str, Any]) -> Mapping[str, Any]:
    return flags
