"""Feeds the objective in each of a step's two phases: the discriminator's, then the generator's."""

import contextlib
import dataclasses

import torch
from torch import Tensor

from ganforge.config.spec import Spec
from ganforge.data.batches import Batch
from ganforge.objectives.losses import LOSSES
from ganforge.objectives.objective import Gan, Update
from ganforge.tasks.unconditional.real_images import RealImages
from ganforge.training.phase import Context, Phase, Plan


class DiscriminatorPhase(Phase):
    """Trains the discriminator. With `--share_fakes`, it hands its last fakes on to the generator."""

    def __init__(self, gan: Gan, real_images: RealImages, spec: Spec) -> None:
        shares = spec.objective.share_fakes and spec.steps.equal_batches
        plan = Plan("d_lr", spec.steps.n_critic, spec.steps.accumulated_times)
        calls = {} if shares else {"gen": gan.generator.network}
        super().__init__("dis", plan, owns={"dis": gan.discriminator}, calls=calls)
        self.gan, self._real_images, self._shares_fakes = gan, real_images, shares

    def forward(self, context: Context) -> Tensor:
        passes = self.plan.repeats * self.plan.accumulate
        if self.gan.adaptive and context.batch % passes == 0:
            self.gan.adaptive.begin_step(context)
        real, real_features = self._real_images.with_features(context)
        inputs = self.gan.random_inputs(context, len(real.images), real.labels)
        keep = self._shares_fakes and (context.batch + 1) % passes == 0
        with contextlib.nullcontext() if keep else torch.no_grad():
            images = self.gan.generator(inputs).float()
        features = self.gan.features(images) if keep else None
        if keep:
            context.shared["fakes"] = (inputs, images, features)
        fake = Batch(images.detach(), inputs.label)
        return Update(
            self.gan, context, real, fake, inputs, features, real_features
        ).discriminator_objective()


class GeneratorPhase(Phase):
    """Trains the generator."""

    def __init__(self, gan: Gan, real_images: RealImages, spec: Spec, batch_size: int) -> None:
        plan = Plan("g_lr", 1, spec.steps.g_accumulated_times)
        super().__init__("gen", plan, owns={"gen": gan.generator.network}, calls={"dis": gan.discriminator})
        self.gan, self._real_images, self._batch_size = gan, real_images, batch_size

    def forward(self, context: Context) -> Tensor:
        generator, count = self.gan.generator, self._batch_size
        # Fakes take the labels of real images, so that classes are as frequent on both sides.
        real = self._real(context) if generator.num_labels else None
        if "fakes" in context.shared:
            inputs, images, features = context.shared.pop("fakes")
        else:
            labels = None if real is None or real.labels is None else real.labels.repeat(count)[:count]
            inputs = self.gan.random_inputs(context, count, labels)
            images, features = generator(inputs), None
        if real is None:
            real = (
                self._real(context) if LOSSES[context.spec.objective.loss].relativistic else Batch(images[:0])
            )
        fake = Batch(images.float(), inputs.label)
        return Update(self.gan, context, real, fake, inputs, features).generator_objective()

    def _real(self, context: Context) -> Batch:
        """Return one of this step's real batches. By its own count, this phase would fall epochs behind."""
        per_step = context.spec.steps.n_critic * context.spec.steps.accumulated_times
        # Shared fakes that are still waiting have the labels of the step's last batch.
        offset = -1 if "fakes" in context.shared else context.batch % self.plan.accumulate
        return self._real_images.batch(
            dataclasses.replace(context, batch=context.step * per_step + offset % per_step, stride=per_step)
        )
