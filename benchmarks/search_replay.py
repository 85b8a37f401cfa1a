"""Replay ganforge's own study code against a table of trained points, and compare with random search.

    python benchmarks/search_replay.py [--table FILE.csv] [--json] [--plot FILE.png] [--tune]

A search sees one seed's scores, and its pick is judged by the other's; then they swap.
"""

import argparse
import dataclasses
import json
import math
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import BaseTrial, Trial

from ganforge.search.settings import SearchSettings

sys.path.append(str(Path(__file__).resolve().parent.parent))  # so that it also runs by its path

from benchmarks.replay_table import Table, read_table
from ganforge.config.genotype import Genotype
from ganforge.errors import Diverged, UserError
from ganforge.search.plan import make_plan
from ganforge.search.proposals import Proposer
from ganforge.search.session import silence_optuna
from ganforge.search.storage import Locks
from ganforge.search.strategy import make_pruner, rung_steps
from ganforge.search.study import SharedStudy
from ganforge.search.trials import ranked

_BOOTSTRAP_SAMPLES = 1000
# What `--tune` chooses among, as changes to the demo profile. `smooth` averages a trial's early rungs.
_BASE = {"sampler": "tpe", "pruner": "halving", "rungs": 3, "reduction": 3, "startup_trials": 5}
CANDIDATES: dict[str, dict[str, Any]] = {
    "rungs at 1/9 and 1/3": _BASE,
    "the same, smoothed": _BASE | {"smooth": True},
    "the same, 2 start-up trials": _BASE | {"startup_trials": 2},
    "the same, random sampler": _BASE | {"sampler": "random"},
    "the same, median pruner": _BASE | {"pruner": "median"},
    "rungs at 1/4 and 1/2, keep half": _BASE | {"reduction": 2},
    "one rung at 1/3": _BASE | {"rungs": 2},
    "one rung at 1/3, random sampler": _BASE | {"rungs": 2, "sampler": "random"},
    "one rung at 1/3, Gaussian process": _BASE | {"rungs": 2, "sampler": "gp"},
    "one rung at 1/4": _BASE | {"rungs": 2, "reduction": 4},
    "one rung at 1/9": _BASE | {"rungs": 2, "reduction": 9},
    "no pruning": _BASE | {"rungs": 1},
}


def search_once(
    table: Table, settings: SearchSettings, seed: int, seen: int, smooth: bool = False
) -> tuple[list[int], float]:
    """The points that one search tried, its pick first, and what the search cost."""
    choices, index_of = table.choices, {tuple(point.values()): n for n, point in enumerate(table.points)}
    wanted = rung_steps(settings, table.steps[-1])
    rungs = sorted({int(np.abs(np.log(np.divide(table.steps, step))).argmin()) for step in wanted})
    spent = 0.0

    def suggest(trial: BaseTrial) -> Genotype:
        return Genotype(
            {"point": index_of[tuple(trial.suggest_categorical(n, c) for n, c in choices.items())]}
        )

    def look_up(_trial: Trial, genotype: Genotype) -> Iterator[tuple[int, float]]:
        nonlocal spent
        point, trained = genotype.model["point"], 0.0
        for count, rung in enumerate(rungs, 1):
            spent += table.train[point, seen, rung] - trained + table.scoring[point, seen, rung]
            trained = table.train[point, seen, rung]
            so_far = table.scores[point, seen, rungs[:count]]
            if not math.isfinite(so_far[-1]):
                raise Diverged
            yield table.steps[rung], float(so_far.mean() if smooth and rung != rungs[-1] else so_far[-1])

    pruner = make_pruner(settings, [table.steps[rung] for rung in rungs])
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(), pruner=pruner)
    SharedStudy(study, Locks(), Proposer(settings, seed, suggest, lambda _: True), table.steps[-1]).run(
        look_up
    )
    order = ranked(study.trials) or study.trials
    return [trial.user_attrs["genotype"]["model"]["point"] for trial in order], spent


def _picks(table: Table, searches: list[tuple[int, list[int]]], copies: np.ndarray) -> np.ndarray:
    """Each point's share of the picks, as directions×points, in a table with that many `copies` of it.

    A search whose pick has no copy falls back on its next best, and one with two counts twice.
    """
    picked = np.zeros((len(table.directions), len(table.points)))
    for way, order in searches:
        point = next((point for point in order if copies[point]), order[0])
        picked[way, point] += max(copies[point], 1)
    return picked / picked.sum(1, keepdims=True)


def _mean_pick(table: Table, picked: np.ndarray, value: Callable[[int], np.ndarray]) -> float:
    pairs = zip(picked, table.directions, strict=True)
    return float(np.mean([shares @ value(judge) for shares, (_, judge) in pairs]))


def _interval(table: Table, searches: list[tuple[int, list[int]]], cost: float) -> list[float]:
    """The middle 95% of the speed-ups when points are resampled. A bound counts at its value."""
    random, count, speedups = np.random.default_rng(0), len(table.points), []
    for _ in range(_BOOTSTRAP_SAMPLES):
        kept = random.integers(count, size=count)
        if np.isfinite(table.scores[kept, :, -1]).any(0).all():
            quality = _mean_pick(
                table, _picks(table, searches, np.bincount(kept, minlength=count)), table.judged
            )
            speedups.append(table.rows(kept).cost_to_match(quality)[0] / cost)
    return np.percentile(speedups, [2.5, 97.5]).tolist()


def replay(table: Table, changes: dict[str, Any], repeats: int) -> dict[str, Any]:
    """Figures for the demo profile's strategy with these changes, over `repeats` searches."""
    changes = dict(changes)
    smooth = changes.pop("smooth", False)
    settings = dataclasses.replace(make_plan({}).search, **changes)
    settings = dataclasses.replace(settings, n_trials=min(settings.n_trials, len(table.points)))
    directions, searches, costs = table.directions, [], []
    for repeat in range(max(repeats, len(directions))):
        way = repeat % len(directions)
        order, spent = search_once(table, settings, repeat, directions[way][0], smooth)
        searches.append((way, order))
        costs.append(spent)

    picked, cost = _picks(table, searches, np.ones(len(table.points))), float(np.mean(costs))
    quality = _mean_pick(table, picked, table.judged)
    matching_cost, bound = table.cost_to_match(quality)
    return {
        "speedup_over_random": matching_cost / cost,
        "speedup_is_lower_bound": bound,
        "speedup_interval": _interval(table, searches, cost),
        "pick_percentile": _mean_pick(table, picked, table.percentiles),
        "mean_pick": quality,
        "cost": cost,
    }


def _replay_candidates(table: Table, repeats: int) -> dict[str, Any]:
    return {name: replay(table, changes, repeats) for name, changes in CANDIDATES.items()}


def tune(table: Table, repeats: int) -> dict[str, Any]:
    """Choose a candidate on each half of the points, and report it on the other half."""
    with ProcessPoolExecutor(2, initializer=silence_optuna) as pool:
        speedups = list(pool.map(_replay_candidates, table.halves(), [repeats] * 2))
    held_out = []
    for tuned, other in (speedups, speedups[::-1]):
        best = max(tuned, key=lambda name: tuned[name]["speedup_over_random"])
        held_out.append({"chosen": best, **other[best]})
    return {"halves": speedups, "held_out": held_out}


def plot(table: Table, report: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot(*table.random_search(), color="gray", label="random search, full training")
    for label, found in (("random search, our pruning", report["random_with_pruning"]), ("default", report)):
        axes.plot(found["cost"], found["mean_pick"], "o", label=label)
    axes.set(xscale="log", xlabel="cost (CPU seconds)", ylabel="mean pick's score on the unseen seed")
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--table", type=Path, default=Path(__file__).with_name("search_table.csv"))
    parser.add_argument("--repeats", type=int, default=200, help="searches for each strategy")
    parser.add_argument("--tune", action="store_true", help="compare the candidate strategies on two halves")
    parser.add_argument("--plot", type=Path, help="draw quality against cost")
    parser.add_argument("--json", action="store_true")
    flags = parser.parse_args()
    try:
        table = read_table(flags.table)
    except UserError as error:
        parser.exit(2, f"error: {error}\n")

    silence_optuna()
    if flags.tune:
        report = tune(table, flags.repeats)
    else:
        report = replay(table, {}, flags.repeats) | table.correlations()
        report["random_with_pruning"] = replay(table, {"sampler": "random"}, flags.repeats)
        report |= {"points": len(table.points), "repeats": flags.repeats}
        if flags.plot:
            plot(table, report, flags.plot)
    print(json.dumps(report, indent=None if flags.json else 2))


if __name__ == "__main__":
    main()
