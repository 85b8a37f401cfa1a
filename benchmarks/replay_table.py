"""A table of trained points, and what can be computed from it without replaying a search."""

import csv
import dataclasses
import io
import itertools
import math
from pathlib import Path

import numpy as np
from scipy.special import comb
from scipy.stats import rankdata, spearmanr

from ganforge.errors import UserError
from ganforge.files import read_text

_REQUIRED = ("point", "seed", "step", "score")
_COSTS = ("train_seconds", "score_seconds")


@dataclasses.dataclass(frozen=True)
class Table:
    """Arrays are points×seeds×steps. `train` is the cost so far, and `scoring` that rung's alone."""

    points: list[dict[str, str]]
    steps: list[int]
    scores: np.ndarray
    train: np.ndarray
    scoring: np.ndarray

    @property
    def choices(self) -> dict[str, list[str]]:
        return {name: sorted({point[name] for point in self.points}) for name in self.points[0]}

    @property
    def directions(self) -> list[tuple[int, int]]:
        """Each pair of the seed that a search sees and the seed that judges it."""
        return list(itertools.permutations(range(self.scores.shape[1]), 2))

    def judged(self, seed: int) -> np.ndarray:
        """Final scores. A run that diverged counts as the worst one that did not."""
        final = self.scores[:, seed, -1]
        return np.where(np.isfinite(final), final, final[np.isfinite(final)].max())

    def percentiles(self, seed: int) -> np.ndarray:
        return 100 * (rankdata(self.judged(seed)) - 1) / (len(self.points) - 1)

    def rows(self, kept: np.ndarray) -> "Table":
        arrays = (self.scores[kept], self.train[kept], self.scoring[kept])
        return Table([self.points[index] for index in kept], self.steps, *arrays)

    def halves(self) -> list["Table"]:
        """Split on the first two-way choice, so that each half is itself fully enumerated."""
        name, options = min(
            ((n, c) for n, c in self.choices.items() if len(c) > 1), key=lambda item: len(item[1])
        )
        first = np.array([point[name] in options[: len(options) // 2] for point in self.points])
        return [self.rows(np.flatnonzero(side)) for side in (first, ~first)]

    def correlations(self) -> dict[str, object]:
        seeds = range(self.scores.shape[1])
        by_step = {
            str(step): _mean_spearman([(self.scores[:, s, rung], self.scores[:, s, -1]) for s in seeds])
            for rung, step in enumerate(self.steps[:-1])
        }
        between = _mean_spearman([(self.judged(a), self.judged(b)) for a, b in self.directions])
        return {"rung_correlation": by_step, "seed_correlation": between}

    def random_search(self) -> tuple[np.ndarray, np.ndarray]:
        """Cost and mean pick of random search that trains k distinct points in full, for each k.

        The point of rank r on the seen seed is picked when it is drawn and no better one is, which
        happens in C(n - r, k - 1) of the C(n, k) draws. So this curve has no sampling noise.
        """
        count = len(self.points)
        drawn = np.arange(1, count + 1)
        chances = comb(count - drawn[None, :], drawn[:, None] - 1) / comb(count, drawn)[:, None]
        picks = [self.judged(judge)[np.argsort(self.scores[:, seen, -1])] for seen, judge in self.directions]
        return drawn * (self.train[:, :, -1] + self.scoring[:, :, -1]).mean(), chances @ np.mean(picks, 0)

    def cost_to_match(self, quality: float) -> tuple[float, bool]:
        """What random search spends to reach this mean pick, and whether that is only a lower bound."""
        costs, picks = self.random_search()
        reached = np.flatnonzero(picks <= quality + 1e-9)
        if len(reached) == 0:
            return float(costs[-1]), True
        if (k := reached[0]) == 0:
            return float(costs[0]), False
        return float(np.interp(quality, picks[[k, k - 1]], costs[[k, k - 1]])), False


def _mean_spearman(pairs: list[tuple[np.ndarray, np.ndarray]]) -> float | None:
    defined = [spearmanr(a, b).statistic for a, b in pairs if len(set(a)) > 1 and len(set(b)) > 1]
    return float(np.mean(defined)) if defined else None


def _read_rows(path: Path) -> list[dict[str, str]]:
    text = read_text(path, 2**26).strip()
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    header, *lines = [
        [cell.strip() for cell in line] for line in csv.reader(io.StringIO(text), delimiter=delimiter)
    ] or [[]]
    header = ["_".join(name.lower().split()) for name in header]
    if missing := [name for name in _REQUIRED if name not in header]:
        raise UserError(f"{path} has no column {', '.join(missing)} in its first line.")
    return [
        dict(itertools.zip_longest(header, line[: len(header)], fillvalue="")) for line in lines if any(line)
    ]


def _choices_by_point(rows: list[dict[str, str]], names: list[str]) -> list[dict[str, str]]:
    """The columns that describe a point, where together they enumerate a grid; else `point` itself."""
    described = [
        column
        for column in rows[0]
        if column not in _REQUIRED + _COSTS
        and len({(row["point"], row[column]) for row in rows}) == len(names)
    ]
    by_name = {row["point"]: row for row in rows}
    grid: list[str] = []
    for column in described:
        wider = [*grid, column]
        combinations = {tuple(by_name[name][part] for part in wider) for name in names}
        if len(combinations) == math.prod(len({row[part] for row in rows}) for part in wider):
            grid = wider
    points = [{column: by_name[name][column] for column in grid} for name in names]
    distinct = len({tuple(point.values()) for point in points}) == len(names)
    return points if distinct else [{"point": name} for name in names]


def read_table(path: Path) -> Table:
    """Without cost columns, a step costs 1 and scoring nothing. A score that is not finite diverged."""
    rows = _read_rows(path)
    names, seeds = (list(dict.fromkeys(row[column] for row in rows)) for column in ("point", "seed"))
    try:
        cells = {
            (row["point"], row["seed"], int(float(row["step"]))): (
                float(row["score"] or "inf"),
                float(row.get("train_seconds") or row["step"]),
                float(row.get("score_seconds") or 0),
            )
            for row in rows
        }
    except ValueError as error:
        raise UserError(f"{path} has a step, score or cost that is not a number: {error}.") from error
    steps = sorted({step for _, _, step in cells})
    if len(names) < 2 or len(seeds) < 2:
        raise UserError(f"{path} needs at least two points and two seeds.")
    for key in itertools.product(names, seeds, steps):
        if key not in cells:
            raise UserError(f"{path} has no row for point {key[0]}, seed {key[1]}, step {key[2]}.")
    values = np.array([[[cells[name, seed, step] for step in steps] for seed in seeds] for name in names])
    scores, train, scoring = values.transpose(3, 0, 1, 2)
    return Table(
        _choices_by_point(rows, names), steps, np.where(np.isfinite(scores), scores, np.inf), train, scoring
    )
