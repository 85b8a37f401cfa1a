"""Fits how the best width, batch and depth of `--config auto` grow with compute, on small images.

    python -m benchmarks.scaling NAME=IMAGES ... [--seconds 8 24 72] [--repeats 0]

At 16 px and for each budget, `auto`'s smallest design trains as it is, and with one size changed. Everything
runs on one thread, and every clock counts CPU seconds. Measurements are kept in --out as they end.

With so few runs, one plane is fitted for each size: the logarithm of the score under DINOv2 is a level for
each problem and budget, plus a parabola in the size's logarithm, plus the product of that and the budget's.
The best size then grows with a power of the budget, which is printed with its standard error.
"""

import argparse
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import ganforge
from benchmarks.kept import Kept
from benchmarks.scores import judged
from benchmarks.search_live import small_copy

_SIZE = 16
_START = {"gf_dim": 24, "batch": 16, "stage_blocks": 0}
_VALUES = {"gf_dim": (8, 24, 72), "batch": (4, 16, 64), "stage_blocks": (0, 1)}


def _trained(problem: dict[str, Any], sizes: dict[str, int], seconds: int, seed: int) -> dict[str, Any]:
    folder = Path("logs", f"scaling_{Path(problem['data_path']).stem}_{seed}")
    shutil.rmtree(folder, ignore_errors=True)
    settings: dict[str, Any] = problem | {"gf_dim": sizes["gf_dim"], "stage_blocks": [sizes["stage_blocks"]]}
    settings |= dict.fromkeys(("gen_batch_size", "dis_batch_size"), sizes["batch"])
    run = ganforge.train(
        config="auto", time_budget=f"{seconds}s", metrics="none", random_seed=seed, log_dir=folder, **settings
    )
    found = judged(run["run_dir"], folder, _SIZE)
    return {name: found[name] for name in ("fid", "pixels/fid", "step")}


def _key(sizes: dict[str, int], seconds: int, repeat: int) -> str:
    return " ".join(map(str, [repeat, seconds, *sizes.values()]))


def best_power(values: np.ndarray, seconds: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """Return the power of the budget that the best value grows with, and its standard error.

    `scores` has a row for each of `seconds`, and a column for each of `values`.
    """
    size, budget = np.meshgrid(np.log(values), np.log(seconds))
    terms = np.stack([size, size**2, size * budget], -1)
    # Subtracting each row's mean stands for its level.
    terms, logs = terms - terms.mean(1, keepdims=True), np.log(scores) - np.log(scores).mean(1, keepdims=True)
    terms = terms.reshape(-1, 3)
    (_, bend, drift), squares, *_ = np.linalg.lstsq(terms, logs.ravel())
    covariance = squares[0] / (logs.size - len(logs) - 3) * np.linalg.inv(terms.T @ terms)
    slopes = np.array([0, drift / (2 * bend**2), -1 / (2 * bend)])
    return -drift / (2 * bend), float(np.sqrt(slopes @ covariance @ slopes))


def report(found: list[dict[str, Any]], budgets: list[int], repeats: list[int]) -> None:
    rows = [(each, seconds, n) for each in found for n in repeats for seconds in budgets]
    seconds = np.array([row[1] for row in rows])
    for name, values in _VALUES.items():
        scores = np.array(
            [[each[_key(_START | {name: v}, *at)]["fid"] for v in values] for each, *at in rows]
        )
        print("", f"| seconds | {' | '.join(f'{name} {v}' for v in values)} |", sep="\n")
        for budget in budgets:
            means = np.exp(np.log(scores[seconds == budget]).mean(0))
            print(f"| {budget} | {' | '.join(f'{mean:.0f}' for mean in means)} |")
        if len(values) > 2:
            print(
                "The best grows with the power {:.2f} ± {:.2f}.".format(
                    *best_power(np.array(values), seconds, scores)
                )
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="+", metavar="NAME=IMAGES")
    parser.add_argument("--seconds", type=int, nargs="+", default=[8, 24, 72])
    parser.add_argument("--repeats", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    flags = parser.parse_args()

    torch.set_num_threads(1)
    designs = [_START | {name: value} for name, values in _VALUES.items() for value in values]
    found = []
    for name, _, images in (word.partition("=") for word in flags.problems):
        kept, problem = Kept(flags.out, name), small_copy(name, images, _SIZE)
        with mock.patch("ganforge.clock.now", time.process_time):
            for repeat in flags.repeats:
                for seconds in flags.seconds:
                    for sizes in designs:
                        train = partial(_trained, problem, sizes, seconds, 700 + repeat)
                        kept(_key(sizes, seconds, repeat), train)
        found.append(kept.found())
    report(found, flags.seconds, flags.repeats)


if __name__ == "__main__":
    main()
