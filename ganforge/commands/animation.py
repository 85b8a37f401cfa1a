"""Writes frames as an animation that repeats."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from ganforge.errors import UserError, import_extra
from ganforge.files import atomic_write
from ganforge.marks import mark

ANIMATIONS = (".gif", ".webp", ".mp4")
_FRAMES_A_SECOND = 25
# Pillow holds every frame until it has the last.
_MOST_PIXELS_HELD = 2**29
_SMALLEST_VIDEO_SIDE = 256
_MARK = mark("sample")
_XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="{}"/>'


def write_animation(frames: Iterator[Tensor], count: int, path: Path, background: str) -> None:
    """Write `count` uint8 C×H×W frames in the format that the path's extension names.

    Only WebP can hold soft edges, so the others show RGBA frames over the `background`.
    """
    kind = path.suffix.lower()
    pictures = (_over(each, background) if kind != ".webp" else each for each in map(to_pil_image, frames))
    first = next(pictures)
    if kind != ".mp4" and count * first.width * first.height > _MOST_PIXELS_HELD:
        raise UserError(
            f"{count:,} frames of {first.width}×{first.height} are too many for a {kind}. "
            "Write an .mp4, or lower --interpolate."
        )
    with atomic_write(path) as file:
        if kind == ".mp4":
            _write_video(first, pictures, file)
        else:
            options = {"duration": 1000 // _FRAMES_A_SECOND, "loop": 0, "lossless": True}
            note = {"comment": _MARK} if kind == ".gif" else {"xmp": _XMP.format(_MARK).encode()}
            first.save(file, kind[1:], save_all=True, append_images=pictures, **options, **note)


def _over(picture: Image.Image, background: str) -> Image.Image:
    if picture.mode != "RGBA":
        return picture
    return Image.alpha_composite(Image.new("RGBA", picture.size, background), picture).convert("RGB")


def _write_video(first: Image.Image, others: Iterator[Image.Image], file: BinaryIO) -> None:
    av = import_extra("av", "video", "Writing an .mp4")
    # The H.264 that every player takes has even sides and half the colour resolution, which would smear
    # small images. So each pixel becomes a square.
    scale = math.ceil(_SMALLEST_VIDEO_SIDE / min(first.size))
    if (scale * first.width) % 2 or (scale * first.height) % 2:
        scale += 1
    size = (scale * first.width, scale * first.height)
    with av.open(file, "w", format="mp4") as video:
        video.metadata["comment"] = _MARK
        stream = video.add_stream("libx264", _FRAMES_A_SECOND, options={"crf": "16"})
        (stream.width, stream.height), stream.pix_fmt = size, "yuv420p"
        for picture in itertools.chain([first], others):
            enlarged = picture.resize(size, Image.Resampling.NEAREST)
            video.mux(stream.encode(av.VideoFrame.from_image(enlarged)))
        video.mux(stream.encode())
