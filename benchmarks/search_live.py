"""The default search against random search and against not searching, live, on images of 16 px.

    python -m benchmarks.search_live NAME=IMAGES[,MAX_MACS] ... [--seconds 180] [--repeats 3]

Everything runs on one thread, and every clock counts CPU seconds, so other work on the machine matters
little. Each measurement is kept in --out as it ends, and the same command continues. `--report` only
prints what is there.

- `search`: `ganforge search --time_budget SECONDS`. Its cost is the time until it has its pick.
- `random`: designs drawn from the same space and each trained for twice a trial's compute, for that same
  time, and judged as the search judges. `random x3` is the best of three such searches.
- Each pick, and the starting design, is retrained on three fresh seeds at equal compute.
- In the first `--whole` repeats the search trains its pick to the end, and the starting design is trained
  for the whole budget.

All results are judged by DINOv2, which the searches do not use and no discriminator has seen.
"""

import argparse
import dataclasses
import json
import math
import shutil
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import optuna
import torch
from scipy.stats import ttest_1samp

import ganforge
from ganforge.config.genotype import Genotype
from ganforge.data.sources import open_images
from ganforge.errors import Diverged
from ganforge.files import digest, read_json, write_json
from ganforge.metrics.merit import merit
from ganforge.search.by_time import TimedSession
from ganforge.search.command import prepare
from ganforge.search.jobs import Job
from ganforge.search.proposals import Proposer
from ganforge.search.work import step_work
from ganforge.tasks.registry import build_task

_JUDGE = {"feature_extractor": "dinov2", "extractor_size": 28, "num_eval_imgs": 500, "judges": "pixels"}
_FRESH_SEEDS = (901, 902, 903)
_RANDOM_UNITS = 2
# More would make the reference statistics the main cost.
_MOST_IMAGES = 2500


@dataclasses.dataclass
class Bench:
    """Runs the measurements of one problem, or reads those that `flags.out` already holds."""

    name: str
    problem: dict[str, Any]
    flags: argparse.Namespace

    def kept(self, key: str, measure: Callable[[], Any]) -> Any:
        path, key = Path(self.flags.out), f"{self.name}/{key}"
        found = read_json(path, 2**24) if path.exists() else {}
        if key not in found and not self.flags.report:
            found[key] = measure()
            write_json(path, found)
            found = read_json(path, 2**24)
            print(key, json.dumps(found[key]), flush=True)
        return found[key]

    def check_terms(self) -> None:
        """Refuse to add to measurements that were made on other images, or with other flags."""
        terms = {name: getattr(self.flags, name) for name in ("seconds", "steps", "seed")}
        images = open_images(self.problem["data_path"], size=16)
        terms |= {"max_macs": self.problem.get("max_macs"), "images": images.fingerprint}
        if (earlier := self.kept("terms", lambda: terms)) != terms:
            raise SystemExit(
                f"{self.flags.out} has {self.name} with {earlier}. Choose another --out or name."
            )

    def settings(self, repeat: int) -> dict[str, Any]:
        own = {"random_seed": self.flags.seed + 10 * repeat, "exp_name": f"live_{self.name}_{repeat}"}
        return self.problem | own | {"time_budget": f"{self.flags.seconds}s"}

    def session(self, repeat: int) -> TimedSession:
        started, session = time.time(), prepare(self.settings(repeat))
        assert isinstance(session, TimedSession)
        session.lay_out(started, may_spawn=False)
        session.open()
        return session

    def search(self, repeat: int) -> dict[str, Any]:
        shutil.rmtree(Path("logs", self.settings(repeat)["exp_name"]), ignore_errors=True)
        started, session = time.time(), self.session(repeat)
        session.start_clock()
        session.work("race")
        race, seconds = session.race(), time.time() - started
        found = race.standings(session.scheduler.history())
        assert found.pick and race.terms.unit, "--seconds is too little to search."
        facts = {"seconds": seconds, "unit": race.terms.unit, "trials": len(found.entrants)}
        facts |= {"name": found.pick.name, "pick": found.pick.genotype.values, "default": race.default.values}
        if repeat < self.flags.whole:
            session.scheduler.run(race)
            assert found.model
            facts |= {"all_seconds": time.time() - started, "folder": str(found.model.folder)}
        return facts

    def random(self, repeat: int, seconds: float, unit: float) -> dict[str, Any]:
        started, session = time.time(), self.session(repeat)
        plan = session.plan
        settings = dataclasses.replace(plan.search, sampler="random")
        tried: list[tuple[float, Genotype]] = []
        while time.time() - started < seconds:
            seed = 1000 * plan.spec.run.random_seed + len(tried)
            choices = Proposer(settings, seed, plan.suggest, session.budget.allows).propose([], ())
            genotype = plan.suggest(optuna.trial.FixedTrial(choices or {}))
            spec = plan.trial_spec(genotype).replace(max_iter=10**9)
            try:
                outcome = session.runner(Job("", spec, brief=[_RANDOM_UNITS], unit=unit), lambda *_: True)
                tried.append((merit(outcome.rungs[-1][1]), genotype))
            except Diverged:
                tried.append((1e99, genotype))
        score, pick = min(tried, key=lambda pair: pair[0])
        return {"seconds": time.time() - started, "trials": len(tried), "merit": score, "pick": pick.values}

    def retrained(self, design: dict[str, Any], default: dict[str, Any]) -> dict[str, float]:
        """Return the mean of each judge's score, each seed with the compute of `--steps` default steps."""

        def train(seed: int) -> dict[str, float]:
            session = self.session(0)
            own, usual = (
                session.plan.trial_spec(Genotype.from_settings(values, "a pick")).replace(**_JUDGE)
                for values in (design, default)
            )
            runner = session.runner
            work = [step_work(build_task(each, runner.world, runner.inputs(each))) for each in (own, usual)]
            steps = round(self.flags.steps * work[1] / work[0])
            job = Job("", own.replace(max_iter=steps, random_seed=seed), brief=[steps])
            try:
                return runner(job, lambda *_: True).rungs[-1][1]
            except Diverged:  # It scores as the noise that its first step draws.
                return runner(dataclasses.replace(job, brief=[1]), lambda *_: True).rungs[-1][1]

        runs = [self.kept(f"{digest(design)[:8]}/{seed}", partial(train, seed)) for seed in _FRESH_SEEDS]
        return {judge: statistics.fmean(run[judge] for run in runs) for judge in runs[0]}

    def unsearched(self, repeat: int) -> dict[str, Any]:
        """Train the starting design for the whole budget, as `ganforge train` does."""
        session = self.session(repeat)
        folder = session.plan.folder.with_name(f"{session.plan.folder.name}_default")
        spec = session.plan.final_spec(session.race().default, log_dir=str(folder), val_iter=10**9)
        spec = spec.replace(time_budget=f"{self.flags.seconds}s")
        session.runner(Job("", spec), lambda *_: True)
        return {"folder": str(folder)}

    def judged(self, folder: str) -> dict[str, float]:
        (checkpoint,) = Path(folder).glob("*/Model/checkpoint.pth")
        scoring: dict[str, Any] = {"metrics": "fid", "log_dir": "logs/judged", **_JUDGE, "judges": None}
        pixels = scoring | {"feature_extractor": "pixels", "extractor_size": None}
        scores = [ganforge.evaluate(load_path=str(checkpoint), **each)["fid"] for each in (scoring, pixels)]
        return dict(zip(("fid", "pixels/fid"), scores, strict=True))

    def repeat(self, repeat: int, rows: list[dict[str, Any]]) -> None:
        """Add a row of the arms' scores, which is filled in as they are measured."""
        ours = self.kept(f"search {repeat}", lambda: self.search(repeat))
        rows.append(row := {"problem": self.name, "repeat": repeat})
        row["search"] = self.retrained(ours["pick"], ours["default"])
        row["default"] = self.retrained(ours["default"], ours["default"])
        unit = self.kept("search 0", dict)["unit"]
        theirs = self.kept(f"random {repeat}", lambda: self.random(repeat, ours["seconds"], unit))
        row["random"] = self.retrained(theirs["pick"], ours["default"])
        if "folder" in ours:
            row["handed over"] = self.kept(f"handed over {repeat}", lambda: self.judged(ours["folder"]))
            whole = self.kept(f"default {repeat}", lambda: self.unsearched(repeat))
            row["whole budget"] = self.kept(f"whole budget {repeat}", lambda: self.judged(whole["folder"]))
        if repeat % 3 == 2:
            three = [self.kept(f"random {n}", dict) for n in range(repeat - 2, repeat + 1)]
            best = self.retrained(min(three, key=lambda each: each["merit"])["pick"], ours["default"])
            for each in [each for each in rows if each["problem"] == self.name][-3:]:
                each["random x3"] = best


def compared(rows: list[dict[str, Any]], ours: str, theirs: str, judge: str) -> str | None:
    """Describe the geometric mean of the paired ratios, with a two-sided t-test on their logarithms."""
    logs = [math.log(row[ours][judge] / row[theirs][judge]) for row in rows if ours in row and theirs in row]
    if not logs:
        return None
    test = f", p = {ttest_1samp(logs, 0).pvalue:.2g}" if len(set(logs)) > 1 else ""
    change = math.expm1(statistics.fmean(logs))
    return f"{ours} against {theirs}, {judge}: {change:+.0%} over {len(logs)} pairs{test}"


def _problem(text: str) -> tuple[str, dict[str, Any]]:
    name, _, rest = text.partition("=")
    images, _, macs = rest.partition(",")
    if not (path := Path(f"live_{name}.npy")).exists():
        pixels = open_images(images, size=16).pixels
        np.save(path, pixels[:: -(-len(pixels) // _MOST_IMAGES)])
    data = {"dataset": "folder", "data_path": str(path), "img_size": 16, "channels": np.load(path).shape[1]}
    return name, data | ({"max_macs": float(macs)} if macs else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="+", type=_problem)
    parser.add_argument("--seconds", type=int, default=180)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--whole", type=int, default=1)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--out", default=str(Path(__file__).with_suffix(".json")))
    parser.add_argument("--report", action="store_true")
    flags = parser.parse_args()

    torch.set_num_threads(1)
    for name, problem in [] if flags.report else flags.problems:
        Bench(name, problem, flags).check_terms()
    rows: list[dict[str, Any]] = []
    with mock.patch("time.time", time.process_time), mock.patch("time.perf_counter", time.process_time):
        for repeat in range(flags.repeats):
            for name, problem in flags.problems:
                try:
                    Bench(name, problem, flags).repeat(repeat, rows)
                except KeyError:
                    if not flags.report:
                        raise
    for row in rows:
        print(json.dumps(row))
    pairs = [("search", arm) for arm in ("random", "random x3", "default")] + [
        ("handed over", "whole budget")
    ]
    for judge in ("fid", "pixels/fid"):
        print(*filter(None, (compared(rows, *pair, judge) for pair in pairs)), sep="\n")


if __name__ == "__main__":
    main()
