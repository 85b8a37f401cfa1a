"""Compares the default search with random search and with not searching, live, on images of 16 px.

    python -m benchmarks.search_live NAME=IMAGES[,MAX_MACS] ... [--seconds 240] [--repeats 0 1 2]

Everything runs on one thread, and every clock counts CPU seconds, so other work on the machine matters
little. Measurements are kept in --out as they end, and the same command continues. `--report` only prints
what is there. Each repeat has seeds of its own, and these arms:

- `search`: `ganforge search --time_budget SECONDS`. Its cost is the time until it has its pick.
- `default`: the starting design.
- `random`: the best of designs that are drawn from the same space for that same time. Each trains for twice a
  trial's compute, and is judged as the search judges.
- `random or default`: the same, with the starting design as one more free try.
- `random x3`: the best of three repeats' random searches. The search is compared with it once for all three.
- `handed over` and `whole budget`: the search's model, and the starting design trained for all of SECONDS.
- `known pick`: the pick trained for all of SECONDS, as if choosing it had been free. This separates the
  time that is lost to choosing from a pick that falls behind in a longer training.

The first five are designs, which are retrained on three fresh seeds at equal compute. All results are judged
by DINOv2, which the searches do not use and no discriminator has seen. The designs get the compute of 500
steps of the starting design. A reported change is the geometric mean over paired repeats.

The stored results are for 1,067 horses, 2,500 images each of CIFAR-10's and Fashion-MNIST's test sets, and
the syllables of `benchmarks.hangul`:

    horses=horse2zebra/trainA,1.2e5 cifar10=cifar10-jpeg/test clothes=t10k.npy hangul=hangul.npy
"""

import argparse
import dataclasses
import math
import shutil
import statistics
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from scipy.stats import ttest_1samp

import ganforge
from benchmarks.kept import Kept
from ganforge import clock
from ganforge.config.genotype import Genotype
from ganforge.config.option import Values
from ganforge.config.spec import Spec
from ganforge.data.sources import open_images
from ganforge.errors import Diverged
from ganforge.files import digest
from ganforge.metrics.combined import combined_fid
from ganforge.search.by_time.session import TimedSession
from ganforge.search.command import prepare
from ganforge.search.jobs.job import Attempt, Budget, History, Job
from ganforge.search.jobs.work import step_work
from ganforge.search.spaces.proposals import Proposer
from ganforge.storage.study import Scores
from ganforge.tasks.registry import build_task

_SIZE = 16
_JUDGE = {"feature_extractor": "dinov2", "extractor_size": 28, "num_eval_imgs": 500, "judges": "pixels"}
_JUDGES = {"fid": "DINOv2", "pixels/fid": "pixels"}
_FRESH_SEEDS = (1001, 1002, 1003)
_RANDOM_UNITS = 2
# More would make the reference statistics the main cost.
_MOST_IMAGES = 2500
_COMPARED = [("search", arm) for arm in ("random", "random or default", "default")]
_COMPARED += [("three searches", "random x3"), ("handed over", "whole budget")]
_COMPARED += [("handed over", "known pick"), ("known pick", "whole budget")]

# The scores of a repeat's arms.
Row = dict[str, Scores]


def small_copy(name: str, images: str, size: int) -> dict[str, Any]:
    """Store some of the images at that size in the current folder. Return the settings that read them."""
    if not (path := Path(f"live_{name}_{size}.npy")).exists():
        pixels = open_images(images, size=size).pixels
        np.save(path, pixels[:: -(-len(pixels) // _MOST_IMAGES)])
    return {"dataset": "folder", "data_path": str(path), "img_size": size, "channels": np.load(path).shape[1]}


def _mean(runs: Sequence[Scores]) -> Scores:
    return {judge: statistics.geometric_mean(run[judge] for run in runs) for judge in _JUDGES}


@dataclasses.dataclass
class Repeat:
    """Makes the measurements of one repeat on one problem."""

    name: str
    problem: dict[str, Any]
    number: int
    flags: argparse.Namespace

    @property
    def seed(self) -> int:
        return int(self.flags.seed + 10 * self.number)

    def session(self) -> TimedSession:
        own = {"random_seed": self.seed, "exp_name": f"live_{self.name}_{self.seed}"}
        started, session = (
            clock.now(),
            prepare(self.problem | own | {"time_budget": f"{self.flags.seconds}s"}),
        )
        assert isinstance(session, TimedSession)
        session.plan_work(started, may_spawn=False)
        session.open()
        return session

    def search(self) -> dict[str, Any]:
        shutil.rmtree(f"logs/live_{self.name}_{self.seed}", ignore_errors=True)
        started, session = clock.now(), self.session()
        tournament, unit = session.tournament(), session.time_plan.unit
        pick, seconds = session.scheduler.run(tournament.before("model")).pick, clock.now() - started
        model = session.scheduler.run(tournament).model
        assert pick and model and unit, "--seconds is too little to search."
        facts = {"seconds": seconds, "unit": unit, "trials": len(session.scheduler.history().ranked)}
        facts |= {"name": pick.name, "pick": pick.genotype.values, "default": session.default.values}
        return facts | {"all_seconds": clock.now() - started, "handed over": _judged(model.job.folder)}

    def random(self, seconds: float, unit: float) -> dict[str, Any]:
        started, session = clock.now(), self.session()
        plan = session.plan
        settings = dataclasses.replace(plan.search, sampler="random")

        def tried(genotype: Genotype) -> float:
            spec = plan.trial_spec(genotype).replace(max_iter=10**9, lr_policy="constant")
            try:
                return combined_fid(_last_scores(session, spec, Budget([_RANDOM_UNITS], unit)))
            except Diverged:
                return 1e99

        merits: list[tuple[float, Genotype]] = []
        # The last try may end after the time is up, to random search's advantage.
        while clock.now() - started < seconds:
            proposer = Proposer(settings, 1000 * self.seed + len(merits), plan.suggest, session.limits.allows)
            proposal = proposer.propose(History({}))
            assert proposal
            merits.append((tried(proposal.genotype), proposal.genotype))
        score, pick = min(merits, key=lambda pair: pair[0])
        facts = {"seconds": clock.now() - started, "trials": len(merits), "merit": score, "pick": pick.values}
        return facts | {"default's merit": tried(session.default)}

    def retrain(self, design: Values, default: Values, seed: int) -> Scores:
        """Train a design, with its rates' decay, for the compute of `--steps` steps of the default."""
        session = self.session()
        runner = session.runner
        own, usual = (
            session.plan.trial_spec(Genotype.from_settings(values, "a pick")).replace(**_JUDGE)
            for values in (design, default)
        )
        work = [step_work(build_task(each, runner.world, runner.inputs(each))) for each in (own, usual)]
        steps = round(self.flags.steps * work[1] / work[0])
        spec = own.replace(max_iter=steps, random_seed=self.seed + seed)
        try:
            return _last_scores(session, spec, Budget([steps]))
        except Diverged:  # It scores as the noise that its first step draws.
            return _last_scores(session, spec, Budget([1]))

    def unsearched(self, design: Values) -> Scores:
        """Train a design for the whole budget, start-up included."""
        started, session = clock.now(), self.session()
        shutil.rmtree(folder := session.plan.folder / "unsearched", ignore_errors=True)
        genotype = Genotype.from_settings(design, "a pick")
        spec = session.plan.final_spec(genotype, log_dir=str(folder), val_iter=10**9)
        budget = self.flags.seconds
        session.runner(
            Job("", spec.replace(time_budget=f"{budget}s"), Budget(deadline=started + budget)), Attempt()
        )
        return _judged(folder)

    def measure(self, kept: Kept) -> None:
        ours = kept(f"{self.number} search", self.search)
        kept(f"{self.number} whole budget", partial(self.unsearched, ours["default"]))
        kept(f"{self.number} known pick", partial(self.unsearched, ours["pick"]))
        theirs = kept(f"{self.number} random", lambda: self.random(ours["seconds"], ours["unit"]))
        for design in (ours["pick"], ours["default"], theirs["pick"]):
            for seed in _FRESH_SEEDS:
                retrain = partial(self.retrain, design, ours["default"], seed)
                kept(_retrained_key(self.number, design, seed), retrain)


def _last_scores(session: TimedSession, spec: Spec, budget: Budget) -> Scores:
    session.runner(Job("", spec, budget), attempt := Attempt())
    return attempt.record.scores


def _retrained_key(repeat: int, design: Values, seed: int) -> str:
    return f"{repeat} retrained {digest(design)[:8]} {seed}"


def _judged(folder: Path) -> Scores:
    (checkpoint,) = folder.glob("*/Model/checkpoint.pth")
    scoring: dict[str, Any] = {"metrics": "fid", "log_dir": "logs/judged", **_JUDGE, "judges": None}
    pixels = scoring | {"feature_extractor": "pixels", "extractor_size": None}
    scores = [ganforge.evaluate(load_path=str(checkpoint), **each)["fid"] for each in (scoring, pixels)]
    return dict(zip(_JUDGES, scores, strict=True))


def _row(found: dict[str, Any], repeat: int) -> Row:
    ours, theirs = found[f"{repeat} search"], found[f"{repeat} random"]
    designs = {"search": ours["pick"], "default": ours["default"], "random": theirs["pick"]}
    row = {
        arm: _mean([found[_retrained_key(repeat, design, seed)] for seed in _FRESH_SEEDS])
        for arm, design in designs.items()
    }
    row["random or default"] = row["random" if theirs["merit"] < theirs["default's merit"] else "default"]
    row |= {arm: found[f"{repeat} {arm}"] for arm in ("whole budget", "known pick")}
    return row | {"handed over": ours["handed over"]}


def rows_of(found: dict[str, Any]) -> Iterator[Row]:
    """Yield a row for each of a problem's finished repeats, and one for every three of them."""
    three: list[tuple[float, Row]] = []
    for repeat in sorted(int(key.split()[0]) for key in found if key.endswith(" search")):
        try:
            row = _row(found, repeat)
        except KeyError:
            continue
        yield row
        three.append((found[f"{repeat} random"]["merit"], row))
        if len(three) == 3:
            best = min(three, key=lambda pair: pair[0])[1]
            yield {"three searches": _mean([row["search"] for _, row in three]), "random x3": best["random"]}
            three = []


def compared(rows: Sequence[Row], ours: str, theirs: str, judge: str) -> str:
    """Describe the geometric mean of the paired ratios, with a two-sided t-test on their logarithms."""
    logs = [math.log(row[ours][judge] / row[theirs][judge]) for row in rows if ours in row and theirs in row]
    if not logs:
        return ""
    test = f", p = {ttest_1samp(logs, 0).pvalue:.2g}" if len(set(logs)) > 1 else ""
    return f"{math.expm1(statistics.fmean(logs)):+.0%} (n = {len(logs)}{test})"


def report(problems: dict[str, list[Row]]) -> None:
    columns = problems | {"all": [row for rows in problems.values() for row in rows]}
    for judge, title in _JUDGES.items():
        print("", f"| {title} | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns), sep="\n")
        for pair in _COMPARED:
            cells = [compared(rows, *pair, judge) for rows in columns.values()]
            print(f"| {' against '.join(pair)} | {' | '.join(cells)} |")


def _check_terms(kept: Kept, problem: dict[str, Any], flags: argparse.Namespace) -> None:
    """Refuse to add to measurements that were made on other images, or with other flags."""
    terms = {name: getattr(flags, name) for name in ("seconds", "steps", "seed")}
    images = open_images(problem["data_path"], size=_SIZE)
    terms |= {"max_macs": problem.get("max_macs"), "images": images.fingerprint}
    if (earlier := kept("terms", lambda: terms)) != terms:
        raise SystemExit(f"{kept.path} has {kept.problem} with {earlier}. Choose another --out or name.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="+", metavar="NAME=IMAGES[,MAX_MACS]")
    parser.add_argument("--seconds", type=int, default=240)
    parser.add_argument("--repeats", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seed", type=int, default=300)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    parser.add_argument("--report", action="store_true")
    flags = parser.parse_args()

    torch.set_num_threads(1)
    sources = {name: source for name, _, source in (word.partition("=") for word in flags.problems)}
    for name, source in {} if flags.report else sources.items():
        images, _, macs = source.partition(",")
        problem = small_copy(name, images, _SIZE) | ({"max_macs": float(macs)} if macs else {})
        _check_terms(kept := Kept(flags.out, name), problem, flags)
        with mock.patch("ganforge.clock.now", time.process_time):
            for number in flags.repeats:
                Repeat(name, problem, number, flags).measure(kept)
    report({name: list(rows_of(Kept(flags.out, name).found())) for name in sources})


if __name__ == "__main__":
    main()
