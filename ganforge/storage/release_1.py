"""Understands what the first release stored, which named a design by how it differed from the defaults.

Its defaults are frozen in `release_1.json`, so that changing one here cannot rename what it wrote.
"""

import contextlib
import datetime
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ganforge.config.groups.inert import InertSettings
from ganforge.config.option import Values, names, without
from ganforge.files import digest

_FROZEN = json.loads(Path(__file__).with_suffix(".json").read_bytes())
_DESIGN_DEFAULTS = without(_FROZEN["networks"] | _FROZEN["others"], "max_iter", "max_epoch")
MODEL_FILE_SETTINGS = [*_FROZEN["networks"], *names(InertSettings), "n_classes"]


def released_design(settings: Values, defining: Collection[str], **facts: Any) -> str | None:
    """Return that release's name for a design, unless a later setting is among those `defining` it."""
    if set(defining) - {*_DESIGN_DEFAULTS, *MODEL_FILE_SETTINGS}:
        return None
    changed = {name: settings[name] for name, old in _DESIGN_DEFAULTS.items() if settings[name] != old}
    return digest(changed | facts)


def study_defaults() -> Values:
    """Return the settings that a released study's identity left out."""
    defaults = without(_FROZEN["networks"] | _FROZEN["others"] | _FROZEN["search"], "precision", "sync_bn")
    return {f"--{name}": value for name, value in defaults.items()}


def facts_of_result(path: Path, command: str | None, evaluation: bool) -> Values:
    """Recover a released result's time from its folder's name, and its precision from its command and log."""
    facts: Values = {}
    with contextlib.suppress(ValueError, OverflowError, OSError):
        started = datetime.datetime.strptime(path.parent.name[-19:], "%Y_%m_%d_%H_%M_%S")
        facts["finished_at"] = started.timestamp()
    if typed := re.search(r"--precision (fp32|bf16|fp16)", command or ""):
        facts["precision"] = typed[1]
    elif not evaluation:
        with contextlib.suppress(OSError), (path.parent / "Log" / "train.log").open("rb") as log:
            facts["precision"] = "bf16" if "× cuda.".encode() in log.read(2**16) else "fp32"
    return facts
