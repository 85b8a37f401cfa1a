"""Measures how well four kinds of short trial predict which design is best after a longer training.

    python -m benchmarks.search_proxies NAME=IMAGES ... [--trial 120] [--truth 600]

The designs are the `auto` space's starting design and seven single changes to it, at 32 px. Lengths are
in steps of the starting design, and every design gets the same counted compute. A trial is scored as the
search scores it:

- `afresh`: from new weights, as the search does it.
- `twice as long`: the same trial, continued.
- `half size`: from new weights, on images of 16 px, where the same compute buys more steps.
- `inherited`: from the weights that the starting design has after its own trial, wherever their shapes fit.

The truth is a longer training on another seed, under DINOv2 and pixels. Measurements are kept in --out as
they end, and the same command continues.
"""

import argparse
import dataclasses
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import optuna
import torch
from scipy.stats import spearmanr

from benchmarks.kept import Kept
from benchmarks.search_live import small_copy
from ganforge.config.option import Values
from ganforge.metrics.combined import combined_fid
from ganforge.search.command import prepare
from ganforge.search.jobs.work import step_work
from ganforge.search.session import Session
from ganforge.tasks.registry import build_task
from ganforge.training.engine import Engine
from ganforge.training.task import Task

_SIZE = 32
_TRIAL = {"feature_extractor": "resnet18", "extractor_size": 32, "num_eval_imgs": 400, "random_seed": 1}
_TRUTH = {"feature_extractor": "dinov2", "extractor_size": 56, "num_eval_imgs": 500, "random_seed": 2}
_KINDS = ("afresh", "twice as long", "half size", "inherited")


def _changes(start: Values) -> list[Values]:
    return [
        {},
        {"g_lr": 2 * start["g_lr"], "d_lr": 2 * start["d_lr"]},
        {"upsampling": "nearest"},
        {"optimizer": "adam" if start["optimizer"] == "muon" else "muon"},
        {"deepest_layer": 0},
        {"diff_aug": "translation"},
        {"gf_dim": 2 * start["gf_dim"]},
        {"discriminator": "conv_dis"},
    ]


def _task(session: Session, change: Values, settings: Mapping[str, Any]) -> Task:
    plan = session.plan
    genotype = plan.suggest(optuna.trial.FixedTrial(plan.space.published()[0] | change))
    spec = plan.trial_spec(genotype).replace(**settings, max_iter=10**9, judges="pixels")
    return build_task(spec, session.runner.world, session.runner.inputs(spec))


def _trained(engine: Engine, work: float) -> Engine:
    for _ in range(round(work / step_work(engine.task))):
        engine.advance()
    return engine


def _inherit(child: Task, parent: Task) -> Task:
    for own, theirs in ((child.networks, parent.networks), (child.averaged, parent.averaged)):
        for name, network in own.items():
            given, shapes = theirs[name].state_dict(), {k: v.shape for k, v in network.state_dict().items()}
            network.load_state_dict(
                {k: v for k, v in given.items() if shapes.get(k) == v.shape}, strict=False
            )
    return child


@dataclasses.dataclass
class Problem:
    """Measures the designs of one set of images."""

    full: Session
    half: Session
    flags: argparse.Namespace

    def __post_init__(self) -> None:
        self._step = step_work(_task(self.full, {}, _TRIAL))
        self._parent: Task | None = None

    def measure(self, change: Values) -> dict[str, dict[str, float]]:
        unit = self.flags.trial * self._step
        self._parent = self._parent or _trained(Engine(_task(self.full, {}, _TRIAL)), unit).task
        afresh = Engine(_task(self.full, change, _TRIAL))
        runs = {
            "afresh": (afresh, unit),
            "twice as long": (afresh, unit),
            "half size": (Engine(_task(self.half, change, _TRIAL)), unit),
            "inherited": (Engine(_inherit(_task(self.full, change, _TRIAL), self._parent)), unit),
            "truth": (Engine(_task(self.full, change, _TRUTH)), self.flags.truth * self._step),
        }
        return {kind: _trained(*run).evaluate() for kind, run in runs.items()}


def _session(name: str, images: str, size: int) -> Session:
    return prepare(small_copy(name, images, size) | {"time_budget": "180s"})


def _report(name: str, designs: list[dict[str, dict[str, float]]]) -> None:
    truths = [combined_fid(each["truth"]) for each in designs]
    for kind in _KINDS:
        scores = [combined_fid(each[kind]) for each in designs]
        behind = truths[scores.index(min(scores))] / min(truths) - 1
        print(
            f"{name}, {kind}: rank correlation {spearmanr(scores, truths).statistic:.2f} over {len(designs)} "
            f"designs; its favourite ends {behind:.0%} behind the best"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="+", metavar="NAME=IMAGES")
    parser.add_argument("--trial", type=int, default=120)
    parser.add_argument("--truth", type=int, default=600)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    flags = parser.parse_args()
    torch.set_num_threads(1)
    for name, _, images in (word.partition("=") for word in flags.problems):
        problem = Problem(_session(name, images, _SIZE), _session(name, images, _SIZE // 2), flags)
        kept = Kept(flags.out, f"{name} {flags.trial} {flags.truth}")
        changes = _changes(problem.full.plan.space.published()[0])
        _report(name, [kept(str(each), partial(problem.measure, each)) for each in changes])


if __name__ == "__main__":
    main()
