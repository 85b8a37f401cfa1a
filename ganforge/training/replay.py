"""Replays whole training steps from CUDA graphs, so that a GPU does not wait for Python at each operator.

A replay runs none of the step's Python. What changes between steps reaches it through `Context.feed`, and
each combination of `Context.choose`'s answers has a graph of its own.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ganforge.console import log
from ganforge.training.cuda_graphs import CudaGraphs
from ganforge.training.devices import free_memory
from ganforge.training.feeds import Feeds
from ganforge.training.phase import Context
from ganforge.training.task import Task
from ganforge.training.tracing import Trace

RECORDERS: dict[str, Any] = {"cuda": CudaGraphs}
# The settings that reach a step through `Context.feed`, so that a schedule may move them.
_FED_SETTINGS = {"g_lr", "d_lr", "lr_target", "lr_gamma", "ema", "ema_kimg", "ema_warmup"}
# A GPU's sums vary from call to call. A replay may miss an ordinary step by this share of the step's length,
# plus this many times the distance between two ordinary ones.
_SHARE_OF_STEP, _TIMES_THE_NOISE = 0.1, 3
# So many steps are searched for another of the same kind.
_LONGEST_CYCLE = 256

# Everything that a step changes, in groups that are compared as wholes.
State = dict[str, list[Tensor]]


def obstacle(task: Task, optimizers: Iterable[torch.optim.Optimizer]) -> str | None:
    """Say what in a run's settings rules out replaying its steps, if anything does."""
    machine, moved = task.spec.machine, sorted((task.spec.steps.schedule or {}).keys() - _FED_SETTINGS)
    found = {
        "several processes": task.world.size > 1,
        "--backend deepspeed": machine.backend == "deepspeed",
        "--compile": machine.compile,
        "--profile": task.spec.run.profile,
        "--precision fp16": task.precision == "fp16",
        # Only the fused optimisers read their rate from a tensor.
        f"--optimizer {task.spec.optimizer.optimizer}": not all(o.defaults.get("fused") for o in optimizers),
        f"a --schedule for {', '.join(moved)}": bool(moved),
    }
    return next((reason for reason, holds in found.items() if holds), None) or task.obstacle_to_replay()


class _Unfit(Exception):
    """Says why a step cannot be replayed."""


@dataclasses.dataclass
class _Graph:
    feeds: Feeds
    # It holds the memory that the graph reads, which a cache might otherwise give up.
    memory: object
    replay: Callable[[], None] = lambda: None
    names: tuple[str, ...] = ()
    reports: Tensor | None = None


class Replayer:
    """Takes an engine's steps: by replaying them, or if that fails its check, in the ordinary way.

    `begin(step)` seeds a step and puts its number and settings in `context`, and `work()` then takes it.
    """

    def __init__(
        self,
        task: Task,
        context: Context,
        begin: Callable[[int], None],
        work: Callable[[], None],
        state: Callable[[], State],
    ) -> None:
        self._task, self._context, self._begin, self._work, self._state = task, context, begin, work, state
        self._device = task.world.device
        self._recorder = RECORDERS[self._device.type](self._device)
        self._graphs: list[_Graph] = []
        self.steps = self.replayed = 0
        # Why it has given up, if it has.
        self.failure: str | None = None

    def step(self, step: int) -> None:
        self.steps += 1
        self._begin(step)
        # With backward passes in this thread, their operators come in the same order every time.
        with torch.autograd.set_multithreading_enabled(False):
            if graph := next((g for g in self._graphs if g.feeds.suits(step, self._context.spec)), None):
                self._replay(graph, step)
                self.replayed += 1
            elif self.failure:
                self._run(step, Feeds(self._device))
            else:
                with self._recorder.aside():
                    # The first step makes the optimisers' state.
                    if self.steps == 1 or not self._took_while_recording(step):
                        self._run(step, Feeds(self._device))

    def make_room(self) -> None:
        """Free graphs that hold much memory, which scoring may need. Later steps record them again."""
        if self._recorder.are_large():
            self._forget()

    def _forget(self) -> None:
        self._graphs, self._recorder = [], RECORDERS[self._device.type](self._device)
        free_memory(self._device)

    def _run(self, step: int, feeds: Feeds) -> None:
        self._begin(step)
        self._context.feeds = feeds
        self._work()

    def _replay(self, graph: _Graph, step: int) -> None:
        graph.feeds.refill(step, self._context.spec)
        graph.replay()
        assert graph.reports is not None
        self._context.reported += zip(graph.names, graph.reports.clone().unbind(), strict=True)

    def _took_while_recording(self, step: int) -> bool:
        """Record this kind of step, and take it. If that fails, leave everything as it was, and say so."""
        start, reported = _on_host(self._state()), len(self._context.reported)

        @torch.no_grad()
        def rewind() -> None:
            for name, tensors in self._state().items():
                for tensor, saved in zip(tensors, start.get(name, ()), strict=False):
                    tensor.grad = None
                    tensor.copy_(saved)
            del self._context.reported[reported:]
            self._context.shared.clear()

        try:
            self._record_and_check(step, start, rewind)
            return True
        except Exception as error:  # One that has nothing to do with graphs recurs in the ordinary step.
            self.failure = str(error).strip().partition("\n")[0] or type(error).__name__
        rewind()
        self._forget()
        log.warning(f"Training goes on without a CUDA graph, and so more slowly: {self.failure}")
        return False

    def _record_and_check(self, step: int, start: State, rewind: Callable[[], None]) -> None:
        self._run(step, feeds := Feeds(self._device))
        expected = _on_host(self._state())
        if any(len(expected[name]) != len(start.get(name, ())) for name in expected):
            return  # Some weights had their first gradient. The next step of this kind is recorded instead.
        length = self._distances(start)

        # A number that the recording would fix shows when this step is set beside a distant one.
        distant = self._last_like(feeds.fixed(), step)
        traces = {"distant": Trace(self._device), "this": Trace(self._device)}
        for number, trace in zip((distant, step), traces.values(), strict=True):
            rewind()
            self._begin(step)
            feeds.refill(step, self._context.spec)
            with trace:
                self._run(number, feeds.fixed())
        noise = self._distances(expected)
        if reason := traces["this"].obstacle or traces["this"].difference(traces["distant"]):
            raise _Unfit(f"{reason}.")

        rewind()
        graph = self._record(step, _Graph(feeds, traces["this"].earlier))
        rewind()
        self._begin(step)
        self._replay(graph, step)
        for name, distance in self._distances(expected).items():
            if not distance <= _SHARE_OF_STEP * length[name] + _TIMES_THE_NOISE * noise[name]:
                raise _Unfit(f"a replayed step and an ordinary one differ in {name}.")
        self._graphs.append(graph)

    def _record(self, step: int, graph: _Graph) -> _Graph:
        """Record outside any trace, under which PyTorch chooses some other kernels."""
        context, earlier = self._context, len(self._context.reported)

        def work() -> None:
            self._work()
            graph.names, values = zip(*context.reported[earlier:], strict=True)
            graph.reports = torch.stack(values)

        self._begin(step)
        context.feeds = graph.feeds.fixed()
        graph.replay = self._recorder.record(work)
        return graph

    def _last_like(self, feeds: Feeds, step: int) -> int:
        """Return a step that makes the same choices: near the run's end, or else near this one."""
        last = self._task.total_steps - 1
        near_end = range(last, max(last - _LONGEST_CYCLE, step), -1)
        candidates = [*near_end, *range(step + _LONGEST_CYCLE, step, -1)]
        return next((each for each in candidates if feeds.suits(each, self._context.spec)), step)

    def _distances(self, other: State) -> dict[str, float]:
        return {
            name: math.hypot(*(_distance(*pair) for pair in zip(tensors, other[name], strict=True)))
            for name, tensors in self._state().items()
        }


def _on_host(state: State) -> State:
    return {name: [each.detach().to("cpu", copy=True) for each in tensors] for name, tensors in state.items()}


def _distance(tensor: Tensor, saved: Tensor) -> float:
    saved = saved.to(tensor.device)
    # A mask may hold infinities.
    return (tensor.detach().float() - saved.float()).masked_fill_(tensor == saved, 0).norm().item()
