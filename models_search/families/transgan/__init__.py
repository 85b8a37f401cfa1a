"""Describes TransGAN's transformer networks."""

import math
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ganforge.config.descriptors import Family, Model, Network
from ganforge.config.groups.networks import DISCRIMINATOR_SETTINGS, GENERATOR_SETTINGS
from ganforge.config.option import Group, Values, option
from ganforge.config.space import Space, Trial, choose, width
from ganforge.diagram import MOST_REPEATS, Diagram, latent_box
from ganforge.errors import UserError
from ganforge.size import Size, SizeSetting

TokenNorm = Literal["ln", "bn", "in", "pn", "none"]
Activation = Literal["gelu", "leakyrelu"]


@dataclass(frozen=True)
class TransformerSettings(Group):
    """Transformer networks"""

    role = "networks"
    g_depth: str = option("5,4,2", "blocks in each generator stage")
    d_depth: int = option(7, "blocks in each discriminator stage", least=1)
    g_heads: int = option(4, "generator attention heads", least=1)
    d_heads: int = option(4, "discriminator attention heads", least=1)
    g_mlp: int = option(4, "generator MLP ratio", least=1)
    d_mlp: int = option(4, "discriminator MLP ratio", least=1)
    g_norm: TokenNorm = option("ln", "generator norm")
    d_norm: TokenNorm = option("ln", "discriminator norm")
    g_act: Activation = option("gelu", "generator activation")
    d_act: Activation = option("gelu", "discriminator activation")
    g_window_size: int = option(8, "generator attention window, in stages past --window_above", least=1)
    d_window_size: int = option(8, "discriminator attention window, likewise", least=1)
    window_above: int = option(48, "stages wider than this many tokens attend within windows", least=1)
    patch_size: int = option(4, "side of the discriminator's small patches", least=1)
    latent_norm: bool = option(False, "rescale each latent to length sqrt(latent_dim)")


_MODELS = {"gen_model": "ViT_custom_rp", "dis_model": "ViT_custom_scale2_rp_noise"}
_STAGES = 3
_WIDEST_UNWINDOWED = 48
_TRANSGAN = {
    **{"g_depth1": 5, "g_depth2": 4, "g_depth3": 2, "g_heads": 4, "g_mlp": 4, "g_norm": "ln"},
    **{"d_depth": 3, "d_heads": 4, "d_mlp": 4, "d_norm": "ln", "patch_size": 2},
    **{"g_window": "whole", "d_window": "large"},
}


def _windows(side: int) -> dict[str, int]:
    """The two largest windows of at most 16 tokens that tile `side`, and so every multiple of it."""
    fitting = [size for size in range(1, 17) if side % size == 0][-2:]
    return {"small": fitting[0], "large": fitting[-1]}


def _heads(trial: Trial, name: str, narrowest: int) -> Values:
    return {name: math.gcd(choose(trial, name, (1, 2, 4)), narrowest)}


def square_side(img_size: SizeSetting) -> int:
    """Return the side of the images. The windows and the tables of positions are square."""
    if not (size := Size.of(img_size)).is_square:
        raise UserError(
            f"TransGAN's networks take only square images, not --img_size {img_size}. "
            "Give one side, or choose a convolutional model."
        )
    return size.width


class TransformerSpace(Space):
    def generator(self, trial: Trial) -> Values:
        size = square_side(self.settings.img_size)
        if size % 4:
            raise UserError(f"--space transformer needs an --img_size that is a multiple of 4, not {size}.")
        depths = [trial.suggest_int(f"g_depth{stage}", 1, 5) for stage in range(1, _STAGES + 1)]
        values: Values = {"gen_model": _MODELS["gen_model"], "g_depth": ",".join(map(str, depths))}
        values |= width(trial, "gf_dim", self.settings.g_widths)
        values |= _heads(trial, "g_heads", values["gf_dim"] // 16)
        values |= {"g_mlp": choose(trial, "g_mlp", (2, 4)), "g_norm": choose(trial, "g_norm", ("pn", "ln"))}

        windows = _windows(size // 4)
        window = choose(trial, "g_window", (*windows, "whole"))
        if window == "whole":
            return values | {"g_window_size": windows["large"], "window_above": _WIDEST_UNWINDOWED}
        return values | {"g_window_size": windows[window], "window_above": windows[window]}

    def discriminator(self, trial: Trial) -> Values:
        size = square_side(self.settings.img_size)
        patches = [patch for patch in (8, 4, 2) if size % (2 * patch) == 0 and size >= 4 * patch] or [1]
        patch = choose(trial, "patch_size", patches)
        windows = _windows(size // (2 * patch))
        values = {"dis_model": _MODELS["dis_model"], "patch_size": patch, "d_spectral_norm": False}
        values |= width(trial, "df_dim", self.settings.d_widths)
        return values | {
            **_heads(trial, "d_heads", values["df_dim"] // 4),
            "d_depth": trial.suggest_int("d_depth", 1, 3),
            "d_mlp": choose(trial, "d_mlp", (2, 4)),
            "d_norm": choose(trial, "d_norm", ("pn", "ln")),
            "d_window_size": windows[choose(trial, "d_window", tuple(windows))],
        }

    def published(self) -> list[Values]:
        return [_TRANSGAN] if square_side(self.settings.img_size) >= 8 else []

    def baselines(self) -> dict[str, Values]:
        window = _windows(square_side(self.settings.img_size) // 4)["large"]
        shape = {
            "g_depth": "5,4,2",
            "d_depth": 3,
            "patch_size": 2,
            "g_window_size": window,
            "d_window_size": window,
        }
        # Four heads, as published, unless the searched widths are too narrow to share among four.
        shape["g_heads"] = math.gcd(4, *(size // 16 for size in self.settings.g_widths))
        shape["d_heads"] = math.gcd(4, *(size // 4 for size in self.settings.d_widths))
        return {"TransGAN": _MODELS | shape | {"d_spectral_norm": False}}

    @staticmethod
    def adapt_profile(profile: Mapping[str, Any]) -> Values:
        """Wider networks, since each stage quarters the width, and TransGAN's way of training."""
        return {
            "g_widths": tuple(sorted({64 * math.ceil(size / 16) for size in profile["g_widths"]})),
            "d_widths": tuple(3 * size for size in profile["d_widths"]),
            "g_lr": profile["g_lr"] / 2,
            "d_lr": profile["d_lr"] / 2,
            "beta1": 0.0,
            "beta2": 0.99,
            "loss": "wgangp-eps",
            "diff_aug": "translation,cutout,color",
        }


def _transformer_generator(diagram: Diagram, args: Namespace) -> None:
    side, width = args.bottom_width, args.gf_dim
    latent_box(diagram, args, Size(side, side))
    for stage, depth in enumerate(str(args.g_depth).split(",")[:MOST_REPEATS]):
        if stage:
            side, width = side * 2, width // 4
            diagram.then("pixel shuffle ↑", style="resize")
        window = args.g_window_size
        reach = f"{window}×{window} windows" if side > args.window_above else "global"
        diagram.then(
            f"stage {stage + 1}: {side}×{side} tokens, {width} wide",
            f"{int(depth)} × (attention, MLP ×{args.g_mlp})",
            f"{args.g_heads} heads, {reach}, norm {args.g_norm}",
        )
    diagram.then("image", "conv 1×1", style="end")


def _transformer_discriminator(diagram: Diagram, args: Namespace) -> None:
    patch, width = args.patch_size, args.df_dim
    blocks = f"{args.d_depth} × (attention, MLP ×{args.d_mlp})"
    detail = f"{args.d_heads} heads, norm {args.d_norm}"
    diagram.then("image", style="end")
    diagram.then(f"{patch}×{patch} patches, {width * 3 // 4} wide", blocks, detail)
    diagram.then("pool ↓", f"join {2 * patch}×{2 * patch} patches, {width // 4} wide", style="resize")
    diagram.then(f"{width} wide", blocks, detail)
    diagram.then("score", "class token, one block, linear", style="end")


def _generator_reads(args: Namespace) -> list[str]:
    own = ["bottom_width", "g_depth", "g_heads", "g_mlp", "g_norm", "g_act", "dropout", "latent_norm"]
    return [
        *GENERATOR_SETTINGS,
        *own,
        "window_above",
        *["g_window_size"] * (square_side(args.img_size) > args.window_above),
    ]


def _discriminator_reads(args: Namespace) -> list[str]:
    own = ["d_depth", "d_heads", "d_mlp", "d_norm", "d_act", "dropout", "patch_size", "window_above"]
    windowed = square_side(args.img_size) // args.patch_size > args.window_above
    return [*DISCRIMINATOR_SETTINGS, *own, *["d_window_size"] * windowed]


def _recipe(chosen: Values) -> Values:
    doublings = chosen.get("g_depth", TransformerSettings.g_depth).count(",")
    bottom_width = max(square_side(chosen["img_size"]) >> doublings, 1)
    average = {"ema": 0.995, "ema_warmup_unit": "batch"}
    return {"flip": True, "clip_grad": 5.0, "bottom_width": bottom_width, **average}


_DISCRIMINATOR = Network(_discriminator_reads, _transformer_discriminator)
FAMILY = Family(
    models={
        _MODELS["gen_model"]: Model(
            Network(_generator_reads, _transformer_generator),
            _DISCRIMINATOR,
            lambda chosen: _recipe(chosen) | _MODELS,
            space="transformer",
        ),
        _MODELS["dis_model"]: Model(None, _DISCRIMINATOR, _recipe),
    },
    options=(TransformerSettings,),
    spaces={"transformer": TransformerSpace},
)
