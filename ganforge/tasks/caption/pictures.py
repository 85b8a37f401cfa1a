"""Captioned images and loss curves, as uint8 3×H×W pictures."""

import math
import textwrap
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch import Tensor

_COLUMNS = 4
_MOST_POINTS = 200


def captioned(images: np.ndarray, captions: Sequence[str]) -> Tensor:
    """uint8 N×C×H×W images, each above its caption."""
    rows = math.ceil(len(images) / _COLUMNS)
    figure = Figure(figsize=(1.9 * _COLUMNS, 2.3 * rows), dpi=100)
    for place, (image, caption) in enumerate(zip(images, captions, strict=True)):
        row, column = divmod(place, _COLUMNS)
        axes = figure.add_axes(
            ((column + 0.05) / _COLUMNS, 1 - (row + 0.72) / rows, 0.9 / _COLUMNS, 0.7 / rows)
        )
        axes.imshow(np.broadcast_to(image, (3, *image.shape[1:])).transpose(1, 2, 0))
        axes.set_axis_off()
        text = textwrap.fill(caption, 27, max_lines=4, placeholder=" …")
        axes.text(0.5, -0.03, text, transform=axes.transAxes, ha="center", va="top", size=8, parse_math=False)
    return _pixels(figure)


def curves(history: Tensor, titles: Sequence[str]) -> Tensor:
    """A panel for each row of `history`, which has a column for each step and NaN where there is no value."""
    figure = Figure(figsize=(3.2 * len(titles), 2.8), dpi=100)
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.18, wspace=0.25)
    for axes, title, values in zip(
        figure.subplots(1, len(titles)), titles, history.cpu().numpy(), strict=True
    ):
        steps = np.flatnonzero(np.isfinite(values))
        groups = np.array_split(steps, min(len(steps), _MOST_POINTS)) if len(steps) else []
        axes.plot([group.mean() + 1 for group in groups], [values[group].mean() for group in groups])
        axes.set(title=title, xlabel="step", xlim=(0, len(values)))
    return _pixels(figure)


def _pixels(figure: Figure) -> Tensor:
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas.draw()
    return torch.from_numpy(np.array(canvas.buffer_rgba())[..., :3]).permute(2, 0, 1)
