"""Reference statistics: the cache, our files, other tools' files, and the wrong files."""

import contextlib
import dataclasses
import io
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ganforge.config.groups.scoring import ScoreSettings
from ganforge.data.images import ImageSet
from ganforge.errors import UserError
from ganforge.metrics.generated import draw_stored
from ganforge.metrics.reference import upstream_file
from ganforge.metrics.scorer import Scorer
from ganforge.metrics.statistics import read_statistics

CIFAR_FILE = "fid_stats_cifar10_train.npz"


@pytest.fixture
def file_of(cheap):
    """`file_of(images)` is a statistics file of ours."""

    def write(images):
        Scorer(cheap(stats_dir="written"), images)
        return next(Path("written").glob("*.npz"))

    return write


def test_the_cache_follows_content_and_extractor_not_names(cheap, clothes, caplog):
    caplog.set_level(logging.INFO, "ganforge")

    def computes(images, **changes):
        caplog.clear()
        Scorer(cheap(**changes), images)
        return "Computing" in caplog.text

    assert computes(clothes(0, 8))
    assert not computes(dataclasses.replace(clothes(0, 8), name="renamed"))
    assert computes(clothes(1, 9))
    assert computes(clothes(0, 8), extractor_size=40)
    assert computes(clothes(0, 8), metrics="kid")
    assert not computes(clothes(0, 8), metrics="fid,pr")


def test_a_damaged_or_unwritable_cache_costs_only_time(cheap, clothes, caplog):
    def score(folder):
        return Scorer(cheap(stats_dir=folder), clothes(0, 20)).score(draw_stored(clothes(20, 60).pixels))

    expected = score("cache")
    (path,) = Path("cache").glob("*.npz")
    path.write_bytes(path.read_bytes()[:1000])
    assert score("cache") == expected
    assert read_statistics(path).provenance.count == 20
    assert score(str(path / "under_a_file")) == expected
    assert "not cached" in caplog.text


def test_our_file_gives_the_protocol_of_its_images(cheap, clothes, file_of):
    assert Scorer(cheap(), file_of(clothes(0, 8))).protocol == Scorer(cheap(), clothes(0, 8)).protocol


@pytest.mark.parametrize(
    ("save", "dtype", "more"),
    [
        (np.savez_compressed, np.float64, {}),
        (np.savez, ">f4", {}),
        (np.savez, np.float64, {"arr_0": np.zeros((2, 4, 4, 3), np.uint8), "mu_s": [0], "sigma_s": [[1]]}),
    ],
)
def test_other_tools_files_score_the_same_but_unverified(cheap, clothes, file_of, save, dtype, more):
    ours = file_of(clothes(0, 20))
    with np.load(ours) as arrays:
        save("theirs.npz", mu=arrays["mu"].astype(dtype), sigma=arrays["sigma"].astype(dtype), **more)
    draw = draw_stored(clothes(20, 60).pixels)
    scorer = Scorer(cheap(fid_stat="theirs.npz"), clothes(0, 20))
    assert scorer.score(draw) == pytest.approx(Scorer(cheap(), ours).score(draw), rel=1e-3)
    assert (scorer.protocol.verified, scorer.protocol.num_reference) == (False, None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"mu": np.zeros(2048), "sigma": np.eye(2048, dtype=np.int8)}, "2048 features.*512"),
        ({"mu": np.zeros(4)}, "no array named sigma"),
        ({"mu": np.zeros(4), "sigma": np.eye(3)}, "D×D"),
        ({"mu": np.full(4, np.nan), "sigma": np.eye(4)}, "finite"),
        ({"mu": np.zeros(4), "sigma": np.tri(4)}, "covariance"),
        ({"mu": np.array([print]), "sigma": np.eye(1)}, "pickle"),
        ({"format_version": 2}, "Upgrade"),
        ({"format_version": 1, "provenance": "{}"}, "provenance"),
    ],
)
def test_files_that_cannot_be_the_statistics_are_refused(cheap, arrays, message):
    np.savez("given.npz", **arrays)
    with pytest.raises(UserError, match=message):
        Scorer(cheap(), Path("given.npz"))


@given(st.integers(0, 10**6), st.integers(0, 255))
def test_a_changed_byte_is_refused_or_harmless(session_dir, place, value):
    content = io.BytesIO()
    np.savez_compressed(content, mu=np.arange(3.0), sigma=np.eye(3))
    damaged = bytearray(content.getvalue())
    damaged[place % len(damaged)] = value
    path = session_dir / "damaged_statistics.npz"
    path.write_bytes(damaged)
    with contextlib.suppress(UserError):
        assert read_statistics(path).gaussian.covariance.equal(torch.eye(3).double())


def test_our_file_is_refused_under_another_extractor_size(cheap, clothes, file_of):
    with pytest.raises(UserError, match="extractor_size 32, not 64"):
        Scorer(cheap(extractor_size=64), file_of(clothes(0, 8)))


def test_kid_needs_more_than_a_mean_and_covariance(cheap, clothes, file_of):
    with pytest.raises(UserError, match="ganforge stats --metrics kid,pr"):
        Scorer(cheap(metrics="kid"), file_of(clothes(0, 8)))


def test_cifars_statistics_serve_its_other_split_but_not_other_data(cheap, clothes, photos, file_of):
    path = file_of(photos("train", 5))
    assert Scorer(cheap(fid_stat=str(path)), photos("test", 10)).protocol.num_reference == 200

    with np.load(path) as arrays:
        np.savez(CIFAR_FILE, mu=arrays["mu"], sigma=arrays["sigma"])
    padded = np.pad(clothes(0, 100).pixels, [(0, 0), (0, 0), (2, 2), (2, 2)]).repeat(3, axis=1)
    for file in (str(path), CIFAR_FILE):
        for other in (clothes(0, 100), ImageSet.from_pixels("same shape", padded)):
            with pytest.raises(UserError, match="other data"):
                Scorer(cheap(fid_stat=file), other)


def test_upstreams_file_is_found_only_for_its_own_data_and_network(cheap):
    path = Path("fid_stat", CIFAR_FILE)
    assert upstream_file(ScoreSettings(), "cifar10", (3, 32, 32), ["fid"]) is None
    path.parent.mkdir()
    path.touch()
    assert upstream_file(ScoreSettings(), "cifar10", (3, 32, 32), ["fid"]) == path
    assert upstream_file(ScoreSettings(), "cifar100", (3, 32, 32), ["fid"]) is None
    assert upstream_file(ScoreSettings(), "cifar10", (3, 64, 64), ["fid"]) is None
    assert upstream_file(ScoreSettings(), "cifar10", (3, 32, 32), ["fid", "kid"]) is None
    assert upstream_file(cheap(), "cifar10", (3, 32, 32), ["fid"]) is None
