"""The generators in a checkpoint, ours or another tool's, ready to translate."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ganforge.compat import cyclegan as foreign
from ganforge.compat.checkpoints import load_weights, read_checkpoint
from ganforge.config.resolve import resolve
from ganforge.config.settings import Settings
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.tasks.cyclegan.domains import DIRECTIONS
from ganforge.tasks.stored import open_checkpoint
from ganforge.training.devices import pick_device
from models_search.cyclegan import Translator, build_translator
from models_search.spectral import fold_spectral_norm


def open_translators(given: Mapping[str, Any], direction: str | None, and_back: bool) -> list[Translator]:
    """The generator for `direction` (None: the file's own), then if asked its opposite, in eval mode."""
    source = resolve(given).load_path
    if source and (latest := foreign.latest_generator_in(expanded(source))):
        given = {**given, "load_path": str(latest)}
    path, checkpoint, settings = open_checkpoint(given, "cyclegan")
    ours = "settings" in checkpoint
    first = direction or ("AtoB" if ours else foreign.direction_of(path))
    ways = [first, *(way for way in DIRECTIONS if and_back and way != first)]
    networks = [_ours(path, checkpoint, settings, w) if ours else _theirs(path, checkpoint, w) for w in ways]
    if and_back and (networks[0].inputs, networks[0].outputs) != (networks[1].outputs, networks[1].inputs):
        raise UserError(f"The channels of {path} and its opposite do not match. Leave out --reconstruct.")
    if not all(weight.isfinite().all() for network in networks for weight in network.parameters()):
        raise UserError(f"The weights in {path} are not finite. Use an earlier checkpoint.")
    return [network.eval().requires_grad_(False).to(pick_device(settings)) for network in networks]


def _ours(path: Path, checkpoint: Mapping[str, Any], settings: Settings, direction: str) -> Translator:
    if not (weights := checkpoint.get(f"avg_gen_{direction}_state_dict")):
        raise UserError(f"{path} holds no {direction} generator.")
    with torch.random.fork_rng(devices=[]):
        network = build_translator(settings, *DIRECTIONS[direction])
    load_weights(network, weights, "generator")
    fold_spectral_norm(network.eval())
    return network


def _theirs(path: Path, checkpoint: Mapping[str, Any], direction: str) -> Translator:
    if direction != foreign.direction_of(path):
        path = foreign.opposite_file(path)
        checkpoint = read_checkpoint(path)
    return foreign.foreign_translator(checkpoint["gen_state_dict"], path)
