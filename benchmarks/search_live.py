"""The default search against random search with full training, live, at equal wall time.

    python -m benchmarks.search_live IMAGES [--seconds 150] [--repeats 3] [--img_size 16]

The two run side by side, on one thread each, in the demo profile's whole space. Each one's winner is
then retrained on three fresh seeds.
"""

import argparse
import json
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

import ganforge
from ganforge.leaderboard.gathering import gather
from ganforge.search.spaces.autogan import AutoGanSpace

STRATEGIES: dict[str, dict[str, Any]] = {"default": {}, "random": {"sampler": "random", "rungs": 1}}


class Space(AutoGanSpace):
    """The whole space, with no baseline to retrain. Random search gets no published head start."""

    def published(self) -> list[dict[str, Any]]:
        return [] if self.settings.sampler == "random" else super().published()

    def baselines(self) -> dict[str, dict[str, Any]]:
        return {}


def search(flags: argparse.Namespace, strategy: str, repeat: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    summary = ganforge.run_search(
        data_path=flags.images,
        img_size=flags.img_size,
        space=__file__,
        metrics="fid",
        timeout=flags.seconds,
        n_trials=10**4,
        finalists=1,
        final_seeds=3,
        final_iter=450,
        val_iter=450,
        random_seed=100 * repeat,
        exp_name=f"live_{strategy}_{repeat}",
        **STRATEGIES[strategy],
    )
    (table,) = gather([Path(summary["run_dir"])])
    return {
        "strategy": strategy,
        "repeat": repeat,
        **summary["trials"],
        "scores": table.rows[0].values("fid"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images")
    parser.add_argument("--seconds", type=float, default=150)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--img_size", type=int, default=16)
    flags = parser.parse_args()
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for repeat in range(flags.repeats):
            for job in [pool.submit(search, flags, strategy, repeat) for strategy in STRATEGIES]:
                found = job.result()
                spread = {"mean": statistics.fmean(found["scores"]), "std": statistics.stdev(found["scores"])}
                print(json.dumps(found | spread), flush=True)


if __name__ == "__main__":
    main()
