"""Compares `ganforge shrink` with its source, and with two simpler ways to a generator of the same cost.

    python -m benchmarks.shrink NAME=IMAGES,SIZE ... [--seconds 240] [--repeats 0 1 2] [--deep]

Everything runs on one thread, and every clock counts CPU seconds, so other work on the machine matters
little. Measurements are kept in --out as they end, and the same command continues. `--report` only prints
what is there. Each repeat trains a `source` by `--config auto` for SECONDS. Each other arm gets half that
time, for a quarter of its MACs:

- `shrink`: the command as it is. Its time also pays for the trials and for the front's cheaper models.
- `even`: the source narrowed evenly, and then cut and trained as `shrink` does, for all of the time.
- `scratch`: those same widths, trained from new weights by the source's recipe.

All are judged by DINOv2, by which none of them chooses and which no discriminator has seen.
"""

import argparse
import json
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import ganforge
from benchmarks.kept import Kept
from benchmarks.search_live import compared
from ganforge.storage.saves import find_checkpoint

_JUDGE: dict[str, Any] = {
    "feature_extractor": "dinov2",
    "extractor_size": 56,
    "num_eval_imgs": 1000,
    "judges": "pixels",
}
_JUDGES = {"fid": "DINOv2", "pixels/fid": "pixels"}
# What `--config auto` changes for photographs when it has more time.
_DEEP = {
    **{"gf_dim": 24, "latent_dim": 128, "stage_upsampling": "nearest", "g_lr": 0.005, "d_lr": 0.004},
    **{"df_dim": 96, "backbone_layers": (0, 1, 2, 3), "backbone_blocks": 2},
}
_ARMS = ("source", "shrink", "even", "scratch")


def _measured(folder: Path, make: Callable[..., dict[str, Any]], **settings: Any) -> dict[str, Any]:
    """Make a model in an empty folder, and return its scores, its cost and the seconds that it took."""
    shutil.rmtree(folder, ignore_errors=True)
    started = time.process_time()
    made = make(log_dir=str(folder), **settings)
    seconds, checkpoint = time.process_time() - started, find_checkpoint(made["run_dir"])
    result = json.loads((checkpoint.parents[1] / "result.json").read_text(encoding="utf-8"))
    judged = ganforge.evaluate(load_path=checkpoint, log_dir=folder / "judged", **_JUDGE)
    return {
        **{"fid": judged["fid"], "pixels/fid": judged["judges"]["pixels"]["fid"], "seconds": seconds},
        **{name: result[name] for name in ("macs", "step", "train_steps")},
        "widths": result["architecture"].get("stage_widths"),
        "trials": made.get("trials"),
        "checkpoint": str(checkpoint),
    }


def measure(kept: Kept, repeat: int, images: str, size: int, seconds: int, deep: bool) -> None:
    def arm(name: str, make: Callable[..., dict[str, Any]], **settings: Any) -> dict[str, Any]:
        folder = Path("logs", f"shrink_{kept.problem}_{seconds}_{repeat}_{name}")
        made = partial(_measured, folder, make, random_seed=500 + repeat, **settings)
        return kept(f"{seconds} {repeat} {name}", made)

    data = {"dataset": "folder", "data_path": images, "img_size": size}
    design = _DEEP if deep else {}
    source = arm("source", ganforge.train, config="auto", time_budget=f"{seconds}s", **data, **design)
    half = {"time_budget": f"{seconds / 2}s"}
    terms = half | {"load_path": source["checkpoint"], "max_macs": source["macs"] / 4}
    arm("shrink", ganforge.shrink, **terms)
    # The first trial narrows evenly.
    even = arm("even", ganforge.shrink, n_trials=1, finalists=1, **terms)
    # Its own score is the cheapest, to leave it the most time to train.
    recipe = {"config": Path(source["checkpoint"]).parents[1] / "config.yaml", "metrics": "none"}
    arm("scratch", ganforge.train, stage_widths=even["widths"], **recipe, **half)


def report(name: str, found: dict[str, Any], seconds: int) -> None:
    repeats = sorted({key.split()[1] for key in found if key.startswith(f"{seconds} ")})
    rows = [{arm: found[key] for arm in _ARMS if (key := f"{seconds} {n} {arm}") in found} for n in repeats]
    print("", f"| {name} | {' | '.join(_JUDGES.values())} |", "|---|--:|--:|", sep="\n")
    for arm in _ARMS:
        cells = (", ".join(f"{row[arm][judge]:.4g}" for row in rows if arm in row) for judge in _JUDGES)
        print(f"| {arm} | {' | '.join(cells)} |")
    for rival in ("source", "even", "scratch"):
        print(
            f"| shrink against {rival} | {' | '.join(compared(rows, 'shrink', rival, j) for j in _JUDGES)} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="+", metavar="NAME=IMAGES,SIZE")
    parser.add_argument("--seconds", type=int, default=240)
    parser.add_argument("--repeats", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    parser.add_argument(
        "--deep", action="store_true", help="give the source auto's deep design at any budget"
    )
    parser.add_argument("--report", action="store_true")
    flags = parser.parse_args()

    torch.set_num_threads(1)
    for name, _, source in (word.partition("=") for word in flags.problems):
        kept = Kept(flags.out, name + "-deep" * flags.deep)
        images, _, size = source.rpartition(",")
        with mock.patch("ganforge.clock.now", time.process_time):
            for repeat in () if flags.report else flags.repeats:
                measure(kept, repeat, images, int(size), flags.seconds, flags.deep)
        report(kept.problem, kept.found(), flags.seconds)


if __name__ == "__main__":
    main()
