"""Compares `ganforge shrink` with its source, and with two simpler ways to a generator of the same cost.

    python -m benchmarks.shrink NAME=IMAGES,SIZE NAME=RUN ... [--seconds 300] [--repeats 0 1 2]

A problem's `source` is trained once on IMAGES, by `--config auto` for SECONDS, or else is the trained RUN.
If that has `{repeat}` in its path, each repeat has its own. Otherwise the repeats differ only in their seeds.
Each other arm gets half of the source's time, for a quarter of its MACs:

- `shrink`: the command as it is. Its time also pays for the trials and for any cheaper models.
- `even`: the source narrowed evenly, and then cut and trained as `shrink` does, for all of the time.
- `scratch`: those same widths, trained from new weights by the source's recipe, with no time lost to scoring.

Everything runs on one thread, and every clock counts CPU seconds, so other work on the machine matters
little. A RUN's time is the training time that it stored, so it should have been trained in that way too.
All are judged by DINOv2, by which no arm chooses and which no discriminator has seen. Measurements are kept
in --out as they end, and the same command continues. `--report` only prints what is there.
"""

import argparse
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import ganforge
from benchmarks.kept import Kept
from benchmarks.scores import JUDGES, compared, judged
from ganforge.metrics.affordable import RESNET_32

Measured = dict[str, Any]
# What a shrink of a few minutes chooses by. A long one would afford DINOv2, which is the judge here.
_OWN_SCORING = RESNET_32._replace(images=400).settings() | {"metrics": "fid", "judges": "pixels"}
_ARMS = ("source", "shrink", "even", "scratch")


def _made(folder: Path, make: Callable[..., dict[str, Any]], **settings: Any) -> Measured:
    """Make a model in an empty folder, and judge it. `seconds` is the time that making it took."""
    shutil.rmtree(folder, ignore_errors=True)
    started = time.process_time()
    made = make(log_dir=str(folder), **settings)
    seconds = time.process_time() - started
    return judged(made["run_dir"], folder) | {"seconds": seconds, "trials": made.get("trials")}


def _source(kept: Kept, given: str, seconds: int, repeat: int, home: Path) -> Measured:
    images, _, size = given.rpartition(",")
    if images and not Path(given).exists():
        settings = {"dataset": "folder", "data_path": images, "img_size": size, "metrics": "none"}
        settings |= {"config": "auto", "time_budget": f"{seconds}s"}
        return kept("source", lambda: _made(home / "source", ganforge.train, random_seed=500, **settings))
    run = given.replace("{repeat}", str(repeat))
    return kept("source" if run == given else f"{repeat} source", lambda: judged(run, home))


def measure(kept: Kept, given: str, seconds: int, repeat: int) -> None:
    terms = {"source": given, "seconds": seconds}
    if (earlier := kept("terms", lambda: terms)) != terms:
        raise SystemExit(f"{kept.path} has {kept.problem} with {earlier}. Choose another --out or name.")
    home = Path("logs", f"{kept.path.stem}_{kept.problem}")
    source = _source(kept, given, seconds, repeat, home)
    half = f"{source['train_seconds'] / 2:.0f}s"

    def arm(name: str, make: Callable[..., dict[str, Any]], **settings: Any) -> Measured:
        settings |= {"random_seed": 501 + repeat, "time_budget": half}
        return kept(f"{repeat} {name}", lambda: _made(home / f"{name}_{repeat}", make, **settings))

    cutting = {"load_path": source["checkpoint"], "max_macs": source["macs"] / 4, **_OWN_SCORING}
    arm("shrink", ganforge.shrink, **cutting)
    # The first trial narrows evenly.
    even = arm("even", ganforge.shrink, n_trials=1, finalists=1, **cutting)
    recipe = {"config": Path(source["checkpoint"]).parents[1] / "config.yaml", "max_iter": None}
    arm("scratch", ganforge.train, metrics="none", **recipe, **even["widths"])


def _rows(kept: Kept) -> list[dict[str, Measured]]:
    shared = {name: value for name, value in kept.found().items() if name == "source"}
    return [shared | row for row in kept.repeats()]


def report(problems: dict[str, list[dict[str, Measured]]]) -> None:
    columns = problems | {"all": [row for rows in problems.values() for row in rows]}
    for judge, title in JUDGES.items():
        print("", f"| {title} | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns), sep="\n")
        for arm in _ARMS:
            cells = [
                ", ".join(f"{r[arm][judge]:.4g}" for r in rows if arm in r) for rows in problems.values()
            ]
            print(f"| {arm} | {' | '.join(cells)} | |")
        for rival in ("source", "even", "scratch"):
            cells = [compared(rows, "shrink", rival, judge) for rows in columns.values()]
            print(f"| shrink against {rival} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="+", metavar="NAME=IMAGES,SIZE|NAME=RUN")
    parser.add_argument("--seconds", type=int, default=300, help="for a source that is trained here")
    parser.add_argument("--repeats", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    parser.add_argument("--report", action="store_true")
    flags = parser.parse_args()

    torch.set_num_threads(1)
    problems = {name: given for name, _, given in (word.partition("=") for word in flags.problems)}
    # Every problem gets its first repeat before any gets a second, so a stopped benchmark is balanced.
    with mock.patch("ganforge.clock.now", time.process_time):
        for repeat in () if flags.report else flags.repeats:
            for name, given in problems.items():
                measure(Kept(flags.out, name), given, flags.seconds, repeat)
    report({name: _rows(Kept(flags.out, name)) for name in problems})


if __name__ == "__main__":
    main()
