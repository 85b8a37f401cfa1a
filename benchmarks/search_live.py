"""The default search against random search with full training, live, at equal wall time.

    python -m benchmarks.search_live IMAGES [--seconds 240] [--repeats 6] [--img_size 32]

Searches run two at a time, on one thread each, in the demo profile's whole space. Each one's winner is
then retrained on three fresh seeds. A search that has ended under logs/ is not run again.
"""

import argparse
import json
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from scipy.stats import ttest_rel

import ganforge
from ganforge.families.autogan import AutoGanSpace
from ganforge.files import read_json, write_json
from ganforge.leaderboard.gathering import gather

_RANDOM = {"sampler": "random", "rungs": 1}
# The default begins with the published genotypes. `primed` shows what that head start alone is worth.
STRATEGIES: dict[str, dict[str, Any]] = {"default": {}, "random": _RANDOM, "primed": _RANDOM}


class Space(AutoGanSpace):
    """The whole space, with no baseline to retrain."""

    def published(self) -> list[dict[str, Any]]:
        return [] if str(self.settings.exp_name).startswith("live_random") else super().published()

    def baselines(self) -> dict[str, dict[str, Any]]:
        return {}


def search(flags: argparse.Namespace, strategy: str, repeat: int) -> dict[str, Any]:
    record = Path("logs", f"live_{strategy}_{repeat}", "live.json")
    if not record.exists():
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
            exp_name=record.parent.name,
            **STRATEGIES[strategy],
        )
        (table,) = gather([record.parent])
        (row,) = table.rows
        found = {"trials": sum(summary["trials"].values()), "pick": row.name, "scores": row.values("fid")}
        write_json(record, {"strategy": strategy, "repeat": repeat, **found})
    return read_json(record, 2**20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images")
    parser.add_argument("--seconds", type=float, default=240)
    parser.add_argument("--repeats", type=int, default=6)
    parser.add_argument("--img_size", type=int, default=32)
    flags = parser.parse_args()

    means: dict[str, list[float]] = {strategy: [] for strategy in STRATEGIES}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for job in [pool.submit(search, flags, name, n) for n in range(flags.repeats) for name in STRATEGIES]:
            found = job.result()
            means[found["strategy"]].append(statistics.fmean(found["scores"]))
            print(json.dumps(found), flush=True)
    for strategy, values in means.items():
        line = {"strategy": strategy, "mean": statistics.fmean(values)}
        if len(values) > 1:
            line["std"] = statistics.stdev(values)
            if strategy != "default":
                # A repeat's searches share their seeds, so they are compared in pairs.
                line["p_against_default"] = ttest_rel(values, means["default"]).pvalue
        print(json.dumps(line))


if __name__ == "__main__":
    main()
