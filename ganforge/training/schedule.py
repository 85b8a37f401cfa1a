"""Moves scalar settings during a run, as `--schedule` asks."""

import math
from typing import Annotated, Literal

import msgspec

from ganforge.config.spec import FIELDS, RECIPE_SETTINGS, Spec, marked
from ganforge.config.values import coerce
from ganforge.errors import UserError, suggestion

_SCALARS = [name for name in RECIPE_SETTINGS if FIELDS[name].type is float and name not in marked("fixed")]


class Ramp(msgspec.Struct, forbid_unknown_fields=True):
    """Takes a setting from its own value `to` another. `start` and `end` are steps, or up to 1, shares."""

    to: float
    start: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    end: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    shape: Literal["linear", "cosine"] = "linear"

    def value(self, first: float, step: int, total: int) -> float:
        start, end = (point * total if point <= 1 else point for point in (self.start, self.end))
        done = min(max((step - start) / (end - start), 0), 1) if end > start else float(step >= start)
        return first + (self.to - first) * (
            done if self.shape == "linear" else (1 - math.cos(math.pi * done)) / 2
        )


class Schedule:
    """Gives the settings that hold at each step."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._ramps = spec, {}
        for name, given in (spec.steps.schedule or {}).items():
            if name not in _SCALARS:
                raise UserError(
                    f"--schedule cannot move {name!r}.{suggestion(str(name), _SCALARS)} "
                    f"It moves {', '.join(_SCALARS)}."
                )
            try:
                self._ramps[name] = ramp = msgspec.convert(given, Ramp)
            except msgspec.ValidationError as error:
                raise UserError(
                    f"--schedule for {name}: {error}. Give to, and optionally start, end and shape."
                ) from error
            coerce({name: ramp.to}, "--schedule")

    def at(self, step: int, total: int) -> Spec:
        now = {name: ramp.value(self._spec.value(name), step, total) for name, ramp in self._ramps.items()}
        return self._spec.replace(**now) if now else self._spec
