"""Writes the commands' pictures with their marks, and tells the guard of `--out` about a checkpoint."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torchvision.transforms.functional import to_pil_image

from ganforge.errors import os_errors
from ganforge.files import atomic_write, digest
from ganforge.generator import weights_digest
from ganforge.marks import GRID, png_mark
from ganforge.outputs import named_files
from ganforge.storage.checkpoint import Checkpoint
from ganforge.training.checkpoint import settings_of


def inputs_of(flags: Mapping[str, Any], checkpoint: Checkpoint) -> list[Path]:
    """List a checkpoint's file, and the files and data that its settings or the flags name."""
    return [checkpoint.path, *named_files(flags, settings_of(checkpoint))]


def source_of(network: nn.Module, *choices: Any) -> str:
    """Name a network by its weights and, after a slash, by whatever else decides which images it draws."""
    return f"{weights_digest(network)}/{digest(choices)}"


def write_png(
    picture: Tensor, path: Path, command: str, source: str = GRID, label: str | None = None
) -> None:
    """Write a uint8 C×H×W picture, marked with the command that may replace it."""
    with atomic_write(path) as file:
        to_pil_image(picture).save(file, "PNG", pnginfo=png_mark(command, source, label))


def remove(path: Path) -> None:
    with os_errors(f"delete {path}"):
        path.unlink(missing_ok=True)


@dataclasses.dataclass
class ImageWriter:
    """Writes one model's images. The `stale` ones go first, so that not even a stopped command mixes two."""

    command: str
    source: str
    stale: list[Path]

    def write(self, image: Tensor, path: Path, label: str | None = None) -> None:
        while self.stale:
            remove(self.stale.pop())
        write_png(image, path, self.command, self.source, label)
