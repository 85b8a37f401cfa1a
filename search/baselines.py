"""Sizes a space's published baselines like the design that they are to be measured against."""

from ganforge.config.genotype import Genotype
from ganforge.config.option import Values
from ganforge.config.spec import RECIPE_SETTINGS
from ganforge.console import log
from ganforge.errors import UserError

from .limits import SizeLimits
from .plan import SearchPlan
from .stages.tune_rates import RATES


def _baseline_like(plan: SearchPlan, limits: SizeLimits, values: Values, rival: Genotype) -> Genotype:
    """A baseline within the limits if it can be, and as near the rival's parameter count as it can be."""
    theirs, target = plan.trial_spec(rival), limits.size(rival).params
    values = {name: values[name] for name in values if name not in plan.pinned.intersection(RECIPE_SETTINGS)}
    step = max(theirs.networks.gf_dim // 32, 1) * 4
    widths = [values["gf_dim"]] if "gf_dim" in values else range(step, 2 * theirs.networks.gf_dim + 1, step)
    candidates, refusal = [], None
    for width in widths:
        candidate = Genotype.from_settings(
            {"gf_dim": width, "df_dim": theirs.networks.df_dim} | values, "a baseline"
        )
        try:
            params = limits.size(candidate).params
        except UserError as error:  # not every width suits every model
            refusal = error
            continue
        candidates.append(candidate)
        if params >= target:
            break
    if not candidates and refusal:
        raise refusal
    return min(candidates, key=lambda c: (not limits.allows(c), abs(limits.size(c).params - target)))


def baselines_like(plan: SearchPlan, limits: SizeLimits, rival: Genotype) -> dict[str, Genotype]:
    """Return each baseline by its name. Its recipe holds the rates that it may tune: all but typed ones."""
    found = {}
    for name, values in plan.space.baselines().items():
        try:
            baseline = _baseline_like(plan, limits, values, rival)
        except UserError as error:
            log.warning(f"The baseline {name} is left out: {error}")
            continue
        rates = {rate: plan.trial_spec(baseline).value(rate) for rate in RATES if rate not in plan.pinned}
        found[name] = Genotype(baseline.model, baseline.recipe | rates)
    return found
