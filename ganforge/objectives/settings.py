"""The settings of the objective."""

from collections.abc import Collection
from dataclasses import dataclass

from ganforge.config.option import Group, Values, option, without
from ganforge.errors import UserError, suggestion
from ganforge.objectives.losses import LOSSES
from ganforge.objectives.regularizers import REGULARIZERS, Regularizer

_INTERVALS = {"discriminator": "d_reg_interval", "generator": "g_reg_interval"}


def listed(text: str | None, flag: str = "", known: Collection[str] = ()) -> list[str]:
    """Split a comma list. With `known`, refuse any other word."""
    words = [word for part in (text or "").split(",") if (word := part.strip().lower()) not in ("", "none")]
    for word in (word for word in words if known and word not in known):
        raise UserError(f"{flag} has no {word!r}: choose from {', '.join(known)}.{suggestion(word, known)}")
    return words


@dataclass(frozen=True)
class ObjectiveSettings(Group):
    """The loss, its regularisers and augmentation"""

    role = "recipe"
    loss: str = option("hinge", "adversarial loss", choices=lambda: LOSSES)
    regularizers: str | None = option(
        None, f"comma list of penalties to add to the loss's own: {', '.join(REGULARIZERS)}", formerly=None
    )
    phi: float = option(1.0, "gp: the gradient norm that the penalty aims for", above=0)
    r1_gamma: float = option(1.0, "r1 and r2: their weight", least=0)
    d_reg_interval: int = option(1, "steps between the discriminator's penalties", least=1, formerly=1)
    g_reg_interval: int = option(1, "steps between the generator's penalties", least=1, formerly=1)
    diff_aug: str | None = option(None, "comma list: translation, cutout, color, [stl_]erase_ratio")
    share_fakes: bool = option(False, "with equal batches, one generator pass serves both steps")

    def penalties(self) -> dict[str, Regularizer]:
        """Return the loss's own regularisers and the added ones, in a fixed order."""
        wanted = {*LOSSES[self.loss].regularizers, *listed(self.regularizers, "--regularizers", REGULARIZERS)}
        return {name: regularizer for name, regularizer in REGULARIZERS.items() if name in wanted}

    def interval(self, network: str) -> int:
        return getattr(self, _INTERVALS[network])

    def effective(self) -> Values:
        def read_by(regularizers: Collection[Regularizer]) -> set[str]:
            return {name for each in regularizers for name in (*each.reads, _INTERVALS[each.network])}

        active = self.penalties()
        added = [name for name in active if name not in LOSSES[self.loss].regularizers]
        values = without(vars(self), *read_by(REGULARIZERS.values()) - read_by(active.values()))
        return values | {
            "regularizers": ",".join(added) or None,
            "diff_aug": ",".join(listed(self.diff_aug)) or None,
        }
