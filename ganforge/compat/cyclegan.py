"""Other tools' CycleGAN generators: bare state dicts with names such as `latest_net_G_A.pth`."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from ganforge.compat.keys import unwrapped
from ganforge.errors import UserError
from models_search.families.cyclegan.cyclegan import Translator

_FILE = re.compile(r"(.*_G_)([AB])(\.pth?)")
_DIRECTION_FROM = {"A": "AtoB", "B": "BtoA"}
_LATEST = ("latest_net_G_A.pth", "latest_net_G_B.pth", "latest_net_G.pth")
# A convolution's place among the layers. Options such as dropout shift the numbers, but keep the order.
_KEY = re.compile(r"model\.(\d+)(?:\.conv_block\.([1-9]))?\.(weight|bias)")
# Old files carry these for instance norms, which never use them.
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
# The convolutions outside the residual blocks, which have two each.
_OUTER_CONVOLUTIONS = 6


def latest_generator_in(folder: Path) -> Path | None:
    return next((folder / name for name in _LATEST if (folder / name).is_file()), None)


def direction_of(path: Path) -> str:
    """Tell a generator's direction from its file's name: `G_B` maps B to A, and any other A to B."""
    return _DIRECTION_FROM[named[2]] if (named := _FILE.fullmatch(path.name)) else "AtoB"


def opposite_file(path: Path) -> Path:
    """The generator that was saved beside this one, for the other direction."""
    if not (named := _FILE.fullmatch(path.name)):
        raise UserError(
            f"{path} is a lone generator, which translates one way only. Leave out --direction and "
            "--reconstruct, or give a folder that holds latest_net_G_A.pth and latest_net_G_B.pth."
        )
    other = path.with_name(f"{named[1]}{'B' if named[2] == 'A' else 'A'}{named[3]}")
    if not other.is_file():
        raise UserError(
            f"{path} translates {direction_of(path)} only. For the other way, put {other.name} beside it."
        )
    return other


def foreign_translator(state: Mapping[str, Tensor], source: Path) -> Translator:
    """The generator that `state` holds. Its channels, width and depth follow from the tensors."""
    refusal = UserError(
        f"{source} is not a CycleGAN generator that ganforge can read. It reads the ResNet kind, with "
        "instance norm and reflection padding, but not U-Nets or those with batch norm."
    )
    places = {}
    for key, tensor in state.items():
        if place := _KEY.fullmatch(unwrapped(key)):
            places[int(place[1]), int(place[2] or 0), place[3] == "bias"] = tensor
        elif not key.endswith(_STATISTICS):
            raise refusal
    tensors = [places[place] for place in sorted(places)]
    blocks = (len(tensors) // 2 - _OUTER_CONVOLUTIONS) // 2
    if blocks < 0 or tensors[0].ndim != 4 or not tensors[0].numel():
        raise refusal
    (width, inputs), outputs = tensors[0].shape[:2], tensors[-1].numel()
    if not {inputs, outputs} <= {1, 3}:
        raise refusal

    with torch.device("meta"):
        network = Translator(inputs, outputs, width, blocks)
    wanted = network.state_dict()
    if [tensor.shape for tensor in wanted.values()] != [tensor.shape for tensor in tensors]:
        raise refusal
    network.load_state_dict({key: t.float() for key, t in zip(wanted, tensors, strict=True)}, assign=True)
    return network
