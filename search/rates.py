"""Gives a published baseline its own best learning rates, from brief runs at a few of them."""

import math
from collections.abc import Mapping, Sequence

from ganforge.config.genotype import Genotype

from .jobs import Outcome
from .plan import SearchPlan

KEY_PREFIX = "final_rates_"
_FACTORS = (1, 1 / 3, 3)


def rate_variants(plan: SearchPlan, name: str, baseline: Genotype) -> dict[str, Genotype]:
    """Return the baseline at each multiple of its rates, by the key of its job. Typed rates stay."""
    spec, free = plan.trial_spec(baseline), [rate for rate in ("g_lr", "d_lr") if rate not in plan.pinned]
    variants = [
        Genotype(baseline.model, baseline.recipe | {rate: factor * spec.value(rate) for rate in free})
        for factor in _FACTORS
    ]
    return {f"{KEY_PREFIX}{name}_{variant.key[:8]}": variant for variant in variants}


def best_key(keys: Sequence[str], ended: Mapping[str, Outcome]) -> str:
    """Return the key of the job that scored best, or the first if none has a score."""
    return min(keys, key=lambda key: ended[key].last_merit if key in ended else math.inf)
