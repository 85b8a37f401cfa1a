"""One launch of a comparison: its entrants, its study, and the terms that it settles before any training."""

import dataclasses
import functools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import msgspec
import torch

from ganforge import clock
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.config.groups.search import SearchSettings
from ganforge.config.model_files import source_digests
from ganforge.config.option import Values, names, without
from ganforge.config.resolve import merge, resolve
from ganforge.config.spec import Spec, marked
from ganforge.console import log
from ganforge.data.sources import open_dataset
from ganforge.errors import UserError
from ganforge.files import digest, expanded, validated
from ganforge.metrics.scorer import wanted_metrics
from ganforge.storage.design import design
from ganforge.storage.study import Equal
from ganforge.tasks.auto import choose
from ganforge.tasks.preflight import check_images, check_recipe
from ganforge.training.costs import extractor_seconds
from ganforge.training.devices import precision_on
from ganforge.training.trackers import tracker_library

from ..jobs.database import Locks, existing_study, open_study, silence_optuna
from ..jobs.job import Attempt, History, Job
from ..jobs.ledger import Ledger
from ..jobs.quick_storage import MemoryStorage
from ..jobs.runner import Runner
from ..jobs.scheduler import Scheduler, Watch
from ..jobs.workers import run_on_workers
from ..tournament import Standings, Tournament
from .costs import Cost, measure
from .entrants import read_entrants, shared_settings
from .floor import open_held_out, score_floor
from .stages import MOST_SEEDS, Comparison, Contender
from .terms import Terms

# A worker imports PyTorch, and loads the data and the extractors.
_WORKER_START_SECONDS = 6
# These change neither how long a run trains nor how it is scored.
_INCIDENTAL = {
    *(*marked("per_launch"), *names(SearchSettings), "exp_name", "time_budget", "random_seed"),
    *("dataset", "data_path", "split", "num_workers", "print_freq", "save_iter", "keep_checkpoints"),
    "eval_batch_size",
}
_EXTRACTOR_SETTINGS = ("feature_extractor", "extractor_size", "extractor_weights", "fid_stat")


@dataclasses.dataclass(frozen=True)
class Options:
    """Holds the command's own options."""

    seeds: int = 3
    equal: Equal | None = None
    tune: int = 0
    held_out: str | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        for name, least in (("seeds", 1), ("tune", 0)):
            if type(value := getattr(self, name)) is not int or not least <= value <= MOST_SEEDS:
                raise UserError(
                    f"--{name} cannot be {value!r}: give a whole number from {least} to {MOST_SEEDS}."
                )
        if self.equal not in (None, *get_args(Equal)):
            raise UserError(f"--equal cannot be {self.equal!r}: choose from {', '.join(get_args(Equal))}.")


class ComparisonSession:
    """Opens a comparison, and so meets every mistake in its input before anything is written."""

    def __init__(
        self, words: Sequence[str], flags: Mapping[str, Any], options: Options, started: float
    ) -> None:
        silence_optuna()
        self.options, self.started = options, started
        self.entrants, self.shared = read_entrants(words), shared_settings(flags)
        self.spec = spec = resolve(self.shared)
        self.budget, self.workers = spec.run.budget_seconds, spec[SearchSettings].workers or 1
        self.equal: Equal = options.equal or ("time" if self.budget else "images")
        if self.equal == "time" and not self.budget:
            raise UserError("--equal time needs --time_budget, such as 10m, which the runs then share.")
        if not wanted_metrics(spec.scoring):
            raise UserError("--metrics none leaves nothing to compare. Name a metric.")
        if spec.run.tracker:
            tracker_library(spec.run.tracker)
        for entrant in self.entrants:
            own = entrant.spec(self.shared, {})
            if entrant.values is not None:
                check_recipe(self.shared, own)
                check_images(own)
        self.runner, self.images = Runner(spec.machine), open_dataset(spec.data)
        self.held_out = open_held_out(spec, options.held_out)
        self.name = spec.run.exp_name or "compare_" + re.sub(r"[^\w.-]+", "_", Path(self.images.name).stem)
        self.folder = expanded(spec.run.log_dir) / self.name
        # Why each entrant that cannot take a step failed.
        self.broken: dict[str, str] = {}
        self.floor: dict[str, Any] | None = None

    def open(self) -> Comparison:
        """Open the study, measure the entrants, and settle their terms or take up their earlier ones."""
        ledger, locks = self._open_study()
        self.scheduler = Scheduler(ledger, locks, self.runner)
        with locks.holding("terms"):
            ledger.upgrade()
            self.scheduler.forget_failures()
            known = [Terms(**msgspec.structs.asdict(each)) for each in ledger.record().comparison_terms]
            new = self._unsettled_terms()
            # The very same budget goes before a similar one.
            fitting = sorted(
                (old for old in known if old.serves(new)), key=lambda old: old.budget != new.budget
            )
            terms, self.continues = (fitting[0], True) if fitting else (new, False)
            terms.entrants = sorted({*terms.entrants, *new.entrants})
            specs = self._specs(terms)
            keys = self._design_keys(specs)
            if not self.options.dry_run:
                self._prepare_scoring(next(iter(specs.values())))
            costs = self._costs(specs, keys)
            if not self.continues:
                self._fit(terms, next(iter(specs.values())).scoring, list(costs.values()))
            ledger.note(comparison_terms=known if self.continues else [*known, terms])
        contenders = {name: self._contender(specs[name], keys[name], costs[name], terms) for name in costs}
        return Comparison(contenders, terms, self.options.seeds, self.options.tune, self.folder)

    def share(self, tournament: Tournament, typical: Spec, watch: Watch = lambda history: None) -> None:
        """Let any `--workers` run a tournament, which must pickle. `typical` has its data and scoring."""
        if (
            self.workers == 1
            or self.options.dry_run
            or tournament.standings(self.scheduler.history()).is_over
        ):
            return
        self.runner.stand_by()
        join = functools.partial(_join, typical, self.folder, self.name, tournament)
        url, ledger = self.spec[SearchSettings].storage, self.scheduler.ledger
        fatal_jobs = self.options.seeds + self.options.tune  # All of one entrant's.
        run_on_workers(self.workers, join, url, lambda: watch(ledger.history()), fatal_jobs)

    def _open_study(self) -> tuple[Ledger, Locks]:
        """A dry run works on a copy in memory."""
        url, copy = self.spec[SearchSettings].storage, Ledger(MemoryStorage(), self.name)
        with existing_study(url, self.folder, self.name) as stored:
            if stored and (stored.record().identity or stored.history().next_trial):
                raise UserError(f"{self.folder} belongs to a search. Choose another --exp_name.")
            copy.note(**stored.attributes() if stored else {})
        return (copy, Locks()) if self.options.dry_run else open_study(url, self.folder, self.name)

    def _hardware(self) -> list[Any]:
        """Say what a second of a run is spent on."""
        device = self.runner.world.device
        threads = max(torch.get_num_threads() // self.workers, 1)
        return [torch.cuda.get_device_name(device) if device.type == "cuda" else device.type, threads]

    def _unsettled_terms(self) -> Terms:
        on = self._hardware() if self.equal == "time" else None
        asked = digest([self.equal, without(self.shared, *_INCIDENTAL), self.images.fingerprint, on])
        terms = Terms(self.equal, asked, [digest(entrant.values) for entrant in self.entrants], self.budget)
        if self.budget:
            terms.share = self.budget / len(self.entrants) / (self.options.seeds + self.options.tune)
            # Only the networks that it chooses depend on the size, and they do not suit every one.
            chosen = self._automatic(terms, img_size=32)
            named = any(name in self.shared for name in _EXTRACTOR_SETTINGS)
            wanted = ["num_eval_imgs"] if named else names(ScoreSettings)
            terms.scoring = {name: chosen[name] for name in wanted if name in chosen}
        return terms

    def _automatic(self, terms: Terms, **changes: Any) -> Values:
        """Return what `--config auto` chooses for one run."""
        spec = self.spec.replace(time_budget=terms.share and f"{max(terms.share, 1):.0f}", **changes)
        return choose(spec, self.images, self.runner.world.device)

    def _specs(self, terms: Terms) -> dict[str, Spec]:
        automatic = self._automatic(terms) if any(each.values is None for each in self.entrants) else {}
        shared = merge(terms.scoring, self.shared)
        specs = {entrant.name: entrant.spec(shared, automatic) for entrant in self.entrants}
        if terms.warms_up:
            return specs
        # Naming its own --ema gives an entrant the average that the stored runs had.
        return {
            each.name: each.spec(shared | {"ema": specs[each.name].average.ema}, automatic)
            for each in self.entrants
        }

    def _design_keys(self, specs: Mapping[str, Spec]) -> dict[str, str]:
        """Name what each entrant trains, apart from its name, its length and its scoring."""
        owners: dict[str, str] = {}
        for name, spec in specs.items():
            inputs = self.runner.inputs(spec.replace(metrics="none"))
            precision = precision_on(self.runner.world.device, spec.machine.precision)
            facts = [inputs.fingerprint, inputs.labels, precision, source_digests(spec)]
            if (twin := owners.setdefault(design(spec, facts=facts), name)) != name:
                raise UserError(
                    f"{twin} and {name} are the same networks and recipe, after the flags. Leave one out."
                )
        return {name: key for key, name in owners.items()}

    def _prepare_scoring(self, spec: Spec) -> None:
        """Compute the reference statistics and the floor, once for all workers and launches."""
        self.runner.inputs(spec)
        held_out = self.held_out and self.held_out.fingerprint
        key = f"floor_{digest([_scoring(spec), self.images.fingerprint, held_out])}"

        def score(runner: Runner, job: Job, attempt: Attempt) -> None:
            attempt.record.result = score_floor(job.spec, self.held_out, runner.world)

        self.scheduler.run(Tournament({"floor": functools.partial(_each, [Job(key, spec, work=score)])}))
        record = self.scheduler.history().records[key]
        self.floor = record.result
        if record.reason:
            log.warning(f"The table will have no floor. {record.reason}")

    def _costs(self, specs: Mapping[str, Spec], keys: Mapping[str, str]) -> dict[str, Cost]:
        jobs, costs = {}, {}
        for name, spec in specs.items():
            about = digest([keys[name], spec.steps.max_iter, spec.steps.max_epoch, self._hardware()])
            jobs[name] = Job(f"cost_{about}", spec, work=measure)
        measuring = Tournament({"costs": functools.partial(_each, list(jobs.values()))})
        self.share(measuring, next(iter(specs.values())).replace(metrics="none"))
        self.scheduler.run(measuring)
        records = self.scheduler.history().records
        for name, job in jobs.items():
            if (record := records[job.key]).result:
                costs[name] = validated(record.result, Cost, f"The job {job.key}")
            else:
                self.broken[name] = str(record.reason)
        reasons = [f"{name} cannot train: {reason}" for name, reason in self.broken.items()]
        if not costs:
            raise UserError("\n".join(reasons))
        for reason in reasons:
            log.warning(reason)
        return costs

    def _fit(self, terms: Terms, scoring: ScoreSettings, costs: Sequence[Cost]) -> None:
        terms.drawn = scoring.num_eval_imgs
        # This process has all the threads, and a worker its share.
        slower = (
            torch.get_num_threads() / self._hardware()[1] if self.runner.world.device.type == "cpu" else 1
        )
        estimate = terms.drawn * extractor_seconds(scoring, self.runner.world.device)
        # The floor's time also covers the metrics' own arithmetic.
        terms.extracting = max(estimate, (self.floor or {}).get("seconds", 0)) * slower
        left = self.budget and self.seconds_left() - _WORKER_START_SECONDS * (self.workers > 1)
        capped = bool(self.shared.get("max_iter") or self.shared.get("max_epoch"))
        terms.fit(costs, [self.options.tune, self.options.seeds], self.workers, left, capped)

    def seconds_left(self) -> float:
        return (self.budget or math.inf) - (clock.now() - self.started)

    def _contender(self, spec: Spec, key: str, cost: Cost, terms: Terms) -> Contender:
        steps = terms.steps(cost)
        length: Values = {"max_iter": steps}
        if terms.equal == "time":
            length = {"time_budget": f"{terms.amount:.1f}s", "max_iter": self.shared.get("max_iter")}
        asked = {name: self.shared[name] for name in ("val_iter", "val_freq") if self.shared.get(name)}
        # Each entrant's best checkpoint is picked from as many validations as any other's.
        interval = math.ceil(min(steps, length["max_iter"] or steps) / terms.validations)
        spec = spec.replace(**length, **asked or {"val_iter": interval if terms.validations > 1 else 10**9})
        on = self._hardware() if terms.equal == "time" else None
        return Contender(spec, digest([key, length, asked, _scoring(spec), on]), cost)


def _scoring(spec: Spec) -> Values:
    return without(vars(spec.scoring), *_INCIDENTAL) | {"metrics": wanted_metrics(spec.scoring)}


def _each(jobs: Sequence[Job], history: History, standings: Standings) -> Sequence[Job]:
    """The stage that runs each of these jobs once."""
    return jobs


def _join(
    spec: Spec, folder: Path, name: str, tournament: Tournament, slot: int
) -> tuple[Scheduler, Tournament]:
    runner = Runner(spec.machine, slot)
    runner.inputs(spec)
    return Scheduler(*open_study(spec[SearchSettings].storage, folder, name), runner), tournament
