"""CycleGAN's generators by width, depth and upsampling, against PatchGANs by width and patch size."""

from collections.abc import Mapping
from typing import Any

from optuna.trial import BaseTrial

from ganforge.config.cyclegan import RECIPE
from ganforge.config.genotype import MODEL_SETTINGS, RECIPE_SETTINGS
from ganforge.config.settings import Settings
from ganforge.config.values import FIELDS
from models_search.cyclegan import most_patch_layers

from .base import Space, Values, choose, width

# What two CPU cores can train in the demo profile's few hundred steps.
_DEMO = {
    "img_size": 64,
    "gf_dim": 16,
    "df_dim": 16,
    "g_widths": (8, 12, 16),
    "d_widths": (16, 32),
    "g_lr": 0.001,
    "d_lr": 0.001,
    "extractor_size": 64,
}


class CycleSpace(Space):
    # The paper's networks. A user's space that has its own constructor inherits them as they stand here.
    _standard: Mapping[str, Any] = {"res_blocks": 9, "upsampling": "transposed", "patch_layers": 3}

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._patch_layers = max(min(most_patch_layers(settings.img_size), 3), 1)
        blocks = 9 if settings.img_size >= 256 else 6
        self._standard = {**self._standard, "res_blocks": blocks, "patch_layers": self._patch_layers}

    def generator(self, trial: BaseTrial) -> Values:
        return width(trial, "gf_dim", self.settings.g_widths) | {
            "res_blocks": choose(trial, "res_blocks", (1, 2, 3, 4, 6, 9)),
            "upsampling": choose(trial, "upsampling", ("transposed", "nearest", "bilinear")),
        }

    def discriminator(self, trial: BaseTrial) -> Values:
        return width(trial, "df_dim", self.settings.d_widths) | {
            "patch_layers": choose(trial, "patch_layers", (1, 2, 3)[: self._patch_layers][-2:])
        }

    def published(self) -> list[Values]:
        return [dict(self._standard)]

    def baselines(self) -> dict[str, Values]:
        return {f"ResNet-{self._standard['res_blocks']}": dict(self._standard)}

    @staticmethod
    def adapt_profile(profile: Mapping[str, Any]) -> Values:
        """Keep the profile's budgets and extractors. Its networks and recipe give way to CycleGAN's."""
        unsuited = {*MODEL_SETTINGS, *RECIPE_SETTINGS}.intersection(profile) - {"max_iter", "max_epoch"}
        sized = (
            _DEMO
            if profile.get("dataset") == "demo"
            else {"g_widths": (16, 32, 48, 64), "d_widths": (32, 64)}
        )
        recipe = {name: value for name, value in RECIPE.items() if name != "val_freq"}
        return {name: FIELDS[name].default for name in unsuited} | recipe | sized | {"task": "cyclegan"}
