"""Lists what a search may change in a design that is already training."""

from ganforge.config.genotype import Genotype
from ganforge.config.option import Values
from ganforge.config.spec import Spec
from ganforge.tasks.unconditional.cuts import widths_of

from ..plan import SearchPlan


def rival(plan: SearchPlan, genotype: Genotype) -> Values:
    """Return the discriminator that may take the place of a projected one, unless a user's flag forbids."""
    spec = plan.trial_spec(genotype)
    if plan.search.hold in ("discriminator", "both") or spec.networks.dis_model != "projected":
        return {}
    plain: Values = {"dis_model": "conv_dis", "df_dim": max(spec.networks.df_dim // 2, 1)}
    return plain if spec.value("pixel_dim") and not plain.keys() & _typed(plan) else {}


def may_be_reshaped(plan: SearchPlan, spec: Spec) -> bool:
    """Say whether the generator can be cut, and the user has left its widths open."""
    described, typed = widths_of(spec), _typed(plan)
    if not described or plan.search.hold in ("generator", "both") or spec.networks.g_spectral_norm:
        return False
    return not typed & {"gf_dim", "stage_growth", described.setting}


def _typed(plan: SearchPlan) -> set[str]:
    return plan.layers.flags.keys() | plan.layers.config.keys() | plan.pinned
