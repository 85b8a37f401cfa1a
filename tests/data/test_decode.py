"""Each kind of image file gives the picture that a viewer shows."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from torchvision.transforms import functional as reference

from ganforge.data.decoding import decode, opening
from ganforge.data.sources import open_images, read_image
from ganforge.errors import UserError
from ganforge.size import Size

NOISE = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)


def shown(image, name, channels=3, **options):
    image.save(name, **options)
    return read_image(name, channels).transpose(1, 2, 0)


def encoded(image, kind):
    content = io.BytesIO()
    image.save(content, kind)
    return content.getvalue()


@pytest.mark.parametrize("suffix", ["png", "webp", "bmp", "tiff", "ppm", "tga", "jp2"])
def test_lossless_formats_give_their_exact_pixels(suffix):
    assert np.array_equal(shown(Image.fromarray(NOISE), f"a.{suffix}", lossless=True), NOISE)


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("1", 1, "a.png", (255, 255, 255)),
        ("L", 77, "a.jpg", (77, 77, 77)),
        ("P", (10, 200, 30), "a.gif", (10, 200, 30)),
        ("RGB", (10, 200, 30), "a.avif", (10, 200, 30)),
        ("CMYK", (255, 0, 0, 0), "a.jpg", (0, 255, 255)),
        ("CMYK", (0, 255, 0, 0), "a.tif", (255, 0, 255)),
        ("RGBA", (200, 0, 0, 0), "a.png", (255, 255, 255)),
        ("RGBA", (0, 0, 255, 102), "a.png", (153, 153, 255)),
        ("LA", (0, 204), "a.png", (51, 51, 51)),
    ],
)
def test_every_mode_gives_its_colour_over_white(mode, colour, name, expected):
    assert shown(Image.new(mode, (8, 8), colour), name)[4, 4] == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    ("mode", "colour", "key"), [("P", (9, 9, 9), 0), ("RGB", (1, 2, 3), (1, 2, 3)), ("I;16", 900, 900)]
)
def test_a_transparent_colour_key_shows_the_background(mode, colour, key):
    assert (shown(Image.new(mode, (4, 4), colour), "a.png", transparency=key) == 255).all()


@pytest.mark.parametrize(("name", "order"), [("a.png", "<"), ("a.tif", "<"), ("a.tif", ">"), ("a.pgm", "<")])
def test_sixteen_bits_are_scaled_not_clipped(name, order):
    levels = np.arange(256).reshape(16, 16)
    image = Image.fromarray((levels * 257).astype(f"{order}u2"))
    assert np.array_equal(shown(image, name, channels=1)[..., 0], levels)


def test_a_float_image_is_refused():
    with pytest.raises(UserError, match=r"a\.tif holds 32-bit values"):
        shown(Image.new("F", (4, 4), 0.5), "a.tif")


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize(
    ("orientation", "upright"), [(2, NOISE[:, ::-1]), (6, np.rot90(NOISE, -1)), (8, np.rot90(NOISE))]
)
def test_a_photo_is_turned_upright(suffix, orientation, upright):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert np.array_equal(shown(Image.fromarray(NOISE), f"a.{suffix}", exif=exif, lossless=True), upright)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("damage", [{"exif": b"Exif\0\0II*\0\xff\xff\0\0junk"}, {"icc_profile": b"junk"}])
def test_damaged_metadata_is_ignored(damage):
    assert np.array_equal(shown(Image.fromarray(NOISE), "a.png", **damage), NOISE)


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # Exchanging two tags makes a profile whose first channel is blue.
    swapped = srgb.replace(b"rXYZ", b"_XYZ").replace(b"bXYZ", b"rXYZ").replace(b"_XYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "BGR ".encode("utf-16-be"))
    image = Image.new("RGB", (4, 4), (200, 100, 30))
    assert shown(image, "a.png", icc_profile=srgb)[0, 0].tolist() == [200, 100, 30]
    assert shown(image, "b.png", icc_profile=swapped)[0, 0] == pytest.approx((30, 100, 200), abs=1)


def test_an_animation_gives_its_first_frame():
    first, second = Image.new("RGB", (4, 4), "red"), Image.new("RGB", (4, 4), "blue")
    assert shown(first, "a.gif", save_all=True, append_images=[second])[0, 0].tolist() == [255, 0, 0]


def test_other_shapes_are_cropped_to_the_centre_and_resized_like_torchvision():
    image = Image.fromarray(NOISE)
    Path("set").mkdir()
    image.save("set/a.png")
    expected = reference.resize(reference.center_crop(image, 12), 8, reference.InterpolationMode.BICUBIC)
    assert np.array_equal(open_images("set", size=8).pixels[0], reference.pil_to_tensor(expected))


def test_a_large_turned_photo_matches_its_full_decoding():
    exif = Image.Exif()
    exif[0x0112] = 6
    Path("set").mkdir()
    Image.fromarray(NOISE).resize((2560, 1600)).save("set/a.jpg", exif=exif)
    upright = Image.open("set/a.jpg").rotate(-90, expand=True)
    expected = np.asarray(upright.crop((0, 480, 1600, 2080)).resize((32, 32))).transpose(2, 0, 1)
    assert np.abs(open_images("set", size=32).pixels[0] - expected.astype(int)).mean() < 1


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><title>403</title>", "is a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (encoded(Image.fromarray(NOISE), "JPEG")[:-60], "cannot be read: .*truncated"),
        (encoded(Image.fromarray(NOISE), "EPS"), "is damaged, or is not an image"),
    ],
    ids=["empty", "html", "lfs", "truncated", "postscript"],
)
def test_a_bad_file_is_named_with_the_reason(content, reason):
    Path("a.jpg").write_bytes(content)
    with pytest.raises(UserError, match=rf"a\.jpg {reason}"):
        read_image("a.jpg", 3)


def test_heic_without_its_decoder_says_what_to_install(monkeypatch):
    monkeypatch.setattr(opening, "formats", lambda: ("JPEG",))
    Path("a.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with pytest.raises(UserError, match="pillow-heif"):
        read_image("a.HEIC", 3)


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    content = bytearray(encoded(Image.new("L", (1, 1)), "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("a.png").write_bytes(content)
    with pytest.raises(UserError, match="120 million pixels"):
        read_image("a.png", 3)


def test_a_huge_file_is_refused_unread():
    with Path("a.png").open("wb") as file:
        file.truncate(opening.MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="512 MiB"):
        read_image("a.png", 3)


@given(
    st.sampled_from(["PNG", "JPEG", "GIF", "WEBP"]), st.integers(0, 400), st.binary(min_size=1, max_size=3)
)
def test_any_damage_gives_pixels_or_a_reason(kind, place, junk):
    content = encoded(Image.fromarray(NOISE), kind)
    picture = opening.Picture("a", lambda: opening.open_bytes(content[:place] + junk + content[place + 1 :]))
    try:
        assert decode.to_pixels(picture, Size(8, 8), 3).shape == (3, 8, 8)
    except opening.BadImage as reason:
        assert str(reason).startswith(("is ", "cannot be read: "))


def gray_tiff(bits, zero_is_black, content):
    """A 20×12 TIFF, as Pillow cannot write it."""
    tags = {256: 20, 257: 12, 258: bits, 259: 1, 262: zero_is_black, 273: 110, 277: 1, 279: len(content)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    Path("a.tif").write_bytes(b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + content)
    return read_image("a.tif", 1)[0]


def test_a_tiffs_depth_and_polarity_are_honoured():
    gray = NOISE[..., 0].astype(np.uint32)
    np.testing.assert_array_equal(gray_tiff(16, 0, (65535 - 257 * gray).astype("<u2").tobytes()), gray)
    bits = "".join(f"{round(int(value) * 4095 / 255):012b}" for value in gray.flat)
    np.testing.assert_array_equal(gray_tiff(12, 1, int(bits, 2).to_bytes(len(bits) // 8)), gray)
    with pytest.raises(UserError, match="32-bit"):
        gray_tiff(32, 1, gray.astype("<u4").tobytes())


def test_one_image_file_is_a_set_of_one():
    Image.fromarray(NOISE).save("one.png")
    images = open_images("one.png")
    assert images.files == ("one.png",)
    np.testing.assert_array_equal(images.pixels[0].transpose(1, 2, 0), NOISE)
