"""Stands in for a design that a space could not give."""

import dataclasses

from ganforge.config.genotype import Genotype
from ganforge.errors import UserError


@dataclasses.dataclass(frozen=True)
class Unusable(Genotype):
    """Stands for settings that a space gave and that cannot be, such as a width of 0.

    It has no values, so all are one design: the first fails as a trial, and the rest count as repeats.
    """

    reason: str = ""

    def refuse(self, *_: object) -> None:
        raise UserError(self.reason)
