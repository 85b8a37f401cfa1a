"""Estimates how long scoring will take, before any has been done."""

import time

import torch

from ganforge.leaderboard.cells import duration
from ganforge.metrics.extractors import load_extractor
from ganforge.metrics.isolation import isolated
from ganforge.metrics.judges import judge_settings
from ganforge.metrics.protocol import Protocol
from ganforge.metrics.settings import ScoreSettings
from ganforge.training.task import Task

# Enough input pixels to keep the device busy, and few enough to take a fraction of a second.
_PROBE_PIXELS = {"cpu": 2**16, "cuda": 2**22}
# Drawing an image is one of the five or more passes that a training step spends on it.
_DRAWING_SHARE = 0.2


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
                started = time.perf_counter()
                extractor(blank).cpu()
        total += (time.perf_counter() - started) / count
    return total


def drawing_seconds(task: Task, step_seconds: float, images: int) -> float:
    """Estimate the time that the generator takes for some images, from that of a training step."""
    return _DRAWING_SHARE * step_seconds * images / task.images_per_step


def validation_seconds(task: Task, step_seconds: float) -> float:
    """Estimate one validation's time. It is zero for a task that scores no images."""
    if not isinstance(task.protocol, Protocol):
        return 0.0
    count = task.protocol.num_generated
    extracting = count * extractor_seconds(task.spec.scoring, task.world.device) / task.world.size
    return extracting + drawing_seconds(task, step_seconds, count)


def validation_interval(task: Task) -> int:
    by_epochs = max(round(task.spec.run.val_freq * task.batches_per_epoch / task.batches_per_step), 1)
    return task.spec.run.val_iter or by_epochs


def scorings(task: Task) -> int:
    """Count a run's validations. The last step has one too, and the best checkpoint is scored once more."""
    return (task.total_steps - 1) // validation_interval(task) + 2


def scoring_warning(task: Task, step_seconds: float, validation: float) -> str | None:
    """Say so if a run's validations would take longer than its training, and more than a minute."""
    count, training = scorings(task), task.total_steps * step_seconds
    if count * validation <= max(training, 60):
        return None
    return (
        f"Scoring will take about {duration(count * validation)} ({count:,} times {duration(validation)}), "
        f"and training {duration(training)}. To spend less on it, lower --num_eval_imgs, raise --val_iter, "
        "or choose a cheaper extractor, such as --feature_extractor resnet18 --extractor_size 64."
    )
