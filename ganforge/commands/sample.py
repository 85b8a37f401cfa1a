"""`ganforge sample`."""

import contextlib
import itertools
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ganforge.commands.animation import ANIMATIONS, write_animation
from ganforge.commands.drawing import (
    SamplePlan,
    along_a_loop,
    at_random,
    by_seed,
    parse_classes,
    parse_seeds,
    read_latents,
)
from ganforge.commands.writing import ImageWriter, inputs_of, source_of, write_png
from ganforge.console import log, progress
from ganforge.errors import UserError
from ganforge.file_kinds import IMAGE_SUFFIXES
from ganforge.files import atomic_write, expanded
from ganforge.generator import GeneratorInterface
from ganforge.marks import npy_header, written_by
from ganforge.metrics.generated import check_finite, in_batches, quantize
from ganforge.metrics.isolation import isolated
from ganforge.outputs import FOLDER, check_out, output_kind
from ganforge.storage.design import architecture
from ganforge.tasks.pictures import grid
from ganforge.tasks.unconditional.stored import StoredGenerator, open_generator

_DEFAULT_COUNT, _DEFAULT_OF_A_CLASS, _DEFAULT_KEYS = 64, 8, 8
_MOST_IN_A_GRID, _MOST_KEYS, _MOST_TRUNCATION = 4096, 1000, 2


def sample(
    flags: Mapping[str, Any],
    *,
    out: str | None,
    num_images: int | None = None,
    latents: str | None = None,
    seeds: str | None = None,
    classes: str | None = None,
    truncation: float | None = None,
    interpolate: int | None = None,
    overwrite: bool = False,
) -> tuple[dict[str, Any], str]:
    """Return what `--json` prints, and the text for people. Without `out`, the result holds the images."""
    kind = output_kind(out, (".png", ".npy", FOLDER, *ANIMATIONS)) if out else None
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
    # Rounding depends on the batch, and a seed's image must not depend on the seeds around it.
    size = 1 if listed and not interpolate else stored.spec.scoring.eval_batch_size
    names = [stored.classes[number] for number in drawing.classes]
    result: dict[str, Any] = {"out": out, "count": drawing.count, "classes": names}
    if not out:
        check_finite(images := torch.cat(list(_batches(stored.generator, drawing, size, psi))))
        return result | {"images": images}, ""
    path = expanded(out)
    if kind == ".png" and drawing.count > _MOST_IN_A_GRID:
        raise UserError(f"A grid holds at most {_MOST_IN_A_GRID:,} images. Give --out a folder or a .npy.")

    def files() -> Iterator[Path]:
        return (path / _file_name(drawing, number, stored.classes) for number in range(drawing.count))

    inputs = inputs_of(flags, stored.checkpoint) + ([expanded(latents)] if latents else [])
    if kind == FOLDER:
        # More seeds, classes or images of the same kind may join a folder. Other latents or loops may not.
        first = drawing.inputs(range(1)).latent.tolist() if latents else None
        loop = interpolate and [interpolate, drawing.count // drawing.turns, listed]
        seed = None if listed else stored.spec.run.random_seed
        source = source_of(
            stored.generator.network, architecture(stored.spec, in_full=True), psi, seed, first, loop
        )
        writer = ImageWriter("sample", source, check_out(out, "sample", files(), inputs, overwrite, source))
    else:
        check_out(out, "sample", [path], inputs, overwrite)

    with contextlib.closing(_batches(stored.generator, drawing, size, psi)) as batches:
        if kind in ANIMATIONS:
            frames = drawing.count // drawing.turns
            write_animation(
                _frames(_images(batches), drawing.turns), frames, path, stored.spec.data.background
            )
            return result, f"Wrote {frames:,} frames to {out}"
        if kind == ".npy":
            _write_array(batches, drawing.count, path)
        elif kind == ".png":
            write_png(sheet(list(_images(batches)), drawing.turns, interpolate), path, "sample")
        else:
            labels = itertools.cycle(names or [None])
            for image, file in zip(_images(batches), files(), strict=True):
                writer.write(image, file, next(labels))
            _mention_other_pictures(path)
    return result, f"Wrote {drawing.count:,} image{'s' * (drawing.count != 1)} to {out}"


def _check_options(
    out: str | None, kind: str | None, num_images: int | None, psi: float, interpolate: int | None
) -> None:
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
    """Refuse a truncation that changes next to nothing, compared with what other latents would."""
    if psi == 1:
        return
    inputs, images = generator.inputs(range(2), seed=0), []
    for given, each in ((inputs, 1), (inputs, 0.5), (inputs._replace(latent=inputs.latent.flip(0)), 1)):
        with isolated(generator.device):
            images.append(generator.truncated(given, each))
    if images[0].dist(images[1]) < 1e-3 * images[0].dist(images[2]):
        raise UserError(
            "--truncation has no effect on this generator, which ignores its latents' length. Leave it out."
        )


def _choose(
    stored: StoredGenerator,
    classes: list[int],
    count: int | None,
    latents: str | None,
    seeds: list[int] | None,
    interpolate: int | None,
) -> SamplePlan:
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
    generator: GeneratorInterface, drawing: SamplePlan, size: int, psi: float
) -> Generator[Tensor, None, None]:
    """Float N×C×H×W on the CPU, a batch at a time."""
    with progress("sampling", drawing.count) as bar:
        for part in in_batches(range(drawing.count), size):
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


def _file_name(drawing: SamplePlan, number: int, names: Sequence[str]) -> str:
    if not drawing.classes:
        return f"{drawing.name(number)}.png"
    label = drawing.classes[number % drawing.turns]
    # The number keeps apart names that differ only in case, or in what a file name cannot hold.
    plain = re.sub(r"\W+", "-", names[label])[:40].strip("-")
    return "_".join(dict.fromkeys(filter(None, (drawing.name(number), str(label), plain)))) + ".png"


def _mention_other_pictures(folder: Path) -> None:
    pictures = (file for file in folder.iterdir() if file.name.lower().endswith(IMAGE_SUFFIXES))
    if other := next((file for file in pictures if not written_by(file)), None):
        log.warning(f"{folder} also holds pictures that are not samples, such as {other.name}.")


def _write_array(batches: Iterator[Tensor], count: int, path: Path) -> None:
    """Write a `.npy` a batch at a time, so that the images need not fit in memory."""
    with atomic_write(path) as file:
        for index, batch in enumerate(batches):
            check_finite(batch)
            if index == 0:
                file.write(npy_header("sample", (count, *batch.shape[1:])))
            file.write(batch.numpy().astype("<f4").tobytes())
