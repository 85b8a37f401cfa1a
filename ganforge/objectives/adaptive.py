"""Sets the probability of `--augment`: from the settings, or against overfitting (Karras et al. 2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ganforge.config.groups.objective import ObjectiveSettings
from ganforge.objectives import bgc
from ganforge.objectives.losses import LOSSES
from ganforge.training.phase import Context

_STEPS_BETWEEN_ADJUSTMENTS = 4


class AdaptiveAugmentation(nn.Module):
    """Augments images with probability `p`. Its buffers are equal on all ranks."""

    p: Tensor
    # Since the last adjustment: the real images scored, and the sum of the signs of their scores.
    images: Tensor
    signs: Tensor

    def __init__(self, settings: ObjectiveSettings) -> None:
        super().__init__()
        self._groups = settings.augment_groups()
        for name, value in (("p", settings.augment_p), ("images", 0), ("signs", 0)):
            self.register_buffer(name, torch.tensor(float(value)))

    def forward(self, images: Tensor) -> Tensor:
        return bgc.augment(images, self.p, self._groups)

    def begin_step(self, context: Context) -> None:
        """Set this step's `p`."""
        settings = context.spec.objective
        if settings.augment == "fixed":
            self.p.fill_(settings.augment_p)
        elif context.every(_STEPS_BETWEEN_ADJUSTMENTS):
            direction = (self.signs - settings.ada_target * self.images).sign()
            self.p.add_(direction * self.images / (1000 * settings.ada_kimg)).clamp_(min=0)
            self.images.zero_()
            self.signs.zero_()
        context.report("augment/p", self.p)

    @torch.no_grad()
    def observe(self, context: Context, real: Sequence[Tensor], fake: Sequence[Tensor]) -> None:
        """Count how surely the discriminator knows the real images, from each of its outputs' scores."""
        settings = context.spec.objective
        if settings.augment != "ada":
            return
        boundary = LOSSES[settings.loss].boundary
        assert boundary is not None
        signs = [(r - boundary(r, f)).sign().mean() for r, f in zip(real, fake, strict=True)]
        sign, count = context.world.mean(torch.stack(signs).mean()), len(real[0]) * context.world.size
        self.signs += count * sign
        self.images += count
        context.report("augment/real_sign", sign)
