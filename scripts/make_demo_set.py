"""Rebuild the embedded `demo` set from Fashion-MNIST's own files (Debian: dataset-fashion-mnist)."""

import argparse
import gzip
from pathlib import Path

import numpy as np
from torchvision.datasets import FashionMNIST

TARGET = Path(__file__).resolve().parent.parent / "ganforge" / "data" / "demo.npz"
IMAGES_HEADER_BYTES, LABELS_HEADER_BYTES = 16, 8


def first_images(path: Path, count: int) -> np.ndarray:
    """The first `count` images of a gzipped IDX file, as uint8 N×28×28."""
    pixels = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=IMAGES_HEADER_BYTES)
    return pixels.reshape(-1, 28, 28)[:count]


def first_labels(path: Path, count: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, count, LABELS_HEADER_BYTES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    folder = parser.parse_args().folder
    np.savez_compressed(
        TARGET,
        train=first_images(folder / "train-images-idx3-ubyte.gz", 10_000),
        test=first_images(folder / "t10k-images-idx3-ubyte.gz", 1_000),
        train_labels=first_labels(folder / "train-labels-idx1-ubyte.gz", 10_000),
        test_labels=first_labels(folder / "t10k-labels-idx1-ubyte.gz", 1_000),
        classes=FashionMNIST.classes,
    )
    print(TARGET)


if __name__ == "__main__":
    main()
