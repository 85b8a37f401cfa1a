"""Settles what every run of a comparison gets, and remembers it so that later entrants get the same."""

import math
from collections.abc import Sequence

from ganforge.storage.study import ComparisonTerms

from .costs import Cost

# Budgets whose shares for a run are this near each other mean the same terms.
_SAME_SHARE = 0.2
# Kept back from a time budget, for the report and for errors of estimate. Runs of equal time pace themselves.
_RESERVE = {"time": 0.04, "other": 0.1}
# A run also builds its networks, saves them, draws grids and counts its operations.
_RUN_SECONDS, _RUN_STEPS, _IMAGES_PER_VALIDATION = 0.5, 3, 600


class Terms(ComparisonTerms):
    """Works out what the stored terms mean for an entrant."""

    def serves(self, new: "Terms") -> bool:
        """Say whether a command that would begin with `new` continues the comparison that has these."""
        alike = self.budget == new.budget or math.isclose(
            self.share or 0, new.share or 0, rel_tol=_SAME_SHARE
        )
        return self.asked == new.asked and alike and not set(self.entrants).isdisjoint(new.entrants)

    def steps(self, cost: Cost) -> int:
        """Return an entrant's steps in a run. Under equal time, that is an estimate."""
        amount = self.amount - self.overhead(cost) if self.equal == "time" else self.amount
        return max(round(amount / (getattr(cost, self.equal) or 1)), 1)

    def overhead(self, cost: Cost) -> float:
        """Estimate the seconds of a run that are not spent on its steps."""
        scoring = self.extracting + (self.drawn + _IMAGES_PER_VALIDATION) * cost.drawing
        return (self.validations + 1) * scoring + _RUN_SECONDS + _RUN_STEPS * cost.time

    def seconds(self, cost: Cost) -> float:
        return self.amount if self.equal == "time" else self.steps(cost) * cost.time + self.overhead(cost)

    def fit(
        self, costs: Sequence[Cost], runs_each: Sequence[int], workers: int, left: float | None, capped: bool
    ) -> None:
        """Set the amount: what the first entrant would train for, or what `left` seconds can afford.

        `runs_each` counts an entrant's jobs in each stage. If the amount is `capped`, the length was asked
        for, and a budget can only shorten it.
        """
        own = costs[0].length * getattr(costs[0], self.equal)
        if left is None:
            self.amount = own
            return
        waves = sum(math.ceil(len(costs) * runs / workers) for runs in runs_each)
        each = max(left, 0) * (1 - _RESERVE.get(self.equal, _RESERVE["other"])) / waves
        if max(map(self.overhead, costs)) > each / 3:
            self.validations = 1
        if self.equal == "time":
            self.amount = max(round(each, 1), 1.0)
            return
        training = sum(each - self.overhead(cost) for cost in costs)
        affordable = training / sum(cost.time / (getattr(cost, self.equal) or 1) for cost in costs)
        # Every entrant takes at least one step.
        affordable = max(affordable, *(getattr(cost, self.equal) for cost in costs))
        self.amount = min(affordable, own) if capped else affordable
