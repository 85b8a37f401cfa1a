"""`ganforge sample`."""

import contextlib
import itertools
import os
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from ganforge.commands.animation import ANIMATIONS, write_animation
from ganforge.commands.drawing import (
    Drawing,
    along_a_loop,
    at_random,
    by_seed,
    parse_classes,
    parse_seeds,
    read_latents,
)
from ganforge.commands.outputs import (
    FOLDER,
    UNREADABLE,
    inputs_of,
    is_marked,
    output_kind,
    protect_inputs,
    stranger_error,
    warn_if_among_data,
    write_png,
)
from ganforge.console import log, progress
from ganforge.errors import UserError
from ganforge.files import atomic_write, expanded
from ganforge.generator import GeneratorInterface
from ganforge.metrics.generated import check_finite, quantize
from ganforge.metrics.isolation import isolated
from ganforge.tasks.pictures import grid
from ganforge.tasks.unconditional.stored import StoredGenerator, open_generator

_DEFAULT_COUNT, _DEFAULT_OF_A_CLASS, _DEFAULT_KEYS = 64, 8, 8
_MOST_IN_A_GRID, _MOST_KEYS, _MOST_TRUNCATION = 4096, 1000, 2
_SAMPLE_NAME = re.compile(r"(seed\d{4,}|\d{6,})(_.*)?\.png")
_RELEASE_NOTE = " Earlier releases left their samples unmarked, so a folder of those needs --overwrite once."


def sample(
    flags: Mapping[str, Any],
    *,
    out: str,
    num_images: int | None = None,
    latents: str | None = None,
    seeds: str | None = None,
    classes: str | None = None,
    truncation: float | None = None,
    interpolate: int | None = None,
    overwrite: bool = False,
) -> str:
    kind, path = output_kind(out, (".png", ".npy", FOLDER, *ANIMATIONS)), expanded(out)
    psi = 1.0 if truncation is None else truncation
    _check_options(out, kind, num_images, psi, interpolate)
    if seeds is not None and (num_images or latents):
        raise UserError("--seeds says which images to draw. Leave out --num_images and --latents.")
    listed = None if seeds is None else parse_seeds(seeds)
    stored = open_generator(flags)
    _check_truncation(stored.generator, psi)
    drawing = _choose(
        stored, parse_classes(classes, stored.classes), num_images, latents, listed, interpolate
    )
    if kind == ".png" and drawing.count > _MOST_IN_A_GRID:
        raise UserError(f"A grid holds at most {_MOST_IN_A_GRID:,} images. Give --out a folder or a .npy.")

    def files() -> Iterator[Path]:
        return (path / _file_name(drawing, number, stored.classes) for number in range(drawing.count))

    def draw(label: str = "sampling") -> contextlib.closing[Generator[Tensor, None, None]]:
        # Rounding depends on the batch, and a seed's image must not depend on the seeds around it.
        size = 1 if listed and not interpolate else stored.spec.scoring.eval_batch_size
        return contextlib.closing(_batches(stored.generator, drawing, size, psi, label))

    inputs = inputs_of(flags, stored.checkpoint) + ([expanded(latents)] if latents else [])
    protect_inputs(out, files() if kind == FOLDER else [path], inputs)
    if kind != ".mp4":
        warn_if_among_data(out, next(files()) if kind == FOLDER else path, stored.spec.data)
    if kind == FOLDER and not overwrite and not all(map(_is_free, files())):
        with draw("comparing with the folder") as batches:
            _protect_unmarked(out, files(), _images(batches))

    with draw() as batches:
        if kind in ANIMATIONS:
            frames = drawing.count // drawing.turns
            write_animation(_frames(_images(batches), drawing.turns), frames, path)
            return f"Wrote {frames:,} frames to {out}"
        if kind == ".npy":
            _write_array(batches, drawing.count, path)
        elif kind == ".png":
            write_png(sheet(list(_images(batches)), drawing.turns, interpolate), path, "sample")
        else:
            _write_folder(_images(batches), files(), drawing.count, path)
    return f"Wrote {drawing.count:,} image{'s' * (drawing.count != 1)} to {out}"


def _check_options(out: str, kind: str, num_images: int | None, psi: float, interpolate: int | None) -> None:
    for name, value in (("num_images", num_images), ("interpolate", interpolate)):
        if value is not None and value < 1:
            raise UserError(f"--{name} cannot be {value}: it must be at least 1.")
    if not 0 <= psi <= _MOST_TRUNCATION:
        raise UserError(f"--truncation cannot be {psi:g}: it must be from 0 to {_MOST_TRUNCATION}. Try 0.7.")
    if kind in ANIMATIONS and not interpolate:
        raise UserError(
            f"--out {out} must be a .png, a .npy or a folder. For an animation, add --interpolate."
        )


def _check_truncation(generator: GeneratorInterface, psi: float) -> None:
    if psi != 1:
        inputs, images = generator.inputs(range(2), seed=0), []
        for each in (1, 0.5):
            with isolated(generator.device):
                images.append(quantize(generator.truncated(inputs, each)))
        if torch.equal(*images):
            log.warning("--truncation has no effect on this generator, which ignores its latents' length.")


def _choose(
    stored: StoredGenerator,
    classes: list[int],
    count: int | None,
    latents: str | None,
    seeds: list[int] | None,
    interpolate: int | None,
) -> Drawing:
    generator, fixed = stored.generator, None
    if latents:
        fixed = read_latents(expanded(latents), generator.latent_dim)
        if (count := count or len(fixed)) > len(fixed):
            raise UserError(f"--num_images is {count}, but {latents} holds only {len(fixed)} latents.")
    default = _DEFAULT_KEYS if interpolate else _DEFAULT_OF_A_CLASS * len(classes) or _DEFAULT_COUNT
    # A loop visits the same latents in every class.
    turns = classes[:1] if interpolate else classes
    if seeds:
        drawing = by_seed(generator, seeds, turns)
    else:
        drawing = at_random(generator, count or default, stored.spec.run.random_seed, turns, fixed)
    if not interpolate:
        return drawing
    if not 2 <= drawing.count <= _MOST_KEYS:
        raise UserError(
            f"--interpolate needs 2 to {_MOST_KEYS:,} images to pass through, not {drawing.count:,}. "
            "Choose them with --seeds, --latents or --num_images."
        )
    return along_a_loop(drawing.inputs(range(drawing.count)), interpolate, classes)


def _batches(
    generator: GeneratorInterface, drawing: Drawing, size: int, psi: float, label: str
) -> Generator[Tensor, None, None]:
    """Float N×C×H×W on the CPU, a batch at a time."""
    with progress(label, drawing.count) as bar:
        for part in drawing.parts(size):
            own_noise = np.random.SeedSequence(drawing.own_noise(part.start)).generate_state(1)
            with isolated(generator.device, int(own_noise[0])):
                images = generator.truncated(drawing.inputs(part), psi).cpu()
            yield images
            bar.update(part.stop)


def _images(batches: Iterator[Tensor]) -> Iterator[Tensor]:
    return (image for batch in batches for image in quantize(batch))


def _frames(images: Iterator[Tensor], tiles: int) -> Iterator[Tensor]:
    while group := list(itertools.islice(images, tiles)):
        yield group[0] if tiles == 1 else grid(torch.stack(group))


def sheet(images: Sequence[Tensor], turns: int, columns: int | None = None) -> Tensor:
    """Lay out images that take `turns` classes in turn, with a row for each. One class fills a square."""
    if turns == 1 or len(images) < turns:
        return grid(torch.stack(list(images)), columns)
    padded = [*images, *[torch.zeros_like(images[0])] * (-len(images) % turns)]
    return grid(
        torch.stack([image for row in range(turns) for image in padded[row::turns]]), len(padded) // turns
    )


def _file_name(drawing: Drawing, number: int, names: Sequence[str]) -> str:
    if not drawing.classes:
        return f"{drawing.name(number)}.png"
    label = drawing.classes[number % drawing.turns]
    # The number keeps apart names that differ only in case, or in what a file name cannot hold.
    plain = re.sub(r"\W+", "-", names[label])[:40].strip("-")
    return "_".join(dict.fromkeys(filter(None, (drawing.name(number), str(label), plain)))) + ".png"


def _is_free(file: Path) -> bool:
    return not os.path.lexists(file) or is_marked(file, "sample")


def _protect_unmarked(out: str, files: Iterator[Path], images: Iterator[Tensor]) -> None:
    """Refuse to replace an unmarked file, unless it holds nothing but the image that will take its place.

    The first release's samples have no mark. Only their pixels tell them from a user's numbered pictures.
    """
    for file, image in zip(files, images, strict=True):
        if not (_is_free(file) or _holds_only(file, image)):
            raise stranger_error(out, file, "sample", _RELEASE_NOTE)


def _holds_only(file: Path, image: Tensor) -> bool:
    with contextlib.suppress(*UNREADABLE), Image.open(file, formats=["PNG"]) as picture:
        found = pil_to_tensor(picture).int()
        # Another machine or batch size may round the other way.
        return not picture.info and found.shape == image.shape and bool((found - image).abs().max() <= 1)
    return False


def _write_folder(images: Iterator[Tensor], files: Iterator[Path], count: int, folder: Path) -> None:
    for image, file in zip(images, files, strict=True):
        write_png(image, file, "sample")
    with os.scandir(folder) as entries:
        if sum(bool(_SAMPLE_NAME.fullmatch(entry.name)) for entry in entries) > count:
            log.warning(f"{folder} also holds images from an earlier sample.")


def _write_array(batches: Iterator[Tensor], count: int, path: Path) -> None:
    """Write a `.npy` a batch at a time, so that the images need not fit in memory."""
    with atomic_write(path) as file:
        for index, batch in enumerate(batches):
            check_finite(batch)
            if index == 0:
                header = {"descr": "<f4", "fortran_order": False, "shape": (count, *batch.shape[1:])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(batch.numpy().astype("<f4").tobytes())
