"""The embedded set, and torchvision's downloads from a server on the loopback interface."""

import functools
import gzip
import hashlib
import http.server
import pickle
import shutil
import struct
import threading
from pathlib import Path

import numpy as np
import pytest
from torchvision import datasets

from ganforge.data.sources import open_images
from ganforge.errors import UserError

RGB = np.random.default_rng(0).integers(0, 256, (5, 3, 96, 96), dtype=np.uint8)
NUMBERS = [1, 0, 0, 1]
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")


@pytest.fixture
def url(monkeypatch):
    """The address of the folder `served`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    Path("served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path("served").resolve())
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def put(path, content):
    """Write a file, and return its name and checksum as torchvision lists them."""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(content)
    return [Path(path).name, hashlib.md5(content).hexdigest()]


def point_at(dataset, url, monkeypatch, **lists):
    packed = Path(shutil.make_archive("served/set", "gztar", ".", dataset.base_folder)).read_bytes()
    for name, value in {
        "url": url + "set.tar.gz",
        "tgz_md5": hashlib.md5(packed).hexdigest(),
        **lists,
    }.items():
        monkeypatch.setattr(dataset, name, value)


def serve_mnist(dataset, url, monkeypatch):
    pixels, resources = RGB[:, :1, :28, :28], []
    for part, images in (("train", pixels[:4]), ("t10k", pixels[4:])):
        count = len(images)
        for kind, content in (
            ("images-idx3", struct.pack(">4I", 2051, count, 28, 28) + images.tobytes()),
            ("labels-idx1", struct.pack(">2I", 2049, count) + bytes(NUMBERS[:count])),
        ):
            resources.append(put(f"served/{part}-{kind}-ubyte.gz", gzip.compress(content)))
    monkeypatch.setattr(dataset, "mirrors", [url])
    monkeypatch.setattr(dataset, "resources", resources)
    return pixels


def serve_cifar(dataset, url, monkeypatch):
    pixels = RGB[:, :, :32, :32]
    train, test, (meta, checksum) = (
        put(f"{dataset.base_folder}/{name}", pickle.dumps(content))
        for name, content in {
            "train": {"data": pixels[:4].reshape(4, -1), "labels": NUMBERS},
            "test": {"data": pixels[4:].reshape(1, -1), "labels": [0]},
            "meta": {"names": ["thing", "other"]},
        }.items()
    )
    meta = {"filename": meta, "key": "names", "md5": checksum}
    point_at(dataset, url, monkeypatch, train_list=[train], test_list=[test], meta=meta)
    return pixels


def serve_stl10(dataset, url, monkeypatch):
    stored = RGB.transpose(0, 1, 3, 2)
    parts = {"train_X": stored[:3], "train_y": np.uint8(NUMBERS[:3]) + 1, "unlabeled_X": stored[3:4]}
    parts |= {"test_X": stored[4:], "test_y": np.ones(1, np.uint8)}
    files = [put(f"{dataset.base_folder}/{name}.bin", array.tobytes()) for name, array in parts.items()]
    put(f"{dataset.base_folder}/class_names.txt", b"airplane\nbird\n")
    point_at(dataset, url, monkeypatch, train_list=files[:3], test_list=files[3:])
    return RGB


@pytest.mark.parametrize(
    ("name", "dataset", "serve"),
    [
        ("mnist", datasets.MNIST, serve_mnist),
        ("fashion_mnist", datasets.FashionMNIST, serve_mnist),
        ("cifar10", datasets.CIFAR10, serve_cifar),
        ("cifar100", datasets.CIFAR100, serve_cifar),
        ("stl10", datasets.STL10, serve_stl10),
    ],
)
def test_a_data_set_is_downloaded_once_and_split(name, dataset, serve, url, monkeypatch, capsys):
    pixels = serve(dataset, url, monkeypatch)
    assert np.array_equal(open_images(name, root="root").pixels, pixels[:4])
    shutil.rmtree("served")
    assert np.array_equal(open_images(name, root="root", split="test").pixels, pixels[4:])
    assert capsys.readouterr().out == ""

    labelled, count = open_images(name, root="root", labels=True), 3 if name == "stl10" else 4
    assert np.array_equal(labelled.pixels, pixels[:count]) and labelled.labels.tolist() == NUMBERS[:count]
    classes = {
        "mnist": ("0", "1"),
        "fashion_mnist": ("T-shirt/top", "Trouser"),
        "stl10": ("airplane", "bird"),
    }
    assert labelled.classes == classes.get(name, ("thing", "other"))


def test_a_failed_download_names_the_ways_out_and_can_be_retried(url, monkeypatch):
    pixels = serve_cifar(datasets.CIFAR10, url, monkeypatch)
    whole = Path("served/set.tar.gz").read_bytes()
    Path("served/set.tar.gz").write_bytes(whole[:100])
    with pytest.raises(UserError, match=r"corrupted.*--data_path.*--dataset demo"):
        open_images("cifar10")
    Path("served/set.tar.gz").unlink()
    with pytest.raises(UserError, match="404"):
        open_images("cifar10")
    Path("served/set.tar.gz").write_bytes(whole)
    assert np.array_equal(open_images("cifar10").pixels, pixels[:4])


def test_the_demo_set_has_held_out_images_that_training_never_sees():
    train, test = open_images("demo"), open_images("demo", split="test")
    assert (train.pixels.shape, len(test)) == ((10_000, 1, 28, 28), 1_000)
    assert not {image.tobytes() for image in train.pixels} & {image.tobytes() for image in test.pixels}


@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_the_demo_set_is_the_start_of_fashion_mnist():
    with gzip.open(FASHION_MNIST) as original:
        assert open_images("demo").pixels.tobytes() == original.read(16 + 10_000 * 784)[16:]
    with gzip.open(FASHION_MNIST.with_name("train-labels-idx1-ubyte.gz")) as original:
        assert open_images("demo", labels=True).labels.tolist() == list(original.read()[8:10_008])


def test_the_demo_set_has_classes_and_keeps_its_released_fingerprint():
    train, test = (open_images("demo", split=split, labels=True) for split in ("train", "test"))
    assert train.classes == test.classes == tuple(datasets.FashionMNIST.classes)
    assert train.fingerprint == "74a880d2cc796b81" and len(test.labels) == 1_000


def test_a_download_into_or_among_images_draws_a_warning(url, monkeypatch, caplog):
    serve_cifar(datasets.CIFAR10, url, monkeypatch)
    put("photos/a.jpg", b"")
    for more, warned in ((0, True), (0, False), (10, True)):
        for number in range(more):
            put(f"photos/{number}.jpg", b"")
        caplog.clear()
        open_images("cifar10", root="photos")
        assert ("photos holds images, but the data set is cifar10" in caplog.text) == warned
