"""Estimates how long training and scoring will take, before any has been done."""

import math
import statistics

import torch

from ganforge import clock
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.errors import Diverged
from ganforge.metrics.extractors import load_extractor
from ganforge.metrics.isolation import isolated
from ganforge.metrics.judges import judge_settings
from ganforge.protocol import Protocol
from ganforge.ranking.cells import duration
from ganforge.training.engine import Engine
from ganforge.training.task import Task

# Enough input pixels to keep the device busy, and few enough to take a fraction of a second.
_PROBE_PIXELS = {"cpu": 2**16, "cuda": 2**22}
# Scoring that ends sooner than this is not worth a warning.
_SECONDS_WORTH_A_WARNING = 10
_FEWEST_TIMED_STEPS, _MOST_TIMED_STEPS = 3, 16


def step_seconds(engine: Engine, for_seconds: float = 0) -> float:
    """Time a few steps of a throw-away engine, and more while they fit in `for_seconds`. Return the median.

    The first step is slow, as is each that records a CUDA graph, so those do not count. Lazy penalties make
    some steps dearer, so they are timed in whole cycles.
    """
    task, objective = engine.task, engine.spec.objective
    cycle = max((objective.interval(each.network) for each in objective.penalties().values()), default=1)
    slow_steps = engine.settling_steps + cycle if engine.replayer else 1
    # It may take more steps here than it would train for.
    planned = task.planned_steps
    task.planned_steps = max(task.total_steps, engine.step + slow_steps + 2 * _MOST_TIMED_STEPS + cycle)

    def timed(steps: int) -> float:
        started = clock.now()
        for _ in range(steps):
            engine.advance()
        engine.clock.total("train")  # This waits for a GPU.
        return clock.now() - started

    timed(slow_steps)
    times = [timed(cycle) for _ in range(math.ceil(_FEWEST_TIMED_STEPS / cycle))]
    while len(times) * cycle < _MOST_TIMED_STEPS and sum(times) < for_seconds:
        times.append(timed(cycle))
    task.planned_steps = planned
    return statistics.median_low(times) / cycle


def extractor_seconds(settings: ScoreSettings, device: torch.device) -> float:
    """Time the extractor and the judges on blank images, and return their seconds for one."""
    total = 0.0
    for own in dict.fromkeys([settings, *judge_settings(settings)]):
        extractor = load_extractor(own, device)
        count = min(
            max(_PROBE_PIXELS.get(device.type, 2**16) // extractor.size**2, 1), settings.num_eval_imgs
        )
        blank = torch.zeros(count, 3, 8, 8, dtype=torch.uint8)
        with isolated(device):
            for _ in range(2):  # The first pass lays the weights out.
                started = clock.now()
                extractor(blank).cpu()
        total += (clock.now() - started) / count
    return total


def drawing_seconds(task: Task) -> float:
    """Time the averaged generator on a few images, and return its seconds for one."""
    try:
        with isolated(task.world.device):
            for _ in range(2):  # The first pass lays the weights out.
                started = clock.now()
                count = task.draw_some()
    except Diverged:  # It is for training to report that, on all ranks together.
        return 0.0
    return (clock.now() - started) / count if count else 0.0


def validation_seconds(task: Task, drawing: float) -> float:
    """Estimate one validation's time from that of `drawing` an image. It is zero if no images are scored."""
    if not isinstance(task.protocol, Protocol):
        return 0.0
    extracting = extractor_seconds(task.spec.scoring, task.world.device)
    return task.protocol.num_generated * (drawing + extracting) / task.world.size


def validation_interval(task: Task) -> int:
    by_epochs = max(round(task.spec.run.val_freq * task.batches_per_epoch / task.batches_per_step), 1)
    return task.spec.run.val_iter or by_epochs


def fitting_steps(task: Task, budget: float, step_seconds: float, validation: float) -> int:
    """Return how many steps fit in some seconds, with their validations and the two last scorings."""
    fitting = max(int((budget - 2 * validation) / (step_seconds + validation / validation_interval(task))), 1)
    return min(fitting, task.spec.steps.max_iter or fitting)


def scorings(task: Task, steps: int) -> int:
    """Count a run's validations. The last step has one too, and the best checkpoint is scored once more."""
    return (steps - 1) // validation_interval(task) + 2


def scoring_warning(task: Task, step_seconds: float, validation: float) -> str | None:
    """Say so if a run's validations would take longer than its training."""
    steps = task.total_steps
    if budget := task.spec.run.budget_seconds:
        steps = fitting_steps(task, budget, step_seconds, validation)
    count, training = scorings(task, steps), steps * step_seconds
    if count * validation <= max(training, _SECONDS_WORTH_A_WARNING):
        return None
    return (
        f"Scoring will take about {duration(count * validation)} ({count:,} times {duration(validation)}), "
        f"and training {duration(training)}. To spend less on it, lower --num_eval_imgs, raise --val_iter, "
        "or choose a cheaper extractor, such as --feature_extractor resnet18 --extractor_size 64."
    )
