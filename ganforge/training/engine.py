"""The training loop. Runs, search trials and every task use this one."""

import contextlib
import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Container, Iterator

import torch
from torch import Tensor, nn

from ganforge import clock
from ganforge.console import log
from ganforge.errors import Diverged
from ganforge.seeds import derive_seed, reseed, seeded
from ganforge.training.devices import prepare_for_training
from ganforge.training.ema import MovingAverage, ema_beta
from ganforge.training.optim import check_param_groups, learning_rate
from ganforge.training.phase import Context, Phase
from ganforge.training.replay import RECORDERS, Replayer, State, obstacle
from ganforge.training.schedule import Schedule
from ganforge.training.stepper import Stepper
from ganforge.training.task import Task
from ganforge.training.timer import SectionTimer


@dataclasses.dataclass(frozen=True)
class Progress:
    """Reports on `step`. A step that is scored is reported twice: before scoring, then with scores."""

    step: int
    stats: dict[str, float] | None = None
    about_to_score: bool = False
    scores: dict[str, float] | None = None


class Engine:
    """Steps a task's phases in order, and keeps its averaged networks. It knows nothing of any loss."""

    def __init__(self, task: Task) -> None:
        self.task, self.spec, self.world = task, task.spec, task.world
        self.step = self.scored_at = self.images_seen = 0
        self.clock = SectionTimer(self.world.device, synchronize=self.spec.run.profile)
        prepare_for_training(self.world.device, 0 if self.spec.run.budget_seconds else task.total_steps)
        owned = [name for phase in task.phases for name, _ in phase.owns.named_parameters()]
        check_param_groups(self.spec.optimizer.param_groups, owned)
        self.averages = {
            name: MovingAverage(task.networks[name], copy) for name, copy in task.averaged.items()
        }
        if self.spec.machine.compile:
            for network in task.networks.values():
                network.compile()
        self.steppers = _steppers(task)
        self._frozen_during = {
            phase.name: [
                p for network in phase.calls.values() for p in network.parameters() if p.requires_grad
            ]
            for phase in task.phases
        }
        noise_device = self.world.device if self.world.device.type == "cuda" else "cpu"
        self._context = Context(self.world, torch.Generator(noise_device), self.spec)
        self._schedule = Schedule(self.spec)
        self._rates: dict[str, float] = {}
        self._window = (self.step, clock.now())
        # Until the first step the average is a copy, statistics and all.
        self._averages_ready_at = 0
        self.replayer = self._replayer()
        # The first steps are slow, since they tune, compile or record. The quickest of so many is typical.
        self.settling_steps = 6 if self.replayer else 3

    def continue_from(self, step: int, scored_at: int, images_seen: int | None = None) -> None:
        """Take up a checkpoint's place in the run. A growing network returns to the size that it had."""
        self.step, self.scored_at = step, scored_at
        self.images_seen = step * self.task.images_per_step if images_seen is None else images_seen
        self.task.begin_step(max(step - 1, 0))

    def run(self, score_at: Container[int] = ()) -> Iterator[Progress]:
        """Train to the last step, yielding after each. Scores come at `score_at` and at the end."""
        stats = None
        self._window = (self.step, clock.now())
        while True:
            # Checked before stepping, so a run that was stopped while scoring does that first.
            if self.scored_at != self.step and (self.step in score_at or self.step == self.task.total_steps):
                scores = self.evaluate()
                self.scored_at = self.step
                yield Progress(self.step, scores=scores)
            if self.step >= self.task.total_steps:
                return
            if stats is not None:
                self._window = (self.step, clock.now())
            self.advance()
            scoring = self.step in score_at or self.step == self.task.total_steps
            stats = self.collect_stats() if scoring or self.step % self.spec.run.print_freq == 0 else None
            yield Progress(self.step, stats, about_to_score=scoring)

    def advance(self) -> None:
        """Take one generator step. It never waits for the device to finish that step, once it has settled."""
        if self.replayer:
            with self.clock.section("train/step"):
                self.replayer.step(self.step)
            # The host could queue replays far ahead, and would then misjudge their time.
            self.clock.keep_up(unfinished=int(self.replayer.steps > self.settling_steps))
        else:
            self._begin(self.step)
            self._work()
        self.step += 1
        self.images_seen += self.task.images_per_step

    def _begin(self, step: int) -> None:
        seed, context = self.spec.run.random_seed, self._context
        reseed(self.world.device, derive_seed(seed, "rank", self.world.rank, step))
        context.noise.manual_seed(derive_seed(seed, "team", step))
        context.step, context.spec = step, self._schedule.at(step, self.task.total_steps)
        self.task.begin_step(step)

    def _work(self) -> None:
        """Do all of a step's work on the device: the phases' updates, and then the average."""
        context = self._context
        for name, stepper in self.steppers.items():
            if stepper.phase.runs_at(context.step):
                with self._section(name), _frozen(self._frozen_during[name]):
                    for repeat in range(stepper.phase.plan.repeats):
                        stepper.step(context, functools.partial(self._rate, stepper.phase, repeat), repeat)
        context.shared.clear()
        with self._section("ema"):
            share = context.feed(self._share_of_average)
            for average in self.averages.values():
                average.update(share)

    def _section(self, name: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self.replayer else self.clock.section(f"train/{name}")

    def _rate(self, phase: Phase, repeat: int, now: Context) -> float:
        # A phase with steps of its own follows the schedule from its start to its end.
        plan, span = phase.plan, phase.plan.steps or range(self.task.total_steps)
        place = now.step - span.start + repeat / plan.repeats
        rate = learning_rate(now.spec.optimizer, now.spec.value(plan.rate), place, len(span))
        self._rates[f"lr/{phase.name}"] = rate
        return rate

    def _share_of_average(self, now: Context) -> float:
        task, seen = self.task, self.images_seen + self.task.images_per_step
        return 1 - ema_beta(now.spec.average, now.step, task.global_batch, seen, task.batches_per_step)

    def _replayer(self) -> Replayer | None:
        if not self.spec.machine.cuda_graph or self.world.device.type not in RECORDERS:
            return None
        if reason := obstacle(self.task, (stepper.optimizer for stepper in self.steppers.values())):
            log.info(f"Steps are not replayed from a CUDA graph, because of {reason}.")
            return None
        return Replayer(self.task, self._context, self._begin, self._work, self._state)

    def _state(self) -> State:
        """Return every tensor that a step may change."""
        averaged = {f"the average of {name}": each for name, each in self.task.averaged.items()}
        state: State = defaultdict(list)
        for name, module in (self.task.networks | averaged | self.task.stateful).items():
            state[f"the weights of {name}"] += module.parameters()
            for buffer in module.buffers():
                state[f"the {buffer.dtype} buffers of {name}"].append(buffer)
        for name, stepper in self.steppers.items():
            for moments in stepper.optimizer.state.values():
                for key, moment in moments.items():
                    state[f"the {key} of {name}"].append(moment)
        return dict(state)

    def collect_stats(self) -> dict[str, float]:
        """Means over all ranks since the last call. Raises Diverged if a loss or gradient was not finite."""
        series: dict[str, list[Tensor]] = defaultdict(list)
        for name, value in self._context.reported:
            series[name].append(value)
        self._context.reported.clear()
        # Under loss scaling an overflow is routine: that step is skipped, and the scale falls.
        scales = [stepper.scaler.get_scale() for stepper in self.steppers.values() if stepper.scaler]
        tolerant = bool(scales) and min(scales) >= 1

        stats, broken = {}, []
        for name in sorted(series):
            values = torch.stack(series[name])
            values = values[values.isfinite()] if tolerant else values
            total, count = self.world.sum(torch.tensor([values.sum().item(), len(values)])).tolist()
            if count and math.isfinite(total):
                stats[name] = total / count
            elif count and name.startswith(("loss/", "grad_norm/")):
                broken.append(name)
        if broken:
            raise Diverged(f"Training diverged by step {self.step}: {broken[-1]} is not finite.")

        first_step, started = self._window
        images = (self.step - first_step) * self.task.images_per_step
        rates, self._rates = self._rates, {}
        return stats | rates | {"images_per_second": images / (clock.now() - started)}

    def check_weights(self) -> None:
        for name, network in self.task.networks.items():
            if not all(parameter.isfinite().all() for parameter in network.parameters()):
                raise Diverged(
                    f"Training diverged by step {self.step}: the weights of {name} are not finite."
                )

    def prepare_averages(self) -> None:
        """Give the averaged networks their own statistics, before they are scored, sampled or saved."""
        if self._averages_ready_at == self.step:
            return
        self._averages_ready_at = self.step
        for name, average in self.averages.items():
            with seeded(self.world.device, self.spec.run.random_seed, "calibrate"):
                average.refresh_buffers(lambda name=name: self.task.calibrate(name))  # type: ignore[misc]

    def evaluate(self) -> dict[str, float]:
        if self.replayer:
            self.replayer.make_room()
        with self.clock.section("score"):
            self.check_weights()
            self.prepare_averages()
            with seeded(self.world.device, self.spec.run.random_seed, "evaluate"):
                return self.task.evaluate()


def _steppers(task: Task) -> dict[str, Stepper]:
    spec = task.spec
    if spec.machine.backend == "deepspeed":
        from ganforge.training.deepspeed_stepper import deepspeed_steppers

        return deepspeed_steppers(task.phases, spec, task.world)
    if spec.machine.zero_stage or spec.machine.deepspeed_config:
        log.info("No effect without --backend deepspeed: --zero_stage, --deepspeed_config.")
    return {phase.name: Stepper(phase, spec, task.world) for phase in task.phases}


@contextlib.contextmanager
def _frozen(parameters: list[nn.Parameter]) -> Iterator[None]:
    for parameter in parameters:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)
