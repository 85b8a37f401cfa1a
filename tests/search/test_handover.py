"""Which model a search hands over, and what it keeps when it is run again."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import optuna
import pytest
import torch

from ganforge.cli.parser import parse
from ganforge.errors import Diverged
from ganforge.search import command
from ganforge.search.jobs.database import open_storage
from ganforge.search.jobs.runner import Runner
from ganforge.storage.results import Result
from ganforge.tasks.unconditional.task import UnconditionalTask
from ganforge.training.engine import Engine

SPACE = "--space autogan --g_widths 4 8 --d_widths 4 8 --latent_dim 8 -gen_bs 32 -dis_bs 32".split()
SPACE += "--g_lr 0.001 --d_lr 0.001 --final_seeds 1".split()
# At a second a step, the first has no time to search.
SHORT, LONG = ("--time_budget", "14s"), ("--time_budget", "45s", "--max_iter", 2, "--n_trials", 2)


@pytest.fixture
def search(cli, timed, clock):
    return lambda *flags: json.loads(cli(*timed, *SPACE, *flags).out)


def step_in(path):
    return torch.load(path, weights_only=True)["step"]


def result_of(checkpoint):
    return json.loads(Path(checkpoint).parents[1].joinpath("result.json").read_text())


def test_more_time_does_not_take_over_a_model_of_other_images(cli, timed, search, tiny_images):
    np.save("images.npy", np.load(tiny_images)[:50])
    first = search(*SHORT, "--data_path", "images.npy")["checkpoint"]
    np.save("images.npy", np.load(tiny_images)[50:])
    again = [*timed, *SPACE, "--data_path", "images.npy", "--time_budget", "18s"]
    assert "the data's content was" in cli(*again, status=2).err
    # Without its study, the folder still does not pass the old model off as the new one.
    Path("logs/s/study.db").unlink()
    second = json.loads(cli(*again).out)["checkpoint"]
    assert torch.load(first)["data"] != torch.load(second)["data"]


def test_more_time_trains_the_same_model_on_and_less_changes_nothing(search):
    model = search(*SHORT)["checkpoint"]
    steps = step_in(model)
    assert search("--time_budget", "8s")["checkpoint"] == model and step_in(model) <= steps + 1
    assert search("--time_budget", "18s")["checkpoint"] == model and step_in(model) > steps + 2


def truncate(path):
    path.write_bytes(path.read_bytes()[:99])


def test_one_damaged_file_costs_a_finished_search_nothing(search):
    summary = search(*SHORT)
    model = Path(summary["checkpoint"])
    weights, scores = torch.load(model)["gen_state_dict"], result_of(model)["scores"]
    for name in ("checkpoint.pth", "checkpoint_best.pth", "../result.json"):
        for damage in (Path.unlink, truncate):
            damage(model.parent / name)
            assert search(*SHORT) == summary and result_of(model)["scores"] == scores
            for path in (model, model.with_name("checkpoint.pth")):
                torch.testing.assert_close(torch.load(path)["gen_state_dict"], weights, rtol=0, atol=0)


def test_a_model_that_is_wholly_lost_gets_its_time_again(search):
    steps = step_in(search(*LONG)["checkpoint"])
    shutil.rmtree("logs/s/model")
    assert step_in(search(*LONG)["checkpoint"]) == pytest.approx(steps, abs=3)


def test_a_final_is_handed_over_if_training_on_made_it_worse(cli, search, monkeypatch):
    def scores(task, fresh=False):
        name = task.spec.run.exp_name
        return {"fid": 50.0 if name.endswith("-continued") else 30.0 if name == "default" else 40.0}

    monkeypatch.setattr(UnconditionalTask, "evaluate", scores)
    model = search(*LONG)["checkpoint"]
    assert (result_of(model)["name"], result_of(model)["scores"]["fid"]) == ("default", 30)
    assert model.endswith(json.loads(Path("logs/s/best_model.json").read_text())["checkpoint"])


@pytest.mark.parametrize(
    ("flaw", "length"), [("memorized", LONG), ("collapsed", ("--n_trials", 2, "--max_iter", 2))]
)
def test_a_model_that_copies_or_has_collapsed_cannot_win(cli, timed, clock, monkeypatch, flaw, length):
    def scores(task, fresh=False):
        return {"fid": 1.0 if task.spec.networks.arch != default[0] else 9.0}

    def write_flagged(result, path):
        vars(result)[flaw] = result.scores["fid"] == 1
        write(result, path)

    default, write, run = [], Result.write, Runner.__call__
    monkeypatch.setattr(
        Runner, "__call__", lambda *given: default.append(given[1].spec.networks.arch) or run(*given)
    )
    monkeypatch.setattr(UnconditionalTask, "evaluate", scores)
    monkeypatch.setattr(Result, "write", write_flagged)
    assert "cannot win" in cli(*timed[:-1], *SPACE, *length).out
    model = "logs/s/" + json.loads(Path("logs/s/best_model.json").read_text())["checkpoint"]
    assert result_of(model)["scores"]["fid"] == 9
    assert tuple(json.loads(Path("logs/s/best_arch.json").read_text())["model"]["arch"]) == default[0]


def test_two_launches_at_once_follow_one_plan(cli, timed, clock, monkeypatch):
    flags, opened = [*timed, *SPACE, *SHORT], command.TimedSession.open

    def after_the_other_has_run(session):
        monkeypatch.setattr(command.TimedSession, "open", opened)
        others.append(command.search(parse("search", list(map(str, flags[1:]))).flags).summary)
        others.append(step_in(others[0]["checkpoint"]))
        opened(session)

    others = []
    monkeypatch.setattr(command.TimedSession, "open", after_the_other_has_run)
    printed = cli(*flags)
    assert "follows its plan" in printed.err and json.loads(printed.out) == others[0]
    assert [step_in(path) for path in Path("logs").rglob("checkpoint_best.pth")] == others[1:]


def test_a_job_whose_parent_is_lost_says_so_and_trains_to_the_same_step(cli, timed, clock, monkeypatch):
    def without_parents(runner, job, attempt):
        if job.key.startswith("final_default") and job.parent:
            job.parent.write_bytes(b"damaged")
        return run(runner, job, attempt)

    def weights(name):
        (path,) = Path("logs", name).glob("finals/default_seed12345*/*/Model/checkpoint.pth")
        return torch.load(path)["gen_state_dict"]

    cli(*timed, *SPACE, *LONG, "--exp_name", "whole")
    run = Runner.__call__
    monkeypatch.setattr(Runner, "__call__", without_parents)
    assert "trains from the start" in cli(*timed, *SPACE, *LONG).err
    torch.testing.assert_close(weights("s"), weights("whole"), rtol=0, atol=0)


def test_a_study_never_runs_a_model_that_the_command_does_not_name(cli, tiny_search):
    cli(*tiny_search, "--n_trials", 1)
    Path("planted.py").write_text("open('ran', 'w')")
    study = optuna.load_study(study_name="s", storage="sqlite:///logs/s/study.db")
    planted = {"genotype": {"model": {"gen_model": "planted.py"}}, "scores": [[3, 0.0]]}
    study.add_trial(optuna.trial.create_trial(value=0, user_attrs=planted))
    assert "planted.py" in cli(*tiny_search, status=2).err and not Path("ran").exists()


def test_a_search_or_a_comparison_refuses_fakes_that_it_cannot_share(cli, tiny_search, tiny_images):
    for words in (tiny_search, ["compare", "dcgan", "--data_path", tiny_images]):
        assert "--share_fakes" in cli(*words, "--share_fakes", "-gen_bs", 4, "-dis_bs", 8, status=2).err


def test_more_time_that_ends_in_divergence_leaves_the_model_that_there_was(cli, timed, search, monkeypatch):
    model = search(*LONG)["checkpoint"]
    assert "the finals' scoring was" in cli(*timed, *SPACE, *LONG, "--final_eval_imgs", 20, status=2).err
    monkeypatch.setattr(Engine, "advance", Mock(side_effect=Diverged("It diverged.")))
    assert search(*LONG, "--time_budget", "55s")["checkpoint"] == model


def test_two_studies_in_one_file_do_not_share_their_locks():
    first, again, second = (open_storage("all.db", Path(), name)[1] for name in "aab")
    assert first.acquire("launch") and second.acquire("launch") and not again.acquire("launch")


def test_a_worker_follows_the_stored_plan_after_the_first_launch_has_gone(timed, search):
    search(*SHORT)
    scheduler, tournament = command._join(
        parse("search", list(map(str, [*timed[1:], *SPACE, *SHORT]))).flags, command.OptunaObjects(), None, 0
    )
    assert tournament.standings(scheduler.history()).is_over and scheduler.locks.acquire("launch")
