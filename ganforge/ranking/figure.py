"""Plots of score against compute, as PDF or SVG: a line for each row, and a band over its seeds."""

import io
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ganforge.errors import UserError
from ganforge.ranking.cells import COMPUTE, count, visible
from ganforge.ranking.sharing import shareable
from ganforge.ranking.table import Row, Table

_MOST_TABLES, _MOST_ROWS = 6, 20
_AXES = {"FLOPs": "training FLOPs", "time": "training seconds", "images": "training images"}
_MARKERS = "os"
# Names stay text: no `$` opens a formula, and the file's text can be searched and edited.
_STYLE = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "pdf.fonttype": 42}


class Band(NamedTuple):
    """Holds a row's scores along its training: their mean over seeds, and the lowest and highest seed's."""

    compute: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def band(row: Row, metric: str, attribute: str) -> Band | None:
    """Join the seeds' validation curves at equal shares of their runs. Without curves it is one point."""
    runs = [run for run in row.runs if getattr(run, attribute) and metric in run.scores]
    if not runs:
        return None
    curves = [np.array([(1, run.scores[metric])]) for run in runs]
    if metric in ("fid", "bleu") and all(run.curve and run.curve[-1][0] for run in runs):
        curves = [np.array(run.curve) / (run.curve[-1][0], 1) for run in runs]
    # No seed's curve is stretched back to before its first validation.
    shares = max(curves, key=lambda curve: curve[0, 0])[:, 0]
    scores = np.array([np.interp(shares, *curve.T) for curve in curves])
    compute = shares * np.mean([getattr(run, attribute) for run in runs])
    return Band(compute, scores.mean(0), scores.min(0), scores.max(0))


def to_figure(tables: Sequence[Table], file_format: str) -> bytes:
    content = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(shareable(tables)).savefig(content, format=file_format)
    return content.getvalue()


def draw(tables: Sequence[Table]) -> Figure:
    """Give each table a strip, with a panel for each measure of compute that its rows have."""
    strips = [
        (table, measures)
        for table in tables
        if (
            measures := [
                measure
                for measure in COMPUTE
                if measure.heading in _AXES and any(row.cost(measure.attribute) for row in table.rows)
            ]
        )
    ][:_MOST_TABLES]
    if not strips:
        raise UserError(
            "None of these results says how long it trained, so there is no score against compute to plot. "
            "End --out with .html, .md, .tex, .csv or .json."
        )
    figure = Figure(figsize=(11, 3.6 * len(strips)), layout="constrained")
    # A design keeps its look under each judge.
    looks: dict[str, int] = {}
    for part, (table, measures) in zip(
        figure.subfigures(len(strips), squeeze=False).flat, strips, strict=True
    ):
        rows, metric = table.rows[:_MOST_ROWS], table.metrics[0]
        styles = [_style(looks.setdefault(row.design, len(looks))) for row in rows]
        panels = part.subplots(1, len(measures), sharey=True, squeeze=False)[0]
        for axes, measure in zip(panels, measures, strict=True):
            for row, style in zip(rows, styles, strict=True):
                if found := band(row, metric, measure.attribute):
                    _plot(axes, found, style)
            axes.set_xlabel(_AXES[measure.heading])
        handles, names = [Line2D([], [], **style) for style in styles], list(map(_name, rows))
        for floor in (each for each in table.unranked if metric in each.scores):
            lines = [axes.axhline(floor.scores[metric], color="grey", linestyle="--") for axes in panels]
            handles, names = [*handles, lines[0]], [*names, _short(floor.name)]
        for axes in panels:
            _dress(axes)
        panels[0].set_ylabel(visible(table.protocol.counted(metric)))
        part.suptitle(f"{visible(table.title)}: mean, and range over seeds", fontsize="medium")
        legend = panels[-1].legend(
            handles,
            ["name"] * len(names),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize="small",
        )
        # A legend would drop a name that begins with an underscore.
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(name)
    return figure


def _name(row: Row) -> str:
    return _short(row.name) + (f"\n({row.disqualified})" if row.disqualified else "")


def _short(name: str) -> str:
    name = visible(name)
    return name if len(name) <= 40 else f"{name[:39]}…"


def _style(number: int) -> dict:
    return {"color": f"C{number % 10}", "marker": _MARKERS[number // 10 % 2], "markersize": 3.5}


def _plot(axes: Axes, found: Band, style: dict) -> None:
    axes.plot(found.compute, found.mean, **style)
    if len(found.compute) > 1:
        axes.fill_between(found.compute, found.low, found.high, color=style["color"], alpha=0.15, linewidth=0)
    else:
        axes.vlines(found.compute, found.low, found.high, color=style["color"], alpha=0.4, linewidth=4)


def _dress(axes: Axes) -> None:
    """Make an axis logarithmic where it spans over tenfold, and write its numbers as the tables do."""
    limits = axes.dataLim
    for axis, (low, high), rescale in (
        (axes.xaxis, limits.intervalx, axes.set_xscale),
        (axes.yaxis, limits.intervaly, axes.set_yscale),
    ):
        if 0 < 10 * low < high:
            rescale("log")
            axis.set_major_locator(LogLocator(subs=(1, 3) if high < 1000 * low else (1,)))
            axis.set_minor_formatter(NullFormatter())
        elif axis is axes.xaxis:
            # From zero, nearly equal amounts of compute also look so.
            axes.set_xlim(0, 1.05 * high)
            axes.locator_params("x", nbins=5)
        if high >= 1000 or 0 < 10 * low < high:
            axis.set_major_formatter(FuncFormatter(lambda value, _: count(value)))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
