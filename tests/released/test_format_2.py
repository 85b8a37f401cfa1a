"""Files as `record_format_2.py` wrote them. They are never regenerated: later releases must open them."""

import json
import tarfile
from pathlib import Path

import numpy as np
import optuna
import pytest
import torch


@pytest.fixture(autouse=True)
def _unpacked(_scratch_cwd):
    with tarfile.open(Path(__file__).with_name("format_2.tar.xz")) as archive:
        archive.extractall(filter="data")


@pytest.mark.parametrize("model", ["logs/conv_gen_*", "shared"])
def test_a_conditional_model_draws_what_it_did(cli, model):
    cli("sample", "--load_path", *Path().glob(model), "--seeds", "1,2", "--classes", 1, "--out", "now.npy")
    np.testing.assert_allclose(np.load("now.npy"), np.load("samples.npy"), atol=1e-4)


def test_the_run_continues_to_the_same_weights(cli):
    (folder,) = Path("logs").glob("conv_gen_*")
    cli("train", "--load_path", folder, "--max_iter", 4)
    now, then = torch.load(folder / "Model/checkpoint.pth"), torch.load("continued.pth")
    torch.testing.assert_close(now["gen_state_dict"], then["gen_state_dict"], atol=1e-3, rtol=1e-3)


def test_the_results_rank_as_they_did(cli):
    def rows(tables):
        return [[(row["name"], row["fid"]) for row in table["rows"]] for table in json.loads(tables)]

    assert rows(cli("leaderboard", "--json").out) == rows(Path("board.json").read_text())


def test_the_search_continues(cli):
    summary = json.loads(cli(*Path("search.txt").read_text().split(), "--n_trials", 3, "--json").out)
    assert sum(summary["trials"].values()) == 3
    # Optuna's samplers need a parameter to have the same options in every trial.
    trials = optuna.load_study(study_name="s", storage="sqlite:///logs/s/study.db").trials
    assert [trial.distributions["norm"].choices for trial in trials] == [("batch", "group")] * 3


def test_the_comparison_trains_only_what_is_new(cli):
    before = {path: path.read_bytes() for path in Path("logs/c").rglob("result.json")}
    cli(*Path("compare.txt").read_text().split(), "--seeds", 2)
    after = {path: path.read_bytes() for path in Path("logs/c").rglob("result.json")}
    assert len(before) == 2 and len(after) == 4 and before.items() <= after.items()
