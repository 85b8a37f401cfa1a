"""Loads the generator in a checkpoint, ours or upstream's, ready to sample."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ganforge.compat.weights import load_weights
from ganforge.config.groups.data import CHANNELS
from ganforge.config.model_files import source_digests
from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.files import expanded, sha256_of
from ganforge.generator import GeneratorInterface
from ganforge.size import Size
from ganforge.storage.checkpoint import Checkpoint
from ganforge.storage.design import architecture, design
from ganforge.tasks.stored import open_checkpoint
from ganforge.training.devices import pick_device
from models_search.adapters.calls import trial_run
from models_search.adapters.images import check_range
from models_search.layers.spectral import fold_spectral_norm
from models_search.registry import build_generator, measure, set_epoch


@dataclasses.dataclass(frozen=True)
class SavedState:
    """Holds this task's own entries in a checkpoint. The first three are upstream's."""

    gen_model: str | None = None
    dis_model: str | None = None
    fixed_z: Tensor | None = None
    growth_epoch: float = math.inf
    # Its first weights were fitted to another generator, as a cut's are, which no `train` command repeats.
    is_derived: bool = False


@dataclasses.dataclass(frozen=True)
class StoredGenerator:
    """Holds the averaged generator in eval mode, with spectral norm folded into its weights."""

    generator: GeneratorInterface
    spec: Spec
    # Without its tensors.
    checkpoint: Checkpoint

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes' names, by number. An unconditional generator has none."""
        return classes_of(self.checkpoint, self.spec)

    def result_fields(self) -> dict[str, Any]:
        """Return what a `Result` says about this generator."""
        checkpoint, spec = self.checkpoint, self.spec
        params, macs = measure(self.generator.network, self.generator.latent_dim)
        kept = ("step", "train_images", "train_seconds", "design", "precision")
        fields = {name: getattr(checkpoint, name) for name in kept}
        if checkpoint.design is None:  # Nothing says how another tool's file was trained, so it stands alone.
            fields["design"] = design(spec, file=sha256_of(checkpoint.path), sources=source_digests(spec))
        seed = checkpoint.settings.get("random_seed")
        return fields | {"seed": seed, "architecture": architecture(spec), "params": params, "macs": macs}


def classes_of(checkpoint: Checkpoint, spec: Spec) -> tuple[str, ...]:
    """Name a checkpoint's classes. Another tool's has no names, so `--n_classes` numbers them."""
    given = spec.data.n_classes
    classes = tuple(checkpoint.classes or ([] if checkpoint.format_version else map(str, range(given))))
    if (spec.data.has_classes and not classes) or given not in (0, len(classes)):
        fix = (
            "Leave out the flags about classes"
            if checkpoint.format_version
            else "Give their number as --n_classes"
        )
        raise UserError(f"{checkpoint.path} records {len(classes) or 'no'} classes. {fix}.")
    return classes


def _as_drawn(network: torch.nn.Module, spec: Spec) -> Spec:
    """Take the images' size and channels from another tool's generator, whose code may fix its own."""
    _, channels, height, width = trial_run(network, spec.networks.latent_dim).shape
    if channels not in CHANNELS:
        raise UserError(
            f"--gen_model {spec.networks.gen_model} returns N×{channels}×{height}×{width}. "
            "Make it return N×C×H×W, with 1, 3 or 4 channels."
        )
    return spec.replace(channels=channels, img_size=Size(height, width).setting)


def open_generator(flags: Mapping[str, Any], own_size: bool = False) -> StoredGenerator:
    checkpoint, spec = open_checkpoint(flags, "unconditional", own_size)
    if not (weights := checkpoint.averages.get("gen") or checkpoint.networks.get("gen")):
        raise UserError(f"{checkpoint.path} holds no generator.")
    classes = classes_of(checkpoint, spec)
    spec = spec.replace(conditional=bool(classes))
    with torch.random.fork_rng(devices=[]):
        network = build_generator(spec.replace(n_classes=len(classes)))
    load_weights(network, weights, "generator")
    fold_spectral_norm(network.eval())
    set_epoch(network, checkpoint.task_state(SavedState).growth_epoch)
    device = pick_device(spec.machine)
    generator = GeneratorInterface(network.requires_grad_(False).to(device), spec.networks.latent_dim, device)
    if not checkpoint.format_version:
        spec = _as_drawn(network, spec)
        check_range(network, spec.networks)
    return StoredGenerator(generator, spec, checkpoint.without_weights())


def open_teacher(spec: Spec, classes: tuple[str, ...], device: torch.device) -> GeneratorInterface | None:
    """Open `--distill_from`, if it is given. It must take the same inputs as its student."""
    if not (path := spec.objective.distill_from):
        return None
    if not expanded(path).exists():
        raise UserError(
            f"--distill_from {path}: there is no such file. To do without, give --distill_from None."
        )
    flags = {
        "load_path": str(expanded(path)),
        "device": str(device),
        "trust_source": spec.value("trust_source"),
    }
    teacher = open_generator(flags)
    for name in ("latent_dim", "img_size", "channels"):
        if (wanted := teacher.spec.value(name)) != spec.value(name):
            raise UserError(f"--distill_from {path} needs --{name} {wanted}, not {spec.value(name)}.")
    if teacher.classes != classes:
        raise UserError(f"--distill_from {path} has other classes than these images.")
    return teacher.generator


def backbone_weights(spec: Spec) -> Path | None:
    """Return the file of ResNet-18's weights, if the settings name one."""
    return expanded(path).absolute() if (path := spec.value("backbone_weights")) else None
