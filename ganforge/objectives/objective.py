"""Computes both networks' objectives: the adversarial loss, plus the regularisers that are due."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ganforge.config.groups.objective import ObjectiveSettings, RegularizerTraits
from ganforge.data.batches import Batch
from ganforge.generator import GeneratorInput, GeneratorInterface
from ganforge.metrics.perceptual import perceptual_distance
from ganforge.objectives.adaptive import AdaptiveAugmentation
from ganforge.objectives.augment import Augmentation
from ganforge.objectives.distillation import Distillation
from ganforge.objectives.losses import LOSSES
from ganforge.objectives.regularizers import REGULARIZERS, PathLength
from ganforge.objectives.scores import Scores
from ganforge.training.phase import Context


@dataclasses.dataclass(frozen=True)
class Gan:
    """Holds the two networks, and the augmentations through which the discriminator sees every image.

    A discriminator that is `self_supervised` may be given a list, `losses=`, to add losses of its own to. One
    with `frozen_features` has a method `features(images)` that trains nothing, and takes its result as input.
    """

    generator: GeneratorInterface
    discriminator: nn.Module
    augment: Augmentation
    adaptive: AdaptiveAugmentation | None = None
    path_length: PathLength | None = None
    distillation: Distillation | None = None

    @property
    def augments(self) -> bool:
        return bool(self.augment.steps or self.adaptive)

    def random_inputs(self, context: Context, count: int, labels: Tensor | None) -> GeneratorInput:
        """Draw the generator's inputs for a training batch, with any style mixing."""
        inputs = self.generator.random_inputs(context.randn, count, labels)
        if not (share := context.spec.objective.style_mixing):
            return inputs
        return self.generator.mixed(
            inputs, context.randn(*inputs.latent.shape), context.rand(count, 2), share
        )

    def score(self, *batches: Batch, losses: list[Tensor] | None = None) -> list[Scores]:
        """Return the discriminator's scores for each batch, augmented separately."""
        inputs = [batch._replace(images=self._augmented(batch.images)) for batch in batches]
        # One pass is faster, but wrong where an image's score depends on the others in its batch.
        if len(inputs) == 1 or not getattr(self.discriminator, "per_sample", False):
            return [self._discriminate(batch.images, batch.labels, losses) for batch in inputs]
        images = torch.cat([batch.images for batch in inputs])
        return self._score_together(images, inputs, losses)

    def features(self, images: Tensor) -> list[Tensor] | None:
        """Return the discriminator's frozen features of the augmented images, if it has any."""
        network: Any = self.discriminator
        return (
            network.features(self._augmented(images)) if getattr(network, "frozen_features", False) else None
        )

    def score_features(self, features: Sequence[list[Tensor]], *batches: Batch) -> list[Scores]:
        """Return what `score` would, given each batch's `features`."""
        joined = [torch.cat(layer) if len(layer) > 1 else layer[0] for layer in zip(*features, strict=True)]
        return self._score_together(joined, batches, None)

    def score_with_gradient(
        self, context: Context, batch: Batch, losses: list[Tensor] | None = None
    ) -> tuple[Scores, Tensor]:
        """Return the scores, and their differentiable gradient by the images, averaged over the outputs."""
        images = batch.images.detach().requires_grad_()
        # Fused attention has no second derivative, and neither has compiled code.
        with sdpa_kernel(SDPBackend.MATH), torch.compiler.set_stance("force_eager"):
            (scores,) = self.score(batch._replace(images=images), losses=losses)
        return scores, context.gradient(scores.values.sum(1) / len(scores.widths), images)

    def _augmented(self, images: Tensor) -> Tensor:
        images = self.augment(images)
        return self.adaptive(images) if self.adaptive else images

    def _score_together(
        self, joined: Tensor | list[Tensor], batches: Sequence[Batch], losses: list[Tensor] | None
    ) -> list[Scores]:
        labels = [batch.labels for batch in batches if batch.labels is not None]
        scores = self._discriminate(joined, torch.cat(labels) if labels else None, losses)
        return scores.split([len(batch.images) for batch in batches])

    def _discriminate(
        self, images: Tensor | list[Tensor], labels: Tensor | None, losses: list[Tensor] | None
    ) -> Scores:
        more = {name: value for name, value in (("label", labels), ("losses", losses)) if value is not None}
        return Scores.of(self.discriminator(images, **more))


@dataclasses.dataclass(frozen=True)
class Update:
    """Holds what one update's objective is computed from. `inputs` made `fake`.

    In the generator's update, `real` has no images unless the loss is relativistic. `fake_features` are
    those of `Gan.features`, where both updates share them, and `real_features` where they are kept.
    """

    gan: Gan
    context: Context
    real: Batch
    fake: Batch
    inputs: GeneratorInput
    fake_features: list[Tensor] | None = None
    real_features: list[Tensor] | None = None
    gradients: dict[str, Tensor] = dataclasses.field(default_factory=dict)

    @property
    def settings(self) -> ObjectiveSettings:
        return self.context.spec.objective

    def discriminator_objective(self) -> Tensor:
        due, batches = self._due("discriminator"), {"real": self.real, "fake": self.fake}
        wanted = {traits.gradient_at for traits in due.values()} - {None}
        own_losses: list[Tensor] = []
        supervised = getattr(self.gan.discriminator, "self_supervised", False)
        if wanted or supervised:
            scores: dict[str, Scores] = {}
            for side, batch in batches.items():
                losses = own_losses if supervised and side == "real" else None
                if side in wanted:
                    scores[side], self.gradients[side] = self.gan.score_with_gradient(
                        self.context, batch, losses
                    )
                else:
                    (scores[side],) = self.gan.score(batch, losses=losses)
            real, fake = scores.values()
        elif self.fake_features or self.real_features:
            real_features = self.real_features or self.gan.features(self.real.images)
            fake_features = self.fake_features or self.gan.features(self.fake.images)
            assert real_features and fake_features
            detached = [layer.detach() for layer in fake_features]
            real, fake = self.gan.score_features([real_features, detached], self.real, self.fake)
        else:
            real, fake = self.gan.score(*batches.values())
        for name, found in (("D(x)", real), ("D(G(z))", fake)):
            self.context.report(name, found.weighted(found.values.detach()))
        if self.gan.adaptive:
            self.gan.adaptive.observe(self.context, real.outputs(), fake.outputs())
        total = self._total(LOSSES[self.settings.loss].discriminator, real, fake, "discriminator")
        if not own_losses:
            return total
        own = torch.stack(own_losses).sum()
        self.context.report("self_supervision", own)
        return total + own

    def generator_objective(self) -> Tensor:
        loss, features = LOSSES[self.settings.loss], self.fake_features
        (fake,) = self.gan.score_features([features], self.fake) if features else self.gan.score(self.fake)
        with torch.no_grad():
            real = self.gan.score(self.real)[0] if loss.relativistic else Scores(fake.values[:0], fake.widths)
        total = self._total(loss.generator, real, fake, "generator")
        if not self.gan.distillation:
            return total
        distance = self._distance_from_teacher(self.gan.distillation)
        self.context.report("distillation", distance)
        return total + self.settings.distill_weight * distance

    def _distance_from_teacher(self, distillation: Distillation) -> Tensor:
        wanted = distillation.wanted(self.context, self.inputs)
        # The discriminator's frozen features of the fakes are at hand, which saves two passes of three.
        if self.fake_features and not self.gan.augments and (theirs := self.gan.features(wanted)):
            return perceptual_distance(self.fake_features, theirs)
        return perceptual_distance(distillation.features(self.fake.images), distillation.features(wanted))

    def _due(self, network: str) -> dict[str, RegularizerTraits]:
        if not self.context.every(self.settings.interval(network)):
            return {}
        return {
            name: traits for name, traits in self.settings.penalties().items() if traits.network == network
        }

    def _total(self, loss: Callable[..., Tensor], real: Scores, fake: Scores, network: str) -> Tensor:
        if LOSSES[self.settings.loss].pointwise:
            total = loss(real.values, fake.values, fake.mean)
        else:
            total = torch.stack(list(map(loss, real.outputs(), fake.outputs()))).mean()
        if not (due := self._due(network)):
            return total
        penalty = torch.stack([REGULARIZERS[name](self) for name in due]).sum()
        self.context.report("penalty/gen" if network == "generator" else "penalty", penalty)
        # A lazy penalty, applied once in so many steps, weighs that many times as much.
        return total + self.settings.interval(network) * penalty
