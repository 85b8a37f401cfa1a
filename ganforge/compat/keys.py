"""How AutoGAN and TransGAN name tensors, and what those tensors are called here."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from torch import Tensor

_BUFFERS = {
    "running_mean",
    "running_var",
    "num_batches_tracked",
    "weight_u",
    "weight_v",
    "relative_position_index",
}
# The published models' flat names, to the supernet's and back.
_RENAMES = (
    (r"^(cell\d)\.c(\d)\.", r"\1.pre_conv\2.conv."),
    (r"^(cell\d)\.n(\d)\.", r"\1.pre_conv\2.bn."),
    (r"^(cell\d)\.pre_conv(\d)\.conv\.", r"\1.c\2."),
    (r"^(cell\d)\.pre_conv(\d)\.bn\.", r"\1.n\2."),
)


def unwrapped(key: str) -> str:
    """A key without the prefixes that DataParallel and torch.compile add."""
    return re.sub(r"^(module\.|_orig_mod\.)+", "", key)


def our_key(key: str, wanted: Collection[str]) -> str:
    """The name among `wanted` for a checkpoint's `key`; where there is none, the key unwrapped."""
    bare = unwrapped(key)
    names = (key, bare, *(re.sub(pattern, replacement, bare) for pattern, replacement in _RENAMES))
    return next((name for name in names if name in wanted), bare)


def has_both_block_kinds(keys: Iterable[str]) -> bool:
    """Whether the keys span AutoGAN's supernet; any one generator has a single kind in each cell."""
    return {"cell1.pre_conv1.conv.bias", "cell1.post_conv1.conv.bias"} <= set(map(unwrapped, keys))


def optimizer_ids(
    state: Mapping[str, Tensor], optimizer: Mapping[str, Any], buffers: Collection[str] = ()
) -> dict[str, int] | None:
    """Each parameter's id in the optimiser, or None if it is not an optimiser of this state dict."""
    names = [key for key in state if key.rpartition(".")[2] not in _BUFFERS and unwrapped(key) not in buffers]
    try:
        ids = [number for group in optimizer["param_groups"] for number in group["params"]]
        whole = len(ids) == len(names) and set(optimizer["state"].keys()) <= set(ids)
    except (KeyError, TypeError, AttributeError, IndexError):
        return None
    return dict(zip(names, ids, strict=True)) if whole else None
