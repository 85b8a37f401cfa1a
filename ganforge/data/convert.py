"""Decoding many pictures on several threads, in order and in bounded memory."""

import contextlib
import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO

import numpy as np

from ganforge.console import log, progress
from ganforge.data.cache import Index, require_room
from ganforge.data.decode import BadImage, Picture, as_bad_image, is_gray, quietly, to_pixels
from ganforge.data.images import fingerprint
from ganforge.data.listing import printable
from ganforge.errors import UserError

_PICTURES_PER_TASK = 16


def convert(
    pictures: Sequence[Picture],
    out: BinaryIO,
    *,
    source: str,
    size: int | None,
    channels: int | None,
    skip_bad: bool,
    workers: int,
) -> Index:
    """Write each picture's uint8 C×H×W pixels to `out`. None keeps the pictures' own size or channels."""
    names, skipped, shape = list[str](), list[str](), list[int]()

    def write_each(decoded: Iterator[np.ndarray | str]) -> Iterator[np.ndarray]:
        for picture, pixels in zip(pictures, decoded, strict=True):
            if isinstance(pixels, str):
                skipped.append(f"{printable(picture.name)} {pixels}")
                if not skip_bad:
                    raise bad_image_error(source, skipped[0])
                log.warning(f"Skipping an image in {source}: {skipped[-1]}.")
                continue
            if not names:
                shape.extend(pixels.shape)
                require_room(len(pictures) * pixels.nbytes)
            elif list(pixels.shape) != shape:
                raise UserError(
                    f"The images in {source} differ in size: {printable(names[0])} is {shape[2]}×{shape[1]} "
                    f"and {printable(picture.name)} is {pixels.shape[2]}×{pixels.shape[1]}. "
                    "Give --img_size to bring them to one size."
                )
            names.append(picture.name)
            out.write(pixels.data)
            yield pixels

    with quietly():
        channels = channels or (3 if any(map(_is_colour, pictures)) else 1)
        with contextlib.closing(_decode_all(pictures, size, channels, workers)) as decoded:
            digest = fingerprint(write_each(decoded))
    if not names:
        raise UserError(f"None of the images in {source} can be read. For one, {skipped[0]}.")
    return Index([len(names), *shape], digest, names if names[0] else [], skipped)


def bad_image_error(source: str, problem: str) -> UserError:
    return UserError(
        f"In {source}, {problem}. Replace or remove it, "
        "or pass --skip_bad_images to name every such file and go on without them."
    )


def _is_colour(picture: Picture) -> bool:
    with contextlib.suppress(BadImage), as_bad_image():
        return not is_gray(picture.open())
    return False


def _decode_all(
    pictures: Sequence[Picture], size: int | None, channels: int, workers: int
) -> Generator[np.ndarray | str, None, None]:
    """Each picture's pixels, or why it has none."""

    def decode(picture: Picture) -> np.ndarray | str:
        try:
            return to_pixels(picture, size, channels)
        except BadImage as error:
            return str(error)

    threads = max(min(workers, os.cpu_count() or 1), 1)
    # Pictures at their own size may be huge, so a task then holds only one.
    per_task = _PICTURES_PER_TASK if size else 1
    running: deque[Future[list[np.ndarray | str]]] = deque()
    with ThreadPoolExecutor(threads) as pool, progress("reading images", len(pictures)) as bar:
        for start in range(0, len(pictures), per_task):
            running.append(pool.submit(list, map(decode, pictures[start : start + per_task])))
            if len(running) > 2 * threads:
                yield from running.popleft().result()
                bar.advance(per_task)
        for task in running:
            yield from task.result()
