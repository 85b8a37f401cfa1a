"""Splits, strays and held-out sets are read alike in folders, archives, shards and arrays."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image, PngImagePlugin
from torchvision.utils import make_grid

from ganforge.config.resolve import resolve
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_dataset, open_images
from ganforge.data.splits import HELD_OUT
from ganforge.errors import UserError
from ganforge.marks import png_mark
from ganforge.metrics.memorization import check_held_out
from ganforge.storage.checkpoint import Checkpoint
from ganforge.training.checkpoint import settings_of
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


def arrays(train="x_train", test="x_test"):
    np.save(put(f"set/{train}.npy"), IMAGES[TRAIN]), np.save(f"set/{test}.npy", IMAGES[TEST])
    return "set"


def rows():
    """Write two shards, the second of nothing but test rows. Hugging Face calls every shard train."""
    for shard, among in enumerate((range(7), (7, 8))):
        columns = {
            "image": [encoded(IMAGES[i]) for i in among],
            "split": ["train" if i in TRAIN else "Test" for i in among],
            "label": [i % 2 for i in among],
        }
        pq.write_table(pa.table(columns), put(f"set/train-{shard}.parquet"))
    return "set"


SPLIT = {
    "folder": lambda: folder(both()),
    "pattern": lambda: folder(both()) + "/**/*.png",
    "zip": lambda: shutil.make_archive("set", "zip", ".", folder(both())),
    "tar": lambda: tar("set.tar", both()),
    "shards": shards,
    "arrays": arrays,
    "joined arrays": lambda: arrays("Xtrain", "Xtest"),
    "arrays beside a test set": lambda: arrays("faces", "faces_test"),
    "a column": rows,
    "a named test set": lambda: folder(both("Training/{}.png", "PublicTest/{}.png")),
    "folder beside a test set": lambda: folder(both("faces/{}.png", "faces_test/{}.png")),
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
        ("valid/{}.png", "invalid/{}.png"),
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


@pytest.mark.parametrize("other", ["Validation", "valid", "valset", "eval"])
def test_a_third_split_is_found_in_any_spelling(other):
    assert read(folder(both() | files(other + "/{}.png", [9])), "val") == [9]


def test_labels_follow_the_rows_of_a_split():
    assert open_images(rows(), split="test", labels=True).labels.tolist() == [0, 1, 0]


def test_a_table_that_splits_unsorted_images_is_refused():
    lines = [f"{i}.png,{i % 2},{'train' if i in TRAIN else 'test'}" for i in TRAIN + TEST]
    table = put("labels.csv", "\n".join(["file,label,split", *lines]).encode())
    with pytest.raises(UserError, match=r"several splits: test, train.*--split all"):
        open_images(folder(both("{}.png", "{}.png"), "flat"), labels=table)
    assert len(open_images("flat", labels=table, split="all")) == 9
    assert open_images(folder(both()), labels=table).labels.tolist() == [0, 1] * 3


def test_what_remains_of_a_split_s_name_is_a_class():
    content = both("trainA/{}.png", "trainB/{}.png") | both("testA/{}.png", "testB/{}.png")
    images = open_images(folder(content), labels=True)
    assert (images.classes, images.labels.tolist()) == (("a", "b"), [0] * 6 + [1] * 3)


def test_a_download_s_copy_of_itself_is_no_class():
    folder(content := both("train/ill/{}.png", "train/well/{}.png") | files("test/ill/{}.png", [9]))
    folder(content, "set/xray")
    with pytest.raises(UserError, match="'xray' is no class"):
        open_images("set", labels=True)


def test_photographs_that_are_called_mask_or_normal_are_read():
    content = files("{}.png", TRAIN) | files("mask_{}.png", [1])
    assert len(read(folder(content))) == 7
    classes = files("normal/{}.png", TRAIN) | files("tumor/{}.png", TRAIN) | files("mask/{}.png", TRAIN)
    assert len(read(folder(classes, "classes"))) == 18
    assert len(read(folder(files("face/{}.jpg", TRAIN) | files("face_mask/{}.jpg", TRAIN), "faces"))) == 12


@pytest.mark.parametrize(
    "stray",
    [
        *("images/{}.seg.png", "images/{}_mask.png", "images/mask_{}.png", "images/{}.b.png"),
        *("masks/{}.png", "SegmentationClass/{}.png", "annotations/trimaps/{}.png", "Ground Truth/{}.png"),
    ],
)
def test_a_sample_gives_one_image(stray):
    content = files("images/{}.jpg", TRAIN) | {stray.format(i): encoded(IMAGES[19]) for i in TRAIN}
    assert read(folder(content)) == read(tar("set.tar", content)) == TRAIN


def test_other_tools_grids_and_results_among_the_images_are_left_out():
    folder(files("{}.png", TRAIN) | files("web/epoch1_fake_B.png", [9]) | files("web/epoch1_real_A.png", [9]))
    tiles = torch.tensor(open_images("demo", split="test").pixels[:16])
    Image.fromarray(make_grid(tiles, 4).permute(1, 2, 0).numpy()).save("set/99.png")
    assert read("set") == TRAIN


@pytest.mark.parametrize("name", ["zebra.jpg", "99.jpg", "mosaic.jpg"])
def test_a_jpeg_grid_is_found_under_any_name(name):
    tiles = torch.tensor(open_images("demo", split="test").pixels[:16])
    grid = Image.fromarray(make_grid(tiles, 4).permute(1, 2, 0).numpy())
    size = grid.size if name == "zebra.jpg" else (130, 90)
    for number, tile in enumerate(tiles[:6]):
        Image.fromarray(tile[0].numpy()).resize(size).save(put(f"set/{number}.jpg"))
    grid.save(f"set/{name}")
    assert open_images("set", size=8).files == tuple(f"{number}.jpg" for number in range(6))


def test_tiled_textures_and_star_fields_are_ordinary_images():
    rows, columns = np.indices((130, 130))
    noise = np.random.default_rng(0).normal(0, 4, rows.shape)
    wall = np.where((rows % 32 < 2) | (columns % 32 < 2), 30, 180 + noise)
    board = (50 + 150 * ((rows // 16 + columns // 16) % 2) + noise)[:128, :128]
    stars = 255 * ((rows % 50 == 7) & (columns % 60 == 9))
    for name, values in {"wall": wall, "board": board, "stars": stars}.items():
        Image.fromarray(values.astype(np.uint8)).save(put(f"{name}/0.png"))
        assert len(open_images(name, size=16)) == 1


def test_a_stored_run_still_reads_the_samples_that_it_trained_on():
    (released := PngImagePlugin.PngInfo()).add_text("Software", "ganforge sample")
    Image.fromarray(IMAGES[0]).save(put("set/drawn/0.png"), pnginfo=released)
    assert (read(folder(files("{}.png", TEST))), read("set", "as_is")) == (TEST, [0, *TEST])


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
        checkpoint = Checkpoint.from_stored({"format_version": 2, "settings": stored}, Path("checkpoint.pth"))
        data = resolve({}, settings_of(checkpoint)).data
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


@pytest.mark.parametrize(("side", "kind"), [(28, "JPEG"), (64, "PNG")])
def test_compressed_or_resized_copies_are_not_held_out(side, kind):
    training = ImageSet.from_pixels("train", open_images("demo").pixels[:500])
    for number, image in enumerate(training.pixels[:30]):
        Image.fromarray(image[0]).resize((side, side)).save(content := io.BytesIO(), kind)
        put(f"copies/{number}.{kind}", content.getvalue())
    with pytest.raises(UserError, match="near copies"):
        check_held_out(open_images("copies", size=28), training)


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
