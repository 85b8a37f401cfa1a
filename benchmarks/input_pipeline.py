"""Training batches from a folder of images, against torchvision's ImageFolder and DataLoader."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks import timing
from ganforge.data.batches import Batches
from ganforge.data.sources import open_images
from ganforge.world import World

BATCH_SIZE = 64


def peer_batches(folder: Path, size: int, workers: int, device: torch.device) -> Iterator[torch.Tensor]:
    """The usual pipeline. ImageFolder needs the images in subfolders."""
    transform = transforms.Compose(
        [
            transforms.Resize(size, transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(size),
            transforms.ToTensor(),
            transforms.Normalize(0.5, 0.5),
        ]
    )
    loader = DataLoader(
        datasets.ImageFolder(folder, transform),
        BATCH_SIZE,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=device.type == "cuda",
    )
    if len(loader) == 0:
        raise SystemExit(f"{folder} has fewer than {BATCH_SIZE} images.")
    while True:
        for images, _ in loader:
            yield images.to(device, non_blocking=True)


def taking(count: int, batches: Iterator[torch.Tensor]) -> timing.Work:
    return lambda: sum(len(batch) for batch in itertools.islice(batches, count))


def main() -> None:
    flags = timing.parser(__doc__)
    flags.add_argument("folder", type=Path)
    flags.add_argument("--img_size", type=int, default=32)
    flags.add_argument("--batches", type=int, default=100, help="batches in each timing")
    flags.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 8), help="the DataLoader's")
    args = flags.parse_args()
    print(timing.machine(args.device))

    with tempfile.TemporaryDirectory() as cache:
        os.environ["GANFORGE_CACHE"] = cache
        first, later = (
            timing.seconds(lambda: open_images(args.folder, size=args.img_size, channels=3), args.device)
            for _ in range(2)
        )
        images = open_images(args.folder, size=args.img_size, channels=3)
        print(f"{len(images):,} images: {first:.1f} s for the first pass, {later:.2f} s to open them again")

        batches = Batches(images, BATCH_SIZE, seed=0, world=World(args.device))
        ours = taking(args.batches, (batches[number].images for number in itertools.count()))
        for workers in sorted({0, args.workers}):
            peer = taking(args.batches, peer_batches(args.folder, args.img_size, workers, args.device))
            found = timing.compare(ours, peer, args.device, args.rounds)
            print(
                f"ms per batch of {BATCH_SIZE}: ganforge {1000 * found.ours / args.batches:.3f}, "
                f"DataLoader with {workers} workers {1000 * found.peer / args.batches:.1f}; {found}"
            )


if __name__ == "__main__":
    main()
