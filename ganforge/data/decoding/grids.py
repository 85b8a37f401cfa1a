"""Recognises a sheet of many small images, such as the sample grids that training scripts save."""

import numpy as np
from PIL import Image

SMALLEST_TILE, _MOST_TILES = 16, 64
GUTTERS = (1, 2, 4)
# How much sharper than the strongest ordinary edges every seam between two tiles must be.
_SEAM_CONTRAST = 1.5
# How much plainer than the tiles' middles every gutter must be. JPEG leaves none quite plain.
_GUTTER_CONTRAST = 3
# Tiles are alike if they differ by less than this share of the picture's own contrast.
_ALIKE = 0.3


def looks_like_grid(image: Image.Image) -> bool:
    if min(image.size) < 2 * SMALLEST_TILE:
        return False
    gray = np.asarray(image.convert("L"), np.int16)
    columns = _tiles_across(gray)
    if columns < 2 or (rows := _tiles_across(gray.T)) < 2 or columns * rows < 6:
        return False
    return not (_repeats(gray, columns) and _repeats(gray.T, rows))


def _tiles_across(gray: np.ndarray) -> int:
    """Count the tiles from left to right, by plain gutters or sharp seams at even distances."""
    width = gray.shape[1]
    spread = gray.std(axis=0, dtype=np.float32)
    edges = np.abs(np.diff(gray, axis=1)).mean(axis=0)
    for count in range(min(width // SMALLEST_TILE, _MOST_TILES), 1, -1):
        for gutter in GUTTERS:
            pitch, rest = divmod(width - gutter, count)
            if not rest and _GUTTER_CONTRAST * spread[::pitch].max() + 1 < spread[pitch // 2 :: pitch].min():
                return count
        pitch, rest = divmod(width, count)
        if not rest and count > 2:
            seams = np.s_[pitch - 1 :: pitch]
            # JPEG's blocks have seams in the tiles' middles too.
            ordinary = max(np.quantile(np.delete(edges, seams), 0.9), edges[pitch // 2 - 1 :: pitch].mean())
            # Enlarged pixel art has seams with nothing between them.
            if 0 < _SEAM_CONTRAST * ordinary < edges[seams].min():
                return count
    return 1


def _repeats(gray: np.ndarray, count: int) -> bool:
    """Whether every second tile is much the same, as in a tiled wall or a chessboard."""
    step = gray.shape[1] // count * (2 if count > 2 else 1)
    return bool(np.abs(gray[:, step:] - gray[:, :-step]).mean() < _ALIKE * np.abs(gray - gray.mean()).mean())
