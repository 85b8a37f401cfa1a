"""Batches depend on the seed and their number alone."""

import dataclasses
import threading
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ganforge.data import batches as module
from ganforge.data.batches import Batches
from ganforge.data.images import ImageSet
from ganforge.world import World


def numbered(count):
    """Image i is filled with the value i."""
    return ImageSet.from_pixels("set", np.arange(count, dtype=np.uint8).repeat(4).reshape(count, 1, 2, 2))


def test_a_batch_holds_its_images_scaled_to_minus_one_and_one():
    batches = Batches(numbered(256), 256, seed=0)
    batch = batches[0].images
    assert (batch.dtype, batch.shape, batch.min(), batch.max()) == (torch.float32, (256, 1, 2, 2), -1, 1)
    assert batch[:, 0, 0, 0].numpy() == pytest.approx(batches.indices(0) / 255 * 2 - 1, abs=1e-6)


def test_an_epoch_repeats_no_image_and_the_next_has_another_order():
    batches = Batches(numbered(50), 8, seed=0)
    first, second = (np.concatenate([batches.indices(start + n) for n in range(6)]) for start in (0, 6))
    assert batches.per_epoch == 6 and len(set(first)) == len(set(second)) == 48
    assert not np.array_equal(first, second)


def test_a_batch_does_not_depend_on_those_taken_before():
    used = Batches(numbered(50), 8, seed=3)
    for number in (20, 0, 13):
        used[number].images.zero_()
    assert torch.equal(used[20].images, Batches(numbered(50), 8, seed=3)[20].images)
    assert not torch.equal(used[20].images, Batches(numbered(50), 8, seed=4)[20].images)


@given(st.integers(1, 60), st.integers(1, 6), st.integers(1, 4), st.integers(0, 100))
def test_the_ranks_together_get_the_batch_of_a_single_process(count, batch_size, ranks, number):
    images = numbered(count)
    parts = [
        Batches(images, batch_size, seed=1, world=World(rank=r, size=ranks))[number].images
        for r in range(ranks)
    ]
    assert torch.equal(torch.cat(parts), Batches(images, batch_size * ranks, seed=1)[number].images)


def test_trials_share_one_upload_which_is_freed_with_the_images(monkeypatch):
    monkeypatch.setattr(module, "_fits", lambda pixels, device: True)
    images = numbered(50)
    first, second = (weakref.ref(Batches(images, size, seed=0)._resident) for size in (4, 8))
    assert first() is second() is not None
    del images
    assert first() is None


def lopsided():
    """Classes of 40, 8 and 2 images."""
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [40, 8, 2]))
    return dataclasses.replace(numbered(50), labels=labels, classes=("a", "b", "c"))


@pytest.mark.parametrize("balance", [False, True])
def test_labels_go_with_their_images_on_every_rank_and_after_a_resume(balance):
    images = lopsided()
    used = Batches(images, 8, seed=1, balance=balance)
    for number in range(14):
        whole = used[number]
        shown = ((whole.images[:, 0, 0, 0] + 1) * 127.5).round().long()
        assert whole.labels.tolist() == images.labels[shown].tolist()
        fresh = [
            Batches(images, 4, seed=1, world=World(rank=r, size=2), balance=balance)[number] for r in (0, 1)
        ]
        assert all(map(torch.equal, map(torch.cat, zip(*fresh, strict=True)), whole))


def test_balanced_batches_draw_classes_evenly_and_reach_every_image():
    images = lopsided()
    batches = Batches(images, 6, seed=0, balance=True)
    drawn = np.stack([batches.indices(number) for number in range(20 * batches.per_epoch)])
    assert (np.sort(images.labels[drawn]) == [0, 0, 1, 1, 2, 2]).all()
    assert set(drawn.ravel()) == set(range(50))
    assert len({tuple(row) for row in images.labels[drawn]}) > 6


def test_fewer_images_than_a_batch_repeat_evenly_with_one_notice(caplog):
    batches = Batches(numbered(3), 8, seed=0)
    assert [sorted(np.bincount(batches.indices(number))) for number in range(3)] == [[2, 3, 3]] * 3
    assert batches.per_epoch == 1 and caplog.text.count("fewer than a batch") == 1


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("device", ["cpu", "meta", "cuda"])
def test_every_device_gets_the_same_batches_resident_or_not(device, resident, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    expected = Batches(numbered(50), 8, seed=0)[7].images
    monkeypatch.setattr(module, "_fits", lambda pixels, device: resident)
    batch = Batches(numbered(50), 8, seed=0, world=World(torch.device(device)))[7].images
    assert (batch.device.type, batch.shape) == (device, expected.shape)
    if device != "meta":
        torch.testing.assert_close(batch.cpu(), expected)


def test_large_batches_are_read_ahead_in_a_thread_and_are_the_same_batches():
    readers = []

    class Watched(np.ndarray):
        def take(self, *arguments, **options):
            readers.append(threading.current_thread())
            return np.asarray(self).take(*arguments, **options)

    pixels = np.random.default_rng(0).integers(256, size=(12, 3, 256, 256), dtype=np.uint8)
    batches = Batches(ImageSet(pixels=pixels, name="large", fingerprint="large"), 4, seed=0)
    batches._pixels = pixels.view(Watched)
    for number in (0, 1, 2, 7, 1):
        expected = torch.from_numpy(pixels[batches.indices(number)]) / 127.5 - 1
        assert torch.equal(batches[number].images, expected)
    assert sum(reader is not threading.main_thread() for reader in readers) >= 2
