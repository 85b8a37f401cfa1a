"""Finds the image files that are not part of a set: a model's pictures, sample grids, and masks."""

import contextlib
import functools
import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from heapq import nsmallest

from ganforge.data.decoding.grids import GUTTERS, SMALLEST_TILE, looks_like_grid
from ganforge.data.decoding.opening import BadImage, as_bad_image, open_bytes, quietly
from ganforge.data.names import sample_key
from ganforge.data.splits import AS_IS
from ganforge.errors import UserError
from ganforge.marks import GRID, mark

# Gives a file's content by its name, or only that many of its first bytes.
Read = Callable[[str, int | None], bytes]

READ_AS_IS = f"To read every image file as it is, give --split {AS_IS}."
_HEAD_BYTES = 512
_OWN_PNG, _OWN_SOURCE = b"tEXtSoftware\0ganforge ", b"tEXtSource\0"
# Decoding is slow, so this many kinds of file are tried for grids.
_MOST_KINDS = 48
# A script's JPEG gives its height and width early on. A camera's begins with metadata, and is no grid.
_SIZE = re.compile(rb"\x89PNG.{12}\0\0(..)\0\0(..)|\xff\xd8.*?\xff[\xc0\xc2]\0[\x0b\x11]\x08(..)(..)", re.S)
_GRID_NAME = re.compile(r"sample|fake|reals|grid|epoch|iter|step|generated|preview|montage", re.I)
_RESULT = re.compile(r"(.*)_(real|fake|rec|idt)(_[AB])?\.\w+")
_ANNOTATION = r"(?:mask|seg|segmentation|depth|normal|label|annotation|trimap|gt|ground[ _-]?truth)s?"
# Each as a word of its own, between punctuation or as in SegmentationClass.
_WORD = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{})(?![a-z])"
_ANNOTATION_WORD = re.compile(_WORD.format(f"{_ANNOTATION}(?:class|object)?"))
# As in face_mask/7.jpg beside face/7.jpg. Annotations are seldom JPEGs.
_PHOTO_OF_A_CLASS = re.compile(rf"[ _-]{_ANNOTATION}/(?!.*{_ANNOTATION})[^/]*\.jpe?g$", re.I)
_PLAIN_WORD = re.compile(_WORD.format("(?:jpeg)?(?:image|img)s?|rgb") + r"|[\W_]")
_MAIN_FIELDS = ("", "input", "image", "img", "rgb", "photo")
_FEWEST_SAMPLES = 2


def strays(source: object, images: Sequence[str], read: Read, as_is: bool) -> dict[str, str]:
    """Return what each stray is, by name. With `as_is`, only ganforge's pictures that say what they are."""
    heads = {name: _content(name, read, _HEAD_BYTES) for name in images}
    found = dict.fromkeys(_own_pictures(source, heads, read, as_is), "ganforge's own output")
    finders: dict[str, Callable[[list[str]], list[str]]] = {
        "CycleGAN's results": lambda names: _results(source, names),
        "masks or the like": _annotations,
        "further images of a sample": lambda names: _further_fields(source, names),
        "grids of smaller images": lambda names: _grids(source, names, heads, read),
    }
    for reason, find in () if as_is else finders.items():
        found |= dict.fromkeys(find([name for name in images if name not in found]), reason)
    return found


def _own_pictures(source: object, heads: dict[str, bytes], read: Read, as_is: bool) -> list[str]:
    """Return ganforge's grids and animations, and its single images unless there are no others."""
    sheets, singles = list[str](), list[str]()
    for name, head in heads.items():
        if _OWN_PNG in head:
            if f"tEXtTitle\0{GRID}".encode() in head:
                sheets.append(name)
            # A stored run may have trained on pictures that name no model.
            elif _OWN_SOURCE in head or not as_is:
                singles.append(name)
        elif head.startswith(b"GIF") or (head.startswith(b"RIFF") and b"ANIM" in head):
            sheets += [name] * (mark("sample").encode() in _content(name, read))
    if not (others := heads.keys() - {*sheets, *singles}):
        return sheets
    folders = {name.rpartition("/")[0] for name in singles}
    if len(singles) > len(others) and all(name.rpartition("/")[0] in folders for name in others):
        raise UserError(
            f"{source} holds {len(singles):,} images that ganforge drew, and {len(others):,} others, "
            f"such as {min(others)!r}. Move one kind out, or name the other with a pattern."
        )
    return sheets + singles


def _results(source: object, images: Sequence[str]) -> list[str]:
    """Return the inputs, translations and reconstructions that CycleGAN and pix2pix save side by side."""
    named = [match for name in images if (match := _RESULT.fullmatch(name))]
    uses = Counter(match[1] for match in named)
    found = [match for match in named if match[3] or uses[match[1]] > 1]
    roles = {match[2] for match in found}
    if "fake" not in roles or (len(roles) == 1 and len(found) == len(images)):
        return []
    if 2 * len(found) > len(images):
        endings = sorted({f"'*{match[0].removeprefix(match[1])}'" for match in found})
        raise UserError(
            f"{source} mixes real and generated images, as CycleGAN's results do. Name one kind, with a "
            f"pattern that ends in {' or '.join(endings)}. {READ_AS_IS}"
        )
    return [match[0] for match in found]


def _annotations(images: Sequence[str]) -> list[str]:
    """Return the likes of 7_mask.png beside 7.jpg, and of masks/7.png beside images/7.jpg.

    Their names differ from an image's only in saying more often that they are annotations.
    """
    if not any(map(_ANNOTATION_WORD.search, images)):
        return []
    alike = defaultdict[object, dict[str, int]](dict)
    for name in images:
        rest, count = _ANNOTATION_WORD.subn(" ", posixpath.splitext(name)[0])
        alike[tuple(_PLAIN_WORD.sub(" ", rest).lower().split())][name] = count
    groups = [names for key, names in alike.items() if key]
    found = [name for names in groups for name in names if names[name] > min(names.values())]
    # mask_7.jpg may well be a photograph of a mask, unless most images have such a partner.
    if 2 * len(found) <= len(alike):
        found = [name for name in found if not _ANNOTATION_WORD.match(posixpath.basename(name))]
    return [name for name in found if not _PHOTO_OF_A_CLASS.search(name)]


def _further_fields(source: object, images: Sequence[str]) -> list[str]:
    """Return all but the main image of WebDataset's samples. cat.1.jpg and cat.2.jpg are no such sample."""
    samples = defaultdict[str, dict[str, str]](dict)
    for name in images:
        samples[key := sample_key(name)][name[len(key) + 1 :].lower()] = name
    several = [sample for sample in samples.values() if len(sample) > 1]
    uses = Counter(field for sample in several for field in sample)
    fields = [field for field, count in uses.items() if 2 * count > len(samples) >= _FEWEST_SAMPLES]
    if len(fields) < 2 or not all(re.fullmatch(r"([a-z]\w*\.)*[a-z]\w*", field) for field in fields):
        return []
    roles = {field: field.rpartition(".")[0] for field in fields}
    main = [field for field in fields if roles[field] in _MAIN_FIELDS]
    if len(main := main or [f for f in fields if not re.fullmatch(_ANNOTATION, roles[f])]) != 1:
        raise UserError(
            f"Each sample in {source} has several images: {', '.join(sorted(fields))}. Name one kind of "
            f"the unpacked files with a pattern, such as '*.{min(fields)}'. {READ_AS_IS}"
        )
    return [name for sample in samples.values() for f, name in sample.items() if f in roles and f != main[0]]


def _grids(source: object, images: Sequence[str], heads: dict[str, bytes], read: Read) -> list[str]:
    """Return the sample grids. One file is tried of each size, and one of each size and pattern of name."""

    @functools.cache
    def is_grid(name: str) -> bool:
        with contextlib.suppress(BadImage), as_bad_image(), quietly():
            return looks_like_grid(open_bytes(read(name, None)))
        return False

    def unlikeliness(kind: list[str]) -> tuple[bool, bool, int]:
        width, height = sizes[kind[0]]
        folds = any(math.gcd(width - gutter, height - gutter) >= SMALLEST_TILE for gutter in (0, *GUTTERS))
        return not _GRID_NAME.search(kind[0]), not folds, len(kind)

    sizes = {n: _size(heads[n]) for n in images if not (_OWN_PNG in heads[n] and _OWN_SOURCE in heads[n])}
    by_size, by_name = defaultdict[object, list[str]](list), defaultdict[object, list[str]](list)
    for name, size in sizes.items():
        by_size[size].append(name)
        by_name[size, re.sub(r"\d+", "", name)].append(name)
    kinds = [kind for by in (by_size, by_name) for kind in nsmallest(_MOST_KINDS, by.values(), unlikeliness)]
    found = sorted({name for kind in kinds if is_grid(kind[0]) for name in kind if is_grid(name)})
    if 2 * len(found) > len(images):
        raise UserError(
            f"Most images in {source} look like grids of smaller ones, such as {found[0]!r}. "
            f"Move those out, or save every image to a file of its own. {READ_AS_IS}"
        )
    return found


def _size(head: bytes) -> tuple[int, ...]:
    """Return the two sides of a PNG or JPEG, or zeros if its first bytes do not give them."""
    match = _SIZE.match(head)
    return tuple(int.from_bytes(side) for side in match.groups() if side) if match else (0, 0)


def _content(name: str, read: Read, most: int | None = None) -> bytes:
    with contextlib.suppress(BadImage), as_bad_image():
        return read(name, most)
    return b""
