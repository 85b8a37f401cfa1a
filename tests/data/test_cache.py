"""Images are decoded once, shared between processes, and decoded again when they change."""

import os
import shutil
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from ganforge.data import convert
from ganforge.data.sources import open_images
from ganforge.errors import UserError

# Opens the set, and holds each decoding until the file `go` exists.
READER = """
import pathlib, time
from ganforge.data import convert
from ganforge.data import sources

def gated(*args, decode=convert.to_pixels):
    with open("decoded", "a") as log:
        log.write("x")
    while not pathlib.Path("go").exists():
        time.sleep(0.01)
    return decode(*args)

convert.to_pixels = gated
print("ready", flush=True)
print(sources.open_images("set").fingerprint)
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GANFORGE_CACHE", str(tmp_path / "cache"))
    Path("set").mkdir()
    Image.new("L", (8, 8), 1).save("set/a.bmp")
    return tmp_path / "cache" / "images"


def start_reader():
    reader = subprocess.Popen([sys.executable, "-c", READER], stdout=subprocess.PIPE, text=True)
    assert reader.stdout.readline() == "ready\n"
    while not Path("decoded").exists() and reader.poll() is None:
        time.sleep(0.01)
    return reader


def test_a_second_opening_maps_the_pixels_and_decodes_nothing(monkeypatch):
    first = open_images("set")
    monkeypatch.delattr(convert, "to_pixels")
    second = open_images("set")
    assert isinstance(second.pixels, np.memmap) and not second.pixels.flags.writeable
    assert (second.fingerprint, second.files) == (first.fingerprint, ("a.bmp",))


def test_a_change_that_keeps_size_and_date_is_seen_and_leaves_open_sets_alone(cache):
    before, dates = open_images("set"), Path("set/a.bmp").stat()
    while Path("set/a.bmp").stat().st_ctime_ns == dates.st_ctime_ns:
        Image.new("L", (8, 8), 2).save("set/a.bmp")
        os.utime("set/a.bmp", ns=(dates.st_atime_ns, dates.st_mtime_ns))
    after = open_images("set")
    assert (before.pixels.max(), after.pixels.max()) == (1, 2)
    assert after.fingerprint != before.fingerprint
    assert len(list(cache.glob("*.pixels"))) == 1


def test_the_fingerprint_follows_the_pixels_not_the_place():
    assert open_images(shutil.copytree("set", "copy")).fingerprint == open_images("set").fingerprint
    Image.new("L", (4, 16), 1).save("copy/a.bmp")
    assert open_images("copy").fingerprint != open_images("set").fingerprint


@pytest.mark.parametrize("keep", [slice(0), slice(40), slice(-3), slice(5, None)])
def test_a_damaged_cache_file_is_rebuilt(cache, keep):
    open_images("set")
    (path,) = cache.glob("*.pixels")
    path.write_bytes(path.read_bytes()[keep])
    assert np.array_equal(open_images("set").pixels, np.ones((1, 1, 8, 8)))


def test_two_processes_decode_once():
    readers = [start_reader(), start_reader()]
    time.sleep(0.2)
    Path("go").touch()
    assert {reader.communicate()[0].strip() for reader in readers} == {open_images("set").fingerprint}
    assert Path("decoded").read_text() == "x"


def test_a_killed_process_leaves_no_lock_and_no_litter(cache):
    with start_reader() as reader:
        reader.kill()
    assert list(cache.glob(".*.partial"))
    assert len(open_images("set")) == 1
    assert not list(cache.glob(".*.partial"))


@pytest.mark.parametrize("name", ["big.npy", "big.npz"])
def test_a_set_is_never_held_in_memory(name):
    pixels = np.zeros((400, 3, 160, 160), np.uint8)
    (np.save if name.endswith("npy") else np.savez)(name, pixels)
    tracemalloc.start()
    images = open_images(name, workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert images.pixels.shape == pixels.shape and peak < pixels.nbytes / 4


def test_a_cache_without_room_or_permission_says_how_to_move_it(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10))
    with pytest.raises(UserError, match=r"free.*GANFORGE_CACHE"):
        open_images("set")
    monkeypatch.setenv("GANFORGE_CACHE", "set/a.bmp")
    with pytest.raises(UserError, match=r"Cannot use.*GANFORGE_CACHE"):
        open_images("set")


@pytest.mark.parametrize("part", ["pixels", "fingerprint"])
def test_a_cache_file_that_changed_in_place_is_rebuilt(cache, part, caplog):
    fingerprint = open_images("set").fingerprint
    (path,) = cache.glob("*.pixels")
    old, new = (b"\1" * 8, bytes(8)) if part == "pixels" else (fingerprint.encode(), b"0" * 16)
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    images = open_images("set")
    assert (images.pixels.min(), images.fingerprint) == (1, fingerprint) and "is damaged" in caplog.text
