"""Describes `--task cyclegan`: its settings, their defaults and its search space."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ganforge.config.descriptors import TaskDescriptor
from ganforge.config.groups.networks import DISCRIMINATOR_SETTINGS, GENERATOR_SETTINGS
from ganforge.config.option import Group, Values, names, option, without
from ganforge.config.space import Space, Trial, choose, width
from ganforge.size import Size
from models_search.families.cyclegan import CycleModelSettings, most_patch_layers

# Zhu et al. 2017, section 4. The average warms up, so that a short run's does not lag behind.
RECIPE: Values = {
    "dataset": "folder",
    "img_size": 256,
    "flip": True,
    "gen_batch_size": 1,
    "dis_batch_size": 1,
    "loss": "lsgan",
    "beta1": 0.5,
    "beta2": 0.999,
    "lr_policy": "linear",
    "lr_decay_start": 0.5,
    "ema_mode": "beta",
    "ema_warmup": 0.05,
    "metrics": "fid,kid",
    "eval_batch_size": 8,
    "val_freq": 5,
}


@dataclass(frozen=True)
class CycleRecipeSettings(Group):
    """CycleGAN's losses"""

    role = "recipe"
    cycle_weight: float = option(10.0, "weight of the cycle loss", least=0)
    cycle_loss: Literal["l1", "mse"] = option("l1", "distance in the cycle and identity losses")
    identity_weight: float = option(0.5, "weight of the identity loss, as a share of --cycle_weight", least=0)
    pool_size: int = option(50, "past fakes kept for each discriminator, per process", least=0)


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
    """Searches generators by width, depth and upsampling, against PatchGANs by width and patch size."""

    keeps_profile_recipe = False
    # The paper's networks. A user's space that has its own constructor inherits them as they stand here.
    _standard: Mapping[str, Any] = {"res_blocks": 9, "upsampling": "transposed", "patch_layers": 3}

    def __init__(self, settings: Namespace) -> None:
        super().__init__(settings)
        size = Size.of(settings.img_size)
        self._patch_layers = max(min(most_patch_layers(size), 3), 1)
        blocks = 9 if min(size) >= 256 else 6
        self._standard = {**self._standard, "res_blocks": blocks, "patch_layers": self._patch_layers}

    def generator(self, trial: Trial) -> Values:
        return width(trial, "gf_dim", self.settings.g_widths) | {
            "res_blocks": choose(trial, "res_blocks", (1, 2, 3, 4, 6, 9)),
            "upsampling": choose(trial, "upsampling", ("transposed", "nearest", "bilinear")),
        }

    def discriminator(self, trial: Trial) -> Values:
        return width(trial, "df_dim", self.settings.d_widths) | {
            "patch_layers": choose(trial, "patch_layers", (1, 2, 3)[: self._patch_layers][-2:])
        }

    def published(self) -> list[Values]:
        return [dict(self._standard)]

    def baselines(self) -> dict[str, Values]:
        return {f"ResNet-{self._standard['res_blocks']}": dict(self._standard)}

    @staticmethod
    def adapt_profile(profile: Mapping[str, Any]) -> Values:
        sized = (
            _DEMO
            if profile.get("dataset") == "demo"
            else {"g_widths": (16, 32, 48, 64), "d_widths": (32, 64)}
        )
        return without(RECIPE, "val_freq") | sized | {"task": "cyclegan"}


class CycleGan(TaskDescriptor):
    implementation, command = "CycleTask", "translate"
    options = (CycleModelSettings, CycleRecipeSettings)
    base_space = CycleSpace
    recipe = RECIPE
    networks_read = (*GENERATOR_SETTINGS, *DISCRIMINATOR_SETTINGS, "dropout", *names(CycleModelSettings))
    phases_read = ("flip", "loss", "diff_aug", *names(CycleRecipeSettings))

    def spaces(self) -> Mapping[str, type[Space]]:
        return {"cyclegan": CycleSpace}


TASK = CycleGan()
