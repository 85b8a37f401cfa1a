"""Decoding many pictures on several threads, in order and in bounded memory."""

import contextlib
import dataclasses
import itertools
import os
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO, NamedTuple

import numpy as np

from ganforge.console import log, progress
from ganforge.data.cache import Index, require_room
from ganforge.data.decoding.appearance import EIGHT_BIT_MODES, is_gray
from ganforge.data.decoding.decode import to_pixels
from ganforge.data.decoding.findings import DecodingReport
from ganforge.data.decoding.levels import SIGNED, is_signed, likely_range
from ganforge.data.decoding.opening import BadImage, Picture, as_bad_image, deep_colours, quietly
from ganforge.data.decoding.style import Observations, Style
from ganforge.data.finding.listing import Pictures
from ganforge.data.images import fingerprint
from ganforge.data.names import printable
from ganforge.errors import UserError
from ganforge.size import Size

READ_AS_SAMPLES = "floats read from -1 to 1, as `sample` writes them (--value_range)"
_PICTURES_PER_TASK = 16
_CHECKED_FOR_GRIDS = 16
_VALUES_LOOKED_AT = 2**20


class _Decoded(NamedTuple):
    """Holds a picture's pixels, or why it has none. `label` is what a message calls it."""

    name: str
    label: str
    pixels: np.ndarray | str
    seen: Observations


def convert(
    pictures: Pictures,
    out: BinaryIO,
    *,
    source: str,
    size: Size | None,
    channels: int | None,
    style: Style,
    skip_bad: bool,
    workers: int,
) -> Index:
    """Write each picture's uint8 C×H×W pixels to `out`. None keeps the pictures' own size or channels."""
    names, skipped, shape = list[str](), list[str](), list[int]()
    skipped_at, findings = list[tuple[int, str]](), DecodingReport(style, size, keeps_alpha=channels == 4)

    def write_each(decoded: Iterator[_Decoded]) -> Iterator[np.ndarray]:
        first = ""
        for place, (name, label, pixels, seen) in enumerate(decoded):
            if isinstance(pixels, str):
                skipped.append(f"{label} {pixels}")
                skipped_at.append((place, name))
                if not skip_bad:
                    raise bad_image_error(source, skipped[0])
                log.warning(f"Skipping an image in {source}: {skipped[-1]}.")
                continue
            if not names:
                first = label
                shape.extend(pixels.shape)
                require_room(pictures.total * pixels.nbytes)
            elif list(pixels.shape) != shape:
                raise UserError(
                    f"The images in {source} differ in size: {first} is {shape[2]}×{shape[1]} "
                    f"and {label} is {pixels.shape[2]}×{pixels.shape[1]}. "
                    "Give --img_size to bring them to one size."
                )
            names.append(name)
            findings.add(seen)
            out.write(pixels.data)
            yield pixels

    with quietly():
        settled = _with_range(style, pictures, source)
        channels = channels or (1 if _all_gray(pictures) else 3)
        with contextlib.closing(_decode_all(pictures, size, channels, settled, workers)) as decoded:
            digest = fingerprint(write_each(decoded))
    if not names:
        example = f"For one, {skipped[0]}" if skipped else "It has no rows"
        raise UserError(f"None of the images in {source} can be read. {example}.")
    findings.check(source)
    assumed = [READ_AS_SAMPLES] if settled.value_range != style.value_range else []
    notes = [*assumed, *findings.changes(), *pictures.left_out]
    files = names if all(names) else []
    return Index([len(names), *shape], digest, files, skipped, skipped_at, notes, findings.doubts())


def bad_image_error(source: str, problem: str) -> UserError:
    return UserError(
        f"In {source}, {problem}. Replace or remove it, "
        "or pass --skip_bad_images to name every such file and go on without them."
    )


def _with_range(style: Style, pictures: Pictures, source: str) -> Style:
    """Decide, for the whole set, which stored values mean black and white."""
    if style.value_range:
        low, high = style.value_range
        # One flag serves both sides of a score, so it must leave ordinary 8-bit images alone.
        rescales = low >= 0 and high < 255 and all(_is_faint(picture, high) for picture in pictures.each())
        return dataclasses.replace(style, rescales_8_bits=rescales)
    if (values := _first_unscaled_values(pictures)) is None:
        return style
    if style.accepts_samples and pictures.like_samples and is_signed(values):
        return dataclasses.replace(style, value_range=SIGNED)
    low, high = float(values.min()), float(values.max())
    raise UserError(
        f"{source} holds {values.dtype} values, the first from {low:g} to {high:g}. Say which mean black "
        f"and white, as in --value_range {likely_range(low, high)}, or save the images as uint8."
        + " What `ganforge sample` writes takes --value_range -1 1."
        * pictures.like_samples
    )


def _first_unscaled_values(pictures: Pictures) -> np.ndarray | None:
    """Return some finite values, if the set begins with arrays whose type has no fixed range."""
    found, count = [], 0
    for picture in pictures.each():
        with contextlib.suppress(BadImage), as_bad_image():
            array = picture.open()
            if not isinstance(array, np.ndarray) or array.dtype in (np.uint8, np.bool_):
                break
            found.append(array[np.isfinite(array)])
            count += len(found[-1])
        if count > _VALUES_LOOKED_AT:
            break
    return np.concatenate(found) if count else None


def _is_faint(picture: Picture, high: float) -> bool:
    """Whether the picture is stored in 8 bits and stays at or below `high`. An unreadable one has no say."""
    with contextlib.suppress(BadImage), as_bad_image():
        image = picture.open()
        if not isinstance(image, np.ndarray) and (
            image.mode not in EIGHT_BIT_MODES or deep_colours(image, picture) is not None
        ):
            return False
        return (values := np.asarray(image)).dtype == np.uint8 and bool(values.max() <= high)
    return True


def _all_gray(pictures: Pictures) -> bool:
    return not any(map(_is_colour, pictures.each())) if pictures.gray is None else pictures.gray


def _is_colour(picture: Picture) -> bool:
    with contextlib.suppress(BadImage), as_bad_image():
        image = picture.open()
        return image.ndim == 3 if isinstance(image, np.ndarray) else not is_gray(image)
    return False


def _decode_all(
    pictures: Pictures, size: Size | None, channels: int, style: Style, workers: int
) -> Generator[_Decoded, None, None]:
    def decode(number: int, picture: Picture) -> _Decoded:
        seen = Observations({"checked for grid"} if number < _CHECKED_FOR_GRIDS else set())
        label = printable(picture.name) or f"image {number}"
        try:
            return _Decoded(picture.name, label, to_pixels(picture, size, channels, style, seen), seen)
        except BadImage as error:
            return _Decoded(picture.name, label, str(error), seen)

    threads = max(min(workers, os.cpu_count() or 1), 1)
    # Pictures at their own size may be huge, so a task then holds only one.
    per_task = _PICTURES_PER_TASK if size else 1
    numbered = enumerate(pictures.each())
    running: deque[Future[list[_Decoded]]] = deque()
    with ThreadPoolExecutor(threads) as pool, progress("reading images", pictures.total) as bar:
        while batch := list(itertools.islice(numbered, per_task)):
            running.append(pool.submit(list, itertools.starmap(decode, batch)))
            if len(running) > 2 * threads:
                yield from running.popleft().result()
                bar.advance(per_task)
        for task in running:
            yield from task.result()
