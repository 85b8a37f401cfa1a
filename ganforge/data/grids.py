"""Recognises a sheet of many small images, such as the sample grids that training scripts save."""

import numpy as np
from PIL import Image

_SMALLEST_TILE, _MOST_TILES = 16, 64
_GUTTERS = (1, 2, 4)
# How much sharper than the strongest ordinary edges every seam between two tiles must be.
_SEAM_CONTRAST = 1.5


def looks_like_grid(image: Image.Image) -> bool:
    if min(image.size) < 2 * _SMALLEST_TILE:
        return False
    gray = np.asarray(image.convert("L"), np.int16)
    columns = _tiles_across(gray)
    return columns > 1 and (rows := _tiles_across(gray.T)) > 1 and columns * rows >= 6


def _tiles_across(gray: np.ndarray) -> int:
    """Count the tiles from left to right, by plain gutters or sharp seams at even distances."""
    width = gray.shape[1]
    plain = np.ptp(gray, axis=0) <= 2
    edges = np.abs(np.diff(gray, axis=1)).mean(axis=0)
    for count in range(min(width // _SMALLEST_TILE, _MOST_TILES), 1, -1):
        for gutter in _GUTTERS:
            pitch, rest = divmod(width - gutter, count)
            if not rest and plain[::pitch].all() and not plain[pitch // 2 :: pitch].any():
                return count
        pitch, rest = divmod(width, count)
        if not rest and count > 2:
            seams = np.s_[pitch - 1 :: pitch]
            # Enlarged pixel art has seams too, with nothing between them.
            if 0 < _SEAM_CONTRAST * np.quantile(np.delete(edges, seams), 0.9) < edges[seams].min():
                return count
    return 1
