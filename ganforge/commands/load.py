"""`ganforge.load_generator`."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from ganforge.tasks.unconditional.stored import open_generator


def load_generator(flags: Mapping[str, Any]) -> nn.Module:
    generator = open_generator(flags).generator
    network: Any = generator.network
    network.latent_dim = generator.latent_dim
    return network
