"""Folders, zips and arrays, as they arrive."""

import io
import logging
import os
import pickle
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.datasets import ImageFolder

from ganforge.config.groups.data import DataSettings
from ganforge.data.images import ImageSet
from ganforge.data.sources import list_images, open_dataset, open_images
from ganforge.errors import UserError

NCHW = np.random.default_rng(0).integers(0, 256, (5, 3, 6, 8), dtype=np.uint8)
NHWC = NCHW.transpose(0, 2, 3, 1)


def png(level, size=(8, 8), mode="RGB"):
    content = io.BytesIO()
    Image.new("L", size, level).convert(mode).save(content, "PNG")
    return content.getvalue()


def folder(files, name="set"):
    for file, content in files.items():
        Path(name, file).parent.mkdir(parents=True, exist_ok=True)
        Path(name, file).write_bytes(content)
    return Path(name)


def archive(files, name="set.zip", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(name, "w", method) as out:
        for file, content in files.items():
            out.writestr(file, content)
    return Path(name)


def patch_index(path, offset, value):
    """Change a field of the first member's entry in a zip's index."""
    content = bytearray(path.read_bytes())
    start = content.index(b"PK\1\2") + offset
    content[start : start + len(value)] = value
    path.write_bytes(content)
    return path


def levels(images):
    return images.pixels[:, 0, 0, 0].tolist()


MESSY = {
    "z/deep/c.webp": png(5),
    "b.jpeg": png(2),
    "a.JPG": png(1),
    "photo.php@id=3": png(4),
    "dir.png/x": png(3),
    "labels.txt": b"a,b",
    "clip.mov": b"\0\0\0\x14ftypqt  ",
    "a.JPG:Zone.Identifier": b"[ZoneTransfer]",
    "b.jpeg.crdownload": png(99)[:40],
    "._a.JPG": b"\0\5\x16\7",
    "__MACOSX/z/c.webp": b"\0\5\x16\7",
    "Thumbs.db": b"\xd0\xcf",
    ".ipynb_checkpoints/a-checkpoint.png": png(99),
    "@eaDir/a.JPG/THUMB.jpg": png(99),
}


@pytest.mark.parametrize("pack", [folder, archive])
def test_each_image_is_read_once_in_order_and_the_rest_is_named(pack, caplog):
    with caplog.at_level(logging.INFO, "ganforge"):
        images = open_images(pack(MESSY))
    assert levels(images) == [1, 2, 3, 4, 5]
    assert images.files == ("a.JPG", "b.jpeg", "dir.png/x", "photo.php@id=3", "z/deep/c.webp")
    assert "clip.mov" in caplog.text and "Thumbs.db" not in caplog.text


def test_listing_a_folder_gives_the_files_that_are_read():
    assert list_images(folder(MESSY)) == [Path("set", name) for name in open_images("set").files]


def test_real_images_equal_torchvisions_in_a_folder_a_zip_and_an_array(cifar):
    expected = np.stack([np.asarray(image) for image, _ in ImageFolder(cifar / "test")])
    images = open_images(cifar / "test", size=32)
    assert np.array_equal(images.pixels, expected.transpose(0, 3, 1, 2))
    np.save("set.npy", expected)
    zipped = archive({str(path.relative_to(cifar)): path.read_bytes() for path in cifar.glob("test/*/*")})
    others = open_images(zipped, workers=0), open_images("set.npy")
    assert {other.fingerprint for other in others} == {images.fingerprint}
    assert ImageSet.from_pixels("", np.array(images.pixels)).fingerprint == images.fingerprint


def test_links_are_followed_once_and_never_upward():
    folder({"neighbour.png": png(99)}, ".")
    folder({"b.png": png(2)}, "elsewhere")
    root = folder({"real/a.png": png(1)})
    for link, target in {
        "loop": ".",
        "alias": "real",
        "up": "..",
        "self": "self",
        "z": "../elsewhere",
    }.items():
        (root / link).symlink_to(target)
    assert open_images(root).files == ("real/a.png", "z/b.png")


def test_a_pipe_and_a_broken_link_are_named_without_hanging(caplog):
    root = folder({"a.png": png(1)})
    os.mkfifo(root / "pipe.png")
    os.mkfifo(root / "pipe")
    (root / "gone.png").symlink_to("nowhere")
    assert levels(open_images(root, skip_bad=True)) == [1]
    assert "pipe.png is not a regular file" in caplog.text and "gone.png cannot be read" in caplog.text


def test_a_name_of_no_known_encoding_survives_the_cache():
    name = os.fsdecode(b"caf\xe9.png")
    assert open_images(folder({name: png(1)})).files == (name,)


def test_a_zip_from_windows_or_a_mac_matches_its_folder():
    expected = open_images(folder({"f/x.png": png(1), "f0.png": png(2), "é.png": png(3)}))
    windows = archive({"é.png": png(3), "f\\": b"", "f\\x.png": png(1), "f0.png": png(2)}, "windows.zip")
    mac = archive({"QQQ.png": png(3), "f/x.png": png(1), "f0.png": png(2)}, "mac.zip")
    accented = unicodedata.normalize("NFD", "é.png")
    mac.write_bytes(mac.read_bytes().replace(b"QQQ.png", accented.encode()))
    assert open_images(windows).files == expected.files
    assert open_images(mac).files[-1] == accented
    assert open_images(windows).fingerprint == open_images(mac).fingerprint == expected.fingerprint


def test_a_member_that_points_outside_is_only_read():
    assert levels(open_images(archive({"../escaped.png": png(7)}))) == [7]
    assert not Path("../escaped.png").exists()


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (8, b"\1\0", "protected by a password"),
        (10, b"\x09\0", "Deflate64"),
        (24, b"\0\0\0\x70", "over the limit of 200 times"),
        (16, b"\0\0\0\0", r"a\.png cannot be read: Bad CRC"),
        (0, b"XX", "damaged or incomplete"),
    ],
)
def test_a_zip_that_cannot_be_used_says_why(offset, value, message):
    with pytest.raises(UserError, match=message):
        open_images(patch_index(archive({"a.png": png(1)}), offset, value))


@pytest.mark.parametrize("pack", [folder, archive])
def test_a_bad_image_stops_the_run_unless_skipped_whatever_is_cached(pack, caplog):
    source = pack({"a.png": png(1), "b.png": png(2)[:45], "c.png": png(3)})
    for _ in range(2):
        with pytest.raises(UserError, match=r"b\.png .*--skip_bad_images"):
            open_images(source)
        caplog.clear()
        images = open_images(source, skip_bad=True)
        assert (levels(images), images.files) == ([1, 3], ("a.png", "c.png"))
        assert caplog.text.count("b.png") == 1


def test_mixed_sizes_need_a_size():
    source = folder({"a.png": png(1), "b.png": png(2, (512, 300))})
    with pytest.raises(UserError, match=r"b\.png is 512×300.*--img_size"):
        open_images(source)
    assert open_images(source, size=16).pixels.shape == (2, 3, 16, 16)


def test_a_set_is_gray_only_if_every_image_is():
    assert open_images(folder({"a.png": png(1, mode="L")})).pixels.shape[1] == 1
    assert open_images(folder({"b.png": png(2)})).pixels.shape[1] == 3
    assert open_images("set", channels=1).pixels.shape[1] == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("empty", "no images in empty"),
        ("texts", "only notes.txt"),
        ("broken", "None of the images"),
        ("texts/notes.txt", "not a zip"),
        ("cifar-10", "Did you mean cifar10"),
    ],
)
def test_a_source_without_images_says_what_it_is(source, message):
    Path("empty").mkdir()
    folder({"texts/notes.txt": b"hello", "broken/a.png": b""}, ".")
    with pytest.raises(UserError, match=message):
        open_images(source, skip_bad=True)


def test_a_folder_has_no_test_split():
    with pytest.raises(UserError, match="no test split"):
        open_images(folder({"a.png": png(1)}), split="test")


def test_settings_choose_a_folder_even_if_it_is_named_like_a_data_set():
    folder({"a.png": png(9)}, "demo")
    images = open_dataset(DataSettings(dataset="folder", data_path="demo", img_size=4, channels=1))
    assert images.pixels.tolist() == [[[[9] * 4] * 4]]
    with pytest.raises(UserError, match="Did you mean fashion_mnist"):
        open_dataset(DataSettings(dataset="FashionMNIST"))


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (NCHW, NCHW),
        (NHWC, NCHW),
        (np.asfortranarray(NHWC), NCHW),
        (NCHW[:, 0], NCHW[:, :1]),
        (NHWC[..., :1], NCHW[:, :1]),
        (NCHW[..., :4], NCHW[..., :4]),
        (np.concatenate([NHWC, np.full((5, 6, 8, 1), 255, np.uint8)], 3), NCHW),
    ],
    ids=["NCHW", "NHWC", "fortran", "NHW", "NHW1", "four wide", "RGBA"],
)
def test_arrays_are_read_in_any_layout(stored, expected):
    np.save("a.npy", stored)
    np.savez_compressed("a.npz", labels=np.arange(5), pictures=stored)
    assert np.array_equal(open_images("a.npy").pixels, expected)
    assert np.array_equal(open_images("a.npz").pixels, expected)


def test_adm_batches_give_their_images():
    np.savez("adm.npz", NHWC, np.arange(5), mu=np.zeros(4), sigma=np.eye(4))
    assert np.array_equal(open_images("adm.npz").pixels, NCHW)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": NCHW / 255}, "float64.*uint8"),
        ({"x": NCHW[:0]}, "no images"),
        ({"x": NHWC[0]}, r"shape \(6, 8, 3\)"),
        ({"x": np.zeros((6, 8, 4), np.uint8)}, r"shape \(6, 8, 4\)"),
        ({"x": NCHW[:, :2]}, "1, 3 or 4 channels"),
        ({"real": NCHW, "fake": NCHW}, "real, fake"),
        ({"mu": np.zeros(4), "sigma": np.eye(4)}, "statistics"),
    ],
)
def test_an_array_that_is_not_uint8_images_is_refused(arrays, message):
    np.savez("a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        open_images("a.npz")


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_pickles_are_never_loaded():
    np.save("a.npy", np.array([MakesAFolder()]))
    np.savez("a.npz", np.array([MakesAFolder()]))
    Path("b.npy").write_bytes(pickle.dumps(MakesAFolder()))
    for name in ("a.npy", "a.npz", "b.npy"):
        with pytest.raises(UserError, match=r"pickled|not a NumPy file"):
            open_images(name)
    assert not Path("unpickled").exists()


def test_a_damaged_array_file_gives_images_or_a_message():
    np.save("whole.npy", NCHW)
    np.savez_compressed("whole.npz", NCHW)

    @given(st.sampled_from(["npy", "npz"]), st.integers(-120, 140), st.binary(max_size=2), st.booleans())
    def check(suffix, place, junk, truncate):
        whole = Path(f"whole.{suffix}").read_bytes()
        Path(f"a.{suffix}").write_bytes(whole[:place] + junk + (b"" if truncate else whole[place + 1 :]))
        try:
            assert open_images(f"a.{suffix}").pixels.dtype == np.uint8
        except UserError as error:
            assert f"a.{suffix}" in str(error)

    check()
