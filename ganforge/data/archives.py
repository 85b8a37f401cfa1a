"""Zip files, read in place. Nothing is unpacked, so a member's name is never used as a path."""

import contextlib
import functools
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from ganforge.data.decode import Picture, check_file_size, open_bytes
from ganforge.data.listing import choose_images, is_litter
from ganforge.errors import UserError

MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 256 * 2**20

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


@contextlib.contextmanager
def zip_pictures(path: Path) -> Iterator[list[Picture]]:
    with open_zip(path) as archive:
        # Of two members with one name the later stands, as it would after unpacking.
        members = {
            name: member
            for member in archive.infolist()
            if not (name := _name(member)).endswith("/") and not any(map(is_litter, name.split("/")))
        }
        check_members(path, list(members.values()))
        names = choose_images(path, members, lambda name: _read(archive, members[name], 12))
        yield [Picture(name, functools.partial(_open, archive, members[name])) for name in names]


def open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise UserError(f"{path} is damaged or incomplete ({error}). Copy or download it again.") from error


def check_members(path: Path, members: Sequence[zipfile.ZipInfo]) -> None:
    """Refuse, from the archive's index alone, what cannot or should not be decompressed."""
    if any(member.flag_bits & _ENCRYPTED for member in members):
        raise UserError(f"{path} is protected by a password. Unpack it, and name the folder instead.")
    if any(member.compress_type not in _METHODS for member in members):
        raise UserError(
            f"{path} uses a compression that Python cannot read, such as Deflate64. "
            "Unpack it, and name the folder instead."
        )
    unpacked = sum(member.file_size for member in members)
    if unpacked > max(MAX_EXPANSION * path.stat().st_size, ALWAYS_ALLOWED_BYTES):
        raise UserError(
            f"{path} would expand to {unpacked / 2**20:,.0f} MiB, over the limit of {MAX_EXPANSION} times "
            "its own size. If you trust it, unpack it and name what comes out."
        )


def _name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_NAME:
        # macOS and Linux tools write UTF-8 without saying so, and Python then assumes code page 437.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./")


def _open(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Image.Image:
    check_file_size(member.file_size)
    # One byte past the stated size reaches the checksum, and bounds what a false size can inflate to.
    return open_bytes(_read(archive, member, member.file_size + 1))


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo, most: int) -> bytes:
    with archive.open(member) as file:
        return file.read(most)
