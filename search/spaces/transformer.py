"""TransGAN's networks: depths, widths, heads, MLP ratios, norms, windows and patch size."""

import math
from collections.abc import Mapping
from typing import Any

from optuna.trial import BaseTrial

from ganforge.errors import UserError

from .base import Space, Values, choose, width

_MODELS = {"gen_model": "ViT_custom_rp", "dis_model": "ViT_custom_scale2_rp_noise"}
_STAGES = 3
_WIDEST_UNWINDOWED = 48
_TRANSGAN = {
    **{
        "g_depth1": 5,
        "g_depth2": 4,
        "g_depth3": 2,
        "g_heads": 4,
        "g_mlp": 4,
        "g_norm": "ln",
        "g_window": "whole",
    },
    **{"d_depth": 3, "d_heads": 4, "d_mlp": 4, "d_norm": "ln", "patch_size": 2, "d_window": "large"},
}


def _windows(side: int) -> dict[str, int]:
    """The two largest windows of at most 16 tokens that tile `side`, and so every multiple of it."""
    fitting = [size for size in range(1, 17) if side % size == 0][-2:]
    return {"small": fitting[0], "large": fitting[-1]}


def _heads(trial: BaseTrial, name: str, narrowest: int) -> Values:
    return {name: math.gcd(choose(trial, name, (1, 2, 4)), narrowest)}


class TransformerSpace(Space):
    def generator(self, trial: BaseTrial) -> Values:
        size = self.settings.img_size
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

    def discriminator(self, trial: BaseTrial) -> Values:
        size = self.settings.img_size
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
        return [_TRANSGAN] if self.settings.img_size >= 8 else []

    def baselines(self) -> dict[str, Values]:
        window = _windows(self.settings.img_size // 4)["large"]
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
