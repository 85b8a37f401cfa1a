"""Loading weights into a network, and naming the flag to blame when they do not fit."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from torch import Tensor, nn

from ganforge.compat.keys import has_both_block_kinds, our_key
from ganforge.errors import UserError

Role = Literal["generator", "discriminator"]
State = Mapping[str, Tensor]

# In these tables {g} stands for g or d, and {gen} for gen or dis. The first row that matches wins.
# Keys that only one side has:
_KEY_FLAGS = (
    (r"attn\.qkv|^pos_embed", "--{g}_depth"),
    (r"norm\d?\.norm\.", "--{g}_norm"),
    (r"^cell\d", "--{gen}_model and {arch}"),
    (r"^extra\.", "--d_extra_blocks"),
    (r"^residual\.", "--res_blocks"),
    (r"^enlarge\.", "--upsampling"),
    (r"^input_gain", "--input_skip"),
    (r"^patches\.", "--patch_layers"),
    (r"^stages\.\d\.shortcut", "--d_block"),
    (r"^stages\.", "--img_size"),
)
# Sizes that differ, written key:dimension:smaller-larger. These have one cause:
_SIZE_FLAGS = (
    (r"^(l1|mapping\.0)\.weight\w*:1:", "--latent_dim"),
    (r"bias_table:1:", "--{g}_heads"),
    (r"^fRGB.*:[23]:", "--patch_size"),
    (r"^stages.*:[23]:", "--d_block"),
    (r"^cell.*:[23]:", "{arch}"),
    (r"^pos_embed_\d+:1:", "--img_size and {grid}"),
    (r"bias_table:0:|position_index", "--{g}_window_size and --window_above"),
    (r":[01]:1-3$", "--channels"),
)
# These change with the width too, so they are to blame only when nothing else differs:
_SIZE_FLAGS_AT_EQUAL_WIDTH = (
    (r"mlp\.fc", "--{g}_mlp"),
    (r"^l\d\.", "--img_size and --bottom_width"),
    (r"^score\.", "--d_readout and --img_size"),
)
_WORDS = {
    "generator": {"g": "g", "gen": "gen", "arch": "--arch", "grid": "--bottom_width"},
    "discriminator": {"g": "d", "gen": "dis", "arch": "--dis_arch", "grid": "--patch_size"},
}


def _first_match(table: Iterable[tuple[str, str]], subjects: list[str]) -> str | None:
    return next((flag for pattern, flag in table if any(re.search(pattern, s) for s in subjects)), None)


def _key_flag(wanted: State, found: State) -> str:
    def unnormalized(state: State) -> set[str]:
        return {key.removesuffix("_orig") for key in state if not key.endswith(("weight_u", "weight_v"))}

    ours, theirs = unnormalized(wanted), unnormalized(found)
    if ours == theirs:
        return "--{g}_spectral_norm"
    # Two families share a name or two at most, such as their first linear layer's.
    related = len(ours & theirs) > 2
    return (related and _first_match(_KEY_FLAGS, list(ours ^ theirs))) or "--{gen}_model"


def _latent_input(network: nn.Module) -> str:
    """Return the pattern of the size with which a generator's first layer takes its input."""
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Linear | nn.modules.conv._ConvNd):
            return (
                rf"^{re.escape(name)}\.[\w.]*weight[\w.]*:{0 if getattr(layer, 'transposed', False) else 1}:"
            )
    return "^$"


def _size_flag(wanted: State, found: State, latent_input: str | None) -> str:
    sizes = [
        f"{key}:{dimension}:{min(pair)}-{max(pair)}"
        for key, tensor in wanted.items()
        for dimension, pair in enumerate(zip(tensor.shape, found[key].shape, strict=False))
        if pair[0] != pair[1] and not key.endswith(("weight_u", "weight_v"))
    ]
    if flag := _first_match(_SIZE_FLAGS, sizes):
        return flag
    if latent_input and any(re.search(latent_input, size) for size in sizes):
        return "--latent_dim"
    if all(_first_match(_SIZE_FLAGS_AT_EQUAL_WIDTH, [size]) for size in sizes):
        return _first_match(_SIZE_FLAGS_AT_EQUAL_WIDTH, sizes) or "--{gen}_model"
    return "--{g}f_dim"


def _misfit(wanted: State, found: State, latent_input: str | None) -> tuple[str, str] | None:
    """One difference, and the flags that would cause it."""
    if missing := [key for key in wanted if key not in found]:
        return f"the checkpoint has no {missing[0]}", _key_flag(wanted, found)
    if spare := [key for key in found if key not in wanted]:
        return f"the network has no place for {spare[0]}", _key_flag(wanted, found)
    for key, tensor in wanted.items():
        if tensor.shape != found[key].shape:
            sizes = f"{list(found[key].shape)} in the checkpoint and {list(tensor.shape)} in the network"
            return f"{key} is {sizes}", _size_flag(wanted, found, latent_input)
    return None


def load_weights(network: nn.Module, state: State, role: Role) -> None:
    """Load a state dict of ours, AutoGAN's or TransGAN's. On a `UserError` nothing has changed."""
    wanted = network.state_dict()
    # A network that keeps all its layers under a name such as `generator` has lost that as a wrapper's.
    prefix = next(iter(wanted), "").partition(".")[0]
    if wanted.keys() == {f"{prefix}.{key}" for key in state}:
        state = {f"{prefix}.{key}": tensor for key, tensor in state.items()}
    supernet = has_both_block_kinds(state)
    found = {}
    for key, tensor in state.items():
        name = our_key(key, wanted)
        # Our attention lays out its position bias without TransGAN's stored index.
        unused = name.endswith("relative_position_index") or (supernet and name.startswith("cell"))
        if name in wanted or not unused:
            found[name] = tensor
    if misfit := _misfit(wanted, found, _latent_input(network) if role == "generator" else None):
        difference, flags = misfit
        if flags == "--{gen}_model" and wanted.keys() != found.keys():
            flag = flags.format(**_WORDS[role])
            raise UserError(
                f"The checkpoint's {role} is not the network that {flag} builds: its tensors have names like "
                f"{next(iter(found), 'none')}, and {difference}. Weights fit only the code that wrote them, "
                f"not another version of the same design. Give that code's .py file as {flag}, or the "
                "built-in model's name if ganforge, AutoGAN or TransGAN wrote them."
            )
        raise UserError(
            f"The checkpoint's {role} does not fit the settings: {difference}. "
            f"Set {flags.format(**_WORDS[role])} as in the run that wrote it."
        )
    network.load_state_dict(found)
