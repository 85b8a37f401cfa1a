"""Splits, strays and held-out sets are read alike in folders, archives, shards and arrays."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.utils import make_grid

from ganforge.config.record import restored
from ganforge.config.resolve import resolve
from ganforge.data.images import ImageSet, check_held_out
from ganforge.data.sources import open_dataset, open_images
from ganforge.data.splits import HELD_OUT
from ganforge.errors import UserError
from ganforge.marks import png_mark
from search.compare.floor import open_held_out
from tests.data.test_formats import encoded, put, tar

# Image i is filled with the value 50 + i, so its pixels say which one was read.
IMAGES = np.arange(50, 70, dtype=np.uint8).repeat(8 * 8 * 3).reshape(20, 8, 8, 3)
TRAIN, TEST = list(range(6)), [6, 7, 8]


def files(pattern, among):
    return {pattern.format(i): encoded(IMAGES[i]) for i in among}


def folder(content, name="set"):
    for file, data in content.items():
        put(f"{name}/{file}", data)
    return name


def read(source, split=None):
    return sorted(int(image[0, 0, 0]) - 50 for image in open_images(source, split=split).pixels)


def both(train="train/{}.png", test="test/{}.png"):
    return files(train, TRAIN) | files(test, TEST)


def shards():
    tar("set/train-0.tar", files("{}.png", TRAIN)), tar("set/test-0.tar", files("{}.png", TEST))
    return "set"


def arrays():
    np.save(put("set/x_train.npy"), IMAGES[TRAIN]), np.save("set/x_test.npy", IMAGES[TEST])
    return "set"


SPLIT = {
    "folder": lambda: folder(both()),
    "pattern": lambda: folder(both()) + "/**/*.png",
    "zip": lambda: shutil.make_archive("set", "zip", ".", folder(both())),
    "tar": lambda: tar("set.tar", both()),
    "shards": shards,
    "arrays": arrays,
    "years": lambda: folder(both("images/train2017/{}.png", "images/test2017/{}.png")),
    "words": lambda: folder(both("Training Set/{}.png", "TestData/{}.png")),
    "affixes": lambda: folder(both("DIV2K_train_HR/{}.png", "DIV2K_test_HR/{}.png")),
    "file names": lambda: folder(both("train_{}.png", "test_{}.png")),
    "no train folder": lambda: folder(both("{}.png")),
}


@pytest.mark.parametrize("layout", SPLIT)
def test_the_training_split_is_read_unless_another_is_asked_for(layout):
    source = SPLIT[layout]()
    assert read(source) == read(source, "Training") == TRAIN
    assert read(source, "test") == read(source, HELD_OUT) == TEST
    assert read(source, "all") == TRAIN + TEST
    with pytest.raises(UserError, match=r"no val split.*--split train, --split test or --split all"):
        read(source, "validation")


def test_one_file_of_arrays_and_a_named_data_set_have_splits_too():
    np.savez("a.npz", x_train=IMAGES[TRAIN], x_test=IMAGES[TEST])
    torch.save({"train": torch.tensor(IMAGES[TRAIN]), "test": torch.tensor(IMAGES[TEST])}, "a.pt")
    for source in ("a.npz", "a.pt"):
        assert (read(source), read(source, "test"), read(source, "as_is")) == (TRAIN, TEST, TRAIN)
    np.save("a.npy", IMAGES)
    for source, split in (("a.npy", "test"), ("a.npz", "all"), ("demo", "val")):
        with pytest.raises(UserError, match="--split"):
            read(source, split)
    assert open_images("demo", split="test").name != "demo"


@pytest.mark.parametrize(
    "names",
    [
        ("bus/{}.png", "train/{}.png"),
        ("bullet_train/{}.png", "test_tube/{}.png"),
        ("anna/{}.png", "dev/{}.png"),
        ("cat.{}.png", "dog.{}.png"),
        ("train_{}.png", "car_{}.png"),
        ("test/a/{}.png", "test/b/{}.png"),
        ("{}_real.png", "{}_fake.png"),
        ("with_mask/{}.png", "without_mask/{}.png"),
    ],
)
def test_names_that_only_resemble_splits_or_strays_are_read_whole(names):
    assert read(folder(both(*names))) == TRAIN + TEST


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (both() | files("cats/{}.png", [9]), r"outside them, such as 'cats/9\.png'.*--split train"),
        (both("val/{}.png"), "no train split.*--split test, --split val or --split all"),
        (files("{}_real_A.png", TRAIN) | files("{}_fake_B.png", TRAIN), r"'\*_fake_B\.png'"),
        (files("{}.left.png", TRAIN) | files("{}.right.png", TRAIN), r"left\.png, right\.png"),
    ],
)
def test_a_layout_that_leaves_doubt_is_refused_with_the_choices(content, message):
    with pytest.raises(UserError, match=message):
        read(folder(content))
    assert len(read("set", "as_is")) == len(content)


@pytest.mark.parametrize(
    "stray", ["images/{}.seg.png", "images/{}_mask.png", "masks/{}.png", "images/{}.b.png"]
)
def test_a_sample_gives_one_image(stray):
    content = files("images/{}.jpg", TRAIN) | {stray.format(i): encoded(IMAGES[19]) for i in TRAIN}
    assert read(folder(content)) == read(tar("set.tar", content)) == TRAIN


def test_other_tools_grids_and_results_among_the_images_are_left_out():
    folder(files("{}.png", TRAIN) | files("web/epoch1_fake_B.png", [9]) | files("web/epoch1_real_A.png", [9]))
    tiles = torch.tensor(open_images("demo", split="test").pixels[:16])
    Image.fromarray(make_grid(tiles, 4).permute(1, 2, 0).numpy()).save("set/99.png")
    assert read("set") == TRAIN


def test_ganforge_s_pictures_never_join_the_data_but_a_folder_of_samples_opens():
    def draw(name, number, source):
        Image.fromarray(IMAGES[number]).save(put(name), pnginfo=png_mark("sample", source))

    folder(files("{}.png", TEST))
    for number in TRAIN:
        draw(f"set/drawn/{number}.png", number, "model")
    draw("set/drawn/sheet.png", 19, "grid")
    assert (read("set"), read("set", "as_is"), read("set/drawn")) == (TEST, TEST, TRAIN)
    with pytest.raises(UserError, match="6 images that ganforge drew, and 3 others"):
        read(folder(files("other{}.png", TEST), "set/drawn"))


def test_a_run_that_predates_split_reads_what_it_was_trained_on():
    for name, expected in ((folder(both(), "files"), TRAIN + TEST), (shards(), TRAIN)):
        stored = {"dataset": "folder", "data_path": name, "img_size": 8}
        data = resolve({}, restored(stored, Path.cwd(), Path("checkpoint.pth"))).data
        assert sorted(open_dataset(data).pixels[:, 0, 0, 0] - 50) == expected


def test_a_comparison_holds_out_the_test_split_and_refuses_an_overlap():
    spec = resolve({"data_path": folder(both()), "img_size": 8})
    for source in (None, "set", "set/test"):
        assert list(open_held_out(spec, source).pixels[:, 0, 0, 0] - 50) == TEST
    assert open_held_out(spec.replace(split="all"), None) is None
    renamed = folder(files("copy{}.png", range(3, 20)), "other")
    for data, source in ((spec, renamed), (spec.replace(split="all"), "set/test")):
        with pytest.raises(UserError, match="3 of the"):
            open_held_out(data, source)


def test_a_few_chance_repeats_are_no_overlap():
    training, test = open_images("demo").pixels[:2000], open_images("demo", split="test").pixels

    def check(repeats):
        mixed = np.concatenate([test, training[:repeats]])
        check_held_out(ImageSet.from_pixels("test", mixed), ImageSet.from_pixels("train", training))

    check(5)
    with pytest.raises(UserError, match="50 of the 1,050"):
        check(50)


@pytest.mark.parametrize("command", ["train", "search"])
def test_a_mistyped_or_empty_data_path_is_refused(command, cli):
    Path("empty").mkdir()
    for path in ("fotos", "empty"):
        assert "--dataset cifar10" in cli(command, "--data_path", path, status=2).err
    assert [path.name for path in Path().rglob("*")] == ["empty"]


def test_split_chooses_the_reference_and_leaves_the_generated_images_alone(cli):
    folder(both()), folder(files("{}.png", range(10, 20)), "drawn")
    words = ["eval", "--generated", "drawn", "--feature_extractor", "pixels", "--metrics", "fid", "--json"]

    def score(*more):
        return json.loads(cli(*words, "--reference", *more).out)["fid"]

    assert score("set") == score("set/train") != score("set/test") == score("set", "--split", "test")
