"""Chooses the generator's inputs for `ganforge sample`: at random, by seed, from a file, or along a loop."""

import dataclasses
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ganforge.errors import UserError, suggestion
from ganforge.generator import GeneratorInput, GeneratorInterface

_MOST_SEEDS = 10**6


@dataclasses.dataclass(frozen=True)
class SamplePlan:
    """Describes `count` numbered images. Those of a conditional generator take the `classes` in turn."""

    count: int
    inputs: Callable[[range], GeneratorInput]
    classes: Sequence[int]
    # Seeds any noise that a user's generator draws for itself, in the batch that begins with this number.
    own_noise: Callable[[int], Sequence[int]]
    name: Callable[[int], str] = "{:06d}".format

    @property
    def turns(self) -> int:
        return len(self.classes) or 1


def parse_seeds(text: str) -> list[int]:
    """Return the seeds in a list such as `1-8,20`."""
    seeds: list[int] = []
    for part in re.sub(r"\s*[-–]\s*", "-", text).replace(",", " ").split() or [""]:
        ends = re.fullmatch(r"([0-9]{1,30})(?:-([0-9]{1,30}))?", part)
        if not ends or (first := int(ends[1])) > (last := int(ends[2] or first)):
            raise UserError(f"--seeds cannot hold {part!r}. Give whole numbers and rising ranges: 1-8,20.")
        if len(seeds) + last - first >= _MOST_SEEDS:
            raise UserError(
                f"--seeds takes at most {_MOST_SEEDS:,} seeds. For more images, use --num_images."
            )
        seeds += range(first, last + 1)
    return seeds


def parse_classes(text: str | None, names: Sequence[str]) -> list[int]:
    """Return the numbers of the classes in a list such as `truck,ship`. Without one, return them all."""
    if text is None:
        return list(range(len(names)))
    if not names:
        raise UserError("This generator has no classes. Leave out --classes, or train with --conditional.")
    words, numbers = text.split(","), []
    while words:
        # A name may hold commas itself, as ImageNet's do, so the longest that fits is meant.
        for length in range(min(len(words), 1 + max(name.count(",") for name in names)), 0, -1):
            if (number := _class_number(",".join(words[:length]), names)) is not None:
                numbers.append(number)
                del words[:length]
                break
        else:
            shown = ", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20)
            word = words[0].strip()
            raise UserError(f"There is no class {word!r}.{suggestion(word, names)} The classes are {shown}.")
    return numbers


def _class_number(word: str, names: Sequence[str]) -> int | None:
    """Find a class by its exact name, else by that name in any case, else by its number."""
    if word in names:
        return names.index(word)
    word = word.strip()
    for spelling in (str.strip, lambda name: name.strip().casefold()):
        if len(found := [n for n, name in enumerate(names) if spelling(name) == spelling(word)]) == 1:
            return found[0]
    # Among names that are numbers, such as 1 to 10, a number could only be taken for one of them.
    by_number = re.fullmatch("[0-9]{1,9}", word) and not any(name.isdigit() for name in names)
    return int(word) if by_number and int(word) < len(names) else None


def classes_flag(names: Sequence[str]) -> list[str]:
    """Return the words that ask for these classes, quoted for a shell."""
    text = ",".join(names)
    return [f"--classes{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"] if names else []


def read_latents(path: Path, latent_dim: int) -> Tensor:
    try:
        array = np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"--latents {path} is not a readable .npy of numbers: {error}") from error
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise UserError(f"--latents {path} must be a .npy of finite numbers.")
    array = np.atleast_2d(array)
    if array.shape[1:] != (latent_dim,) or not len(array):
        raise UserError(f"--latents {path} has shape {array.shape}; this generator takes N×{latent_dim}.")
    return torch.from_numpy(array.astype(np.float32))


def at_random(
    generator: GeneratorInterface, count: int, seed: int, classes: Sequence[int], fixed: Tensor | None = None
) -> SamplePlan:
    """Draw the images that `eval` would score with this seed, or the same with `fixed` latents."""

    def inputs(part: range) -> GeneratorInput:
        drawn = generator.inputs(part, seed, classes)
        return drawn if fixed is None else drawn._replace(latent=fixed[part].to(generator.device))

    return SamplePlan(count, inputs, classes, lambda number: (seed, number, 2))


def by_seed(generator: GeneratorInterface, seeds: Sequence[int], classes: Sequence[int]) -> SamplePlan:
    """Draw each seed's first image, once in each class."""
    turns = len(classes) or 1

    def inputs(part: range) -> GeneratorInput:
        each = [generator.inputs(range(1), seeds[number // turns]) for number in part]
        noise = tuple(map(torch.cat, zip(*(one.noise for one in each), strict=True)))
        latent = torch.cat([one.latent for one in each])
        return GeneratorInput(latent, _labels(part, classes, generator.device), noise)

    return SamplePlan(
        len(seeds) * turns,
        inputs,
        classes,
        own_noise=lambda number: (seeds[number // turns], 0, 2),
        name=lambda number: f"seed{seeds[number // turns]:04d}",
    )


def _labels(part: range, classes: Sequence[int], device: torch.device) -> Tensor | None:
    return torch.tensor([classes[n % len(classes)] for n in part], device=device) if classes else None


def along_a_loop(keys: GeneratorInput, frames: int, classes: Sequence[int]) -> SamplePlan:
    """Draw a closed curve through the `keys`, with `frames` from each to the next, once in each class.

    A periodic cubic spline has no corner at a key, nor where the loop closes. Its points are brought to
    the keys' length: those on a straight line would be shorter than any that training drew.
    """
    from scipy.interpolate import CubicSpline

    count, turns, device = len(keys.latent), len(classes) or 1, keys.latent.device
    shares_at = CubicSpline(range(count + 1), np.eye(count)[[*range(count), 0]], bc_type="periodic")

    def inputs(part: range) -> GeneratorInput:
        shares = torch.tensor(shares_at(np.asarray(part) // turns / frames), dtype=torch.float32).to(device)

        def blend(values: Tensor) -> Tensor:
            flat = values.flatten(1)
            points = torch.nn.functional.normalize(shares @ flat) * (shares @ flat.norm(dim=1, keepdim=True))
            return points.unflatten(1, values.shape[1:])

        noise = tuple(map(blend, keys.noise))
        return GeneratorInput(blend(keys.latent), _labels(part, classes, device), noise)

    return SamplePlan(count * frames * turns, inputs, classes, lambda number: (0,))
