"""`ganforge sample`."""

import contextlib
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ganforge.commands.outputs import (
    FOLDER,
    inputs_of,
    output_kind,
    protect_inputs,
    protect_strangers,
    write_png,
)
from ganforge.console import log, progress
from ganforge.errors import UserError
from ganforge.files import atomic_write, expanded
from ganforge.metrics import generated
from ganforge.tasks.pictures import grid
from ganforge.tasks.unconditional.stored import StoredGenerator, open_generator

_DEFAULT_COUNT = 64
_MOST_IN_A_GRID = 4096


def sample(
    flags: Mapping[str, Any],
    *,
    out: str,
    num_images: int | None,
    latents: str | None,
    overwrite: bool = False,
    **later: Any,
) -> str:
    kind, path = output_kind(out, (".png", ".npy", FOLDER)), expanded(out)
    if num_images is not None and num_images < 1:
        raise UserError(f"--num_images cannot be {num_images}: it must be at least 1.")
    stored = open_generator(flags)
    fixed = _read_latents(expanded(latents), stored.spec.networks.latent_dim) if latents else None
    count = num_images or (_DEFAULT_COUNT if fixed is None else len(fixed))
    if fixed is not None and count > len(fixed):
        raise UserError(f"--num_images is {count}, but {latents} holds only {len(fixed)} latents.")
    if kind == ".png" and count > _MOST_IN_A_GRID:
        raise UserError(f"A grid holds at most {_MOST_IN_A_GRID:,} images. Give --out a folder or a .npy.")
    inputs = inputs_of(flags, stored.checkpoint) + ([expanded(latents)] if latents else [])
    protect_inputs(out, _numbered(path, count) if kind == FOLDER else [path], inputs)
    if kind == FOLDER and not overwrite:
        protect_strangers(out, _numbered(path, count), "sample")

    with contextlib.closing(_batches(stored, count, fixed)) as batches:
        if kind == ".npy":
            _write_array(batches, count, path)
        elif kind == ".png":
            write_png(grid(torch.cat([generated.quantize(batch) for batch in batches])), path, "sample")
        else:
            images = (image for batch in batches for image in generated.quantize(batch))
            for image, target in zip(images, _numbered(path, count), strict=True):
                write_png(image, target, "sample")
            if (path / f"{count:06d}.png").exists():
                log.warning(f"{out} also holds images from an earlier, larger sample.")
    return f"Wrote {count:,} images to {out}"


def _numbered(folder: Path, count: int) -> Iterator[Path]:
    return (folder / f"{number:06d}.png" for number in range(count))


def _read_latents(path: Path, latent_dim: int) -> Tensor:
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


def _batches(stored: StoredGenerator, count: int, fixed: Tensor | None) -> Generator[Tensor, None, None]:
    """Float N×C×H×W on the CPU, a batch at a time."""
    generator, spec = stored.generator, stored.spec
    with progress("sampling", count) as bar:
        for start in range(0, count, spec.scoring.eval_batch_size):
            part = range(start, min(start + spec.scoring.eval_batch_size, count))
            inputs = generator.inputs(part, spec.run.random_seed)
            if fixed is not None:
                inputs = inputs._replace(latent=fixed[start : part.stop].to(generator.device))
            yield generator(inputs).cpu()
            bar.update(part.stop)


def _write_array(batches: Iterator[Tensor], count: int, path: Path) -> None:
    """Write a `.npy` a batch at a time, so that the images need not fit in memory."""
    with atomic_write(path) as file:
        for index, batch in enumerate(batches):
            generated.check_finite(batch)
            if index == 0:
                header = {"descr": "<f4", "fortran_order": False, "shape": (count, *batch.shape[1:])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(batch.numpy().astype("<f4").tobytes())
