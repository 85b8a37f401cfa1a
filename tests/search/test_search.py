"""Whole searches on real images, in this process."""

import json
import re
import shlex
import shutil
import sys
import textwrap
from pathlib import Path
from unittest.mock import ANY, Mock

import numpy as np
import optuna
import pytest
import yaml

from ganforge.errors import UserError
from ganforge.search.jobs import runner
from ganforge.training.engine import Engine
from tests.support import ROOT


def trials():
    return optuna.load_study(study_name=None, storage="sqlite:///logs/s/study.db").trials


def scoring(score):
    """Return an `Engine.evaluate` whose score follows from the settings."""
    evaluate = Engine.evaluate
    return lambda engine: evaluate(engine) | {"fid": score(engine.task.spec)}


def finals():
    return {path: path.read_bytes() for path in Path("logs/s/finals").rglob("result.json")}


@pytest.mark.parametrize(
    ("flags", "finalist", "baseline"),
    [([], (5e-3, 5e-3), (3e-3, 3e-3)), (["--g_lr", 2e-3], (2e-3, 5e-3), (2e-3, 3e-3))],
)
def test_the_baseline_trains_at_its_own_best_rates_unless_the_user_gives_them(
    cli, tiny_search, monkeypatch, flags, finalist, baseline
):
    monkeypatch.setattr(Engine, "evaluate", scoring(lambda spec: 1 / spec.optimizer.d_lr))
    out = cli(*tiny_search[:-1], "--n_trials", 1, *flags).out
    saved = [yaml.safe_load(path.read_text()) for path in Path("logs/s/finals").rglob("config.yaml")]
    rates = {config["exp_name"]: (config["g_lr"], config["d_lr"]) for config in saved}
    assert rates == {"trial-0": finalist, "AutoGAN-a": pytest.approx(baseline)}
    assert "trial-0, its starting design: searching gained nothing" in out


def test_the_starting_design_meets_the_finalists_even_when_it_lost_its_trial(cli, tiny_search, monkeypatch):
    first = []

    def worst_at_first(spec):
        first.append(spec.networks.arch)
        return 9 if len(first) == 1 else 1 if spec.run.exp_name == "default" else 5

    monkeypatch.setattr(Engine, "evaluate", scoring(worst_at_first))
    out = cli(*tiny_search[:-1], "--n_trials", 2, "--rungs", 1).out
    results = {each["name"]: each for each in map(json.loads, finals().values())}
    assert {name: each["step"] for name, each in results.items()} == dict.fromkeys(
        ["trial-1", "default", "AutoGAN-a"], 3
    )
    assert tuple(results["default"]["architecture"]["arch"]) == tuple(first[0])
    assert "The search's pick is trial-1" in out and "Against the default" in out


def test_a_search_ends_in_a_few_lines_and_a_command_that_continues_its_model(cli, tiny_search, in_shell):
    result = cli(*tiny_search[:-1], "--final_seeds", 2, "--log_dir", Path("logs").absolute())
    assert len(result.out.splitlines()) <= 10
    assert "demo profile" in result.err
    assert re.search(r"Against the baseline: .* seed noise", result.out)
    page = Path("logs/s/leaderboard.html").read_text()
    assert page.count("data:image/") >= 2
    (table,) = json.loads(cli("leaderboard", "logs/s", "--json").out)
    rows = {row["name"]: row for row in table["rows"]}
    winner = rows[
        f"trial-{min((t for t in trials() if t.state.name == 'COMPLETE'), key=lambda t: t.value).number}"
    ]
    assert (len(rows), winner["seeds"], rows["AutoGAN-a"]["seeds"]) == (2, 2, 2)

    # The search's folder stands for the best model that it scored.
    best = min(
        Path("logs/s").rglob("result.json"), key=lambda path: json.loads(path.read_text())["scores"]["fid"]
    )
    cli("sample", "--load_path", "logs/s", "--out", "folder.npy", "--num_images", 2)
    cli("sample", "--load_path", best.parent, "--out", "file.npy", "--num_images", 2)
    assert np.array_equal(np.load("folder.npy"), np.load("file.npy"))

    assert f"{json.loads(best.read_text())['scores']['fid']:.2f}" in result.out.splitlines()[0]

    before, command = finals(), result.out.splitlines()[-1]
    assert Path(shutil.which(shlex.split(command)[0])).parent == Path(sys.executable).parent
    assert "Training steps 3 to 12" in in_shell(command).err and finals() == before
    (path,) = Path("logs").glob("s_winner_*/result.json")
    longer, model = json.loads(path.read_text()), json.loads(best.read_text())
    assert (longer["protocol"], longer["architecture"]) == (table["protocol"], model["architecture"])


def test_the_same_name_continues_the_study_and_anything_incomparable_is_refused(
    cli, tiny_search, tiny_images
):
    first = json.loads(cli(*tiny_search).out)
    assert first.keys() == {"run_dir", "best_arch", "checkpoint", "trials", "trial_rows", "front"}
    assert first["front"][0]["checkpoint"] == first["checkpoint"]
    first["front"] = [each | {"latency_ms": ANY} for each in first["front"]]
    before = finals()
    assert json.loads(cli(*tiny_search).out) == first
    assert sum(json.loads(cli(*tiny_search, "--n_trials", 4).out)["trials"].values()) == len(trials()) == 4
    assert finals().items() >= before.items()

    np.save("other.npy", np.load(tiny_images)[:50])
    for flags, difference in [
        (["--data_path", "other.npy"], "the data's content was"),
        (["--seed", 7], "--random_seed was 12345 and is now 7"),
        (["--precision", "bf16"], "--precision was fp32 and is now bf16"),
        (["--space", "dag"], "--space was autogan and is now dag"),
        (["--num_eval_imgs", 8], "num_generated was 16 and is now 8"),
        (["--max_iter", 4], "--max_iter was 3 and is now 4"),
    ]:
        assert difference in cli(*tiny_search, *flags, status=2).err
    assert len(trials()) == 4


def test_budgets_bound_every_trial_and_the_front_is_written(cli, tiny_search):
    summary = json.loads(
        cli(*tiny_search, "--max_params", 1600, "--max_macs", "2e5", "--multi_objective").out
    )
    assert len(trials()) == 3
    assert all(trial.user_attrs["params"] <= 1600 and trial.user_attrs["macs"] <= 2e5 for trial in trials())
    assert [Path(point["arch"]).is_file() for point in summary["front"]][:1] == [True]


def test_an_impossible_budget_is_reported_before_anything_is_made(cli, tiny_search):
    assert "No generator fits --max_params 100" in cli(*tiny_search, "--max_params", 100, status=2).err
    assert not Path("logs").exists()


def test_missing_final_weights_are_reported_before_any_trial(cli, tiny_search):
    flags = ["--final_extractor", "inception", "--final_extractor_weights", "absent.pth"]
    assert "absent.pth" in cli(*tiny_search, *flags, status=2).err
    assert not Path("logs").exists()


def test_a_timeout_cuts_a_trial_short_and_still_gives_a_leaderboard(cli, tiny_search):
    flags = ["--timeout", 0.01, "--n_trials", 1000, "--max_iter", 10**6, "--final_iter", 1]
    summary = json.loads(cli(*tiny_search, *flags).out)
    assert summary["trials"] == {"complete": 0, "pruned": 1, "failed": 0, "running": 0}
    assert Path("logs/s/leaderboard.html").is_file()


def test_a_search_stopped_after_its_timeout_keeps_its_finalists(cli, tiny_search, clock, monkeypatch):
    flags = [*tiny_search, "--timeout", 1.5, "--n_trials", 1000]
    # It is stopped between two jobs, and then in a final.
    for name in ("by_count.session.baselines_like", "jobs.runner.train_rank"):
        with monkeypatch.context() as patch:
            patch.setattr(f"ganforge.search.{name}", Mock(side_effect=KeyboardInterrupt))
            cli(*flags, status=130)
    assert sum(json.loads(cli(*flags).out)["trials"].values()) == 1


def test_a_final_that_fails_costs_only_itself_and_is_tried_again(cli, tiny_search, monkeypatch):
    train_rank = runner.train_rank

    def without_memory_for_the_baseline(settings, *more, **named):
        if settings.run.exp_name == "AutoGAN-a":
            raise UserError("Out of memory.")
        return train_rank(settings, *more, **named)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "train_rank", without_memory_for_the_baseline)
        assert "AutoGAN-a, seed 12346, failed" in cli(*tiny_search[:-1]).out
    assert "Against the baseline" in cli(*tiny_search[:-1]).out


def test_a_search_in_which_everything_diverges_exits_3(cli, tiny_search):
    assert "Every trial diverged" in cli(*tiny_search, "--g_lr", "1e37", "--d_lr", "1e37", status=3).err
    assert [trial.value for trial in trials()] == [float("inf")] * 3


@pytest.mark.parametrize(
    "flags", ["--space dag", "--space transformer --g_widths 16 --d_widths 8 --search_recipe"]
)
def test_the_other_spaces_end_with_their_own_baseline(cli, tiny_search, flags):
    cli(*tiny_search, *flags.split(), "--n_trials", 2)
    names = {json.loads(content)["name"] for content in finals().values()}
    assert any(name.endswith("EAGAN" if "dag" in flags else "TransGAN") for name in names)


def test_the_manuals_example_of_a_users_space_runs(cli, tiny_search):
    Path("my_space.py").write_text(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/search.md").read_text(), re.S)[1]
    )
    best = json.loads(cli(*tiny_search, "--space", "my_space.py").out)["best_arch"]
    assert json.loads(Path(best).read_text())["model"]["gen_model"] in ("dcgan", "sngan")

    space = Path("my_space.py")
    space.write_text(space.read_text() + "# a harmless edit")
    assert json.loads(cli(*tiny_search, "--space", space).out)["best_arch"] == best
    Path("wider.py").write_text(space.read_text().replace("32", "64"))
    assert "no longer offers" in cli(*tiny_search, "--space", "wider.py", status=2).err


def test_settings_that_cannot_be_fail_one_trial_and_the_search_goes_on(cli, tiny_search):
    space = """
        class Space:
            def generator(self, trial):
                return {"gen_model": "dcgan", "gf_dim": trial.suggest_categorical("width", [2, 0, -1])}
            def discriminator(self, trial):
                return {"df_dim": 2}
            def published(self):
                return [{"width": 0}]
            def baselines(self):
                return {}
    """
    Path("space.py").write_text(textwrap.dedent(space))
    for _launch in range(2):
        rows = json.loads(cli(*tiny_search, "--space", "space.py").out)["trial_rows"]
        assert [(row["choice_width"], row["state"]) for row in rows] == [(0, "failed"), (2, "complete")]
    assert "gf_dim in --space space.py cannot be 0" in trials()[0].user_attrs["reason"]

    # The first options, which size the search, show their mistake at once.
    Path("typo.py").write_text(textwrap.dedent(space).replace("df_dim", "df_dmi"))
    assert "df_dmi" in cli(*tiny_search, "--space", "typo.py", status=2).err


def test_a_bug_in_a_users_model_stops_the_search_with_its_error(cli, tiny_search):
    model = """
        import torch
        class Discriminator(torch.nn.Linear):
            def __init__(self, args):
                super().__init__(1, 1)
            def forward(self, images):
                raise LookupError("a bug of my own")
    """
    Path("broken.py").write_text(textwrap.dedent(model))
    with pytest.raises(LookupError, match="a bug of my own"):
        cli(*tiny_search, "--dis_model", "broken.py", "--n_trials", 50)
    assert len(trials()) == 3


@pytest.mark.parametrize(("profile", "side"), [("cifar10", 32), ("stl10", 48)])
def test_the_full_size_search_profiles_run_when_shrunk(cli, tiny_images, profile, side):
    small = "--g_widths 4 --d_widths 4 -gen_bs 4 -dis_bs 4 --max_iter 1 --n_trials 1 --final_seeds 1"
    scores = "--feature_extractor pixels --num_eval_imgs 16 --json"
    data = ["--dataset", "folder", "--data_path", tiny_images]
    cli("search", "--config", profile, *data, *small.split(), *scores.split())
    (table,) = json.loads(cli("leaderboard", "--json").out)
    assert [row["architecture"]["img_size"] for row in table["rows"]] == [side, side]
