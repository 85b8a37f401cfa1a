"""Starts networks from weights that were trained on other classes, or on none."""

import contextlib
import math
from collections.abc import Callable, Sequence

import torch
from torch import nn

from ganforge.compat.weights import Role, load_weights
from ganforge.config.spec import Spec
from ganforge.console import log
from ganforge.data.names import some_of
from ganforge.errors import UserError
from ganforge.storage.checkpoint import Checkpoint, Weights
from models_search.families.stylegan2.stylegan2 import Dense
from models_search.layers.conditioning import class_tables
from models_search.registry import build_discriminator, build_generator

BUILDERS: dict[Role, Callable[[Spec], nn.Module]] = {
    "generator": build_generator,
    "discriminator": build_discriminator,
}


def load_for_classes(
    network: nn.Module,
    weights: Weights,
    role: Role,
    checkpoint: Checkpoint,
    classes: Sequence[str],
    spec: Spec,
) -> None:
    """Load a checkpoint's weights into a network for `classes`. Classes are matched by name."""
    earlier = checkpoint.classes
    if list(classes) == earlier:
        load_weights(network, weights, role)
        return
    if not checkpoint.format_version and not earlier:
        # Another tool's file names no classes. If it fits, it has the data's.
        with contextlib.suppress(UserError):
            load_weights(network, weights, role)
            return
    if spec.run.load_path:
        raise UserError(
            f"{checkpoint.path} was trained on {_spelled(earlier)}, and this run has {_spelled(classes)}. "
            "To start a new run from its weights, give it as --init_from."
        )
    with torch.random.fork_rng(devices=[]):
        source = BUILDERS[role](spec.replace(n_classes=len(earlier)))
    load_weights(source, weights, role)
    _carry_over(source, earlier, network, classes)
    if role == "generator":
        kept = len(set(earlier) & set(classes))
        fate = f" Kept by name: {kept:,}. Starting afresh: {len(classes) - kept:,}." if classes else ""
        log.info(f"The weights come from {_spelled(earlier)}, and this run has {_spelled(classes)}.{fate}")


def _spelled(classes: Sequence[str]) -> str:
    return f"{len(classes):,} classes ({some_of(classes, 5)})" if classes else "no classes"


@torch.no_grad()
def _carry_over(source: nn.Module, earlier: Sequence[str], target: nn.Module, classes: Sequence[str]) -> None:
    """Copy all that the two networks share, so that a generator draws what it drew before."""
    tables = class_tables(source, len(earlier)) & class_tables(target, len(classes))
    old_rows = {name: row for row, name in enumerate(earlier)}
    rows = {row: old_rows[name] for row, name in enumerate(classes) if name in old_rows}
    found = source.state_dict()
    # These weights are divided by the root of their number of inputs as they are used.
    equalized = {f"{name}.weight" for name, layer in target.named_modules() if isinstance(layer, Dense)}
    for key, tensor in target.state_dict().items():
        if key in tables:
            tensor[list(rows)] = found[key][list(rows.values())].to(tensor)
        elif key in found:
            # A layer that reads the latent and then a class is wider than one that reads the latent alone.
            # It starts by ignoring the class.
            old = found[key]
            if tensor.dim() > 1:
                tensor.zero_()
            if key in equalized:
                old = old * math.sqrt(tensor.shape[1] / old.shape[1])
            shared = tuple(slice(min(sizes)) for sizes in zip(tensor.shape, old.shape, strict=True))
            tensor[shared] = old[shared].to(tensor)
