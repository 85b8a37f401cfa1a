"""Every way of keeping labels gives each image its own class, or a message that names what is wrong."""

import gzip
import json
import pickle
import shutil
import struct
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torchvision.datasets import ImageFolder

from ganforge.config.groups.data import DataSettings
from ganforge.data import convert
from ganforge.data.containers import tars
from ganforge.data.in_memory import cached_file, cached_labels
from ganforge.data.sources import open_dataset, open_images
from ganforge.errors import UserError
from tests.data.test_formats import encoded, idx, put, tar

# Image i is filled with the value i, so its pixels say which class it must have.
IMAGES = np.arange(6, dtype=np.uint8).repeat(32 * 32 * 3).reshape(6, 32, 32, 3)
NUMBERS = [2, 0, 1, 1, 2, 0]
CLASSES = ["ship", "cat", "dög"]
NAMES = [CLASSES[number] for number in NUMBERS]
DIGITS = list(map(str, NUMBERS))
SOURCES = {}


def gives(names):
    """Register a function that stores the labelled images and returns the name to read them by."""
    return lambda write: SOURCES.setdefault(write.__name__, (write, names)) and write


def files(pattern="{name}/{i}.png", among=range(6)):
    return {pattern.format(name=NAMES[i], i=i): encoded(IMAGES[i]) for i in among}


def folder(content, name="set"):
    for file, data in content.items():
        put(f"{name}/{file}", data)
    return name


def classes_by_image(images):
    assert images.labels.dtype == np.int64 and len(images.labels) == len(images)
    return {
        int(pixels[0, 0, 0]): images.classes[n]
        for pixels, n in zip(images.pixels, images.labels, strict=True)
    }


def hub_table(among=range(6), numbers=NUMBERS, column="label"):
    cells = [{"bytes": encoded(IMAGES[i]), "path": None} for i in among]
    features = {"image": {"_type": "Image"}, column: {"names": CLASSES, "_type": "ClassLabel"}}
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.table({"image": cells, column: [numbers[i] for i in among]}, metadata=about)


@gives(NAMES)
def subfolders_of_splits():
    return folder(files("seg_train/{name}/images/{i}.png") | files("seg_test/{name}/{i}.png", (4, 5)))


@gives(NAMES)
def zip_with_a_top_folder():
    return shutil.make_archive("set", "zip", ".", folder(files()))


@gives(NAMES)
def shards_with_the_same_names():
    tar("shards/0.tar.gz", files("{name}/a.png", range(3)))
    tar("shards/1.tar", files("{name}/a.png", range(3, 6)))
    return "shards"


@gives(DIGITS)
def webdataset():
    return tar("set.tar", files("{i}.png") | {f"{i}.cls": b"%d\n" % NUMBERS[i] for i in range(6)})


@gives(DIGITS)
def stylegan_zip():
    pairs = [[f"0000{i // 3}/img{i}.png", NUMBERS[i]] for i in reversed(range(6))]
    content = files("00000/img{i}.png", range(3)) | files("00001/img{i}.png", range(3, 6))
    folder(content | {"dataset.json": json.dumps({"labels": pairs}).encode()})
    return shutil.make_archive("set", "zip", ".", "set")


@gives(NAMES)
def hub_shards():
    for name, among in {"train-00000": range(2), "train-00001": range(2, 6), "test-00000": [0]}.items():
        pq.write_table(hub_table(among, column="kind"), put(f"hub/data/{name}-of-00002.parquet"))
    return "hub"


@gives(NAMES)
def parquet_of_names():
    pq.write_table(pa.table({"id": range(6), "img": list(map(encoded, IMAGES)), "Class": NAMES}), "a.parquet")
    return "a.parquet"


@gives(DIGITS)
def keras_npz():
    np.savez("a.npz", x_test=IMAGES, y_test=np.arange(6), x_train=IMAGES, y_train=np.uint8(NUMBERS)[:, None])
    return "a.npz"


@gives(DIGITS)
def nameless_one_hot_npz():
    np.savez("a.npz", IMAGES, np.eye(3)[NUMBERS])
    return "a.npz"


@gives(DIGITS)
def npy_pair():
    np.save(put("arrays/x.npy"), IMAGES)
    np.save("arrays/y.npy", np.float32(NUMBERS))
    return "arrays"


@gives(DIGITS)
def sharded_arrays():
    for i in range(6):  # Sorted as text, 10 would come before 8.
        np.save(put(f"arrays/images_{i + 8}.npy"), IMAGES[i : i + 1])
        np.save(f"arrays/labels_{i + 8}.npy", NUMBERS[i : i + 1])
    return "arrays"


@gives(DIGITS)
def shards_with_one_array_of_labels():
    for i in range(6):
        np.save(put(f"arrays/images_{i + 8}.npy"), IMAGES[i : i + 1])
    np.save("arrays/labels.npy", NUMBERS)
    return "arrays"


@gives(NAMES)
def an_array_for_each_class():
    for name in CLASSES:
        np.save(put(f"arrays/{name}.npy"), IMAGES[np.array(NAMES) == name])
    return "arrays"


@gives(DIGITS)
def webdataset_with_fields():
    masks = {f"{i}.seg.png": encoded(IMAGES[0] + 99) for i in range(6)}
    return tar("set.tar", files("{i}.input.png") | masks | {f"{i}.cls": b"%d" % NUMBERS[i] for i in range(6)})


@gives(NAMES)
def tiny_imagenet():
    return folder(
        files("train/{name}/images/{i}.png") | files("val/images/{i}.png") | files("test/images/{i}.png")
    )


@gives(NAMES)
def classes_beside_held_out_folders():
    return folder(files() | files("test/{i}.png") | files("val/{name}/{i}.png"))


@gives(NAMES)
def splits_inside_classes():
    return folder(files("{name}/Training/{i}.png") | files("{name}/Testing/{i}.png"))


@gives(NAMES)
def a_class_in_two_spellings():
    return folder(files(among=range(5)) | files("Ship /{i}.png", [5]))


@gives(NAMES)
def hdf5_with_names():
    with h5py.File("a.h5", "w") as file:
        file["train/images"], file["train/labels"], file["test/labels"] = IMAGES, NUMBERS, np.arange(6)
        file["class_names"] = CLASSES
    return "a.h5"


@gives(DIGITS)
def tensor_pair():
    torch.save((torch.tensor(IMAGES), torch.tensor(NUMBERS)), "a.pt")
    return "a.pt"


@gives(NAMES)
def tensors_with_lists():
    torch.save({"images": torch.tensor(IMAGES), "targets": NUMBERS, "classes": CLASSES}, "a.pt")
    return "a.pt"


@gives(NAMES)
def cifar_batches():
    rows = IMAGES.reshape(3, 2, -1)
    for number, labels in enumerate([NUMBERS[:2], list(np.int64(NUMBERS[2:4])), np.int32(NUMBERS[4:])]):
        put(f"cifar/data_batch_{number + 1}", pickle.dumps({b"data": rows[number], b"labels": labels}))
    put("cifar/batches.meta", pickle.dumps({b"label_names": [name.encode() for name in CLASSES]}))
    return "cifar"


@gives(NAMES)
def cifar_100():
    batch = {"data": IMAGES.reshape(6, -1), "coarse_labels": [0] * 6, "fine_labels": NUMBERS}
    put("cifar/meta", pickle.dumps({"fine_label_names": CLASSES, "coarse_label_names": ["all"]}))
    return put("cifar/train", pickle.dumps(batch))


@gives(NAMES)
def cifar_binary():
    put("bin/batches.meta.txt", "\n".join(CLASSES).encode() + b"\n\n")
    return put("bin/data_batch_1.bin", b"".join(bytes([NUMBERS[i]]) + IMAGES[i].tobytes() for i in range(6)))


@gives(DIGITS)
def mnist_files(numbers=NUMBERS):
    put("train-labels-idx1-ubyte.gz", gzip.compress(struct.pack(">2I", 2049, 6) + bytes(numbers)))
    if not (path := Path("train-images-idx3-ubyte")).exists():
        put(path, idx(IMAGES[..., 0]))
    return path


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_gives_each_image_its_class_and_keeps_its_fingerprint(name):
    write, names = SOURCES[name]
    plain, labelled = open_images(source := write()), open_images(source, labels=True)
    assert classes_by_image(labelled) == dict(enumerate(names))
    assert (plain.labels, plain.labels_fingerprint, plain.fingerprint) == (None, None, labelled.fingerprint)


def test_subfolders_are_numbered_as_torchvision_numbers_them():
    folder(files() | files("train/{i}.png", [0]))
    images, reference = open_images("set", labels=True), ImageFolder("set")
    assert (list(images.classes), images.labels.tolist()) == (reference.classes, reference.targets)


def test_classes_keep_their_source_s_order_and_numbers_sort_by_value():
    assert open_images(hub_shards(), labels=True).labels.tolist() == NUMBERS
    np.savez("a.npz", images=IMAGES, labels=[10, 9, 1, 1, 9, 10])
    assert open_images("a.npz", labels=True).classes == ("1", "9", "10")


def lines(pattern, head=""):
    return head + "".join(pattern.format(i=i, name=NAMES[i], n=NUMBERS[i]) + "\n" for i in (3, 1, 5, 0, 2, 4))


TABLES = {
    "no header": lines("{i:03}.png,{name}"),
    "Excel in Europe": lines(
        "{name};{i:03}.png;1,5;;", "sep=;\nLabels;;\n;;\nLabel ;File Name;size;;\n"
    ).replace("\n", "\r\n"),
    "unknown headings": lines('"{name}"\t"{i:03}.png"', "Klasse\tDatei\n"),
    "pandas' index": lines("{n},{i:03}.PNG,{name},train", ",filename,class,split\n"),
    "Windows paths": lines("C:\\Users\\me\\set\\all\\{i:03}.png,{name}"),
    "ids that lost their zeros": lines("{i}.0,{name}", "id,breed\n") + ",\n\n",
    "padded cells": lines("{i:03}.png , {name}").replace("cat", "cat\0", 1),
    "Caffe's list": lines("./all/{i:03}.png {name}"),
    "one-hot": "filename, ship, cat, dög\n"
    + "".join(
        f"{i:03}.png, " + ", ".join(str(int(n == NUMBERS[i])) for n in range(3)) + "\n" for i in range(6)
    ),
    "Roboflow's boxes": lines(
        "{i:03}.png,32,32,{name},1,2,3,4", "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    ),
    "a class in capitals": lines("{i:03}.png,{name}").replace("cat", "CAT", 1),
    "JSON Lines": lines('{{"file_name": "{i:03}.png", "box": [1, 2], "label": "{name}"}}'),
    "JSON by image": json.dumps({f"{i:03}.png": NAMES[i] for i in range(6)}),
    "JSON by class": json.dumps({c: [f"{i:03}.png" for i in range(6) if NAMES[i] == c] for c in CLASSES}),
    "JSON pairs": json.dumps({"labels": [[f"all/{i:03}.png", NAMES[i]] for i in range(6)]}),
    "JSON columns": json.dumps(
        {"image": {i: f"{i:03}.png" for i in range(6)}, "label": dict(enumerate(NAMES))}
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_read_as_people_save_it(name):
    put("labels.txt", TABLES[name].encode("utf-16" if name == "unknown headings" else "utf-8-sig"))
    images = open_images(folder(files("all/{i:03}.png")), labels="labels.txt")
    assert classes_by_image(images) == dict(enumerate(NAMES))


@pytest.mark.parametrize(
    "text",
    ["\n".join(DIGITS), "label\n" + "\n\n".join(DIGITS), lines("{i},{n}.0"), json.dumps(NUMBERS), None],
)
def test_the_labels_of_an_array_go_by_order_or_by_row_number(text):
    np.save("a.npy", IMAGES)
    np.save("y.npy", NUMBERS)
    images = open_images("a.npy", labels=put("y.csv", text.encode()) if text else "y.npy")
    assert classes_by_image(images) == dict(enumerate(DIGITS))


@pytest.mark.parametrize(("labels", "names"), [(NAMES, NAMES), (torch.tensor(NUMBERS), DIGITS)])
def test_labels_in_memory_go_with_images_in_memory(labels, names):
    images = open_images(cached_file("data_path", IMAGES), labels=cached_labels(labels))
    assert classes_by_image(images) == dict(enumerate(names))
    with pytest.raises(UserError, match="a number or name for each image"):
        cached_labels({"a.png": "cat"})


def test_a_whole_number_is_one_class_in_any_spelling_but_a_thousand_is_not_one():
    np.save("a.npy", IMAGES)
    text = 'label\n1\n1.0\n"1,00"\n1.000000000000000000e+00\n"1,000"\n1.5'
    images = open_images("a.npy", labels=put("y.csv", text.encode()))
    assert list(classes_by_image(images).values()) == ["1", "1", "1", "1", "1,000", "1.5"]


@pytest.mark.parametrize("separator", [" ", ","])
def test_label_column_chooses_among_celeba_s_attributes(separator):
    rows = [[f"{i}.png", "1" if i < 2 else "-1", " 1" if i % 2 else "-1", "1"] for i in range(6)]
    head = "6\nBald Male Young \n" if separator == " " else "image_id,Bald,Male,Young\n"
    table = put("attributes.txt", (head + "\n".join(map(separator.join, rows))).encode())
    source = folder(files("{i}.png"))
    images = open_images(source, labels=table, label_column="male")
    assert (images.classes, images.labels.tolist()) == (("not_Male", "Male"), [0, 1] * 3)
    with pytest.raises(UserError, match=r"Bald, Male, Young.*--label_column"):
        open_images(source, labels=table)
    with pytest.raises(UserError, match="Did you mean Male"):
        open_images(source, labels=table, label_column="Mael")


def test_label_column_chooses_in_every_kind_of_table():
    np.savez("a.npz", images=IMAGES, labels=[0, 1] * 3, kind=NAMES)
    pq.write_table(
        pa.table({"image": list(map(encoded, IMAGES)), "label": [0, 1] * 3, "kind": NAMES}), "a.parquet"
    )
    table = put("a.txt", lines("{i}.png\t{name}\t0\t{n}\t44\t62").encode())
    source = folder(files("{i}.png"))
    for name, labels, column in (("a.npz", True, "kind"), ("a.parquet", True, "kind"), (source, table, "2")):
        assert classes_by_image(open_images(name, labels=labels, label_column=column)) == dict(
            enumerate(NAMES)
        )
    with pytest.raises(UserError, match="without a column 'kind'"):
        open_images(folder(files(), "sorted"), labels=True, label_column="kind")


def test_labels_come_from_an_npz_a_pattern_or_one_hot_text():
    np.save("a.npy", IMAGES)
    np.savez("alone.npz", NUMBERS)
    np.savez("splits.npz", y_test=np.arange(6), y_train=NUMBERS)
    np.savez("named.npz", files=[f"{i}.png" for i in range(6)][::-1], labels=NUMBERS[::-1])
    np.save("y_9.npy", NUMBERS[:2]), np.save("y_10.npy", NUMBERS[2:])
    np.savetxt("hot.txt", np.eye(3)[NUMBERS])
    pairs = [("a.npy", name) for name in ("alone.npz", "splits.npz", "y_*.npy", "hot.txt")]
    for source, labels in (*pairs, (folder(files("{i}.png")), "named.npz")):
        assert classes_by_image(open_images(source, labels=labels)) == dict(enumerate(DIGITS))


def test_numbered_shards_are_no_classes_and_neither_are_serial_numbers():
    for i in range(2):
        np.save(put(f"arrays/part_{i}.npy"), IMAGES)
    with pytest.raises(UserError, match="no one array called labels"):
        open_images("arrays", labels=True)
    np.savez("a.npz", images=np.tile(IMAGES, (5, 1, 1, 1)), labels=np.arange(30))
    with pytest.raises(UserError, match="would have 30 classes"):
        open_images("a.npz", labels=True)


def test_a_table_may_also_label_the_split_that_is_not_read():
    put("labels.csv", (lines("train/{i}.png,{name}") + lines("test/{i}.png,zebra")).encode())
    source = folder(files("train/{i}.png") | files("test/{i}.png"))
    for _ in range(2):  # The second time from the cache.
        assert classes_by_image(open_images(source, labels="labels.csv")) == dict(enumerate(NAMES))


def test_a_header_is_not_taken_for_the_image_of_that_name():
    source = folder(files("image.png", [0]) | files("label.png", [1]))
    images = open_images(source, labels=put("a.csv", b"image,label\nlabel,b\nimage.png,a"))
    assert classes_by_image(images) == {0: "a", 1: "b"}


def test_a_table_for_two_splits_labels_the_folder_that_was_named():
    put("labels.csv", (lines("train/{i}.png,{name}") + lines("test/{i}.png,zebra")).encode())
    images = open_images(folder(files("{i}.png"), "train"), labels="labels.csv", skip_bad=True)
    assert classes_by_image(images) == dict(enumerate(NAMES))


WHOLE = lines("{i}.png,{name}", "image,label\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WHOLE.replace("4.png,dög\n", ""), r"no label for 4\.png"),
        (WHOLE.replace("4.png,dög", "4.png,#N/A"), r"no label for 4\.png"),
        (WHOLE + "gone.png,cat", r"a label but no image for gone\.png.*--skip_bad_images"),
        (lines("{i}.png,cat"), "one class, cat"),
        (WHOLE + "4.png,cat", r"'4\.png' has two labels, 'cat' and 'dög'"),
        (WHOLE.replace("4.png,dög", "4.png,dög, small"), r"4\.png, dög, small has more cells"),
        (lines("{i}.png,{n},1", "image,cat,dog\n"), "which column .* image, cat, dog"),
        (
            lines("{i}.png,{n},{n},9,9", "file,x,y,width,height\n"),
            "file, x, y, width, height.*--label_column",
        ),
        (lines("{i}.png,{n}", "file,width\n"), "file, width.*--label_column"),
        (lines("{i}.png {n} 32", "file width height\n"), "file, width, height.*--label_column"),
        (lines("{i}.png 1 -1", "6\nBig Nose Male\n"), "3 headings for 2 values"),
        (lines("{i}.png {name} train"), "--label_column"),
        (lines("{i}.png {n},2,30,40,1"), "--label_column|does not name"),
        ("\n".join(NAMES), r"does not name the images, such as '0\.png'"),
        ('{"0.png": ["cat", "ship"]}', "An image has one class"),
        ('{"0.png": "cat", "0.png": "ship"}', r"'0\.png' twice"),
        ('{"0.png": "cat",}', "not valid JSON"),
        ("image,label\n", "holds no labels"),
    ],
)
def test_a_fault_in_a_table_is_named(text, message):
    with pytest.raises(UserError, match=message):
        open_images(folder(files("{i}.png")), labels=put("labels.csv", text.encode()))


def test_a_fault_in_a_source_s_own_labels_is_named():
    np.savez("short.npz", images=IMAGES, labels=NUMBERS[:5])
    np.savez("long.npz", images=IMAGES, labels=[*NUMBERS, 0])
    np.savez("none.npz", images=IMAGES, ages=NUMBERS)
    np.savez("pickled.npz", images=IMAGES, labels=np.array(NAMES, object))
    np.savez("many.npz", images=IMAGES, labels=np.ones((6, 3)))
    pq.write_table(hub_table(numbers=[0, 1, -1, 0, 0, 0]), "hidden.parquet")
    pq.write_table(hub_table(numbers=range(6)), "beyond.parquet")
    for source, message in {
        folder(files() | files("stray.png", [0]), "loose"): r"no label for stray\.png",
        folder(files("cat/{i}.png"), "cats"): "one class, cat",
        folder(files("train/{i}.png") | files("test/{i}.png"), "splits"): "no sub-folder for each class",
        folder(files("0000{i}/a.png") | {"dataset.json": b'{"labels": null}'}, "sg"): "has no labels",
        "short.npz": "no label for image 5",
        "long.npz": "no image for image 6",
        "none.npz": "it has images, ages",
        "pickled.npz": "could run code",
        "many.npz": "row 0 is not one-hot",
        "hidden.parquet": "no label for image 2",
        "beyond.parquet": "label 3 .* from 0 to 2",
    }.items():
        with pytest.raises(UserError, match=message):
            open_images(source, labels=True, skip_bad=True)
        assert open_images(source).labels is None


def test_a_name_that_fits_two_images_is_not_guessed():
    with pytest.raises(UserError, match=r"'a\.png' may mean 'cat/a\.png' or 'dög/a\.png'"):
        open_images(folder(files("{name}/a.png")), labels=put("labels.csv", b"a.png,cat"))


@pytest.mark.parametrize("kind", ["folder", "tar", "parquet", "table"])
def test_labels_stay_with_their_images_when_some_are_skipped_and_the_cache_serves(kind, monkeypatch):
    content = files() | {"cat/2.png": b"", "ship/1.png": b"<html>"}
    source = tar("set.tar.gz", content) if kind == "tar" else folder(content)
    labels = put("labels.csv", WHOLE.encode()) if kind == "table" else True
    if kind == "parquet":
        cells = [None if i in (1, 2) else encoded(IMAGES[i]) for i in range(6)]
        pq.write_table(pa.table({"image": cells, "label": NAMES}), source := "set.parquet")
    open_images(source, skip_bad=True)
    monkeypatch.delattr(convert, "to_pixels")
    for _ in range(2):
        images = open_images(source, skip_bad=True, labels=labels)
        assert classes_by_image(images) == {i: NAMES[i] for i in (0, 3, 4, 5)}
        monkeypatch.setattr(tars, "_members", None)


def test_changed_labels_are_read_at_once_and_change_only_their_own_fingerprint():
    before = open_images(mnist_files(), labels=True)
    after = open_images(mnist_files(NUMBERS[::-1]), labels=True)
    assert after.labels.tolist() == NUMBERS[::-1] and after.fingerprint == before.fingerprint
    assert after.labels_fingerprint != before.labels_fingerprint
    assert open_images(keras_npz(), labels=True).labels_fingerprint == before.labels_fingerprint


def test_an_empty_class_draws_a_warning(caplog):
    images = open_images(folder(files() | {"bird/a.png": b""}), labels=True, skip_bad=True)
    assert "bird" not in images.classes and "no usable image of bird" in caplog.text


def test_each_setting_about_classes_turns_them_on():
    def classes(**settings):
        return open_dataset(DataSettings(dataset="folder", data_path="set", **settings)).classes

    folder(files())
    assert classes() == () and classes(labels=put("a.csv", lines("{i}.png,{n}").encode())) == ("0", "1", "2")
    assert (
        classes(conditional=True)
        == classes(balance_classes=True)
        == classes(n_classes=3)
        == tuple(sorted(CLASSES))
    )
    with pytest.raises(UserError, match="--n_classes is 10, but set has 3 classes: cat, dög, ship"):
        classes(n_classes=10)
