"""Captions joined to their images, and divided between training and validation."""

import dataclasses
import math
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from ganforge.console import log
from ganforge.data.images import ImageSet
from ganforge.data.labels.matching import Matcher
from ganforge.data.names import printable, some_of
from ganforge.errors import UserError
from ganforge.files import digest, expanded
from ganforge.tasks.caption.descriptor import CaptionDataSettings
from ganforge.tasks.caption.formats import Caption, read_captions
from ganforge.tasks.caption.vocabulary import normalize

# Each image's normalised captions, by its row in the image set.
Captioned = dict[int, list[str]]
# A file's name and content.
CaptionFile = tuple[str, list[Caption]]


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Divides the captioned images between training and validation.

    `held_out` shares no image with `train`, and may be empty. Both are in a fixed, shuffled order.
    """

    train: Captioned
    held_out: Captioned


def image_names(images: ImageSet) -> Sequence[str]:
    """Return each image's name. An array's images are named by their rows, from 0."""
    return images.files or [str(row) for row in range(len(images))]


def read_files(settings: CaptionDataSettings) -> list[CaptionFile]:
    """Read `--captions`, then any `--val_captions`, so that a mistake shows before an image is decoded."""
    if not settings.captions:
        raise UserError("--task caption needs --captions: COCO or Karpathy JSON, Flickr tokens, or CSV.")
    sources = filter(None, (settings.captions, settings.val_captions))
    return [(source, read_captions(expanded(source))) for source in sources]


def load_corpus(
    files: Sequence[CaptionFile], names: Sequence[str], val_share: float, skip_missing: bool = False
) -> Corpus:
    """Join captions to their images, and hold some out.

    Validation images are a second file's, else the first file's val split, else a share of the rest.
    """
    splits, *others = (_match(*file, names, skip_missing) for file in files)
    train, held_out = splits["train"], splits["val"]
    for other in others:
        held_out = other["val"] or other["train"] or other["test"]

    def shuffled(captioned: Captioned) -> Captioned:
        # By name and not by seed, so that every run on this data is scored on the same images.
        rows = sorted(captioned, key=lambda row: digest(_parts(names[row])[-1]))
        return {row: sorted(captioned[row]) for row in rows}

    if not held_out:
        held_out = dict(list(shuffled(train).items())[: math.ceil(val_share * len(train))])
    elif shared := [names[row] for row in held_out if row in train]:
        log.warning(f"Not training on images that are also for validation: {some_of(shared)}.")
    train = {row: captions for row, captions in train.items() if row not in held_out}
    if len(train) < 2:
        raise UserError(
            f"Training needs at least 2 captioned images, and {files[0][0]} leaves {len(train)} beside "
            f"the {len(held_out):,} held out. Add images, or hold out fewer (--val_share, --val_captions)."
        )
    return Corpus(shuffled(train), shuffled(held_out))


def _match(
    source: str, captions: list[Caption], names: Sequence[str], skip_missing: bool
) -> dict[str, Captioned]:
    """One file's captions by split. Those that cannot be used are reported."""
    rows = _rows_of(source, [caption.image for caption in captions], names)
    if all(row is None for row in rows.values()):
        raise UserError(
            f"None of the images that {source} names ({some_of(list(rows))}) is in --data_path, "
            f"which holds {some_of(names)}."
        )
    # Nothing reads the test split of a file that has others.
    used = [caption for caption in captions if caption.split != "test"] or captions
    missing = list(dict.fromkeys(caption.image for caption in used if rows[caption.image] is None))
    if missing and not skip_missing:
        raise UserError(
            f"{source} has captions for {len(missing):,} images that are not in --data_path: "
            f"{some_of(missing)}. Add them, or pass --skip_bad_images to go on without those captions."
        )
    splits: dict[str, Captioned] = defaultdict(dict)
    left_out: dict[str, list[str]] = defaultdict(list)
    for caption in captions:
        if (row := rows[caption.image]) is None:
            left_out["have no image in --data_path"].append(caption.image or "(no name)")
        elif text := normalize(caption.text):
            splits[caption.split].setdefault(row, []).append(text)
        else:
            left_out["have no words"].append(caption.image)
    for reason, images in left_out.items():
        log.warning(
            f"{len(images):,} of the {len(captions):,} captions in {source} {reason}, and are left out: "
            f"{some_of(list(dict.fromkeys(images)))}."
        )
    return splits


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/")).parts or ("",)


def _same_ending(first: Sequence[str], second: Sequence[str]) -> bool:
    return all(a.lower() == b.lower() for a, b in zip(first[::-1], second[::-1], strict=False))


def _rows_of(source: str, wanted: Sequence[str], names: Sequence[str]) -> dict[str, int | None]:
    """Find the image that each name means, as for a table of labels. One that fits no image gets None."""
    images = Matcher(names)
    rows: dict[str, int | None] = dict.fromkeys(wanted)
    claimed: dict[int, str] = {}
    for name in rows:
        found, _ = images.find(name)
        if len(found) > 1:
            raise UserError(
                f"{source} names {printable(name)}, which could be any of "
                f"{some_of([names[row] for row in found])}. Write its path from --data_path."
            )
        if not found:
            continue
        rows[name], rival = found[0], claimed.setdefault(found[0], name)
        if not _same_ending(_parts(name)[:-1], _parts(rival)[:-1]):
            raise UserError(
                f"{source} names {some_of([rival, name])}, and --data_path has one image for both. "
                "Set --data_path to the folder that those paths start from."
            )
    return rows
