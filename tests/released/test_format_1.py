"""Files as the first release wrote them. They are never regenerated: later releases must open them."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

SCORING = "--feature_extractor resnet18 --extractor_size 16".split()
SEARCH = "search --config search.yaml --json".split()


@pytest.fixture(autouse=True)
def _unpacked(_scratch_cwd):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(filter="data")


def test_the_checkpoint_samples_as_it_did_and_trains_on(cli):
    (checkpoint,) = Path("logs/s/finals").rglob("checkpoint.pth")
    cli("sample", "--load_path", checkpoint, "--num_images", 2, "--out", "now.npy")
    np.testing.assert_allclose(np.load("now.npy"), np.load("samples.npy"), atol=1e-4)
    resumed = json.loads(cli("train", "--load_path", checkpoint, "--max_iter", 3, "--json").out)
    assert (resumed["run_dir"], resumed["step"]) == (str(checkpoint.parent.parent), 3)


def test_the_study_continues_and_its_genotype_trains(cli):
    assert sum(json.loads(cli(*SEARCH, "--n_trials", 2).out)["trials"].values()) == 2
    flags = "--dataset folder --data_path images.npy --img_size 8 --max_iter 1 --metrics none --json".split()
    assert json.loads(cli("train", "--arch", "genotype.json", *flags).out)["step"] == 1


def test_the_results_rank_as_they_did(cli):
    (now,), (then,) = json.loads(cli("leaderboard", "--json").out), json.loads(Path("board.json").read_text())
    assert now["protocol"] == then["protocol"]
    assert [(row["name"], row["fid"]) for row in now["rows"]] == [
        (row["name"], row["fid"]) for row in then["rows"]
    ]


def test_the_statistics_still_describe_their_images(cli):
    report = json.loads(
        cli("eval", "--generated", "images.npy", "--reference", "stats.npz", *SCORING, "--json").out
    )
    assert report["protocol"]["verified"]
    assert report["fid"] == pytest.approx(0, abs=0.05)
