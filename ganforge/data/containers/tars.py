"""Tar files and their shards. No member becomes a file, so its name is never used as a path."""

import bz2
import contextlib
import gzip
import lzma
import posixpath
import tarfile
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from ganforge.data.containers.limits import check_expansion, reading
from ganforge.data.decoding.opening import BadImage, check_file_size
from ganforge.data.finding.listing import Pictures, member_pictures
from ganforge.errors import UserError, os_errors
from ganforge.files import cache_dir

_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_BLOCK_BYTES = 2**20


class _Member(NamedTuple):
    """Locates a member's content: in a plain tar, or without a `path` in the decompressed ones."""

    path: Path | None
    offset: int
    size: int


def tar_pictures(paths: Sequence[Path], split: str | None, closing: contextlib.ExitStack) -> Pictures:
    """Return the images of all the shards, in the order of one folder that they were unpacked into.

    A compressed stream cannot be read in that order, so it is first expanded into a nameless file.
    """
    expanded = closing.enter_context(tempfile.TemporaryFile(dir=cache_dir()))  # noqa: SIM115
    shards = [_members(path, expanded) for path in paths]
    members = {name: member for shard in shards for name, member in shard.items()}
    if collide := len(members) < sum(map(len, shards)):
        # Shards that each number their files from zero would replace one another's.
        members = {
            f"{number:06d}/{name}": member
            for number, shard in enumerate(shards)
            for name, member in shard.items()
        }
    lock = threading.Lock()

    def read(name: str, most: int | None) -> bytes:
        if not (member := members[name]):
            raise BadImage("is a link to something outside the archive, or is not a regular file")
        check_file_size(member.size)
        with lock, member.path.open("rb") if member.path else contextlib.nullcontext(expanded) as file:
            file.seek(member.offset)
            return file.read(min(member.size, most or member.size))

    source = paths[0] if len(paths) == 1 else paths[0].parent
    return member_pictures(source, members, read, split, int(collide))


def _members(path: Path, expanded: IO[bytes]) -> dict[str, _Member | None]:
    with reading(path, "a tar file"), path.open("rb") as file:
        head = file.read(6)
        file.seek(0)
        decompress = next((opener for mark, opener in _DECOMPRESSORS.items() if head.startswith(mark)), None)
        if not decompress:
            return _index(file, path, in_place=True)
        start = expanded.seek(0, 2)
        with decompress(path) as stream:
            while block := stream.read(_BLOCK_BYTES):
                check_expansion(path, expanded.tell() - start + len(block))
                with os_errors(
                    f"expand {path} in {cache_dir()}", "Set GANFORGE_CACHE to a folder with room."
                ):
                    expanded.write(block)
        expanded.seek(start)
        return _index(expanded, path, in_place=False)


def _index(file: IO[bytes], path: Path, in_place: bool) -> dict[str, _Member | None]:
    with tarfile.open(fileobj=file, mode="r:") as archive:
        entries = {
            posixpath.normpath(entry.name).lstrip("/"): entry for entry in archive if not entry.isdir()
        }
        # Python takes a cut between members, or a damaged header, for the end.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it breaks off before its end mark")
    if any(entry.issparse() for entry in entries.values()):
        raise UserError(f"{path} holds sparse files. Unpack it, and name the folder instead.")

    def locate(name: str, links_left: int = 8) -> _Member | None:
        entry = entries.get(posixpath.normpath(name))
        if entry and (entry.issym() or entry.islnk()) and links_left:
            start = posixpath.dirname(name) if entry.issym() else ""
            return locate(posixpath.join(start, entry.linkname), links_left - 1)
        if entry and entry.isfile():
            return _Member(path if in_place else None, entry.offset_data, entry.size)
        return None

    return {name: locate(name) for name in entries}
