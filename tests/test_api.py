import itertools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import optuna
import pytest
import torch
from torch import nn

import ganforge
from ganforge.data.cache import temporary_folder
from ganforge.files import cache_dir
from tests.support import ROOT

CHEAP = {"feature_extractor": "resnet18", "extractor_size": 32, "metrics": "fid"}


def test_the_manuals_examples_run(tiny_images):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.S)
    found = {}
    exec("\n".join(examples).replace('"photos"', repr(str(tiny_images))), found)
    assert found["run"]["step"] == 20
    assert found["scores"].keys() >= {"fid", "kid", "protocol"}
    assert "conv_gen" in found["plan"]
    assert found["images"].shape == (4, 3, 16, 16)
    assert len(found["nearest"]["rows"]) == len(np.load(found["nearest"]["latents"])) == 4
    assert found["exported"]["max_error"] < 1e-4 and Path(found["exported"]["out"]).is_file()
    assert all(name in "".join(examples) for name in ganforge.__all__)


def test_a_dry_run_returns_its_plan_and_makes_no_run(tiny_images):
    tiny = {"gen_model": "dcgan", "gf_dim": 4, "df_dim": 4, "img_size": 16, "gen_bs": 4, "dis_bs": 4}
    plan = ganforge.train(data_path=tiny_images, max_iter=7, metrics="none", dry_run=True, **tiny)
    assert type(plan) is dict and plan["steps"] == 7 and "7 steps" in plan["plan"]
    assert not Path("logs").exists()


def test_a_misspelt_keyword_is_an_error_with_a_suggestion():
    with pytest.raises(ganforge.UserError, match="Did you mean max_iter"):
        ganforge.train(max_itre=1)


def test_arrays_and_tensors_score_as_their_files_do_and_leave_nothing_behind(tiny_images):
    pixels = np.load(tiny_images)
    np.save("fake.npy", pixels[:20])
    np.save("real.npy", pixels[20:40])
    expected = ganforge.evaluate(generated="fake.npy", reference="real.npy", **CHEAP)
    floats = torch.tensor(pixels[:20] / 255, requires_grad=True)
    for given in (
        {"generated": pixels[:20, 0], "reference": torch.from_numpy(pixels[20:40])},
        {"generated": floats, "reference": list(pixels[20:40]), "value_range": (0, 1)},
    ):
        assert ganforge.evaluate(**given, **CHEAP) == expected
    assert not list(temporary_folder().glob("*/generated.npy"))
    # An array's file is gone, so no command could repeat its evaluation.
    commands = [json.loads(file.read_text()).get("command") for file in Path("logs").glob("*/result.json")]
    assert len(commands) == 3 and ["fake.npy" in each for each in commands if each] == [True]


@pytest.mark.parametrize(
    ("images", "message"),
    [(np.zeros((4, 5)), r"generated has shape \(4, 5\)"), ({}, "not this dict"), ("", "it is empty")],
)
def test_what_is_no_set_of_images_is_refused_by_its_keyword(images, message):
    with pytest.raises(ganforge.UserError, match=message):
        ganforge.evaluate(generated=images, reference="demo", **CHEAP)


def test_a_run_on_an_array_resumes_and_its_raw_samples_score_as_its_pictures(cli, tiny_images):
    tiny = {"gen_model": "dcgan", "gf_dim": 4, "df_dim": 4, "img_size": 16, "gen_bs": 4, "dis_bs": 4}
    run = ganforge.train(data_path=torch.tensor(np.load(tiny_images)), max_iter=1, metrics="none", **tiny)
    assert ganforge.train(load_path=run["run_dir"], max_iter=2)["run_dir"] == run["run_dir"]
    for out in ("raw.npy", "pictures"):
        cli("sample", "--load_path", run["run_dir"], "--num_images", 8, "--out", out)
    raw, pictures = (
        ganforge.evaluate(generated=out, reference=tiny_images, img_size=16, channels=3, **CHEAP)
        for out in ("raw.npy", "pictures")
    )
    assert raw == pictures


SIDE, GAIN = 8, 1.0
TINY = {"img_size": SIDE, "channels": 1, "latent_dim": 4, "gen_bs": 4, "dis_bs": 4, "max_iter": 2}
TINY |= {"feature_extractor": "pixels", "num_eval_imgs": 16, "metrics": "fid"}
SEARCH = TINY | {"finalists": 1, "final_seeds": 1, "exp_name": "s"}


def mlp(*widths):
    return nn.Sequential(*(nn.Linear(a, b) for a, b in itertools.pairwise(widths)))


class Painter(nn.Module):
    def __init__(self, args):
        super().__init__()
        assert args.channels == 1
        self.layers = mlp(args.latent_dim, args.gf_dim, SIDE**2)

    def forward(self, z):
        return (GAIN * self.layers(z)).tanh().view(-1, 1, SIDE, SIDE)


class Critic(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.layers = mlp(SIDE**2, 1)

    def forward(self, images):
        return self.layers(images.flatten(1))


class Widths:
    def generator(self, trial):
        return {"gen_model": Painter, "gf_dim": trial.suggest_int("width", 1, 50)}

    def discriminator(self, trial):
        return {"dis_model": Critic}

    def baselines(self):
        return {}


class PruneOdd(optuna.pruners.BasePruner):
    def prune(self, study, trial):
        return trial.params["width"] % 2 == 1


def test_a_run_of_classes_opens_without_them_and_the_functions_return_what_json_prints(cli, tiny_images):
    run = ganforge.train(gen_model=Painter, dis_model=Critic, data_path=tiny_images, **TINY)["run_dir"]
    shutil.rmtree(cache_dir() / "classes")
    assert ganforge.train(load_path=run, max_iter=3)["run_dir"] == run

    drawn = ganforge.sample(run, seeds=range(1, 4))
    printed = json.loads(cli("sample", "--load_path", run, "--seeds", "1-3", "--out", "x.npy", "--json").out)
    assert np.array_equal(drawn["images"], np.load("x.npy")) and drawn["images"].shape == (3, 1, SIDE, SIDE)
    assert ganforge.sample(run, seeds=[1, 2, 3], out=Path("x.npy")) == printed
    z = torch.randn(2, 4)
    torch.testing.assert_close(ganforge.sample(run, latents=z)["images"], ganforge.load_generator(run)(z))

    assert ganforge.leaderboard() == json.loads(cli("leaderboard", "--json").out)


def test_a_class_is_one_design_in_any_cache_and_another_once_it_is_edited(tiny_images, monkeypatch):
    settings = {"dis_model": Critic, "data_path": tiny_images, **TINY}
    first = ganforge.train(gen_model=Painter, **settings)["run_dir"]
    monkeypatch.setenv("GANFORGE_CACHE", "another_cache")
    second = ganforge.train(gen_model=Painter, random_seed=2, **settings)["run_dir"]
    (before,) = ganforge.leaderboard()[0]["rows"]
    shutil.rmtree(second)
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    ganforge.train(gen_model=Painter, **settings)
    ganforge.train(gen_model=Painter, load_path=first, max_iter=3)
    designs = {row["design"] for row in ganforge.leaderboard()[0]["rows"]}
    assert len(designs) == 2 and before["design"] not in designs


def test_entrants_may_be_classes_and_dicts_and_the_printed_command_continues_them(tiny_images, in_shell):
    entrants = [
        Painter,
        {"gen_model": Painter, "gf_dim": 3},
        {"name": "slow", "gen_model": Painter, "dis_model": Critic, "g_lr": 1e-5},
    ]
    result = ganforge.compare(entrants, df_dim=2, seeds=1, data_path=tiny_images, **TINY)
    rows = {row["name"]: row for row in result["rows"]}
    assert rows.keys() == {"Painter", "Painter-2", "slow"} and rows["slow"]["recipe"]["g_lr"] == 1e-5
    assert rows["Painter"]["architecture"]["dis_model"] == "conv_dis"
    assert rows["Painter-2"]["params"] == 5 * 3 + 4 * SIDE**2
    (table,) = ganforge.leaderboard(result["run_dir"])
    assert (result["rows"], result["protocol"]) == (table["rows"], table["protocol"])
    assert "slow" in in_shell(ganforge.status()[0]["command"]).out


@pytest.mark.parametrize("workers", [1, 2])
def test_a_grid_proposes_every_trial_and_the_pruner_and_callbacks_see_them(tiny_images, workers):
    grid, seen = optuna.samplers.GridSampler({"width": [2, 7, 40]}, seed=0), {}

    def note(study, trial):
        seen[trial.params["width"]] = study.study_name, trial.state.name, trial.value

    settings = {"space": Widths, "n_trials": 9, "workers": workers, "data_path": tiny_images, **SEARCH}
    result = ganforge.run_search(sampler=grid, pruner=PruneOdd(), callbacks=[note], **settings)
    rows = {row["choice_width"]: row for row in result["trial_rows"]}
    assert result["trials"] == {"complete": 2, "pruned": 1, "failed": 0, "running": 0}
    assert rows.keys() == seen.keys() == {2, 7, 40} and rows[7]["state"] == "pruned"
    assert seen[40] == ("s", "COMPLETE", rows[40]["score"]) and rows[40]["params"] == 5 * 40 + 41 * SIDE**2
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    # The default is the first trial, and not some design that the grid lacks.
    finals = ganforge.leaderboard(result["run_dir"])[0]["rows"]
    assert {row["architecture"]["gf_dim"] for row in finals} <= {2, 7, 40}
    with pytest.raises(ganforge.UserError, match="was given the sampler GridSampler"):
        ganforge.run_search(**settings)


def test_a_callback_ends_the_trials_and_the_sampler_learns_every_score_across_launches(tiny_images):
    class Counting(optuna.samplers.RandomSampler):
        def sample_independent(self, study, trial, name, distribution):
            self.known = [each.value for each in study.trials if each.value is not None]
            return len(self.known) + 10

    def search(last):
        stop = [lambda study, trial: trial.number == last and study.stop()]
        settings = {"space": Widths, "n_trials": 9, "pruner": "none", "data_path": tiny_images, **SEARCH}
        return ganforge.run_search(sampler=sampler, callbacks=stop, **settings)["trial_rows"]

    sampler = Counting()
    assert len(search(last=0)) == 1
    rows = search(last=2)
    assert [row["choice_width"] for row in rows] == [10, 11, 12]
    assert sampler.known == [row["score"] for row in rows[:2]]


@pytest.mark.parametrize(
    ("function", "given", "message"),
    [
        ("run_search", {"sampler": optuna.samplers.TPESampler}, "not the class TPESampler"),
        ("run_search", {"pruner": optuna.samplers.RandomSampler()}, "instance of Optuna's BasePruner"),
        ("run_search", {"callbacks": print}, "list of functions"),
        ("run_search", {"pruner": PruneOdd(), "time_budget": "1m"}, "Give n_trials and no time_budget"),
        ("run_search", {"pruner": PruneOdd(), "multi_objective": True}, "one objective"),
        (
            "run_search",
            {"pruner": type("Local", (PruneOdd,), {})(), "n_trials": 2, "workers": 2},
            "a copy of",
        ),
        ("run_search", {"space": Painter}, r"must have generator\(trial\)"),
        ("sample", {"num_images": 2.5}, "give a whole number"),
        ("sample", {"latents": [["a"]]}, "latents takes"),
        ("export", {"out": "g.pt2", "format": "tf"}, "choose from onnx"),
        ("sample", {"load_path": {"run_dir": "logs/a"}}, "not a whole result"),
        ("export", {"out": 3}, "out takes a path"),
    ],
)
def test_a_bad_object_is_refused_before_any_work(function, given, message):
    with pytest.raises(ganforge.UserError, match=message):
        getattr(ganforge, function)(**given)
    assert not Path("logs").exists()


@pytest.mark.parametrize(
    ("entrant", "message"), [(3, "An entrant is a name"), ({"img_size": 8}, "Give it to compare itself")]
)
def test_a_bad_entrant_is_refused(entrant, message):
    with pytest.raises(ganforge.UserError, match=message):
        ganforge.compare("dcgan", entrant)
