"""`ganforge.load_generator`, and the picture that stands for a stored generator."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ganforge.errors import UserError
from ganforge.generator import GeneratorInterface
from ganforge.metrics.generated import quantize
from ganforge.metrics.isolation import isolated
from ganforge.notebook import display_as_picture
from ganforge.tasks.pictures import class_rows, preview, preview_count
from ganforge.tasks.unconditional.stored import open_generator

_OVERVIEW_IMAGES = 64


def load_generator(flags: Mapping[str, Any]) -> nn.Module:
    stored = open_generator(flags)
    network: Any = stored.generator.network
    network.latent_dim, network.class_names = stored.generator.latent_dim, list(stored.classes)
    if stored.classes:
        network.register_forward_pre_hook(_require_label, prepend=True, with_kwargs=True)
    display_as_picture(network, functools.partial(_overview_of, network, stored.spec.run.random_seed))
    return network


def _require_label(network: Any, inputs: tuple[Any, ...], named: dict[str, Any]) -> None:
    if len(inputs) + len(named) < 2:
        raise UserError(
            f"This generator has {len(network.class_names):,} classes. Call generator(z, label=labels), "
            "with a tensor of N indices into generator.class_names."
        )


def _overview_of(network: Any, seed: int) -> Tensor:
    # The user may have moved it since it was loaded.
    return overview(GeneratorInterface(network, network.latent_dim, next(network.parameters()).device), seed)


def overview(generator: GeneratorInterface, seed: int) -> Tensor:
    """Return a uint8 picture of a seed's first images, with a row for each class."""
    with isolated(generator.device):
        side = max(generator(generator.inputs(range(1), seed)).shape[2:])
        if generator.num_labels:
            rows, columns = class_rows(generator.num_labels, side)
        else:
            columns = int(min(_OVERVIEW_IMAGES, preview_count(side)) ** 0.5)
            rows = [0] * columns
        parts = [range(row * columns, (row + 1) * columns) for row in range(len(rows))]
        images = [
            generator(generator.inputs(part, seed, [row])) for part, row in zip(parts, rows, strict=True)
        ]
        return preview(quantize(torch.cat(images)), columns)
