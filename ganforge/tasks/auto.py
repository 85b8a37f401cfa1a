"""Chooses the networks, the recipe and the scoring for `--config auto`.

The choice follows from the data, the budget and the kind of device, by nominal speeds and never by a timing,
so the same command gives the same design on each run and its seeds share a row.
"""

import math
from collections.abc import Iterator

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
# What the smallest design spends on one real and one generated image: at any size, and for each pixel.
_IMAGE_OPERATIONS, _PIXEL_OPERATIONS = 0.15e9, 0.15e6
_SCORING_SHARE = 0.08
# Drawing an image takes this share of what training spends on one.
_DRAWING_SHARE = 0.08
_INSPECTED_IMAGES = 500
# A set that is seen this often is augmented, or the discriminator would learn it by heart.
_AUGMENTATIONS = {300: "translation,color", 60: "translation"}
# The deep discriminator, which runs both blocks of the backbone's layers, makes the generator draw whole
# objects. It pays from so many training images on, as do larger batches and enlarging tiny images.
_DEEP_IMAGES = 5000
# Smaller images than the first are tiny. Enlarging pays at 16 px, and not at 32.
_TINY_SIZE, _SMALL_SIZE, _LARGE_SIZE = 24, 32, 48
# The batch for images up to each size. A step's fixed cost makes smaller ones hardly quicker.
_BATCHES, _LEAST_BATCH = {32: 32, 64: 16}, 8
# The smallest design serves until the budget affords it so many images. From there, width and batch grow with
# this power of the compute, up to the sizes of the published CIFAR-10 recipes. Of the powers that reach those
# in three GPU-days, it is the nearest to what `benchmarks.scaling` fits.
_SMALLEST_IMAGES, _GROWTH_POWER = 50_000, 1 / 5
_MOST_WIDTH, _MOST_BATCH = 256, 64
# From this many times the smallest width, each stage has a second convolution, as those recipes' have.
_SCALE_FOR_BLOCKS = 3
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
    for narrowed in ever_narrower(chosen):
        if not (excess := over_limits(layers.with_config(narrowed).resolve().replace(n_classes=classes))):
            return narrowed
    raise UserError(
        f"The narrowest generator of --config auto has {excess}. Raise that, or lower --img_size."
    )


def ever_narrower(chosen: Values) -> Iterator[Values]:
    """Yield a design with its own generator, and then with each narrower one."""
    for width in range(chosen["gf_dim"], 0, -1):
        # The first layer, which reads the latent, is most of a narrow generator.
        yield chosen | {"gf_dim": width, "latent_dim": min(chosen["latent_dim"], max(8 * width, 16))}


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
    # The training images that the smallest design would get through.
    affordable = seconds * speed / per_image
    sample = images.spaced(_INSPECTED_IMAGES)
    is_plain = _has_plain_backgrounds(sample)
    has_time, is_tiny = affordable >= _DEEP_IMAGES, _mean_side(spec) < _TINY_SIZE
    # Tiny drawings and product shots are little but edges, which the backbone's first layers see best.
    deep = has_time and not (is_tiny and is_plain)
    compute = max(affordable / _SMALLEST_IMAGES, 1)
    width = _smallest_width(spec, deep)
    scale = min(compute**_GROWTH_POWER, _MOST_WIDTH / width)
    # The backbone costs the same at any width, and the generator, a fifth of the step, grows with its square.
    cost = 0.8 + 0.2 * scale**2
    return (
        budget
        | _generator(spec, width, scale, is_plain)
        | _discriminator(spec, scale, deep)
        | (_enlarged(spec, deep) if is_tiny and has_time else {})
        | _batches(spec, compute, has_time)
        | _recipe(sample, affordable / cost / len(images), scale)
        | _scoring(len(images), _DRAWING_SHARE * scale**2 * per_image, seconds, speed)
    )


def _mean_side(spec: Spec) -> int:
    """Return the side of a square that has as many pixels as the images."""
    return math.isqrt(spec.data.size.pixels)


def _smallest_width(spec: Spec, deep: bool) -> int:
    """Return the last stage's width. It is dearest on large images, and a light step leaves it less time."""
    size = _mean_side(spec)
    return 32 if deep and _SMALL_SIZE <= size < _LARGE_SIZE else 24 if deep or size <= _SMALL_SIZE else 16


def _eights(width: float) -> int:
    return 8 * round(width / 8)


def _generator(spec: Spec, width: int, scale: float, is_plain: bool) -> Values:
    """Return a generator that is narrow early and wide late. At the greatest width, all stages are alike."""
    stages, gf_dim = len(stage_sizes(spec.data.img_size, "--config auto")) - 1, _eights(width * scale)
    return {
        **{"gen_model": MODELS["gen_model"], "gf_dim": gf_dim, "latent_dim": 64 if scale < 1.5 else 128},
        "stage_growth": min(1.4, round((_MOST_WIDTH / gf_dim) ** (1 / 3), 1)),
        "stage_blocks": (int(scale >= _SCALE_FOR_BLOCKS),),
        "stage_upsampling": ",".join(["nearest"] * stages),
        "stage_norm": "modulated",
        # On photographs, a tanh sticks at its ends, which leaves white and black blots.
        "last_activation": "tanh" if is_plain or spec.data.channels == 4 else "linear",
    }


def _discriminator(spec: Spec, scale: float, deep: bool) -> Values:
    layers = (0, 1, 2) if not deep else (1, 2, 3) if _mean_side(spec) >= _LARGE_SIZE else (1, 2)
    return {
        **{"dis_model": MODELS["dis_model"], "df_dim": _eights(64 * scale**0.5), "d_spectral_norm": True},
        **{"backbone_layers": layers, "backbone_blocks": 1 + deep, "pixel_dim": _eights(16 * scale)},
    }


def _enlarged(spec: Spec, deep: bool) -> Values:
    """Enlarge tiny images for the backbone, whose stem keeps only one position in sixteen."""
    return {"backbone_size": 2 * min(spec.data.size)} | ({} if deep else {"backbone_layers": (0, 1)})


def _batches(spec: Spec, compute: float, has_time: bool) -> Values:
    usual = next((batch for size, batch in _BATCHES.items() if _mean_side(spec) <= size), _LEAST_BATCH)
    batch = _eights(usual * compute**_GROWTH_POWER) if has_time else usual // 2
    # With fewer than 16 images, each class loses its variety.
    least = 16 if spec.data.has_classes else _LEAST_BATCH
    batch, ranks = min(max(batch, least), _MOST_BATCH), spec.machine.nproc or 1
    return dict.fromkeys(("gen_batch_size", "dis_batch_size"), ranks * math.ceil(batch / ranks))


def _recipe(sample: np.ndarray, epochs: float, scale: float) -> Values:
    return {
        **{"loss": "hinge", "share_fakes": True, "optimizer": "muon", "beta1": 0.0, "beta2": 0.99},
        # A wider network needs lower rates.
        **{name: round(rate / scale**0.5, 4) for name, rate in (("g_lr", 0.006), ("d_lr", 0.004))},
        **{"lr_policy": "linear", "lr_decay_start": 0.4, "ema_warmup": 0.1, "precision": "native"},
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
