"""The settings of `--task cyclegan`, and the defaults that it brings."""

from dataclasses import dataclass
from typing import Any, Literal

from ganforge.config.option import option

# Zhu et al. 2017, section 4. The average warms up, so that a short run's does not lag behind.
RECIPE: dict[str, Any] = {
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
class CycleModelSettings:
    """cyclegan networks"""

    res_blocks: int = option(9, "residual blocks in each generator", least=1)
    upsampling: Literal["transposed", "nearest", "bilinear"] = option("transposed", "how the side doubles")
    input_skip: bool = option(False, "add the input to the output, so a small generator starts sharp")
    patch_layers: int = option(3, "times a discriminator halves the side; 3 judges 70×70 patches", least=1)
    channels_b: int | None = option(None, "1 or 3, where domain B's differ from --channels")


@dataclass(frozen=True)
class CycleRecipeSettings:
    """cyclegan recipe"""

    cycle_weight: float = option(10.0, "weight of the cycle loss", least=0)
    cycle_loss: Literal["l1", "mse"] = option("l1", "distance in the cycle and identity losses")
    identity_weight: float = option(0.5, "weight of the identity loss, as a share of --cycle_weight", least=0)
    pool_size: int = option(50, "past fakes kept for each discriminator, per process", least=0)
