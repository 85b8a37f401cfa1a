"""`ganforge translate`: a CycleGAN's translation of each image, as a PNG of the same size."""

import dataclasses
import itertools
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ganforge.commands.writing import ImageWriter, inputs_of, source_of
from ganforge.config.resolve import resolve
from ganforge.console import log, progress
from ganforge.data.decoding.style import Style
from ganforge.data.finding.folders import matching_files
from ganforge.data.sources import list_images, read_image, style_of
from ganforge.errors import UserError
from ganforge.file_kinds import IMAGE_SUFFIXES, is_pattern
from ganforge.files import expanded
from ganforge.outputs import FOLDER, check_out, keep_outside, output_kind
from ganforge.tasks.cyclegan.scoring import translate_pixels
from ganforge.tasks.cyclegan.stored import open_translators
from ganforge.training.devices import is_out_of_memory
from models_search.families.cyclegan.cyclegan import Translator

# An image's pixels times the generator's width: 4 GiB of float32, and a pass holds a few such tensors.
_MAX_FEATURES = 2**30


def translate(
    flags: Mapping[str, Any],
    *,
    input: str,
    out: str,
    direction: str | None = None,
    reconstruct: bool = False,
    overwrite: bool = False,
) -> str:
    output_kind(out, [FOLDER])
    source, folder = expanded(input), expanded(out)
    root, files = _inputs(source)
    names = [file.relative_to(root) for file in files]
    suffixes = ("", "_reconstructed") if reconstruct else ("",)
    targets = {
        file: [folder / name for name in outputs]
        for file, outputs in zip(files, output_names(names, suffixes), strict=True)
    }
    written = list(itertools.chain(*targets.values()))
    keep_outside(out, written, source)
    checkpoint, spec, networks = open_translators(flags, direction, reconstruct)
    inputs, model = [*files, *inputs_of(flags, checkpoint)], source_of(networks[0])
    writer = ImageWriter("translate", model, check_out(out, "translate", written, inputs, overwrite, model))
    usable, style = _usable(files, networks, style_of(spec.data), resolve(flags).data.skip_bad_images)

    with progress("translating", len(usable)) as bar:
        for file in usable:
            _translate_file(file, networks, style, targets[file], writer)
            bar.advance()
    return f"Translated {len(usable):,} image{'s' * (len(usable) != 1)} into {folder}"


def _inputs(source: Path) -> tuple[Path, list[Path]]:
    """Return the folder that names are relative to, and the image files of a file, folder or pattern."""
    if source.is_file():
        return source.parent, [source]
    if not is_pattern(source):
        return source, list_images(source)
    root, names = matching_files(source)
    return root, [root / name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]


def output_names(names: Sequence[Path], suffixes: Sequence[str]) -> list[list[Path]]:
    """For each relative name, one PNG's name per suffix. No two are alike, on any file system.

    `a.jpg` gives `a.png`; beside an `a.png`, the two give `a.jpg.png` and `a.png.png`.
    """

    def folded(name: Path) -> str:
        return unicodedata.normalize("NFC", str(name)).casefold()

    stems = Counter(folded(name.with_name(f"{name.stem}.png")) for name in names)
    taken = {folded(folder) for name in names for folder in name.parents}

    def claim(name: Path, suffix: str) -> Path:
        stem = name.stem if stems[folded(name.with_name(f"{name.stem}.png"))] == 1 else name.name
        numbers = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
        candidates = (name.with_name(f"{stem}{suffix}{number}.png") for number in numbers)
        free = next(candidate for candidate in candidates if folded(candidate) not in taken)
        taken.add(folded(free))
        return free

    # Translations choose first, so asking for reconstructions too renames none of them.
    by_suffix = [[claim(name, suffix) for name in names] for suffix in suffixes]
    return [list(outputs) for outputs in zip(*by_suffix, strict=True)]


def _usable(
    files: Sequence[Path], networks: Sequence[Translator], style: Style, skip_bad: bool
) -> tuple[list[Path], Style]:
    """Read every file first, so that a bad one shows early. Return the usable ones, and their style."""
    most = _MAX_FEATURES // max(network.width for network in networks)
    usable, brightest = [], 0
    with progress("reading images", len(files)) as bar:
        for file in files:
            try:
                if (pixels := read_image(file, networks[0].inputs, style))[0].size > most:
                    raise UserError(f"{file} is over this generator's limit of {most:,} pixels.")
                usable.append(file)
                brightest = max(brightest, int(pixels.max()))
            except UserError as error:
                if not skip_bad:
                    raise UserError(f"{error} Replace or remove it, or pass --skip_bad_images.") from error
                log.warning(f"{error} Skipping it.")
            bar.advance()
    if not usable:
        raise UserError("None of the images in --input can be translated.")
    # As in training, a range rescales 8-bit images only if all of them stay within it.
    low, high = style.value_range or (0, 255)
    return usable, dataclasses.replace(style, rescales_8_bits=low >= 0 and brightest <= high < 255)


def _translate_file(
    file: Path, networks: Sequence[Translator], style: Style, targets: Sequence[Path], writer: ImageWriter
) -> None:
    pixels = torch.from_numpy(read_image(file, networks[0].inputs, style))[None]
    for network, target in zip(networks, targets, strict=True):
        try:
            pixels = translate_pixels(network, pixels)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(f"Out of memory on {file}. Make it smaller, or use another --device.") from error
        writer.write(pixels[0].cpu(), target)
