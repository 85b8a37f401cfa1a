"""A generator's size, and whether `--max_params` and `--max_macs` allow it."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from ganforge.config.genotype import Genotype
from ganforge.config.spec import Spec
from ganforge.tasks.registry import task_class

from .plan import SearchPlan


class Size(NamedTuple):
    params: int
    macs: int


class SizeLimits:
    def __init__(self, plan: SearchPlan, sized: Callable[[Spec], Spec] = lambda spec: spec) -> None:
        """`sized` adds what the data decides of a network, such as its number of classes."""
        self._plan, self._sized = plan, sized
        self._limits = (plan.search.max_params, plan.search.max_macs)
        self._sizes: dict[str, Size] = {}

    @property
    def limited(self) -> bool:
        return any(self._limits)

    def size(self, genotype: Genotype) -> Size:
        if genotype.key not in self._sizes:
            spec = self._sized(self._plan.trial_spec(genotype))
            self._sizes[genotype.key] = Size(*task_class(spec).measure(spec))
        return self._sizes[genotype.key]

    def allows(self, genotype: Genotype) -> bool:
        """Say whether a generator fits. One that cannot be built does, so that its trial shows why."""
        if self.limited:
            with contextlib.suppress(Exception):
                pairs = zip(self.size(genotype), self._limits, strict=True)
                return all(limit is None or used <= limit for used, limit in pairs)
        return True

    def describe(self) -> str:
        pairs = zip(("--max_params", "--max_macs"), self._limits, strict=True)
        return " and ".join(f"{flag} {limit:,.0f}" for flag, limit in pairs if limit)
