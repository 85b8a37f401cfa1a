"""Lays a network out as boxes and arrows, flowing from top to bottom."""

import textwrap
from argparse import Namespace
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ganforge.size import Size

WIDTH = 400
# A diagram shows at most this many of a repeated block.
MOST_REPEATS = 12
_MIDDLE = WIDTH / 2
_GAP, _LINE_HEIGHT, _PADDING = 13, 14, 6
_COLUMN_WIDTH = 76


@dataclass(frozen=True)
class Box:
    """Places one box of a diagram.

    `x` is its centre and `y` its top. The first line is its title, and `style` its CSS class.
    """

    x: float
    y: float
    width: float
    lines: tuple[str, ...]
    style: str

    @property
    def height(self) -> float:
        return len(self.lines) * _LINE_HEIGHT + 2 * _PADDING

    @property
    def bottom(self) -> float:
        return self.y + self.height


class Diagram:
    """Builds a network's diagram from top to bottom.

    Boxes are added a row at a time. `arrows` holds each arrow's SVG path and CSS class.
    """

    def __init__(self, title: str) -> None:
        self.title = title
        self.boxes: list[Box] = []
        self.arrows: list[tuple[str, str]] = []

    @property
    def height(self) -> float:
        return max((box.bottom for box in self.boxes), default=0) + 2

    def then(self, *lines: str, style: str = "op") -> Box:
        """A wide box in a row of its own, fed by the box before it. A sum is a small one."""
        width = 26 if style == "sum" else 290
        return self._add(Box(_MIDDLE, self._next_row(), width, lines, style), self.boxes[-1:])

    def row(self, *ops: tuple[float, str | None, Box | None]) -> list[Box | None]:
        """Small boxes side by side, from (columns right of the middle, text, input). No text, no box."""
        top = self._next_row()
        return [
            self._add(Box(_MIDDLE + column * _COLUMN_WIDTH, top, 72, (text,), "small"), [source])
            if text and source
            else None
            for column, text, source in ops
        ]

    def sums(self, *sums: tuple[float, list[Box | None]]) -> list[Box | None]:
        """Plus signs side by side, from (columns right of the middle, inputs). No input, no sign."""
        top = self._next_row()
        return [
            self._add(Box(_MIDDLE + column * _COLUMN_WIDTH, top, 26, ("+",), "sum"), inputs)
            if any(inputs)
            else None
            for column, inputs in sums
        ]

    def bypass(self, source: Box, target: Box, lane: int, style: str) -> None:
        """An arrow around the boxes between: on the right for lanes from 1, on the left from -1."""
        side = 1 if lane > 0 else -1
        x = _MIDDLE + side * 156 + lane * 13
        # It leaves below the middle and arrives above it, so that one box can do both.
        start, end = source.y + source.height / 2 + 3, target.y + target.height / 2 - 3
        self.arrows.append(
            (
                f"M{source.x + side * source.width / 2} {start} H{x - side * 8} Q{x} {start} {x} {start + 8} "
                f"V{end - 8} Q{x} {end} {x - side * 8} {end} H{target.x + side * target.width / 2}",
                style,
            )
        )

    def _next_row(self) -> float:
        return self.height + _GAP if self.boxes else 2

    def _add(self, box: Box, inputs: Iterable[Box | None]) -> Box:
        self.arrows += [(_path(source, box), "") for source in inputs if source]
        self.boxes.append(box)
        return box


def settings_box(role: str, model: str, settings: Mapping[str, Any]) -> Diagram:
    """Return one box that lists the settings, for a network with no drawing of its own."""
    options = settings.get("model_options")
    flat = {**options, **settings, "model_options": None} if isinstance(options, dict) else settings
    listed = [f"{key} {value}" for key, value in flat.items() if value not in (None, model)]
    diagram = Diagram(f"{role}: {model}")
    diagram.then(*(line for text in (model, *listed[:24]) for line in textwrap.wrap(text, 42, max_lines=3)))
    return diagram


def latent_box(
    diagram: Diagram, args: Namespace, size: Size, note: str = "", width: int | None = None
) -> Box:
    shape = f"{args.latent_dim} → {size}×{width or args.gf_dim}"
    return diagram.then("latent, linear", shape + note, style="end")


def _path(source: Box, target: Box) -> str:
    """Return the SVG path of an arrow between two boxes.

    An arrow keeps to the outer of its two columns, which leaves the middle to the boxes between.
    """
    if target.style == "sum" and source.x != target.x:
        side, y = (1 if source.x > target.x else -1), target.y + target.height / 2
        return (
            f"M{source.x} {source.bottom} V{y - 8} Q{source.x} {y} {source.x - side * 8} {y} "
            f"H{target.x + side * target.width / 2}"
        )
    if abs(target.x - source.x) < source.width / 2:
        return f"M{target.x} {source.bottom} V{target.y}"
    side, y = (1 if target.x > source.x else -1), source.y + source.height / 2
    edge = source.x + side * source.width / 2
    bend = min(8, abs(target.x - edge))
    return f"M{edge} {y} H{target.x - side * bend} Q{target.x} {y} {target.x} {y + 8} V{target.y}"
