"""Finding the two domains' images: `trainA` and `trainB`, and `testA` and `testB` where they exist."""

import dataclasses
import re
from pathlib import Path, PurePosixPath

from ganforge.config.groups.data import DataSettings
from ganforge.console import log
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_dataset
from ganforge.data.splits import ALL, AS_IS
from ganforge.errors import UserError, os_errors
from ganforge.file_kinds import data_kind
from ganforge.files import expanded

# Each direction's source and target domain.
DIRECTIONS = {"AtoB": ("A", "B"), "BtoA": ("B", "A")}
_LAYOUT = "Give --data_path a folder or archive that holds trainA and trainB, and optionally testA and testB."


@dataclasses.dataclass(frozen=True)
class Domain:
    """Holds one domain's images.

    `held_out` is what validation translates and compares with: the test images, else `train` itself.
    """

    train: ImageSet
    held_out: ImageSet


def open_domain(settings: DataSettings, letter: str, channels: int) -> Domain:
    root = expanded(settings.data_path)
    if settings.dataset != "folder":
        raise UserError(f"--task cyclegan cannot use --dataset {settings.dataset}. {_LAYOUT}")
    if not root.exists():
        raise UserError(f"{root} does not exist. {_LAYOUT}")

    if settings.split not in (None, AS_IS):
        raise UserError(f"--task cyclegan takes no --split. {_LAYOUT}")

    def read(path: Path) -> ImageSet:
        split = settings.split or (None if root.is_dir() else ALL)
        return open_dataset(dataclasses.replace(settings, channels=channels, split=split), path)

    parts = (f"train{letter}", f"test{letter}")
    if root.is_dir():
        train, test = (read(path) if (path := _find(root, part)) else None for part in parts)
    else:
        archive = read(root)
        train, test = (_cut(archive, part) for part in parts)
    if train is None:
        raise UserError(f"{root} has no train{letter}. {_LAYOUT}")
    if test is None:
        log.info(f"{root} has no test{letter}, so validation uses train{letter}.")
    return Domain(train, train if test is None else test)


def _is_called(name: str, part: str) -> bool:
    """Compare names so that `trainA`, `train_a` and `Train A` are one."""
    return re.sub(r"[ _-]", "", name).lower() == part.lower()


def _find(root: Path, part: str) -> Path | None:
    """The folder or data file in `root` that is called `part`. A folder wins over its own archive."""
    with os_errors(f"list {root}"):
        named = sorted(path for path in root.iterdir() if _is_called(path.stem.removesuffix(".tar"), part))
    folders = [path for path in named if path.is_dir() and not path.suffix]
    found = folders or [path for path in named if data_kind(path.name)]
    if len(found) > 1:
        raise UserError(f"Both {found[0]} and {found[1]} could be {part}. Move one of them away.")
    return found[0] if found else None


def _cut(archive: ImageSet, part: str) -> ImageSet | None:
    """The images of an archive that lie in a folder called `part`. Sorted by name, they are adjacent."""
    folders = (PurePosixPath(file).parent.parts for file in archive.files)
    rows = [row for row, names in enumerate(folders) if any(_is_called(name, part) for name in names)]
    if not rows:
        return None
    if rows[-1] - rows[0] >= len(rows):
        raise UserError(f"{archive.name} holds several folders called {part}. Unpack it, and name one set.")
    return ImageSet.from_pixels(part, archive.pixels[rows[0] : rows[-1] + 1])
