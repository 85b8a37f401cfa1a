"""Chart geometry. The page's template turns it into inline SVG, which its style sheet colours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ganforge.ranking.cells import count

WIDTH, HEIGHT = 440, 280
LEFT, RIGHT, TOP, BOTTOM = 64, WIDTH - 14, 10, HEIGHT - 42


@dataclass(frozen=True)
class Dot:
    """Marks one point of a chart.

    `style` is a CSS class, `tip` shows on hover, and `spread` is half the length of an error bar.
    """

    x: float
    y: float
    style: str
    tip: str
    label: str = ""
    spread: float = 0


@dataclass(frozen=True)
class Line:
    points: Sequence[tuple[float, float]]
    style: str
    tip: str = ""


class Axis:
    """Maps values to pixels, logarithmically where they are positive and span a wide range."""

    def __init__(self, values: Sequence[float], start: float, end: float, may_be_log: bool = True) -> None:
        low, high = min(values), max(values)
        self.is_log = may_be_log and low > 0 and high > 10 * low
        low, high = self._warp(low), self._warp(high)
        margin = max(0.07 * (high - low), 1e-6 * abs(high)) if high > low else 0.1 * abs(high)
        margin = max(margin, 1e-9) if margin else 1
        self._low, self._high, self._start, self._end = low - margin, high + margin, start, end

    def __call__(self, value: float) -> float:
        share = (self._warp(value) - self._low) / (self._high - self._low)
        return round(self._start + share * (self._end - self._start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """The position and text of a handful of round values."""
        if self.is_log:
            powers = range(math.floor(self._low), math.ceil(self._high) + 1)
            multiples = (1, 2, 5) if self._high - self._low < 2.5 else (1,)
            values = [m * 10.0**power for power in powers[:: len(powers) // 8 + 1] for m in multiples]
        else:
            rough = (self._high - self._low) / 6
            step = next(s for m in (1, 2, 5, 10) if (s := m * 10.0 ** math.floor(math.log10(rough))) >= rough)
            values = [i * step for i in range(math.floor(self._low / step), math.ceil(self._high / step) + 1)]
        inside = [value for value in values if self._low <= self._warp(value) <= self._high]
        texts = [count(value) for value in inside]
        if len(set(texts)) < len(texts):
            texts = [f"{value:.7g}" for value in inside]
        return list(zip(map(self, inside), texts, strict=True))

    def _warp(self, value: float) -> float:
        return math.log10(value) if self.is_log else value


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    dots: Sequence[Dot] = ()
    lines: Sequence[Line] = ()
    # (CSS class, text)
    legend: Sequence[tuple[str, str]] = ()
    log_x: bool = False

    def __bool__(self) -> bool:
        return bool(self._points())

    def axes(self) -> tuple[Axis, Axis]:
        xs, ys = zip(*self._points(), strict=True)
        return Axis(xs, LEFT, RIGHT, self.log_x), Axis(ys, BOTTOM, TOP)

    def _points(self) -> list[tuple[float, float]]:
        bar_ends = [(dot.x, dot.y + side * dot.spread) for dot in self.dots for side in (-1, 1)]
        return bar_ends + [point for line in self.lines for point in line.points]


def front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """From left to right, the points that no other matches or beats in both coordinates."""
    kept: list[tuple[float, float]] = []
    for point in sorted(points):
        if not kept or point[1] < kept[-1][1]:
            kept.append(point)
    return kept


def stairs(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """A path through `points` that holds each level until the next one."""
    path = list(points[:1])
    for x, y in points[1:]:
        path += [(x, path[-1][1]), (x, y)]
    return path
