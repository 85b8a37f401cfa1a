"""The generators in a checkpoint, ours or another tool's, ready to translate."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from ganforge.compat import cyclegan as foreign
from ganforge.compat.weights import load_weights
from ganforge.config.resolve import explicit
from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.loading import read_checkpoint
from ganforge.storage.checkpoint import Checkpoint
from ganforge.tasks.cyclegan.domains import DIRECTIONS
from ganforge.tasks.stored import check_finite_weights, open_checkpoint
from ganforge.training.devices import pick_device
from models_search.families.cyclegan.cyclegan import Translator, build_translator
from models_search.layers.spectral import fold_spectral_norm


def open_translators(
    flags: Mapping[str, Any], direction: str | None, and_back: bool
) -> tuple[Checkpoint, Spec, list[Translator]]:
    """Load the generator for `direction` (None: the file's own), then if asked its opposite, in eval mode.

    The checkpoint, without its tensors, and its settings come with them.
    """
    source = explicit(flags).get("load_path")
    if source and (latest := foreign.latest_generator_in(expanded(source))):
        flags = {**flags, "load_path": str(latest)}
    checkpoint, spec = open_checkpoint(flags, "cyclegan")
    path, ours = checkpoint.path, checkpoint.format_version
    first = direction or ("AtoB" if ours else foreign.direction_of(path))
    ways = [first, *(way for way in DIRECTIONS if and_back and way != first)]
    networks = [_ours(checkpoint, spec, w) if ours else _theirs(checkpoint, w) for w in ways]
    if and_back and (networks[0].inputs, networks[0].outputs) != (networks[1].outputs, networks[1].inputs):
        raise UserError(f"The channels of {path} and its opposite do not match. Leave out --reconstruct.")
    check_finite_weights(networks, path)
    ready = [network.eval().requires_grad_(False).to(pick_device(spec.machine)) for network in networks]
    return dataclasses.replace(checkpoint, networks={}, averages={}, optimizers={}), spec, ready


def _ours(checkpoint: Checkpoint, spec: Spec, direction: str) -> Translator:
    if not (weights := checkpoint.averages.get(f"gen_{direction}")):
        raise UserError(f"{checkpoint.path} holds no {direction} generator.")
    with torch.random.fork_rng(devices=[]):
        network = build_translator(spec, *DIRECTIONS[direction])
    load_weights(network, weights, "generator")
    fold_spectral_norm(network.eval())
    return network


def _theirs(checkpoint: Checkpoint, direction: str) -> Translator:
    if direction != foreign.direction_of(checkpoint.path):
        checkpoint = read_checkpoint(foreign.opposite_file(checkpoint.path))
    return foreign.foreign_translator(checkpoint.networks["gen"], checkpoint.path)
