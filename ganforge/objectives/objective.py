"""Computes both networks' objectives: the adversarial loss, plus the regularisers that are due."""

import dataclasses
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ganforge.data.batches import Batch
from ganforge.generator import GeneratorInput, GeneratorInterface
from ganforge.objectives.losses import LOSSES
from ganforge.objectives.regularizers import Regularizer
from ganforge.objectives.settings import ObjectiveSettings
from ganforge.training.phase import Context

# One float32 tensor for each of the discriminator's outputs, with a row for each image.
Scores = Sequence[Tensor]


@dataclasses.dataclass(frozen=True)
class Gan:
    """Holds the two networks, and the augmentation through which the discriminator sees every image."""

    generator: GeneratorInterface
    discriminator: nn.Module
    augment: nn.Module

    def score(self, *batches: Batch) -> list[Scores]:
        """Return the discriminator's scores for each batch, augmented separately."""
        inputs = [batch._replace(images=self.augment(batch.images)) for batch in batches]
        # One pass is faster, but wrong where an image's score depends on the others in its batch.
        if len(inputs) == 1 or not getattr(self.discriminator, "per_sample", False):
            return [self._discriminate(*batch) for batch in inputs]
        joined = (None if parts[0] is None else torch.cat(parts) for parts in zip(*inputs, strict=True))
        sizes = [len(batch.images) for batch in inputs]
        return list(zip(*(output.split(sizes) for output in self._discriminate(*joined)), strict=True))

    def score_with_gradient(self, context: Context, batch: Batch) -> tuple[Scores, Tensor]:
        """Return the scores, and their differentiable gradient by the images, averaged over the outputs."""
        images = batch.images.detach().requires_grad_()
        # Fused attention has no second derivative, and neither has compiled code.
        with sdpa_kernel(SDPBackend.MATH), torch.compiler.set_stance("force_eager"):
            (scores,) = self.score(batch._replace(images=images))
        return scores, context.gradient(_mean([s.reshape(len(images), -1).sum(1) for s in scores]), images)

    def _discriminate(self, images: Tensor | None, labels: Tensor | None) -> Scores:
        outputs = self.discriminator(images) if labels is None else self.discriminator(images, label=labels)
        return [output.float() for output in ([outputs] if isinstance(outputs, Tensor) else outputs)]


@dataclasses.dataclass(frozen=True)
class Update:
    """Holds what one update's objective is computed from. `inputs` made `fake`.

    In the generator's update, `real` has no images unless the loss is relativistic.
    """

    gan: Gan
    context: Context
    real: Batch
    fake: Batch
    inputs: GeneratorInput
    gradients: dict[str, Tensor] = dataclasses.field(default_factory=dict)

    @property
    def settings(self) -> ObjectiveSettings:
        return self.context.spec.objective

    def discriminator_objective(self) -> Tensor:
        due, batches = self._due("discriminator"), {"real": self.real, "fake": self.fake}
        if wanted := {regularizer.gradient_at for regularizer in due} - {None}:
            scores: dict[str, Scores] = {}
            for side, batch in batches.items():
                if side in wanted:
                    scores[side], self.gradients[side] = self.gan.score_with_gradient(self.context, batch)
                else:
                    (scores[side],) = self.gan.score(batch)
            real, fake = scores.values()
        else:
            real, fake = self.gan.score(*batches.values())
        for name, outputs in (("D(x)", real), ("D(G(z))", fake)):
            self.context.report(name, _mean([output.detach().mean() for output in outputs]))
        return self._total(LOSSES[self.settings.loss].discriminator, real, fake, due, "penalty")

    def generator_objective(self) -> Tensor:
        loss, (fake,) = LOSSES[self.settings.loss], self.gan.score(self.fake)
        with torch.no_grad():
            real = self.gan.score(self.real)[0] if loss.relativistic else [output[:0] for output in fake]
        return self._total(loss.generator, real, fake, self._due("generator"), "penalty/gen")

    def _due(self, network: str) -> list[Regularizer]:
        if self.context.step % self.settings.interval(network):
            return []
        return [each for each in self.settings.penalties().values() if each.network == network]

    def _total(
        self,
        loss: Callable[[Tensor, Tensor], Tensor],
        real: Scores,
        fake: Scores,
        due: list[Regularizer],
        name: str,
    ) -> Tensor:
        total = _mean(list(map(loss, real, fake)))
        if not due:
            return total
        penalty = torch.stack([regularizer.penalty(self) for regularizer in due]).sum()
        self.context.report(name, penalty)
        # A lazy penalty, applied once in so many steps, weighs that many times as much.
        return total + self.settings.interval(due[0].network) * penalty


def _mean(values: Sequence[Tensor]) -> Tensor:
    return values[0] if len(values) == 1 else torch.stack(list(values)).mean(0)
