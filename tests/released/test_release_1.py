"""Work that the first release left half done, continued by this one. `record_release_1.py` made it."""

import json
import tarfile
from pathlib import Path

import optuna
import pytest
import torch

ARCHIVE = Path(__file__).with_name("release_1.tar.xz")
with tarfile.open(ARCHIVE) as _archive:
    FACTS = json.load(_archive.extractfile("expected/facts.json"))


@pytest.fixture(autouse=True)
def _unpacked(_scratch_cwd):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")


def checkpoint(folder):
    (path,) = Path(folder).rglob("checkpoint.pth")
    return torch.load(path, weights_only=True)


def assert_same_weights(actual, expected):
    """A step moves a weight by about 2e-4 or more, so a wrong one shows.

    Adam turns a gradient that is rounding error alone, such as that of a bias before a norm, into a full
    step in a direction that depends on the processor. Those weights are left out.
    """
    firm = {}
    for optimizer in (expected[key] for key in expected if key.endswith("_optimizer")):
        for index, moments in optimizer["state"].items():
            if (squares := moments.get("exp_avg_sq", moments.get("square_avg"))) is not None:
                firm[optimizer["names"][index]] = squares > 1e-13
    assert not firm or torch.cat([mask.flatten() for mask in firm.values()]).float().mean() > 1 / 3
    for key in (key for key in expected if key.endswith("_state_dict")):
        network = key.removeprefix("avg_").removesuffix("_state_dict")
        assert actual[key].keys() == expected[key].keys()
        for name in (name for name in expected[key] if "running_mean" not in name):
            kept = firm.get(f"{network}.{name}", ...)
            torch.testing.assert_close(
                actual[key][name][kept], expected[key][name][kept], atol=1e-5, rtol=1e-4
            )


@pytest.mark.parametrize("name", FACTS["runs"])
def test_a_half_trained_run_continues_to_the_same_weights(cli, name):
    (run,) = Path("runs").glob(f"{name}_2*")
    assert checkpoint(run)["step"] == 2
    summary = json.loads(cli("train", "--load_path", run, "--device", "cpu", "--json").out)
    assert (summary["run_dir"], summary["step"]) == (str(run), 4)
    assert_same_weights(checkpoint(run), checkpoint(f"expected/{name}"))


@pytest.mark.parametrize("name", FACTS["runs"])
def test_a_new_seed_of_a_released_design_joins_its_row(cli, name):
    cli(*FACTS["runs"][name].split(), "--seed", 1, "--log_dir", "new")
    tables = json.loads(cli("leaderboard", f"expected/{name}", "new", "--json").out)
    assert [row["seeds"] for table in tables for row in table["rows"]] == [2]


def test_a_released_command_line_still_trains_the_same_weights(cli):
    cli(*FACTS["runs"]["autogan_a"].split(), "--log_dir", "new")
    assert_same_weights(checkpoint("new"), checkpoint("expected/autogan_a"))


@pytest.mark.parametrize("name", FACTS["searches"])
def test_a_half_finished_study_ends_as_it_would_have(cli, name):
    then = FACTS["searches"][name]
    summary = json.loads(cli(*then["line"].split(), "--json").out)
    trials = optuna.load_study(study_name=name, storage=f"sqlite:///searches/{name}/study.db").trials
    assert [[trial.state.name, trial.params] for trial in trials] == [trial[:2] for trial in then["trials"]]
    for trial, (_, _, scores) in zip(trials, then["trials"], strict=True):
        assert dict(trial.user_attrs.get("scores", [])) == pytest.approx(dict(scores or []), rel=0.02)
    assert json.loads(Path(summary["best_arch"]).read_text()) == then["best_arch"]

    finals = {path.name: path for path in Path("searches", name, "finals").iterdir()}
    assert finals.keys() == {path.name for path in Path("expected", name).iterdir()}
    for key, folder in finals.items():
        assert_same_weights(checkpoint(folder), checkpoint(f"expected/{name}/{key}"))
