"""Pulls a generator's images towards a trained one's images of the same latents (Xu et al. 2022)."""

import dataclasses
from pathlib import Path

import torch
from torch import Tensor

from ganforge.generator import GeneratorInput, GeneratorInterface
from ganforge.metrics.perceptual import perceptual_distance, perceptual_features
from ganforge.training.phase import Context

_DEPTH = 2


@dataclasses.dataclass(frozen=True)
class Distillation:
    """Gives the distance from the `teacher`'s images, in pixels and in ResNet-18's early features."""

    teacher: GeneratorInterface
    backbone_weights: Path | None = None

    def __call__(self, context: Context, inputs: GeneratorInput, images: Tensor) -> Tensor:
        teacher = self.teacher
        # A student of another family has other layers, so the teacher gets noise of its own.
        if [tuple(each.shape[1:]) for each in inputs.noise] != teacher.noise_shapes:
            own = teacher.random_inputs(context.randn, len(images), inputs.label)
            inputs = own._replace(latent=inputs.latent)
        with torch.no_grad():
            wanted = self._features(teacher(inputs))
        return perceptual_distance(self._features(images), wanted)

    def _features(self, images: Tensor) -> list[Tensor]:
        return [images, *perceptual_features(images, _DEPTH, self.backbone_weights)]
