"""The defaults that a task, a model family or a data set brings with it."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from ganforge.config import caption, cyclegan

BUILT_IN_MODELS = (
    "shared_gan",
    "autogan_cifar10_a",
    "autogan_cifar10_b",
    "autogan_cifar10_c",
    "conv_dis",
    "dag_gan",
    "dcgan",
    "sngan",
    "ViT_custom_rp",
    "ViT_custom_scale2_rp_noise",
)
_GRAYSCALE_DATASETS = ("demo", "mnist", "fashion_mnist")

_TRANSGAN = {"flip": True, "clip_grad": 5.0, "ema": 0.995}
_MODEL_RECIPES: dict[str, dict[str, Any]] = {
    "ViT_custom_rp": _TRANSGAN | {"dis_model": "ViT_custom_scale2_rp_noise"},
    "dcgan": {"loss": "standard", "beta1": 0.5, "beta2": 0.999},
    "sngan": {"d_spectral_norm": True, "n_critic": 5, "init_type": "xavier_uniform"},
    "dag_gan": {"d_spectral_norm": True, "n_critic": 5, "init_type": "xavier_uniform", "flip": True},
}
_TASK_RECIPES = {"cyclegan": cyclegan.RECIPE, "caption": caption.RECIPE}


def is_transformer(model: str) -> bool:
    """TransGAN's model files, and the copies that users make of them, are all named ViT_*."""
    return PurePath(model).name.startswith("ViT")


def family_defaults(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that follow from those in `chosen`, where nothing stronger sets them."""
    defaults: dict[str, Any] = {}
    if chosen.get("dataset") in _GRAYSCALE_DATASETS:
        defaults["channels"] = 1
    if (task := chosen.get("task", "unconditional")) != "unconditional":
        return defaults | _TASK_RECIPES[task]

    generator = chosen.get("gen_model", "shared_gan")
    transformer = is_transformer(generator)
    doublings = chosen.get("g_depth", "5,4,2").count(",") if transformer else 3
    defaults |= {"dis_model": generator, "bottom_width": max(chosen.get("img_size", 32) >> doublings, 1)}
    return defaults | _MODEL_RECIPES.get(generator, _TRANSGAN if transformer else {})
