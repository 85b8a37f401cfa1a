"""One launch of a comparison: its entrants, its study, and the terms that it settles before any training."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import optuna
import torch

from ganforge import clock
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.config.groups.search import SearchSettings
from ganforge.config.model_files import source_digests
from ganforge.config.option import Values, names, without
from ganforge.config.resolve import merge, resolve
from ganforge.config.spec import Spec, marked
from ganforge.console import log, quiet, show_messages
from ganforge.data.sources import open_dataset
from ganforge.errors import UserError
from ganforge.files import digest, expanded, validated
from ganforge.metrics.scorer import wanted_metrics
from ganforge.storage.design import design
from ganforge.tasks.auto import choose
from ganforge.tasks.preflight import check_recipe
from ganforge.training.costs import extractor_seconds
from ganforge.training.devices import precision_on
from ganforge.training.processes import supervise
from ganforge.training.trackers import tracker_library

from ..jobs import History, Job, Outcome, Policy, in_order
from ..records import study_record
from ..runner import Runner
from ..scheduler import Scheduler
from ..storage import Locks, database_errors, open_study, silence_optuna
from ..trials import MOST_ATTEMPTS
from .costs import Cost, measure
from .entrants import read_entrants, shared_settings
from .floor import open_held_out, score_floor
from .policy import MOST_SEEDS, Comparison, Contender
from .terms import Equal, Terms, store_terms, stored_terms

_REPLACEMENTS_PER_WORKER = 5
# A worker imports PyTorch, and loads the data and the extractors.
_WORKER_START_SECONDS = 6
# These change neither how long a run trains nor how it is scored.
_INCIDENTAL = {
    *(*marked("per_launch"), *names(SearchSettings), "exp_name", "time_budget", "random_seed"),
    *(
        "dataset",
        "data_path",
        "split",
        "num_workers",
        "print_freq",
        "save_iter",
        "keep_checkpoints",
        "eval_batch_size",
    ),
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


class Session:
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
        self.runner, self.images = Runner(spec.machine), open_dataset(spec.data)
        self.held_out = open_held_out(spec, options.held_out)
        self.name = spec.run.exp_name or "compare_" + re.sub(r"[^\w.-]+", "_", Path(self.images.name).stem)
        self.folder = expanded(spec.run.log_dir) / self.name
        # Why each entrant that cannot take a step failed.
        self.broken: dict[str, str] = {}
        self.floor: dict[str, Any] | None = None

    def open(self) -> Comparison:
        """Open the study, measure the entrants, and settle their terms or take up their earlier ones."""
        self.study, self.locks = self._open_study()
        self.scheduler = Scheduler(self.study, self.locks, self.runner)
        with self.locks.holding("terms"):
            self.scheduler.forget_failures()
            known, new = stored_terms(self.study), self._unsettled_terms()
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
            store_terms(self.study, known if self.continues else [*known, terms])
        contenders = [self._contender(specs[name], keys[name], cost, terms) for name, cost in costs.items()]
        return Comparison(contenders, terms, self.options.seeds, self.options.tune, self.folder)

    def run(
        self, policy: Policy, typical: Spec, refresh: Callable[[], None], measuring: bool = False
    ) -> None:
        """Run a policy, which must pickle, here or on `--workers`. `typical` has its data and scoring."""
        if self.workers == 1 or self.options.dry_run:
            _serve(self.study, self.locks, self.runner, policy, measuring, refresh)
        elif policy(history := self.scheduler.history()) or history.running:
            self.runner.stand_by()
            work = functools.partial(_work, typical, self.folder, self.name, policy, measuring)
            jobs = {slot: functools.partial(work, slot) for slot in range(self.workers)}
            # An entrant may kill the worker at every attempt of every job.
            deaths = MOST_ATTEMPTS * (self.options.seeds + self.options.tune)
            supervise("Worker", jobs, deaths + _REPLACEMENTS_PER_WORKER * self.workers, refresh)

    def _open_study(self) -> tuple[optuna.Study, Locks]:
        """A dry run works on a copy in memory."""
        url, dry_run = self.spec[SearchSettings].storage, self.options.dry_run
        copy = optuna.create_study()
        if url or not dry_run or (self.folder / "study.db").exists():
            study, locks = open_study(url, self.folder, self.name)
            if study_record(study).identity is not None or study.get_trials(deepcopy=False):
                raise UserError(f"{self.folder} belongs to a search. Choose another --exp_name.")
            if not dry_run:
                return study, locks
            for key, value in study.user_attrs.items():
                copy.set_user_attr(key, value)
        return copy, Locks()

    def _hardware(self) -> list[Any]:
        """Say what a second of a run is spent on."""
        device = self.runner.world.device
        threads = max(torch.get_num_threads() // self.workers, 1)
        return [torch.cuda.get_device_name(device) if device.type == "cuda" else device.type, threads]

    def _unsettled_terms(self) -> Terms:
        on = self._hardware() if self.equal == "time" else None
        asked = digest([self.equal, without(self.shared, *_INCIDENTAL), self.images.fingerprint, on])
        terms = Terms(self.equal, asked, [digest(entrant.values) for entrant in self.entrants], self.budget)
        terms.warms_up = True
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

        def score(job: Job, _goes_on: Any) -> Outcome:
            return Outcome(score_floor(job.spec, self.held_out, self.runner.world))

        Scheduler(self.study, self.locks, score).run(in_order([Job(key, spec)]))
        outcome = self.scheduler.history().ended[key]
        self.floor = outcome.result
        if outcome.failed:
            log.warning(f"The table will have no floor. {outcome.failed}")

    def _costs(self, specs: Mapping[str, Spec], keys: Mapping[str, str]) -> dict[str, Cost]:
        jobs = {
            name: Job(
                f"cost_{digest([keys[name], spec.steps.max_iter, spec.steps.max_epoch, self._hardware()])}",
                spec,
            )
            for name, spec in specs.items()
        }
        policy = functools.partial(_first_new, list(jobs.values()))
        self.run(policy, next(iter(specs.values())).replace(metrics="none"), lambda: None, measuring=True)
        ended, costs = self.scheduler.history().ended, {}
        for name, job in jobs.items():
            if (outcome := ended[job.key]).result:
                costs[name] = validated(outcome.result, Cost, f"The job {job.key}")
            else:
                self.broken[name] = str(outcome.failed or outcome.diverged)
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
        terms.fit(costs, self.options.seeds + self.options.tune, self.workers, left, capped)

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
        return Contender(str(spec.run.exp_name), spec, digest([key, length, asked, _scoring(spec), on]), cost)


def _scoring(spec: Spec) -> Values:
    return without(vars(spec.scoring), *_INCIDENTAL) | {"metrics": wanted_metrics(spec.scoring)}


def _first_new(jobs: Sequence[Job], history: History) -> Any:
    return in_order(jobs)(history)


def _serve(
    study: optuna.Study,
    locks: Locks,
    runner: Runner,
    policy: Policy,
    measuring: bool,
    refresh: Callable[[], None],
) -> None:
    Scheduler(study, locks, (lambda job, _: measure(runner, job)) if measuring else runner).run(
        policy, refresh
    )


def _work(spec: Spec, folder: Path, name: str, policy: Policy, measuring: bool, slot: int) -> None:
    show_messages()
    url, runner = spec[SearchSettings].storage, Runner(spec.machine, slot)
    with database_errors(url):
        # The parent has said whatever there is to say about the data and the extractors.
        with quiet(warnings_too=True):
            runner.inputs(spec)
            study, locks = open_study(url, folder, name)
        _serve(study, locks, runner, policy, measuring, lambda: None)
