"""Draws 2,235 Korean syllables, white on black, as images that are unlike photographs.

    python -m benchmarks.hangul NanumGothic.ttf hangul.npy

The font is Naver's, under the SIL Open Font License. Debian has it in the package `fonts-nanum`.
"""

import argparse

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_SIDE = 32
# Every fifth of Unicode's Hangul syllables.
_CODE_POINTS = range(0xAC00, 0xD7A4, 5)


def _drawn(character: str, font: ImageFont.FreeTypeFont) -> np.ndarray:
    image = Image.new("L", (_SIDE, _SIDE))
    ImageDraw.Draw(image).text((_SIDE / 2, _SIDE / 2), character, font=font, fill=255, anchor="mm")
    return np.array(image)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("font")
    parser.add_argument("out")
    flags = parser.parse_args()
    font = ImageFont.truetype(flags.font, _SIDE - 2)
    np.save(flags.out, np.stack([_drawn(chr(point), font) for point in _CODE_POINTS]))


if __name__ == "__main__":
    main()
