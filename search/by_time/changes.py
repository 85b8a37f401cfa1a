"""Lists what a search may change in a design that is already training."""

from ganforge.config.genotype import Genotype
from ganforge.config.option import Values
from ganforge.config.spec import Spec
from ganforge.tasks.unconditional.cuts import widths_of

from ..plan import SearchPlan

# Below this size, the backbone's later layers have few positions unless the images are enlarged for it.
_SMALL_SIDE = 32


def challengers(plan: SearchPlan, genotype: Genotype) -> dict[str, Values]:
    """Return the discriminators that race against the design's own, by name. None undoes a user's flag."""
    spec = plan.trial_spec(genotype)
    if plan.search.hold in ("discriminator", "both") or spec.networks.dis_model != "projected":
        return {}
    side = spec.value("backbone_size") or min(spec.data.size)
    found: dict[str, Values] = {
        # For images that are unlike the backbone's photographs.
        "plain": {"dis_model": "conv_dis", "df_dim": max(spec.networks.df_dim // 2, 1)},
        "other_layers": {"backbone_size": 2 * side} if side < _SMALL_SIDE else {"backbone_blocks": 2},
    }
    typed = _typed(plan)
    return {
        name: change
        for name, change in found.items()
        if not change.keys() & typed and any(spec.value(key) != value for key, value in change.items())
    }


def may_be_reshaped(plan: SearchPlan, spec: Spec) -> bool:
    """Say whether the generator can be cut, and the user has left its widths open."""
    described, typed = widths_of(spec), _typed(plan)
    if not described or plan.search.hold in ("generator", "both") or spec.networks.g_spectral_norm:
        return False
    return not typed & {"gf_dim", "stage_growth", described.setting}


def _typed(plan: SearchPlan) -> set[str]:
    return plan.layers.flags.keys() | plan.layers.config.keys() | plan.pinned
