"""Starts networks from weights that were trained at another size or shape.

Every tensor that fits is kept. The generator's other tensors are then fitted so that it draws its old
pictures at the new size, and training begins from those.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.alpha import premultiplied
from ganforge.config.option import Values
from ganforge.config.resolve import resolve
from ganforge.config.spec import DEFAULTS, Spec
from ganforge.generator import GeneratorInterface
from ganforge.size import Size, SizeSetting
from ganforge.tasks.unconditional.cuts import widths_of
from models_search.layers.spectral import start_power_iteration

_STEPS, _BATCH = 100, 8
# A tensor's rate is this share of its values' size, which differs fifty-fold between families.
_RELATIVE_RATE, _LEAST_RATE = 0.2, 0.01


def _stage_settings(spec: Spec) -> list[str]:
    """Name the generator's settings that have an entry for each stage."""
    return [widths.setting, *widths.alongside] if (widths := widths_of(spec)) else []


def settings_at(img_size: SizeSetting, stored: Values) -> Values:
    """Return the changes to a checkpoint's settings under which its stages stay as they are at `img_size`."""
    old = resolve({}, stored)
    scaled = old.networks.bottom_width * Size.of(img_size).width // old.data.size.width
    changes: Values = {"bottom_width": max(scaled, 1)}
    # Images that were enlarged for the backbone must not be reduced for it once they have grown.
    if min(old.data.size) <= (old.value("backbone_size") or 0) <= min(Size.of(img_size)):
        changes["backbone_size"] = None
    if not (widths := widths_of(old)):
        return changes
    plain = old.replace(img_size=img_size, **{name: DEFAULTS[name] for name in _stage_settings(old)})
    usual, kept = tuple(widths.are(plain.args())), tuple(widths.are(old.args()))
    wanted = (*kept, *(min(width, kept[-1]) for width in usual[len(kept) :]))[: len(usual)]
    changes[widths.setting] = None if wanted == usual else wanted
    for name in widths.alongside:
        value = old.value(name)
        changes[name] = (
            ",".join(value.split(",")[: len(usual)]) if isinstance(value, str) else value[: len(usual)]
        )
    return changes


def at_stored_size(spec: Spec, stored: Values) -> Spec:
    """Return a run's settings as they would be at the size of the checkpoint that it starts from."""
    old = resolve({}, stored)
    sizing = ("img_size", "bottom_width", "backbone_size", "model_options", *_stage_settings(spec))
    return spec.replace(**{name: old.value(name) for name in sizing})


@torch.no_grad()
def carry_over(source: nn.Module, target: nn.Module, is_generator: bool) -> list[Tensor]:
    """Copy what fits, stretch a generator's first feature map, and return the parameters that are new."""
    kept = set()
    for old, new in _pairs(source, target, is_generator):
        if old.shape == new.shape:
            new.copy_(old)
            kept.add(id(new))
        elif is_generator and old.dim() == new.dim() == 3:  # A learned constant, or a map of noise.
            new.copy_(_stretched(old, new.shape))
    if is_generator:
        kept -= set(map(id, _stretch_first_layer(source, target)))
    start_power_iteration(target)
    return [weight for weight in target.parameters() if id(weight) not in kept]


def _pairs(source: nn.Module, target: nn.Module, is_generator: bool) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the tensors that have the same place in two networks, which may differ in depth."""
    if type(source) is not type(target):
        return
    old, new = (
        dict(each.named_parameters(recurse=False)) | dict(each.named_buffers(recurse=False))
        for each in (source, target)
    )
    yield from ((old[name], new[name]) for name in new if name in old)
    if not isinstance(source, nn.Sequential | nn.ModuleList):
        theirs = dict(source.named_children())
        for name, layer in target.named_children():
            yield from _pairs(theirs[name], layer, is_generator) if name in theirs else ()
        return

    def lined_up(step: int) -> list[tuple[Tensor, Tensor]]:
        layers = zip(*([*each.children()][::step] for each in (source, target)), strict=False)
        return [pair for ours, theirs in layers for pair in _pairs(ours, theirs, is_generator)]

    # Stages line up from the small end: a generator's first, and a discriminator's last. But where a
    # discriminator's widths count from the image, only the other end fits.
    choices = map(lined_up, (1,) if is_generator else (-1, 1))
    yield from max(choices, key=lambda pairs: sum(a.numel() for a, b in pairs if a.shape == b.shape))


def _stretched(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Repeat or drop entries along each axis. Blending them would change the statistics of the features."""
    for axis, (old, new) in enumerate(zip(tensor.shape, shape, strict=True)):
        tensor = tensor.index_select(
            axis, (2 * torch.arange(new, device=tensor.device) + 1) * old // (2 * new)
        )
    return tensor


def _stretch_first_layer(source: nn.Module, target: nn.Module) -> list[Tensor]:
    """Stretch a linear layer `l1`, whose output is folded into the axes of `bottom`. Return what changed."""
    before, after = (getattr(each, "bottom", None) for each in (source, target))
    if not (isinstance(before, tuple) and isinstance(after, tuple) and hasattr(target, "l1")):
        return []
    changed = []
    for old, new in _pairs(source.get_submodule("l1"), target.get_submodule("l1"), is_generator=True):
        if (len(old), len(new)) == (math.prod(before), math.prod(after)) and old.shape[1:] == new.shape[1:]:
            new.copy_(_stretched(old.unflatten(0, before), (*after, *new.shape[1:])).view(new.shape))
            changed.append(new)
    return changed if before != after else []


def imitate(teacher: GeneratorInterface, student: GeneratorInterface, weights: list[Tensor]) -> None:
    """Train some of a generator's `weights` to draw the teacher's images, resized."""
    if not (weights := [weight for weight in weights if weight.requires_grad]):
        return
    sizes = (float(weight.detach().square().mean().sqrt()) for weight in weights)
    groups = [
        {"params": [weight], "lr": max(_RELATIVE_RATE * size, _LEAST_RATE)}
        for weight, size in zip(weights, sizes, strict=True)
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.8, 0.99))
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / _STEPS)
    for step in range(_STEPS):
        numbers = range(step * _BATCH, (step + 1) * _BATCH)
        images = student(student.inputs(numbers, seed=0))
        with torch.no_grad():
            old = teacher(teacher.inputs(numbers, seed=0))
            wanted = F.interpolate(premultiplied(old), images.shape[2:], mode="bilinear", antialias=True)
        F.mse_loss(premultiplied(images), wanted).backward(inputs=weights)
        optimizer.step()
        optimizer.zero_grad()
        rates.step()
