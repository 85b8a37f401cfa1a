"""Compares training at half the size and then at the full size with training at the full size throughout.

    python -m benchmarks.growing NAME=IMAGES,SIZE ... [--seconds 240] [--share 0.33] [--repeats 0 1 2]

Everything runs on one thread, and every clock counts CPU seconds, so other work on the machine matters
little. Measurements are kept in --out as they end, and the same command continues. `--report` only prints
what is there. Both arms use `--config auto` for SECONDS in all, and spend none of it on scores:

- `scratch`: one run at SIZE.
- `grown`: a run at half of SIZE for SHARE of the time, and then `--init_from` that one at SIZE.

`auto` chooses the networks of each arm's first run, as it would for a user, so they may differ between the
arms. Both are judged at SIZE by DINOv2, which no discriminator has seen, and by pixels.
"""

import argparse
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import ganforge
from benchmarks.kept import Kept
from benchmarks.scores import JUDGES, compared, judged
from ganforge.data.sources import open_images

_ARMS = ("scratch", "grown")


def _measured(folder: Path, images: str, seed: int, legs: dict[int, int]) -> dict[str, Any]:
    """Train for so many seconds at each size in turn, and return the scores, the steps and the seconds."""
    shutil.rmtree(folder, ignore_errors=True)
    for size in legs:  # Neither arm pays for decoding, which only the first run at a size would.
        open_images(images, size=size, channels=3)
    common: dict[str, Any] = {"dataset": "folder", "data_path": images, "log_dir": folder, "metrics": "none"}
    started, runs = time.process_time(), list[dict[str, Any]]()
    for size, seconds in legs.items():
        own: dict[str, Any] = {
            "img_size": size,
            "time_budget": f"{seconds}s",
            "init_from": runs[-1]["run_dir"] if runs else None,
        }
        runs.append(ganforge.train(config="auto", exp_name=f"{size}px", random_seed=seed, **common | own))
    spent = time.process_time() - started
    found = judged(runs[-1]["run_dir"], folder)
    scores = {judge: found[judge] for judge in JUDGES}
    return scores | {"seconds": spent, "steps": [run["step"] for run in runs]}


def measure(kept: Kept, repeat: int, images: str, size: int, seconds: int, share: float) -> None:
    first = round(share * seconds)
    for arm, legs in zip(_ARMS, ({size: seconds}, {size // 2: first, size: seconds - first}), strict=True):
        key = _key(arm, repeat, seconds, share)
        folder = Path("logs", f"growing_{kept.problem}_{key.replace(' ', '_')}")
        kept(key, partial(_measured, folder, images, 600 + repeat, legs))


def _key(arm: str, repeat: int, seconds: int, share: float) -> str:
    """Name a measurement. Every share is compared with the same runs from scratch."""
    return f"{seconds} {repeat} {arm}" + f" {share}" * (arm == "grown")


def report(kept: Kept, repeats: list[int], seconds: int, share: float) -> None:
    found = kept.found()
    rows = [
        {arm: found[key] for arm in _ARMS if (key := _key(arm, n, seconds, share)) in found} for n in repeats
    ]
    print("", f"| {kept.problem} | {' | '.join(JUDGES.values())} |", "|---|--:|--:|", sep="\n")
    for arm in _ARMS:
        cells = (", ".join(f"{row[arm][judge]:.4g}" for row in rows if arm in row) for judge in JUDGES)
        print(f"| {arm} | {' | '.join(cells)} |")
    print(f"| grown against scratch | {' | '.join(compared(rows, 'grown', 'scratch', j) for j in JUDGES)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="+", metavar="NAME=IMAGES,SIZE")
    parser.add_argument("--seconds", type=int, default=240)
    parser.add_argument("--share", type=float, default=0.33)
    parser.add_argument("--repeats", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    parser.add_argument("--report", action="store_true")
    flags = parser.parse_args()

    torch.set_num_threads(1)
    for name, _, source in (word.partition("=") for word in flags.problems):
        kept, (images, _, size) = Kept(flags.out, name), source.rpartition(",")
        with mock.patch("ganforge.clock.now", time.process_time):
            for repeat in () if flags.report else flags.repeats:
                measure(kept, repeat, images, int(size), flags.seconds, flags.share)
        report(kept, flags.repeats, flags.seconds, flags.share)


if __name__ == "__main__":
    main()
