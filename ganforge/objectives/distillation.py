"""Pulls a generator's images towards a trained one's images of the same latents (Xu et al. 2022)."""

import dataclasses
from pathlib import Path

import torch
from torch import Tensor

from ganforge.alpha import flattened, premultiplied
from ganforge.generator import GeneratorInput, GeneratorInterface
from ganforge.metrics.perceptual import perceptual_features
from ganforge.training.phase import Context

_DEPTH = 2


@dataclasses.dataclass(frozen=True)
class Distillation:
    """Holds the `teacher`, whose images are the aim of a perceptual loss."""

    teacher: GeneratorInterface
    background: str
    backbone_weights: Path | None = None

    def wanted(self, context: Context, inputs: GeneratorInput) -> Tensor:
        """Return the teacher's images of a student's inputs."""
        teacher = self.teacher
        # A student of another family has other layers, so the teacher gets noise of its own.
        if [tuple(each.shape[1:]) for each in inputs.noise] != teacher.noise_shapes:
            own = teacher.random_inputs(context.randn, len(inputs.latent), inputs.label)
            inputs = own._replace(latent=inputs.latent)
        with torch.no_grad():
            return premultiplied(teacher(inputs).float())

    def features(self, images: Tensor) -> list[Tensor]:
        """Return what is compared: ResNet-18's early features, and the pixels."""
        return [
            *perceptual_features(flattened(images, self.background), _DEPTH, self.backbone_weights),
            images,
        ]
