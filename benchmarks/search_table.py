"""Train every point of a small subspace of the demo's space, for `search_replay.py` to replay.

    python -m benchmarks.search_table [--out FILE.csv]

Rows are appended as each run ends, so it continues where it was stopped, and several copies can
share the work. Each uses one thread, and costs are CPU seconds, so other load matters little.
"""

import argparse
import csv
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from optuna.trial import FixedTrial

from ganforge.search.plan import SearchPlan, make_plan
from ganforge.search.storage import FileLocks
from ganforge.tasks.registry import build_task, task_class
from ganforge.training.engine import Engine
from ganforge.training.task import Inputs
from ganforge.world import World

TABLE = Path(__file__).with_name("search_table.csv")
CHOICES: dict[str, tuple[Any, ...]] = {
    "cell1_norm": ("none", "batch"),
    "cell3_conv": ("post", "pre"),
    "cell3_up": ("nearest", "bilinear", "deconv"),
    "d_block": ("strided", "pooled", "residual"),
    "d_readout": ("flatten", "sum"),
}
# The rest is AutoGAN-a without its last cell's skips, at the smallest widths.
FIXED = {
    **{"cell1_conv": "pre", "cell1_up": "nearest", "cell1_shortcut": "yes"},
    **{"cell2_conv": "pre", "cell2_norm": "none", "cell2_up": "bilinear", "cell2_shortcut": "yes"},
    **{"cell2_skip": "cell1", "cell3_norm": "none", "cell3_shortcut": "no", "cell3_skip": "none"},
    **{"gf_dim": 16, "df_dim": 16, "d_extra_blocks": 0},
}
SEEDS = (1, 2)
# A ninth, a quarter, a third, a half and the whole of the budget: the rungs of every spacing tried.
STEPS = (50, 112, 150, 225, 450)
COLUMNS = ["point", *CHOICES, "seed", "step", "score", "train_seconds", "score_seconds"]


def train(plan: SearchPlan, inputs: Inputs, choices: dict[str, Any], seed: int) -> list[dict[str, Any]]:
    """One row per rung. `train_seconds` runs from the start; `score_seconds` is that rung's alone."""
    mark, trained, rows = time.process_time(), 0.0, []
    settings = plan.trial_spec(plan.suggest(FixedTrial(FIXED | choices)))
    task = build_task(settings.replace(random_seed=seed, max_iter=STEPS[-1]), World(), inputs)
    for event in Engine(task).run(score_at=STEPS):
        spent, mark = time.process_time() - mark, time.process_time()
        if event.scores is None:
            trained += spent
        else:
            costs = {"train_seconds": round(trained, 3), "score_seconds": round(spent, 3)}
            rows.append(
                choices | {"seed": seed, "step": event.step, "score": round(event.scores["fid"], 3)} | costs
            )
    return rows


def finished_runs(table: Path) -> set[tuple[int, int]]:
    with table.open(newline="") as file:
        return {(int(row["point"]), int(row["seed"])) for row in csv.DictReader(file)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=TABLE)
    table = parser.parse_args().out
    if not table.exists():
        table.write_text(",".join(COLUMNS) + "\n")

    torch.set_num_threads(1)
    plan = make_plan({"metrics": "fid"})
    inputs = task_class(plan.spec).load_inputs(plan.spec, World())
    locks = FileLocks(Path(tempfile.gettempdir(), "ganforge-search-table"))
    points = [dict(zip(CHOICES, values, strict=True)) for values in itertools.product(*CHOICES.values())]
    for point, seed in itertools.product(range(len(points)), SEEDS):
        if locks.acquire(name := f"{table.resolve()} {point} {seed}"):
            if (point, seed) not in finished_runs(table):
                rows = [{"point": point} | row for row in train(plan, inputs, points[point], seed)]
                with table.open("a", newline="") as file:
                    csv.DictWriter(file, COLUMNS, lineterminator="\n").writerows(rows)
                print(f"point {point}, seed {seed}: {rows[-1]['score']}", flush=True)
            locks.release(name)


if __name__ == "__main__":
    main()
