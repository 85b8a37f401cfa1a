"""Chooses the networks, the recipe and the scoring for `--config auto`.

The choice follows from the data, the budget and the kind of device, by nominal speeds and never by a timing,
so the same command gives the same design on each run and its seeds share a row.
"""

import math

import numpy as np
import torch
from torch.nn import functional as F

from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.groups.training import DEFAULT_BUDGET
from ganforge.config.option import Values, without
from ganforge.config.record import as_command
from ganforge.config.resolve import Layers
from ganforge.config.spec import METHOD_SETTINGS, NETWORK_SETTINGS, Spec
from ganforge.console import log
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_dataset
from ganforge.errors import UserError
from ganforge.metrics.affordable import SCORINGS
from ganforge.tasks.limits import LIMITS, over_limits
from ganforge.training.devices import pick_device
from models_search.families.stages import stage_sizes

MODELS = {"gen_model": "conv_gen", "dis_model": "projected"}
# Operations a second: for each CPU thread, of which small batches can use only a few, and for a GPU.
_THREAD_SPEED, _MOST_THREADS, _GPU_SPEED = 40e9, 8, 2e12
# What the light design spends on one real and one generated image: at any size, and for each pixel.
_IMAGE_OPERATIONS, _PIXEL_OPERATIONS = 0.15e9, 0.15e6
_SCORING_SHARE = 0.08
# Drawing an image takes this share of what training spends on one.
_DRAWING_SHARE = 0.08
_INSPECTED_IMAGES = 500
# A set that is seen this often is augmented, or the discriminator would learn it by heart.
_AUGMENTATIONS = {200: "translation,color", 40: "translation"}
# The deep design draws whole objects. It pays in the time that the light design takes for so many images,
# though each image costs this many times as much.
_DEEP_IMAGES, _DEEP_COST = 20_000, 1.6
# It suits all images from the large size on, and photographs from the small one, if they get twice the time.
_SMALL_SIZE, _LARGE_SIZE = 32, 64
# Training makes weights grow, and behind a norm, larger weights turn more slowly at the same rate.
_FINE_TUNING_RATES = {"g_lr": 0.008, "d_lr": 0.008}


def config_for(layers: Layers, source: Values) -> Values:
    """Return the layer that stands for `--config auto`. `source` is what `--init_from` stores, if any."""
    spec = layers.resolve()  # A draft, which says what the data, the budget and the device are.
    if spec.run.task != DEFAULT_TASK:
        raise UserError(
            f"--config auto has no recipe for --task {spec.run.task}, whose defaults are its own."
        )
    stage_sizes(spec.data.img_size, "--config auto")  # It refuses an odd size before any image is read.
    chosen = choose(spec, images := open_dataset(spec.data), pick_device(spec.machine))
    if spec.run.init_from:
        chosen = _for_fine_tuning(chosen, spec, source)
    else:
        chosen = _within_limits(chosen, layers, len(images.classes))
    log.info(as_command(["--config", "auto", "chose"], without(chosen, *layers.flags)))
    return chosen


def _within_limits(chosen: Values, layers: Layers, classes: int) -> Values:
    """Narrow the generator until it fits the `LIMITS`. The user's own flags stay."""
    typed = layers.flags
    if not typed.keys() & LIMITS or "gf_dim" in typed or (chosen | typed)["gen_model"] != chosen["gen_model"]:
        return chosen
    for width in range(chosen["gf_dim"], 0, -1):
        # The first layer, which reads the latent, is most of a narrow generator.
        latent = min(chosen["latent_dim"], max(8 * width, 16))
        narrowed = chosen | {"gf_dim": width, "latent_dim": latent}
        if not (excess := over_limits(layers.with_config(narrowed).resolve().replace(n_classes=classes))):
            return narrowed
    raise UserError(
        f"The narrowest generator of --config auto has {excess}. Raise that, or lower --img_size."
    )


def _for_fine_tuning(chosen: Values, spec: Spec, source: Values) -> Values:
    """Keep the networks of `--init_from`. Those that `auto` did not choose also keep their loss and rates."""
    recipe = without(chosen, *NETWORK_SETTINGS)
    if all(spec.value(setting) == name for setting, name in MODELS.items()):
        return recipe | _FINE_TUNING_RATES
    return without(recipe, *METHOD_SETTINGS) | {
        name: source[name] for name in METHOD_SETTINGS & source.keys()
    }


def choose(spec: Spec, images: ImageSet, device: torch.device) -> Values:
    threads = min(torch.get_num_threads(), _MOST_THREADS)
    speed = _GPU_SPEED if device.type == "cuda" else threads * _THREAD_SPEED
    per_image = _IMAGE_OPERATIONS + _PIXEL_OPERATIONS * spec.data.size.pixels
    budget: Values = {} if spec.run.time_budget or spec.steps.max_iter else {"time_budget": DEFAULT_BUDGET}
    seconds = spec.replace(**budget).run.budget_seconds or (spec.steps.max_iter or 1) * 16 * per_image / speed
    # The training images that the light design would get through.
    affordable = seconds * speed / per_image
    sample = images.spaced(_INSPECTED_IMAGES)
    deep = _deep_pays(_mean_side(spec), affordable, sample)
    cost = _DEEP_COST if deep else 1
    return (
        budget
        | _networks(spec, affordable, deep)
        | _recipe(sample, affordable / cost / len(images), deep)
        | _scoring(len(images), _DRAWING_SHARE * cost * per_image, seconds, speed)
    )


def _mean_side(spec: Spec) -> int:
    """Return the side of a square that has as many pixels as the images."""
    return math.isqrt(spec.data.size.pixels)


def _deep_pays(size: int, affordable: float, sample: np.ndarray) -> bool:
    if size >= _LARGE_SIZE:
        return affordable >= _DEEP_IMAGES
    return size >= _SMALL_SIZE and affordable >= 2 * _DEEP_IMAGES and not _has_plain_backgrounds(sample)


def _networks(spec: Spec, affordable: float, deep: bool) -> Values:
    """Return the networks and the batch. Each sixfold rise in compute buys twice the width or batch."""
    level = min(max(math.floor(math.log(max(affordable, 1) / 50_000, 6)), 0), 3)
    size, ranks, scale = _mean_side(spec), spec.machine.nproc or 1, 2 ** (level // 2)
    # On small images, a step's fixed cost makes a batch of 16 hardly slower than one of 8. Classes need it,
    # or each loses its variety.
    batch = max(8 * 2 ** ((level + 1) // 2), 16 if size <= 32 or spec.data.has_classes else 0)
    stages = len(stage_sizes(spec.data.img_size, "--config auto")) - 1
    light = {
        **MODELS,
        **{"gf_dim": 16 * scale, "latent_dim": 64},
        "stage_upsampling": ",".join(["transposed"] * (stages - 1) + ["shuffle"]),
        **{"df_dim": 64, "backbone_layers": (0, 1, 2)},
        **{"pixel_dim": 16 * scale, "d_spectral_norm": True},
        **dict.fromkeys(("gen_batch_size", "dis_batch_size"), ranks * math.ceil(batch / ranks)),
    }
    if not deep:
        return light
    return light | {
        **{"gf_dim": 24 * scale, "latent_dim": 128, "stage_upsampling": ",".join(["nearest"] * stages)},
        **{"df_dim": 96 if size >= _LARGE_SIZE else 64, "backbone_layers": (0, 1, 2, 3)},
        "backbone_blocks": 2,
    }


def _recipe(sample: np.ndarray, epochs: float, deep: bool) -> Values:
    muon = not _has_plain_backgrounds(sample)
    return {
        **{"loss": "hinge", "share_fakes": True, "beta1": 0.0, "beta2": 0.99},
        **({"g_lr": 0.005, "d_lr": 0.004} if deep and muon else {"g_lr": 0.003, "d_lr": 0.002}),
        **{"lr_policy": "linear", "lr_decay_start": 0.6, "ema_warmup": 0.1},
        "optimizer": "muon" if muon else "adam",
        "flip": _looks_the_same_mirrored(sample),
        "diff_aug": next((policy for least, policy in _AUGMENTATIONS.items() if epochs >= least), None),
    }


def _has_plain_backgrounds(sample: np.ndarray) -> bool:
    """Say whether a quarter of the pixels equal their neighbour, as in drawings and product shots."""
    return bool(np.mean([(each[..., 1:] == each[..., :-1]).all(0).mean() for each in sample]) > 0.25)


def _looks_the_same_mirrored(sample: np.ndarray) -> bool:
    """Say whether mirroring leaves the set's mean image alone. It moves that of digits, or of shoes."""
    small = torch.stack([F.adaptive_avg_pool2d(torch.tensor(each).float(), 8) for each in sample])
    change, count = small - small.flip(3), len(sample)
    # By chance alone, the mean keeps one part in N of the change.
    return bool(change.mean(0).square().sum() <= max(0.02, 4 / count) * change.square().sum() / count)


def _scoring(real_images: int, drawing: float, seconds: float, speed: float) -> Values:
    """Return the best scoring that the reference and two draws can afford. `drawing` is in operations.

    Only the last step is validated. Its rates have decayed, and no cheap or flattered score picks another.
    """
    last_only = {"metrics": "fid", "val_iter": 10**9}
    for each in SCORINGS:
        cost = each.seconds(real_images + 2 * each.images, speed) + 2 * each.images * drawing / speed
        if each.is_installed and cost <= _SCORING_SHARE * seconds:
            return last_only | each.settings() | {"judges": "pixels"}
    affordable = int(_SCORING_SHARE * seconds * speed / (2 * drawing)) // 100 * 100
    return last_only | {"feature_extractor": "pixels", "num_eval_imgs": max(min(affordable, 500), 100)}
