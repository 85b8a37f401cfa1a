"""Compares the model that `ganforge search` hands over with that of `--config auto`, in the same time.

    python -m benchmarks.search_live NAME=IMAGES,SIZE[,MAX_MACS] ... [--seconds 130] [--repeats 0 1 2]

Everything runs on one thread, and every clock counts CPU seconds, so other work on the machine matters
little. Measurements are kept in --out as they end, and the same command continues. `--report` only prints
what is there. Each repeat has seeds of its own, and these arms:

- `search`: `ganforge search --time_budget SECONDS`, by ResNet-18 and pixels.
- `auto`: `ganforge train --config auto --time_budget SECONDS`, which spends no time on scores.
- `tpe` and `random`: the best of 100 cuts of `auto`'s model to half its MACs, as that sampler proposes them.
  Their score is the perceptual distance that the sampler sees.

The first two are judged by DINOv2, by which no stage chooses and which no discriminator has seen. A reported
change is the geometric mean over paired repeats. Sets of over 2,500 images are thinned to that.
"""

import argparse
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import ganforge
from benchmarks.kept import Kept
from benchmarks.scores import JUDGES, compared, judged
from ganforge.data.sources import open_images
from ganforge.search.cutting import CutTrials
from ganforge.search.jobs.database import Locks, silence_optuna
from ganforge.search.jobs.ledger import Ledger
from ganforge.search.jobs.quick_storage import MemoryStorage
from ganforge.search.jobs.runner import Runner
from ganforge.search.jobs.scheduler import Scheduler
from ganforge.search.sizes import Sizes, widths_in
from ganforge.search.tournament import Tournament
from ganforge.tasks.limits import GeneratorCost
from ganforge.tasks.unconditional.cuts import Cuts
from ganforge.tasks.unconditional.stored import open_generator

# More would make the reference statistics the main cost.
_MOST_IMAGES = 2500
_CUTS = 100


def small_copy(name: str, images: str, size: int) -> dict[str, Any]:
    """Store some of the images at that size in the current folder. Return the settings that read them."""
    if not (path := Path(f"live_{name}_{size}.npy")).exists():
        pixels = open_images(images, size=size).pixels
        np.save(path, pixels[:: -(-len(pixels) // _MOST_IMAGES)])
    return {"dataset": "folder", "data_path": str(path), "img_size": size, "channels": np.load(path).shape[1]}


def _made(folder: Path, make: Callable[..., dict[str, Any]], settings: dict[str, Any]) -> dict[str, Any]:
    shutil.rmtree(folder, ignore_errors=True)
    started = time.process_time()
    made = make(log_dir=str(folder), **settings)
    facts = {"seconds": time.process_time() - started, "trials": len(made.get("trial_rows", ()))}
    return judged(made["run_dir"], folder, settings["img_size"]) | facts


def _best_cut(checkpoint: str, sampler: str, seed: int) -> dict[str, float]:
    model = open_generator({"load_path": checkpoint})
    spec, cuts = model.spec.replace(sampler=sampler, random_seed=seed), Cuts(model)
    sizes = Sizes(spec, len(widths := widths_in(spec)))
    limits = GeneratorCost(macs=sizes.counts(widths)[1] / 2)
    trials = CutTrials("cuts", spec, sizes, widths, limits, lambda: cuts, lambda own: len(own.trials) < _CUTS)
    scheduler = Scheduler(Ledger(MemoryStorage(), "cuts"), Locks(), Runner(spec.machine))
    scheduler.run(Tournament({"cuts": lambda history, standings: trials.best(history)}))
    history = scheduler.history()
    return {
        "distance": history.ranked[0].score,
        "even": history.trials[0].score,
        "trials": len(history.trials),
    }


def measure(kept: Kept, problem: dict[str, Any], repeat: int, seconds: int) -> None:
    terms = {"seconds": seconds, "size": problem["img_size"], "max_macs": problem.get("max_macs")}
    if (earlier := kept("terms", lambda: terms)) != terms:
        raise SystemExit(f"{kept.path} has {kept.problem} with {earlier}. Choose another --out or name.")
    home, seed = Path("logs", f"live_{kept.problem}_{repeat}"), 300 + 10 * repeat
    settings = problem | {"random_seed": seed, "time_budget": f"{seconds}s"}
    # A long search would afford DINOv2, which is the judge here.
    with mock.patch("ganforge.metrics.affordable.Scoring.is_installed", False):
        # The rule for reshaping was chosen on searches with `seed` itself.
        own = settings | {"random_seed": seed + 1}
        kept(f"{repeat} search", partial(_made, home / "search", ganforge.run_search, own))
    settings |= {"config": "auto", "metrics": "none"}
    auto = kept(f"{repeat} auto", partial(_made, home / "auto", ganforge.train, settings))
    # Fewer stages have too few shapes for so many cuts.
    for sampler in ("tpe", "random") if problem["img_size"] >= 32 else ():
        kept(f"{repeat} {sampler}", partial(_best_cut, auto["checkpoint"], sampler, seed))


def report(problems: dict[str, list[dict[str, Any]]]) -> None:
    columns = problems | {"all": [row for rows in problems.values() for row in rows]}
    lines = {f"search against auto, {title}": ("search", "auto", judge) for judge, title in JUDGES.items()}
    lines["search against auto, steps"] = ("search", "auto", "train_steps")
    print(f"| | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns), sep="\n")
    for title, pair in (lines | {"tpe against random": ("tpe", "random", "distance")}).items():
        print(f"| {title} | {' | '.join(compared(rows, *pair) for rows in columns.values())} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="+", metavar="NAME=IMAGES,SIZE[,MAX_MACS]")
    parser.add_argument("--seconds", type=int, default=130)
    parser.add_argument("--repeats", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    parser.add_argument("--report", action="store_true")
    flags = parser.parse_args()

    torch.set_num_threads(1)
    silence_optuna()
    sources = {name: source for name, _, source in (word.partition("=") for word in flags.problems)}
    with mock.patch("ganforge.clock.now", time.process_time):
        for repeat in () if flags.report else flags.repeats:
            for name, source in sources.items():
                images, size, *macs = source.split(",")
                problem = small_copy(name, images, int(size)) | ({"max_macs": float(macs[0])} if macs else {})
                measure(Kept(flags.out, name), problem, repeat, flags.seconds)
    report({name: Kept(flags.out, name).repeats() for name in sources})


if __name__ == "__main__":
    main()
