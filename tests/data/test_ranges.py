"""Stored values and shapes are read in one way for a whole set, or refused where they leave doubt."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ganforge.data.decoding.style import Style
from ganforge.data.sources import open_images
from ganforge.errors import UserError

UNIT = np.random.default_rng(0).random((6, 3, 8, 8), np.float32)
DICOM = bytes(128) + b"DICM" + b"\x02\0\0\0UL\x04\0" + bytes(400)


@pytest.fixture(autouse=True)
def _folder(_scratch_cwd):
    Path("set").mkdir()


def read(source="set", value_range=None, **more):
    return open_images(source, style=Style(value_range=value_range, accepts_samples=True), **more).pixels


def with_one(values, value):
    values = values.copy()
    values.flat[0] = value
    return values


@pytest.mark.parametrize(
    ("stored", "advice"),
    [
        (with_one(UNIT, -0.01), "0 1"),
        (1.3 * UNIT - 0.15, "0 1"),
        (with_one(UNIT / 5, -0.01), "0 1"),
        (280 * UNIT - 12, "0 255"),
        (UNIT - 0.5, "-0.5 0.5"),
        ((UNIT - 0.13) / 0.31, "LOW HIGH"),
        ((UNIT - 0.45) / 0.225, "LOW HIGH"),
    ],
)
def test_floats_that_may_not_run_from_minus_one_to_one_are_refused(stored, advice):
    np.save("a.npy", stored)
    with pytest.raises(UserError, match=f"as in --value_range {advice},"):
        read("a.npy")


@pytest.mark.parametrize("stored", [2.2 * UNIT - 1.1, 1.6 * UNIT - 0.6, (UNIT - 0.5) / 1000])
def test_samples_that_overshoot_are_bright_or_are_untrained_need_no_range(stored):
    np.save("a.npy", stored)
    np.testing.assert_allclose(read("a.npy"), (127.5 * (stored + 1)).clip(0, 255), atol=0.51)


def test_a_later_shard_of_another_range_is_refused():
    np.save("set/0.npy", np.resize(2 * UNIT - 1, (24, 3, 128, 128)))
    np.save("set/1.npy", np.resize(255 * UNIT, (5, 3, 128, 128)))
    with pytest.raises(UserError, match="clipped"):
        read(size=8)


def save_deep(name, values):
    """Write 16-bit H×W×C as a PNG or a TIFF. Pillow writes only gray ones."""
    height, width, bands = values.shape
    if name.endswith("tif"):
        content = values.astype("<u2").tobytes()
        tags = {256: width, 257: height, 258: 16, 259: 1, 262: 1 + (bands > 1), 273: 110, 277: bands}
        entries = b"".join(
            struct.pack("<HHII", tag, 3, 1, n) for tag, n in (tags | {279: len(content)}).items()
        )
        Path(name).write_bytes(b"II*\0" + struct.pack("<IH", 8, 8) + entries + bytes(4) + content)
        return
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", width, height, 16, (0, 4, 2, 6)[bands - 1], 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    Path(name).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize(
    ("suffix", "colours", "alpha"),
    [("png", 1, 0), ("png", 1, 1), ("png", 3, 0), ("png", 3, 1), ("tif", 1, 0), ("tif", 3, 0)],
)
def test_fewer_bits_in_sixteen_are_refused_with_the_range_that_reads_them(bits, suffix, colours, alpha):
    white = 2**bits - 1
    stored = np.rint(UNIT[:, :colours] * white)
    for number, image in enumerate(stored):
        layers = np.concatenate([image, np.full((alpha, 8, 8), 65535)])
        save_deep(f"set/{number}.{suffix}", layers.transpose(1, 2, 0))
    with pytest.raises(UserError, match=rf"nearly black.* --value_range 0 {white}\."):
        read()
    np.testing.assert_allclose(
        read(value_range=(0, white), channels=colours), stored / white * 255, atol=0.51
    )


def test_the_whole_set_decides_and_a_hot_pixel_does_not():
    stored = with_one(np.rint(UNIT[:, 0] * 4095), 65535).astype("u2")
    for number, image in enumerate(stored):
        Image.fromarray(image).save(f"set/{number}.png")
    with pytest.raises(UserError, match=r"--value_range 0 4095\."):
        read()
    Image.fromarray(16 * stored[-1]).save("set/bright.png")
    np.testing.assert_allclose(read()[:-1, 0], stored / 257, atol=0.51)


def test_a_window_may_clip_most_values():
    np.save("a.npy", stored := (4000 * UNIT - 1000).astype("i2"))
    np.testing.assert_allclose(read("a.npy", (0, 80)), stored.clip(0, 80) / 80 * 255, atol=0.51)


@pytest.mark.parametrize("shape", [(28, 28, 200), (28, 28, 10), (48, 32, 200)])
def test_an_array_that_may_end_in_its_count_is_refused_with_advice_that_reads_it(shape):
    np.save("a.npy", array := np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    with pytest.raises(
        UserError, match=rf"may be {shape[2]} images.*moveaxis\(array, 2, 0\)\[\.\.\., None\]"
    ):
        read("a.npy")
    np.save("last.npy", np.moveaxis(array, 2, 0)[..., None])
    np.save("first.npy", array[..., None])
    assert np.array_equal(read("last.npy")[7, 0], array[..., 7])
    assert np.array_equal(read("first.npy")[7, 0], array[7])


@pytest.mark.parametrize("shape", [(28, 28, 28), (200, 28, 28), (40, 32, 48), (500, 16, 100), (2, 16, 100)])
def test_other_stacks_begin_with_their_count(shape):
    np.save("a.npy", array := np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    assert np.array_equal(read("a.npy")[:, 0], array)


def test_an_avif_whose_alpha_has_no_size_is_read():
    Image.new("RGBA", (8, 8), (0, 0, 255, 51)).save(whole := io.BytesIO(), "AVIF")
    content = bytearray(whole.getvalue())
    # The alpha plane's row follows the picture's. Its first property is the size, and 0 means none.
    first_row = content.index(b"ipma") + 12
    content[first_row + 3 + content[first_row + 2] + 3] = 0
    with pytest.raises(Image.UnidentifiedImageError):
        Image.open(io.BytesIO(content))
    Path("set/early.avif").write_bytes(content)
    Path("set/whole.avif").write_bytes(whole.getvalue())
    np.testing.assert_allclose(read()[:, :, 4, 4], [[204, 204, 255]] * 2, atol=2)


@pytest.mark.parametrize("name", ["scan.png", "scan.dcm", "IM0001"])
@pytest.mark.parametrize("alone", [True, False])
def test_a_dicom_file_is_named_as_one(name, alone):
    Path("set", name).write_bytes(DICOM)
    with pytest.raises(UserError, match=rf"{name} is a DICOM file"):
        read(f"set/{name}" if alone else "set")
