"""Every way of keeping images gives the pixels and the fingerprint of the same images in a folder."""

import gzip
import io
import os
import pickle
import re
import shutil
import struct
import sys
import tarfile
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torchvision.datasets.mnist import read_image_file

from ganforge.data.containers import limits
from ganforge.data.containers.cifar_mnist import idx_pictures
from ganforge.data.containers.parquet import parquet_pictures
from ganforge.data.containers.tensors import tensor_pictures
from ganforge.data.sources import open_images
from ganforge.errors import UserError

NHWC = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), dtype=np.uint8)
NCHW = NHWC.transpose(0, 3, 1, 2)
GRAY = NHWC[:, :28, :28, 0]
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
FORMATS = {}


def keeps(images):
    """Register a function that stores the images and returns the name to read them by."""
    return lambda write: FORMATS.setdefault(write.__name__, (write, images)) and write


def encoded(image, kind="PNG"):
    Image.fromarray(image).save(content := io.BytesIO(), kind)
    return content.getvalue()


def put(name, content=b""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return name


def tar(name, files):
    with tarfile.open(put(name), "w:" + {"gz": "gz", "xz": "xz"}.get(name[-2:], "")) as archive:
        for file, content in files.items():
            member = tarfile.TarInfo(file)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return name


def pngs(images, numbers=range(6)):
    return {f"./photos/{number}.png": encoded(images[number]) for number in numbers}


def hub_table(images, kind="PNG"):
    cells = [{"bytes": encoded(image, kind), "path": None} for image in images]
    return pa.table({"label": range(len(images)), "img": cells})


def idx(images):
    return struct.pack(">4I", 2051, *images.shape) + images.tobytes()


@keeps(NHWC)
def parquet(images):
    pq.write_table(hub_table(images), "set.parquet", row_group_size=4)
    return "set.parquet"


@keeps(NHWC)
def parquet_of_plain_bytes(images):
    pq.write_table(pa.table({"photo": list(map(encoded, images))}), "download")
    return "download"


@keeps(NHWC)
def hub_repository(images):
    put("hub/preview.png", encoded(GRAY[0]))
    for name, part in {"train-00000": images[:4], "train-00001": images[4:], "test-00000": GRAY}.items():
        pq.write_table(hub_table(part), put(f"hub/data/{name}-of-00002.parquet"))
    return "hub"


@keeps(NHWC)
def shuffled_tar(images):
    return tar("set.tar", pngs(images, (3, 0, 5, 1, 4, 2)) | {"photos/._0.png": b"", "photos/0.cls": b"7"})


@keeps(NHWC)
def tar_gz(images):
    return tar("set.tar.gz", pngs(images, range(5, -1, -1)))


@keeps(NHWC)
def interleaved_shards(images):
    for name, first in (("a.tgz", 0), ("b.tar", 1), ("c.tar.xz", 2)):
        tar(f"shards/{name}", pngs(images, (first, first + 3)))
    return "shards"


@keeps(NHWC)
def shards_with_the_same_names(images):
    tar("shards/0.tar", pngs(images[:3], range(3)))
    tar("shards/1.tar", pngs(images[3:], range(3)))
    return "shards/*.tar"


@keeps(NHWC)
def cifar_batches(images):
    rows = images.transpose(0, 3, 1, 2).reshape(6, -1)
    for number, protocol in enumerate((2, 4, 5)):
        batch = {b"data": rows[2 * number : 2 * number + 2], b"labels": [np.int64(1), 2]}
        put(f"cifar-10-batches-py/data_batch_{number + 1}", pickle.dumps(batch, protocol))
    put("cifar-10-batches-py/test_batch", pickle.dumps({"data": rows}))
    put("cifar-10-batches-py/batches.meta", pickle.dumps({}))
    return "cifar-10-batches-py"


@keeps(NHWC)
def cifar_100_from_python_2(images):
    content = images.transpose(0, 3, 1, 2).tobytes()
    put(
        "cifar-100-python/train",
        b"\x80\x02}U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x06M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
        + struct.pack("<I", len(content))
        + content
        + b"tbs.",
    )
    return "cifar-100-python"


@keeps(NHWC)
def cifar_binary(images):
    put("bin/data_batch_1.bin", b"".join(b"\7" + image.transpose(2, 0, 1).tobytes() for image in images))
    return "bin"


@keeps(GRAY)
def mnist_download(images):
    put("MNIST/raw/train-images-idx3-ubyte", idx(images))
    put("MNIST/raw/train-images-idx3-ubyte.gz", gzip.compress(idx(images)))
    put("MNIST/raw/t10k-images-idx3-ubyte", idx(images[:2]))
    put("MNIST/raw/train-labels-idx1-ubyte", struct.pack(">2I", 2049, 6) + bytes(6))
    return "MNIST"


@keeps(GRAY)
def idx_gz(images):
    return put("t10k-images.idx3-ubyte.gz", gzip.compress(idx(images)))


@keeps(NHWC)
def hdf5(images):
    with h5py.File("set.h5", "w") as file:
        file.create_dataset("train/images", data=images, chunks=(4, 8, 8, 1), compression="gzip")
        file["train/labels"], file["test/images"] = np.arange(6), images[:2]
    return "set.h5"


@keeps(NHWC)
def tensor(images):
    torch.save(torch.from_numpy(images).permute(0, 3, 1, 2), "set.pt")
    return "set.pt"


@keeps(NHWC)
def list_of_tensors(images):
    torch.save([torch.from_numpy(image) for image in images], "set.pth")
    return "set.pth"


@keeps(GRAY)
def old_torchvision_pair(images):
    torch.save((torch.tensor(images), torch.arange(6)), "training.pt", _use_new_zipfile_serialization=False)
    return "training.pt"


@keeps(GRAY)
def flat_rows(images):
    np.save("set.npy", images.reshape(6, 784))
    return "set.npy"


@keeps(NHWC)
def one_npy_each(images):
    for number, image in enumerate(images):
        np.save(put(f"arrays/{number}.npy"), image.transpose(2, 0, 1) if number % 2 else image)
    np.save("arrays/labels.npy", np.arange(6))
    return "arrays"


@keeps(GRAY)
def one_gray_npy_each(images):
    for number, image in enumerate(images):
        np.save(put(f"arrays/{number}.npy"), image)
    return "arrays"


@keeps(GRAY)
def npy_shards(images):
    for name, array in {"x0": images[:4], "x1": images[4:], "y": np.eye(6)}.items():
        np.save(put(f"arrays/{name}.npy"), array)
    return "arrays"


@keeps(NHWC)
def pattern(images):
    for number, image in enumerate(images):
        put(f"results [1]/deep/{number}_fake_B.png", encoded(image))
        put(f"results [1]/deep/{number}_real_A.png", encoded(~image))
    Path("results [1]/deep/loop").symlink_to(".")
    return "results [1]/**/*_fake_B.png"


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_gives_the_same_images_as_a_folder(name):
    write, images = FORMATS[name]
    for file, content in pngs(images).items():
        put(f"folder/{file}", content)
    source = write(images)
    assert np.array_equal(open_images(source).pixels, NCHW if images is NHWC else GRAY[:, None])
    assert open_images(source, size=16).fingerprint == open_images("folder", size=16).fingerprint


@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_a_published_idx_file_reads_as_in_torchvision():
    packed = FASHION_MNIST / "t10k-images-idx3-ubyte.gz"
    expected = read_image_file(put("plain", gzip.decompress(packed.read_bytes())))
    slabs = [picture.open() for picture in idx_pictures(packed).each()]
    assert np.array_equal(slabs, expected)


def test_what_a_folder_of_data_files_leaves_out_is_named(caplog):
    open_images(hub_repository(NHWC))
    assert (
        "not in the split to read (--split): data/test-00000" in caplog.text and "preview.png" in caplog.text
    )


def test_a_pattern_follows_the_files_that_it_matches():
    with pytest.raises(UserError, match=r"No file matches a/\*\.png"):
        open_images("a/*.png")
    for count in (1, 2):
        put(f"a/{count}.png", encoded(NHWC[count]))
        assert len(open_images("a/*.png")) == len(open_images("[ab]")) == count


def test_links_in_a_tar_lead_only_to_its_members(caplog):
    put("outside.png", encoded(NHWC[1]))
    os.link(put("set/a.png", encoded(NHWC[0])), "set/b.png")
    Path("set/c.png").symlink_to("a.png")
    Path("set/d.png").symlink_to(Path("outside.png").resolve())
    images = open_images(shutil.make_archive("set", "tar", "set"), skip_bad=True)
    assert np.array_equal(images.pixels, NCHW[[0, 0, 0]]) and "d.png is a link" in caplog.text


def test_a_row_without_an_image_is_named_by_its_number():
    pq.write_table(pa.table({"image": [encoded(NHWC[0]), None]}), "set.parquet")
    with pytest.raises(UserError, match="image 1 is not stored"):
        open_images("set.parquet")


@pytest.mark.parametrize("write", [parquet, shuffled_tar, tar_gz, idx_gz, hdf5, tensor, flat_rows])
def test_a_file_that_was_cut_short_is_refused(write):
    path = Path(write(FORMATS[write.__name__][1]))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 1024 * 512])
    with pytest.raises(UserError, match=f"{path} is damaged or incomplete"):
        open_images(path, skip_bad=True)


def test_a_tar_that_ends_between_members_is_refused():
    with tarfile.open(path := Path(shuffled_tar(NHWC))) as archive:
        end = archive.getmembers()[3].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(UserError, match="breaks off"):
        open_images(path)


def test_small_files_that_expand_without_measure_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_ALLOWED_BYTES", 2**20)
    blank = np.zeros((64, 256, 256), np.uint8)
    tar("a.tar.gz", {"a.png": blank.tobytes()})
    put("a-idx3-ubyte.gz", gzip.compress(idx(blank)))
    pq.write_table(pa.table({"image": [blank.tobytes()]}), "a.parquet", compression="zstd")
    pq.write_table(pa.table({"image": [encoded(NHWC[0]) + bytes(2**16)] * 64}), "repeated.parquet")
    torch.save(torch.zeros(1, dtype=torch.uint8).expand(blank.shape), "a.pt")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("images", blank.shape, "u1")
    for name in ("a.tar.gz", "a-idx3-ubyte.gz", "a.parquet", "repeated.parquet", "a.pt", "a.h5"):
        with pytest.raises(UserError, match=f"{name} would expand .* 200 times"):
            open_images(name)


def test_the_limits_on_one_image_hold_inside_other_files(monkeypatch):
    monkeypatch.setattr("ganforge.data.decoding.opening.MAX_FILE_BYTES", 100)
    monkeypatch.setattr("ganforge.data.containers.stacks.MAX_PIXELS", 100)
    for write in (parquet, tar_gz, hdf5, tensor, cifar_batches, one_npy_each, idx_gz):
        with pytest.raises(UserError, match=r"over the limit of .* for one image"):
            open_images(write(FORMATS[write.__name__][1]))


@pytest.mark.parametrize("name", ["big.tar.gz", "big.parquet", "big.h5", "big-idx3-ubyte"])
def test_a_file_is_never_held_in_memory(name, monkeypatch):
    monkeypatch.setattr("ganforge.data.convert._CHECKED_FOR_GRIDS", 0)
    images = np.zeros((100, 400, 400), np.uint8)
    images[:, 0, 0] = np.arange(100)
    if name == "big.tar.gz":
        tar(name, {f"{number}.pgm": encoded(image, "PPM") for number, image in enumerate(images)})
    elif name == "big.parquet":
        monkeypatch.setattr("ganforge.data.containers.parquet._ROWS_PER_BATCH", 4)
        pq.write_table(hub_table(images, "PPM"), name)
    elif name == "big.h5":
        with h5py.File(name, "w") as file:
            file["images"] = images
    else:
        put(name, idx(images))
    tracemalloc.start()
    count = len(open_images(name, workers=1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 100 and peak < images.nbytes / 2


def test_pyarrow_holds_a_few_pages_however_long_a_row_group_is(monkeypatch, caplog):
    monkeypatch.setattr("ganforge.data.containers.parquet._LARGE_PAGE_BYTES", 2**19)
    held = []
    for rows in (4096, 16384):
        cells = np.random.default_rng(0).integers(0, 256, (rows, 1000), np.uint8)
        pq.write_table(pa.table({"image": list(map(bytes, cells))}), "a.parquet", write_batch_size=1024)
        before = pa.total_allocated_bytes()
        held.append(
            max(
                pa.total_allocated_bytes() - before
                for _ in parquet_pictures([Path("a.parquet")], None).each()
            )
        )
    assert held[1] < min(1.1 * held[0], cells.nbytes / 2) and "smaller row groups" in caplog.text


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux's list of mapped files")
@pytest.mark.parametrize("keep", [lambda images: images, list])
def test_the_pages_of_a_pt_file_do_not_stay_in_memory(keep, monkeypatch):
    monkeypatch.setattr("ganforge.data.containers.tensors._WINDOW_BYTES", 2**22)
    images = torch.arange(48, dtype=torch.uint8).view(-1, 1, 1).repeat(1, 1024, 1024)
    torch.save(keep(images), "big.pt")
    resident_kib = []
    for number, picture in enumerate(tensor_pictures(Path("big.pt")).each()):
        assert (picture.open() == number).all()
        if number % 16 == 15:
            maps = re.findall(r"big\.pt\n(?:.*\n)*?Rss: +(\d+)", Path("/proc/self/smaps").read_text())
            resident_kib.append(sum(map(int, maps)))
    assert 0 < max(resident_kib) * 1024 < images.nbytes / 2


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_no_code_in_a_pickle_is_run():
    put("data_batch_1", pickle.dumps({b"data": MakesAFolder()}))
    torch.save({"images": MakesAFolder()}, "a.pt")
    for name, message in {"data_batch_1": "runs no code", "a.pt": "could run code"}.items():
        with pytest.raises(UserError, match=message):
            open_images(name)
    assert not Path("unpickled").exists()


def test_an_hdf5_file_cannot_have_other_files_read():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", GRAY.shape, "u1", external=[(put("secret", GRAY.tobytes()), 0, GRAY.size)])
    with pytest.raises(UserError, match="in other files"):
        open_images("a.h5")


def test_what_is_not_read_is_refused_for_its_true_reason():
    put("pixels.csv", b"label,pixel0\n1,0\n")
    put("lsun/data.mdb")
    put("clone/train.parquet", b"version https://git-lfs.github.com/spec/v1\n")
    pq.write_table(pa.table({"url": ["x"]}), "links.parquet")
    torch.save(torch.nn.Sequential(torch.nn.Conv2d(3, 8, 5)).state_dict(), "weights.pth")
    np.save("rows.npy", NHWC.reshape(6, -1))
    tar("cifar.tar.gz", {"data_batch_1": b""})
    for name, message in {
        "pixels.csv": "CSV table",
        "lsun": "LMDB",
        "clone": "Git LFS pointer",
        "links.parquet": "no column of encoded images, only url",
        "weights.pth": "a network's weights",
        "rows.npy": "how they fold",
        "cifar.tar.gz": "only data_batch_1. Unpack it",
    }.items():
        with pytest.raises(UserError, match=message):
            open_images(name)


@pytest.mark.parametrize(("module", "write"), [("pyarrow", parquet), ("h5py", hdf5)])
def test_a_missing_extra_is_named(module, write, monkeypatch):
    source = write(NHWC)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"pip install .*\[{write.__name__}\]"):
        open_images(source)
