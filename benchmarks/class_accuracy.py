"""Measures how often a conditional generator draws the class that it was asked for.

    ganforge train --dataset demo --conditional --config auto --time_budget 5m
    python benchmarks/class_accuracy.py logs/RUN [logs/RUN ...]

The judge is a small convolutional classifier that learns from the run's real training images alone. Its
accuracy on held-out real images is what a perfect generator would get.
"""

import argparse

import numpy as np
import torch
from torch import Tensor, nn

from ganforge.data.batches import Batches
from ganforge.data.images import ImageSet
from ganforge.data.named import DATASETS
from ganforge.data.sources import open_dataset, open_images
from ganforge.metrics.generated import Draw, draw_from, draw_stored
from ganforge.tasks.unconditional.stored import open_generator

_STEPS, _BATCH = 1000, 64


def train_classifier(real: ImageSet) -> nn.Module:
    torch.manual_seed(0)
    network, inputs = nn.Sequential(), real.pixels.shape[1]
    for width in (16, 32, 64):
        network.extend(
            [nn.Conv2d(inputs, width, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(width), nn.ReLU()]
        )
        inputs = width
    network.extend(
        [nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Dropout(0.3), nn.Linear(16 * inputs, len(real.classes))]
    )
    network.to(memory_format=torch.channels_last)
    optimizer, batches = torch.optim.AdamW(network.parameters()), Batches(real, _BATCH, seed=0)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=_STEPS)
    for step in range(_STEPS):
        images, labels = batches[step]
        assert labels is not None
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
        schedule.step()
    return network.eval()


@torch.no_grad()
def accuracies(classifier: nn.Module, draw: Draw, labels: np.ndarray) -> Tensor:
    """Return, for each class, the share of its images that the classifier gives that class."""
    parts = (range(start, min(start + 100, len(labels))) for start in range(0, len(labels), 100))
    found = torch.cat([classifier(draw(part) / 127.5 - 1).argmax(1) for part in parts])
    wanted = torch.tensor(labels)
    return wanted.bincount((found == wanted).float()) / wanted.bincount()


def show(title: str, shares: Tensor, classes: tuple[str, ...]) -> None:
    each = ", ".join(f"{name} {share:.0%}" for name, share in zip(classes, shares.tolist(), strict=True))
    print(f"{title}: {shares.mean():.1%} ({each})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", help="run folders or checkpoints, all trained on the same data")
    parser.add_argument("--per_class", type=int, default=500, help="samples of each class")
    options = parser.parse_args()

    runs = {run: open_generator({"load_path": run, "device": "cpu"}) for run in options.runs}
    data = runs[options.runs[0]].spec.data
    real = open_dataset(data)
    for run, stored in runs.items():
        if not stored.classes or stored.checkpoint.labels != real.labels_fingerprint:
            parser.error(f"{run} was not trained with --conditional on {real.name}.")
    classifier = train_classifier(real)
    if data.dataset in DATASETS:
        held_out = open_images(
            data.dataset,
            size=data.img_size,
            channels=data.channels,
            root=data.data_path,
            split="test",
            labels=True,
        )
        assert held_out.labels is not None and held_out.classes == real.classes
        show(
            "held-out real images",
            accuracies(classifier, draw_stored(held_out.pixels), held_out.labels),
            real.classes,
        )
    labels = np.arange(len(real.classes)).repeat(options.per_class)
    for run, stored in runs.items():
        show(run, accuracies(classifier, draw_from(stored.generator, 0, labels), labels), real.classes)


if __name__ == "__main__":
    main()
