"""The settings of the objective."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ganforge.config.option import Group, Values, listed, option, without
from ganforge.errors import UserError


class LossTraits(NamedTuple):
    """Says what a loss brings with it. Its formulas are in `objectives/losses.py`."""

    regularizers: tuple[str, ...] = ()
    # The values that the discriminator usually gives for each image. Several have no order.
    outputs: int = 1


class RegularizerTraits(NamedTuple):
    """Names the network that a regulariser trains, and the settings that its penalty reads."""

    network: Literal["generator", "discriminator"]
    reads: tuple[str, ...] = ()
    # The batch whose entry in `update.gradients` it needs. The loss's own pass then computes that.
    gradient_at: Literal["real", "fake"] | None = None


LOSS_TRAITS = {
    **dict.fromkeys(("hinge", "hinge-random", "standard", "lsgan"), LossTraits()),
    **dict.fromkeys(("wgangp", "wgangp-eps"), LossTraits(("gp",))),
    "wgangp-mode": LossTraits(("gp", "mode_seeking")),
    "r3gan": LossTraits(("r1", "r2")),
    "mmd": LossTraits(outputs=16),
}
REGULARIZER_TRAITS = {
    "r1": RegularizerTraits("discriminator", ("r1_gamma",), gradient_at="real"),
    "r2": RegularizerTraits("discriminator", ("r1_gamma",), gradient_at="fake"),
    "gp": RegularizerTraits("discriminator", ("phi",)),
    "mode_seeking": RegularizerTraits("generator"),
    "path_length": RegularizerTraits("generator", ("path_length_weight",)),
}
_INTERVALS = {"discriminator": "d_reg_interval", "generator": "g_reg_interval"}
_AUGMENT_GROUPS = ("blit", "geometry", "color", "cutout")
_BGC = "blit,geometry,color"


def _group_and_factor(word: str) -> tuple[str, float]:
    name, _, text = word.partition("=")
    try:
        factor = float(text or 1)
    except ValueError:
        factor = math.nan
    if not (group := listed(name, "--augment_ops", _AUGMENT_GROUPS)) or not 0 <= factor < math.inf:
        raise UserError(f"--augment_ops cannot take {word!r}: write a name, or one like color=0.5.")
    return group[0], factor


@dataclass(frozen=True)
class ObjectiveSettings(Group):
    """The loss, its regularisers and augmentation"""

    role = "recipe"
    loss: str = option("hinge", "adversarial loss", choices=lambda: LOSS_TRAITS)
    regularizers: str | None = option(
        None, f"comma list of penalties to add to the loss's own: {', '.join(REGULARIZER_TRAITS)}"
    )
    phi: float = option(1.0, "gp: the gradient norm that the penalty aims for", above=0)
    r1_gamma: float = option(1.0, "r1 and r2: their weight", least=0)
    path_length_weight: float = option(2.0, "path_length: its weight", least=0)
    style_mixing: float = option(
        0.0, "share of fakes whose later layers take another latent's styles", least=0, most=1
    )
    d_reg_interval: int = option(1, "steps between the discriminator's penalties", least=1)
    g_reg_interval: int = option(1, "steps between the generator's penalties", least=1)
    diff_aug: str | None = option(None, "comma list: translation, cutout, color, [stl_]erase_ratio")
    augment: Literal["none", "fixed", "ada"] = option(
        "none", "StyleGAN2-ADA's augmentation, with a fixed or an adaptive probability"
    )
    augment_p: float = option(
        0.0, "each transform's probability; ada starts there, and no --augment means fixed", least=0, most=1
    )
    augment_ops: str = option(
        _BGC, f"comma list: {', '.join(_AUGMENT_GROUPS)}; color=0.5 halves its probability"
    )
    ada_target: float = option(
        0.6, "ada: the mean sign of real images' scores that it aims for", above=-1, below=1
    )
    ada_kimg: float = option(
        500.0, "ada: thousands of images in which the probability can move by 1", above=0
    )
    share_fakes: bool = option(False, "with equal batches, one generator pass serves both steps")
    distill_from: str | None = option(
        None, "a checkpoint whose images, of the same latents, the generator also learns to draw", path=True
    )
    distill_weight: float = option(1.0, "--distill_from: the weight of that perceptual loss", least=0)

    @property
    def loss_traits(self) -> LossTraits:
        return LOSS_TRAITS[self.loss]

    def penalties(self) -> dict[str, RegularizerTraits]:
        """Return the loss's own regularisers and the added ones, in a fixed order."""
        wanted = {
            *self.loss_traits.regularizers,
            *listed(self.regularizers, "--regularizers", REGULARIZER_TRAITS),
        }
        return {name: traits for name, traits in REGULARIZER_TRAITS.items() if name in wanted}

    def augment_groups(self) -> dict[str, float]:
        """Return the groups of transforms that `--augment` applies, and what multiplies p in each."""
        if self.augment == "none":
            return {}
        if self.augment == "ada" and self.loss_traits.outputs > 1:
            raise UserError(
                f"--augment ada counts scores that say 'real', and --loss {self.loss} has none. "
                "Use --augment fixed with an --augment_p."
            )
        factors = dict(map(_group_and_factor, listed(self.augment_ops)))
        if not any(factors.values()):
            raise UserError("--augment_ops names no transform. To augment nothing, give --augment none.")
        return {name: factors[name] for name in _AUGMENT_GROUPS if factors.get(name)}

    def interval(self, network: str) -> int:
        return getattr(self, _INTERVALS[network])

    def effective(self) -> Values:
        def read_by(regularizers: Collection[RegularizerTraits]) -> set[str]:
            return {name for each in regularizers for name in (*each.reads, _INTERVALS[each.network])}

        active = self.penalties()
        added = [name for name in active if name not in self.loss_traits.regularizers]
        values = without(vars(self), *read_by(REGULARIZER_TRAITS.values()) - read_by(active.values()))
        if not self.distill_from:
            values = without(values, "distill_from", "distill_weight")
        if self.augment != "ada":
            values = without(values, "ada_target", "ada_kimg")
        if groups := self.augment_groups():
            words = (name if factor == 1 else f"{name}={factor}" for name, factor in groups.items())
            values["augment_ops"] = ",".join(words)
        else:
            values = without(values, "augment_p", "augment_ops")
        return values | {
            "regularizers": ",".join(added) or None,
            "diff_aug": ",".join(listed(self.diff_aug)) or None,
        }
