"""How images are fitted and scaled, and what the reader says about it."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.utils import make_grid

from ganforge.config.groups.data import DataSettings
from ganforge.data.decoding.grids import looks_like_grid
from ganforge.data.decoding.style import Style
from ganforge.data.sources import open_dataset, open_images
from ganforge.errors import UserError

NCHW = np.random.default_rng(0).integers(0, 256, (4, 3, 8, 8), dtype=np.uint8)
WIDE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (72, 128, 3), dtype=np.uint8))


@pytest.fixture(autouse=True)
def _folder(_scratch_cwd):
    Path("set").mkdir()


def read(source="set", **settings):
    settings = {"img_size": 8, **settings}
    return open_dataset(DataSettings(dataset="folder", data_path=source, **settings)).pixels


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelname == "WARNING"]


def test_one_line_says_what_was_cropped_flattened_and_left_out_also_from_the_cache(caplog):
    WIDE.save("set/wide.png")
    Image.new("RGBA", (8, 8), (9, 9, 9, 99)).save("set/sprite.png")
    Image.new("RGBA", (8, 8), "red").save("set/opaque.png")
    Image.new("L", (8, 8)).save("set/pages.tif", save_all=True, append_images=[WIDE.copy() for _ in range(5)])
    Path("set/notes.txt").touch()
    read(), read()
    assert caplog.messages == 2 * [
        "In set: 1 of 4 images cropped to the central square, losing 44% on average (--fit); "
        "1 of 4 images with transparency flattened onto white (--background, --channels 4); "
        "1 of 4 images with all but the first page or frame left out; left out, as not images: notes.txt."
    ]


def test_images_that_are_read_as_they_are_draw_no_message(cifar, caplog):
    open_images(cifar / "test" / "cat", size=32), open_images("demo", split="test")
    assert not caplog.messages


@pytest.mark.parametrize(
    ("fit", "expected"),
    [("pad", ImageOps.pad(WIDE, (32, 32), color="#008000")), ("stretch", WIDE.resize((32, 32)))],
)
def test_fit_keeps_the_whole_image(fit, expected):
    WIDE.save("set/a.png")
    read(img_size=32)
    assert np.array_equal(read(img_size=32, fit=fit, background="#008000")[0].transpose(1, 2, 0), expected)


def test_white_sprites_are_refused_and_show_on_another_background():
    sprite = Image.new("LA", (8, 8), (255, 0))
    sprite.putpixel((0, 0), (255, 255))
    sprite.save("set/a.png")
    with pytest.raises(UserError, match=r"blank against white\. Choose another --background"):
        read()
    assert read(background="blue")[0, :, 0, :2].T.tolist() == [[255, 255, 255], [0, 0, 255]]
    with pytest.raises(UserError, match="--background cannot be 'blakc'"):
        read(background="blakc")


@pytest.mark.parametrize(
    ("name", "dtype", "top"), [("set/a.png", "u2", 4095), ("set/a.png", "u1", 1), ("set/a.npy", "u1", 1)]
)
def test_nearly_black_images_are_refused_with_advice_that_reads_them_right(name, dtype, top):
    values = np.rint(NCHW[0, 0] / NCHW[0, 0].max() * top).astype(dtype)
    np.save(name, values[None]) if name.endswith("npy") else Image.fromarray(values).save(name)
    with pytest.raises(UserError, match=rf"nearly black.* --value_range 0 {top}\."):
        read()
    assert read(value_range=(0, np.iinfo(dtype).max)).max() <= 16
    assert np.array_equal(read(value_range=(0, top))[0, 0], np.rint(values / top * 255))


@pytest.mark.parametrize(
    ("stored", "ends"),
    [(NCHW / 255, (0, 1)), ((NCHW / 127.5 - 1).astype("f2"), (-1, 1)), (NCHW.astype(">i8"), (0, 255))],
)
def test_other_types_than_uint8_are_read_when_their_range_is_given(stored, ends, caplog):
    np.save("a.npy", stored)
    with pytest.raises(UserError, match="--value_range {} {},".format(*ends)):
        read("a.npy")
    assert np.array_equal(read("a.npy", value_range=ends), NCHW) and not caplog.messages


def test_a_float_tiff_is_read_when_its_range_is_given():
    Image.fromarray((NCHW[0, 0] / 255).astype("f4")).save("set/a.tif")
    assert np.array_equal(read(value_range=(0, 1))[0, 0], NCHW[0, 0])


@pytest.mark.parametrize("ends", [(0, 1), (-1, 1), (0, 4095)])
def test_a_range_leaves_ordinary_8_bit_images_alone(ends):
    np.save("a.npy", stored := np.concatenate([NCHW[:1] % 2, NCHW]))
    assert np.array_equal(read("a.npy", value_range=ends), stored)


@pytest.mark.parametrize(
    ("stored", "ends", "doubt"),
    [
        (NCHW / 255, (-1, 1), "washed out"),
        (NCHW / 127.5 - 1, (0, 1), "clipped"),
        (NCHW / 2, (0, 1), "clipped"),
        (NCHW / 255, (0, 255), "blank"),
    ],
)
def test_a_range_that_is_plainly_another_sets_is_refused(stored, ends, doubt):
    np.save("a.npy", stored)
    with pytest.raises(UserError, match=doubt):
        read("a.npy", value_range=ends)


def test_an_image_with_nan_is_named():
    np.save("a.npy", np.where(np.arange(4).reshape(4, 1, 1, 1) == 2, np.nan, NCHW / 255))
    with pytest.raises(UserError, match="image 2 holds values that are not finite"):
        read("a.npy", value_range=(0, 1))


def test_only_floats_like_samples_need_no_range_and_only_for_scoring():
    scoring = {"size": 8, "channels": 3, "style": Style(accepts_samples=True)}
    np.save("samples.npy", (NCHW / 127.5 - 1).astype("f4"))
    assert np.array_equal(open_images("samples.npy", **scoring).pixels, NCHW)
    with pytest.raises(UserError, match="--value_range -1 1"):
        read("samples.npy")
    for other in (NCHW / 255, (NCHW / 255 - 0.45) / 0.225):
        np.save("other.npy", other.astype("f4"))
        with pytest.raises(UserError, match="--value_range"):
            open_images("other.npy", **scoring)


@pytest.mark.parametrize(("source", "padding"), [("cifar", 2), ("cifar", 0), ("demo", 2)])
def test_grids_are_refused_unless_they_are_asked_for(source, padding, cifar):
    found = (
        open_images(cifar / "test" / "cat", size=32)
        if source == "cifar"
        else open_images(source, split="test")
    )
    images = torch.tensor(found.pixels[:96])
    for number, batch in enumerate(images.split(32)):
        Image.fromarray(make_grid(batch, padding=padding).permute(1, 2, 0).numpy()).save(f"set/{number}.png")
    with pytest.raises(UserError, match=r"look like grids.*--split as_is"):
        read()
    assert len(read(split="as_is")) == 3


def test_enlarged_pixel_art_and_blank_images_are_no_grids():
    art = Image.fromarray(NCHW[0, 0]).resize((256, 256), Image.Resampling.NEAREST)
    assert not looks_like_grid(art) and not looks_like_grid(Image.new("L", (274, 274)))
