"""The sizes of a search's designs, and whether its limits allow them."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from ganforge.config.genotype import Genotype
from ganforge.config.spec import Spec
from ganforge.tasks.limits import GeneratorCost, describe_limits, limits_of, over_limits
from ganforge.tasks.registry import task_class

from .plan import SearchPlan


class Size(NamedTuple):
    params: int
    macs: int


class SizeLimits:
    def __init__(self, plan: SearchPlan, sized: Callable[[Spec], Spec] = lambda spec: spec) -> None:
        """`sized` adds what the data decides of a network, such as its number of classes."""
        self._plan, self._sized = plan, sized
        self._limits = limits_of(plan.spec)
        self._sizes: dict[str, Size] = {}
        self._allowed: dict[str, bool] = {}

    @property
    def limited(self) -> bool:
        return self._limits != GeneratorCost()

    def size(self, genotype: Genotype) -> Size:
        if genotype.key not in self._sizes:
            spec = self._sized(self._plan.trial_spec(genotype))
            self._sizes[genotype.key] = Size(*task_class(spec).measure(spec))
        return self._sizes[genotype.key]

    def allows(self, genotype: Genotype) -> bool:
        """Say whether a generator fits. One that cannot be built does, so that its trial shows why."""
        if self.limited and genotype.key not in self._allowed:
            with contextlib.suppress(Exception):
                self._allowed[genotype.key] = not over_limits(self._sized(self._plan.trial_spec(genotype)))
        return self._allowed.get(genotype.key, True)

    def describe(self) -> str:
        return describe_limits(self._plan.spec)
