"""Whether the caption GAN generalises: trained on Fashion-MNIST images, it captions others of its test set.

    python -m benchmarks.caption_fashion WORK_DIR [flags of `ganforge train`]

The captions are templates filled with each image's label, so a caption is right when it names that class
and no other. The IDX files come from Debian's package dataset-fashion-mnist.

The manual's two COCO figures come from this command, on a sample of 80 training images. It is scored on
those with `--val_share 0`, and on 79 others with `--val_captions coco/annotations/captions_val2017.json`:

    ganforge train --task caption --data_path coco --captions coco/annotations/captions_train2017.json
        --gf_dim 128 --df_dim 128 -gen_bs 32 -dis_bs 32 --g_lr 0.003 --rollouts 2
        --max_iter 1000 --likelihood_iter 0.75 --val_iter 250
"""

import argparse
import csv
import gzip
import random
from pathlib import Path

import numpy as np

from ganforge.cli.parser import parse
from ganforge.commands.caption import caption
from ganforge.console import show_messages
from ganforge.tasks.caption.scores import caption_scores
from ganforge.tasks.launch import train

CLASSES = ("t-shirt", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot")
TEMPLATES = (
    "a photo of the {}",
    "the {} on a black background",
    "a small gray picture of the {}",
    "the {} from a shop's catalogue",
)
RECIPE = (
    "--task caption --exp_name fashion --img_size 28 --channels 1 --extractor_size 64 --val_share 0.1 "
    "--gf_dim 64 --df_dim 64 --max_words 8 -gen_bs 32 -dis_bs 32 --g_lr 0.003 --d_lr 0.003 "
    "--max_iter 2000 --val_iter 250 --print_freq 250"
)


def read_idx(folder: Path, split: str, count: int) -> tuple[np.ndarray, list[str]]:
    """The first `count` images, as uint8 N×28×28, and the names of their classes."""
    pixels, labels = (
        np.frombuffer(
            gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=head
        )
        for name, head in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return pixels.reshape(-1, 28, 28)[:count], [CLASSES[label] for label in labels[:count]]


def report(title: str, checkpoint: Path, images: Path, classes: list[str]) -> None:
    first, second = (
        [line.split("\t")[1] for line in caption(given, input=str(images)).splitlines()]
        for given in ({"load_path": str(checkpoint), "random_seed": seed} for seed in (0, 1))
    )
    right = np.mean(
        [set(text.split()) & set(CLASSES) == {name} for text, name in zip(first, classes, strict=True)]
    )
    references = [[template.format(name) for template in TEMPLATES] for name in classes]
    print(f"{title}: right class {right:.1%}, BLEU {caption_scores(first, second, references)['bleu']:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("work", type=Path)
    parser.add_argument("--idx", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--train_images", type=int, default=4000)
    parser.add_argument("--test_images", type=int, default=1000)
    options, flags = parser.parse_known_args()
    work = options.work
    work.mkdir(parents=True, exist_ok=True)

    images, classes = read_idx(options.idx, "train", options.train_images)
    np.save(work / "train.npy", images)
    choose = random.Random(0).sample
    with (work / "captions.csv").open("w", newline="") as file:
        rows = [(row, text.format(name)) for row, name in enumerate(classes) for text in choose(TEMPLATES, 2)]
        csv.writer(file).writerows([("image", "caption"), *rows])

    show_messages()
    paths = {"data_path": work / "train.npy", "captions": work / "captions.csv", "log_dir": work}
    words = [*RECIPE.split(), *(f"--{name}={path}" for name, path in paths.items()), *flags]
    models = Path(train(parse("train", words).flags)["run_dir"], "Model")

    images, classes = read_idx(options.idx, "t10k", options.test_images)
    np.save(work / "test.npy", images)
    commonest = max(map(classes.count, CLASSES)) / len(images)
    print(
        f"{len(images):,} test images; always naming the commonest class would be right for {commonest:.1%}"
    )
    report("best checkpoint", models / "checkpoint_best.pth", work / "test.npy", classes)
    report("last checkpoint", models / "checkpoint.pth", work / "test.npy", classes)


if __name__ == "__main__":
    main()
