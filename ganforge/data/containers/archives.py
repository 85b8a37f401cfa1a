"""Zip files, read in place. Nothing is unpacked, so a member's name is never used as a path."""

import contextlib
import zipfile
from collections.abc import Sequence
from pathlib import Path

from ganforge.data.containers.limits import check_expansion
from ganforge.data.decoding.opening import check_file_size
from ganforge.data.finding.listing import Pictures, member_pictures
from ganforge.errors import UserError
from ganforge.file_kinds import is_litter

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


def zip_pictures(path: Path, split: str | None, closing: contextlib.ExitStack) -> Pictures:
    archive = closing.enter_context(open_zip(path))
    # Of two members with one name the later stands, as it would after unpacking.
    members = {
        name: member
        for member in archive.infolist()
        if not (name := _name(member)).endswith("/") and not any(map(is_litter, name.split("/")))
    }
    check_members(path, list(members.values()))

    def read(name: str, most: int | None) -> bytes:
        check_file_size(members[name].file_size)
        with archive.open(members[name]) as file:
            # One byte past the stated size reaches the checksum, and bounds what a false size inflates to.
            return file.read(most or members[name].file_size + 1)

    return member_pictures(path, members, read, split)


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
    check_expansion(path, sum(member.file_size for member in members))


def _name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_NAME:
        # macOS and Linux tools write UTF-8 without saying so, and Python then assumes code page 437.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./")
