"""Chooses the reader for a file, or for the files of a folder, and says why some formats have none."""

import contextlib
import functools
import re
from collections.abc import Sequence
from pathlib import Path

from ganforge.data.containers.archives import zip_pictures
from ganforge.data.containers.arrays import npy_folder_pictures, npy_pictures, npz_pictures
from ganforge.data.containers.cifar_mnist import IDX_IMAGES, cifar_pictures, idx_pictures
from ganforge.data.containers.hdf5 import hdf5_pictures
from ganforge.data.containers.limits import reading
from ganforge.data.containers.parquet import parquet_pictures
from ganforge.data.containers.tars import tar_pictures
from ganforge.data.decoding.opening import DICOM, is_dicom, looks_like_image
from ganforge.data.finding.folders import read_file
from ganforge.data.finding.listing import (
    Pictures,
    choose_images,
    file_pictures,
    joined,
    no_images,
    set_pictures,
)
from ganforge.data.names import in_natural_order, left_out
from ganforge.data.splits import AS_IS, choose_files, require_unsplit
from ganforge.errors import UserError
from ganforge.file_kinds import DATA_KINDS, IMAGE_SUFFIXES, data_kind

_MARKS = {b"\x93NUMPY": "npy", b"PAR1": "parquet", b"\x89HDF": "hdf5", IDX_IMAGES: "idx", b"PK": "zip"}
_AS_ARRAY = "Save the images with numpy.save, as one uint8 N×H×W or N×H×W×C array."
_AS_FILES = "Export the images to a folder with the tool that wrote it."
_REFUSED = {
    r"\.(csv|tsv)(\.gz)?": f"a CSV table, which does not say what shape its pixels have. {_AS_ARRAY}",
    r"\.l?mdb": f"an LMDB database, whose records every project lays out in its own way. {_AS_FILES}",
    r"\.tfrecords?(-\d+-of-\d+)?": f"a TFRecord file, whose records have no fixed layout. {_AS_FILES}",
    r"\.(dcm|dicom|ima)": f"{DICOM}.",
    r"\.arrow": "a data set in Arrow's format. Write it with Dataset.to_parquet, and name that file.",
    r"\.(pkl|pickle|p)": f"a pickle, which could run code when loaded. {_AS_ARRAY}",
    r"\.mat": f"a MATLAB file, which ganforge does not read. Load it with scipy.io.loadmat. {_AS_ARRAY}",
    r"\.(7z|rar|zst)": "an archive that Python cannot open. Unpack it, and name the folder.",
    r"\.(mp4|mov|avi|mkv|webm)": "a video. Write its frames to a folder, with ffmpeg for one.",
    r"idx1[-.]ubyte(\.gz)?": "an IDX file of labels. The images are in the one called idx3.",
}
_HUB_SHARD = re.compile(r"-\d{5}-of-\d{5}.*\.parquet$")
# Up to this many image files beside a Hugging Face data set's shards illustrate its README.
_MOST_ILLUSTRATIONS = 10
# Where no name says what the files are, the first bytes of this many may.
_MOST_SNIFFED = 8


def pictures_of_file(path: Path, split: str | None, closing: contextlib.ExitStack) -> Pictures:
    """Return one file's images. Its first bytes decide the format where they can, and else its name."""
    head, kind = _head(path), data_kind(path.name)
    marked = next((found for mark, found in _MARKS.items() if head.startswith(mark)), None)
    if marked == "zip" and kind in ("npy", "npz", "pt"):
        marked = "pt" if kind == "pt" else "npz"
    if path.suffix.lower() in IMAGE_SUFFIXES and not marked:
        return _one_image(path, split)
    if kind := marked or kind or ("tar" if head[257:262] == b"ustar" else None):
        return tar_pictures([path], split, closing) if kind == "tar" else _read(kind, path, split, closing)
    if looks_like_image(head):
        return _one_image(path, split)
    _refuse_by_name(path.parent, [path.name])
    raise UserError(
        f"{path} is not a zip, tar, parquet, HDF5, NumPy, PyTorch, CIFAR, IDX or image file. "
        "Name one of those, or a folder of images."
    )


def pictures_of_files(
    source: Path, folder: Path, names: Sequence[str], split: str | None, closing: contextlib.ExitStack
) -> Pictures:
    """Return the image files among `names`, or failing those, the images in one kind of data file.

    `source` is the folder itself, or a pattern that chose these of its files.
    """
    read = functools.partial(read_file, folder)
    images, others = choose_images(names, read)
    shards = [name for name in others if _HUB_SHARD.search(name)]
    if len(images) > (_MOST_ILLUSTRATIONS if shards else 0):
        packed = [name for name in others if data_kind(name)]
        rest = [name for name in others if not data_kind(name)]
        found = set_pictures(source, images, others, read, split)
        phrases = (*left_out(rest), *left_out(packed, "not image files"), *found.left_out)
        return found._replace(left_out=phrases)

    kinds = {name: data_kind(name) for name in shards or others if (folder / name).is_file()}
    if not (kind := next((kind for kind in DATA_KINDS if kind in kinds.values()), None)):
        _refuse_by_name(folder, others)
        for name in list(kinds)[:_MOST_SNIFFED]:
            _head(folder / name)
        raise no_images(source, others)
    files = [name for name in kinds if kinds[name] == kind]
    if kind == "idx":
        # Downloads keep each file both packed and unpacked, under two spellings.
        files = list({re.sub(r".*/|\.gz$|[-.]", "", name): name for name in reversed(files)}.values())[::-1]
    if split == AS_IS:
        used, inside = choose_files(source, files, split) if source == folder else (files, split)
    else:
        used, inside = choose_files(source, files if kind == "tar" else in_natural_order(files), split)
    for name in used[:1] if kind == "npy" else used:
        _head(folder / name)
    if kind == "tar":
        found = tar_pictures([folder / name for name in used], inside, closing)
    elif kind == "parquet":
        found = parquet_pictures([folder / name for name in used], inside)
    elif kind == "npy" and len(used) > 1:
        found = npy_folder_pictures(folder, used, inside)
    else:
        found = joined([_read(kind, folder / name, inside, closing) for name in used])
    return found._replace(
        left_out=(
            *left_out(sorted(set(files) - set(used)), "not in the split to read (--split)"),
            *left_out(sorted(set(names) - set(files)), f"not among the {kind} files that were read"),
            *found.left_out,
        )
    )


def _read(kind: str, path: Path, split: str | None, closing: contextlib.ExitStack) -> Pictures:
    match kind:
        case "pt":
            from ganforge.data.containers.tensors import tensor_pictures  # No other format needs PyTorch.

            return tensor_pictures(path, split)
        case "zip":
            return zip_pictures(path, split, closing)
        case "hdf5":
            return hdf5_pictures(path, split)
        case "npz":
            return npz_pictures(path, split)
        case "parquet":
            return parquet_pictures([path], split)
    require_unsplit(path, split)
    readers = {"cifar": cifar_pictures, "idx": idx_pictures, "npy": npy_pictures}
    return readers[kind](path)


def _one_image(path: Path, split: str | None) -> Pictures:
    require_unsplit(path, split)
    return file_pictures([path.name], functools.partial(read_file, path.parent))


def _head(path: Path) -> bytes:
    """Return a file's first bytes, unless they show that it only stands in for the real one."""
    with reading(path, "a file"), path.open("rb") as file:
        head = file.read(512)
    if head.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, which `git lfs pull` replaces with the data.")
    if is_dicom(head):
        raise UserError(f"{path} is {DICOM}.")
    return head


def _refuse_by_name(folder: Path, names: Sequence[str]) -> None:
    for ending, reason in _REFUSED.items():
        for name in names:
            if re.search(f"{ending}$", name, re.IGNORECASE):
                raise UserError(f"Found no images to read: {folder / name} is {reason}")
