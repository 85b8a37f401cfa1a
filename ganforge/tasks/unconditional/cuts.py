"""Cuts a checkpoint's generator to other widths, and says how far each cut's images are from its own."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from ganforge.alpha import flattened, premultiplied
from ganforge.config.catalog import models
from ganforge.config.descriptors import Widths
from ganforge.config.model_files import sources_of, with_source
from ganforge.config.record import stored
from ganforge.config.spec import Spec
from ganforge.generator import GeneratorInput, GeneratorInterface
from ganforge.metrics.isolation import isolated
from ganforge.metrics.perceptual import perceptual_distance, perceptual_features
from ganforge.source import source_of
from ganforge.storage.checkpoint import FORMAT_VERSION, Checkpoint, Weights
from ganforge.tasks.unconditional.stored import StoredGenerator, backbone_weights
from ganforge.training.task import Inputs
from models_search.layers.cutting import Cutter
from models_search.registry import build_generator

# A cut is fitted to some images and judged on others: as many as have these pixels, within these counts.
_FITTING_PIXELS, _FITTING_IMAGES = 2**21, (4, 128)
_JUDGING_PIXELS, _JUDGING_IMAGES = 2**18, (2, 32)
# ResNet-18's last two layers rank cuts best.
_DEPTH, _LAYERS = 4, 2


def widths_of(spec: Spec) -> Widths | None:
    """Return how the generator's widths are set, or None if it cannot be cut."""
    name = spec.networks.gen_model
    model = None if source_of(with_source(name)) else models().get(name)
    return model.generator.widths if model and model.generator else None


def with_widths(spec: Spec, widths: Sequence[int]) -> Spec:
    """Return the settings of a cut. It is fully grown, and any spectral norm is folded into its weights."""
    described = widths_of(spec)
    assert described
    return spec.replace(**{described.setting: tuple(widths)}, g_spectral_norm=False, grow_steps=None)


def as_checkpoint(spec: Spec, weights: Weights, inputs: Inputs) -> Checkpoint:
    """Return the checkpoint of a derived generator, from which a run on these `inputs` starts at step 0."""
    return Checkpoint(
        format_version=FORMAT_VERSION,
        settings=stored(spec),
        working_dir=str(Path.cwd()),
        sources=sources_of(spec),
        networks={"gen": weights},
        averages={"gen": weights},
        step=0,
        scored_at=0,
        data=inputs.fingerprint,
        labels=inputs.labels,
        classes=list(inputs.classes),
        class_counts=list(inputs.class_counts),
        named_by_source=True,
        extras={"is_derived": True},
    )


class Cuts:
    """Cuts one generator many times. Each cut takes about as long as drawing a hundred images."""

    def __init__(self, teacher: StoredGenerator) -> None:
        self._teacher, generator = teacher.generator, teacher.generator
        self._spec = teacher.spec.replace(n_classes=len(teacher.classes))

        def inputs(pixels: int, counts: tuple[int, int], seed: int) -> GeneratorInput:
            count = min(max(pixels // self._spec.data.size.pixels, counts[0]), counts[1])
            # The classes are spread evenly, however many there are.
            classes = [number * generator.num_labels // count for number in range(count)]
            return generator.inputs(range(count), seed, classes)

        fitting = inputs(_FITTING_PIXELS, _FITTING_IMAGES, seed=0)
        self._judging = inputs(_JUDGING_PIXELS, _JUDGING_IMAGES, seed=1)
        with isolated(generator.device):
            self._cutter = Cutter(generator.network, lambda network: self._interface(network)(fitting))
        self._wanted = self._features(generator.network)

    def cut(self, widths: Sequence[int]) -> nn.Module:
        """Return the generator of `with_widths`, in eval mode."""
        with isolated(self._teacher.device):
            student = build_generator(with_widths(self._spec, widths)).to(self._teacher.device).eval()
            self._cutter.cut_into(student)
        return student

    def checkpoint(self, spec: Spec, inputs: Inputs, parent: Checkpoint) -> Checkpoint:
        """Return the cut to `spec`'s widths, from which a run starts against the `parent`'s discriminator."""
        described = widths_of(spec)
        assert described
        cut = as_checkpoint(spec, self.cut(described.are(spec.args())).state_dict(), inputs)
        # With step 0 still to be scored, the cut itself stays the best checkpoint if training only harms it.
        return dataclasses.replace(
            cut, networks=parent.networks | cut.networks, stateful=parent.stateful, scored_at=-1
        )

    def distance(self, student: nn.Module) -> float:
        """Return the perceptual distance from the teacher's images to a student's of the same latents."""
        return float(perceptual_distance(self._features(student), self._wanted))

    def _interface(self, network: nn.Module) -> GeneratorInterface:
        return GeneratorInterface(network, self._teacher.latent_dim, self._teacher.device)

    @torch.no_grad()
    def _features(self, network: nn.Module) -> list[Tensor]:
        images = flattened(premultiplied(self._interface(network)(self._judging)), self._spec.data.background)
        return perceptual_features(images, _DEPTH, backbone_weights(self._spec))[-_LAYERS:]
