"""The generator in a checkpoint, ours or upstream's, ready to sample."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ganforge.compat.checkpoints import find_checkpoint, load_weights, read_checkpoint
from ganforge.config.record import architecture, design, inherited_from
from ganforge.config.resolve import resolve
from ganforge.config.settings import Settings
from ganforge.errors import UserError
from ganforge.training.devices import pick_device
from models_search.registry import build_generator, fold_spectral_norm, measure, set_epoch


def open_checkpoint(
    given: Mapping[str, Any], task: str, own_size: bool = False
) -> tuple[Path, dict[str, Any], Settings]:
    """The file that `--load_path` names, its content, and its settings under the flags.

    With `own_size`, a checkpoint that records its image size keeps it, whatever `--img_size` says.
    """
    if not (source := resolve(given).load_path):
        raise UserError("Give --load_path: a checkpoint, or a run's folder.")
    path = find_checkpoint(Path(source))
    checkpoint = read_checkpoint(path)
    inherited = {"task": task} | inherited_from(checkpoint, path)
    if own_size and "img_size" in inherited:
        given = {**given, "img_size": inherited["img_size"]}
    settings = resolve(given, inherited)
    if settings.task != task:
        command = {"unconditional": "sample", "cyclegan": "translate", "caption": "caption"}[settings.task]
        raise UserError(f"{path} was trained with --task {settings.task}. Use it with `ganforge {command}`.")
    return path, checkpoint, settings


@dataclasses.dataclass(frozen=True)
class StoredGenerator:
    """`network` is the averaged generator in eval mode, with spectral norm folded into its weights."""

    network: nn.Module
    settings: Settings
    device: torch.device
    path: Path
    history: dict[str, Any]
    # The fingerprint of the images that it was trained on, if the checkpoint says.
    trained_on: str | None

    def result_fields(self) -> dict[str, Any]:
        """What a `Result` says about this generator."""
        params, macs = measure(self.network, self.settings.latent_dim)
        return self.history | {"architecture": architecture(self.settings), "params": params, "macs": macs}


def open_generator(given: Mapping[str, Any], own_size: bool = False) -> StoredGenerator:
    path, checkpoint, settings = open_checkpoint(given, "unconditional", own_size)
    if not (weights := checkpoint.get("avg_gen_state_dict") or checkpoint.get("gen_state_dict")):
        raise UserError(f"{path} holds no generator.")
    with torch.random.fork_rng(devices=[]):
        network = build_generator(settings)
    load_weights(network, weights, "generator")
    fold_spectral_norm(network.eval())
    set_epoch(network, checkpoint.get("growth_epoch", math.inf))

    history = {key: checkpoint.get(key) for key in ("step", "train_images", "train_seconds")}
    # Nothing says how another tool's file was trained, so it is a design of its own.
    history["design"] = checkpoint.get("design") or design(settings, file=str(path.resolve()))
    history["seed"] = checkpoint.get("settings", {}).get("random_seed")
    device = pick_device(settings)
    return StoredGenerator(
        network.requires_grad_(False).to(device), settings, device, path, history, checkpoint.get("data")
    )
