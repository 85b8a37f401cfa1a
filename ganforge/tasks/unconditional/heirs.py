"""Carries a run's checkpoint over to a changed design, so that its training need not start again."""

import dataclasses
from collections.abc import Callable

import torch

from ganforge.config.option import without
from ganforge.config.spec import Spec
from ganforge.seeds import seeded
from ganforge.storage.checkpoint import Checkpoint, Weights
from ganforge.tasks.unconditional.cuts import Cuts, widths_of
from models_search.registry import build_discriminator, build_generator


def heir_of(parent: Checkpoint, spec: Spec, cuts: Callable[[], Cuts]) -> Checkpoint:
    """Return the checkpoint from which `spec`'s design goes on, at the parent's step. `spec` has its classes.

    A generator of other widths is cut from the parent's average, by `cuts`. Another discriminator keeps each
    weight whose name and shape it shares. The optimiser of a network that has changed starts afresh.
    """
    with seeded(torch.device("cpu"), spec.run.random_seed, "heir"):
        new = {"gen": build_generator(spec).state_dict(), "dis": build_discriminator(spec).state_dict()}
    changed = {name: new[name] for name in new if _shapes(new[name]) != _shapes(parent.networks[name])}
    averages = parent.averages
    if "dis" in changed:
        fitting = _shapes(new["dis"]).items() & _shapes(parent.networks["dis"]).items()
        changed["dis"] = new["dis"] | {name: parent.networks["dis"][name] for name, _ in fitting}
    if "gen" in changed and (described := widths_of(spec)):
        changed["gen"] = cuts().cut(described.are(spec.args())).state_dict()
        averages = {"gen": changed["gen"]}
    return dataclasses.replace(
        parent,
        networks=parent.networks | changed,
        averages=averages,
        optimizers=without(parent.optimizers, *changed),
        extras=parent.extras | ({"is_derived": True} if changed else {}),
    )


def _shapes(weights: Weights) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}
