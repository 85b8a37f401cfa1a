"""Declaring a setting."""

import dataclasses
from typing import Any


def option(default: Any, text: str = "", **limits: float) -> Any:
    """A setting with its help text. Limits are `least`, `most`, `above` and `below`."""
    return dataclasses.field(default=default, metadata={"help": text, "limits": limits})
