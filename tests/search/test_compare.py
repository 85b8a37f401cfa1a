"""`ganforge compare`, from a list of models to its table."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest

import ganforge
from ganforge.ranking.gathering import gather
from ganforge.ranking.records import to_json
from ganforge.search.compare.costs import Cost
from ganforge.search.compare.terms import Terms
from ganforge.search.jobs.scheduler import Scheduler
from ganforge.storage.study import JobRecord
from tests.forks import Job

MODEL = """
import os, signal
import torch
from torch import nn

class Generator(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.layer = nn.Linear(args.latent_dim, 64)
        self.args, self.calls = args, 0

    def forward(self, z):
        self.calls += self.training and torch.is_grad_enabled()
        # HOOK
        return self.layer(z).tanh().view(-1, 1, 8, 8)

def Discriminator(args):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.LeakyReLU(), nn.Linear(8, 1))
"""
FLAGS = "--img_size 8 --channels 1 --feature_extractor pixels --num_eval_imgs 20 --ema 0 --exp_name c"


def model(name, hook=""):
    Path(name).write_text(MODEL.replace("# HOOK", hook))


@pytest.fixture
def words(tiny_images):
    """`mine.py` takes 64 images a step. `critic.yaml` takes 32, in two batches, and has a wider latent."""
    model("mine.py")
    Path("critic.yaml").write_text("gen_model: mine.py\nn_critic: 2\ndis_batch_size: 16\nlatent_dim: 400\n")
    return lambda line: ["compare", "--data_path", str(tiny_images), *FLAGS.split(), *line.split()]


def rows():
    return {row["name"]: row for row in to_json(gather([Path("logs/c")]))[0]["rows"]}


def checkpoints():
    return {path: path.stat().st_mtime_ns for path in Path("logs").rglob("checkpoint.pth")}


@pytest.mark.parametrize(("equal", "held"), [("", "images"), ("flops", "flops"), ("steps", "steps")])
def test_entrants_keep_their_recipes_and_get_as_much_of_one_measure(cli, words, equal, held):
    text = cli(*words(f"mine.py other=critic.yaml --max_iter 20 --seeds 1 {equal and '--equal'} {equal}")).out
    mine, other = rows()["mine"], rows()["other"]
    assert mine["train_steps"] == 20 and (mine["recipe"]["n_critic"], other["recipe"]["n_critic"]) == (1, 2)
    for measure in ("images", "flops", "steps"):
        assert (other[f"train_{measure}"] == pytest.approx(mine[f"train_{measure}"], rel=0.1)) is (
            measure == held
        )
    assert "other: dis_batch_size 16, latent_dim 400, n_critic 2" in text and "share_fakes" not in text
    assert ("Warning: the rows differ in compute" in text) is (held != "flops")


def test_a_second_launch_trains_only_what_is_new(cli, words):
    summary = json.loads(cli(*words("mine.py --max_iter 4 --seeds 1 --json")).out)
    assert summary["run_dir"] == str(Path("logs/c")) and Path("logs/c/leaderboard.html").is_file()
    before = checkpoints()
    # The newcomer goes first, and still gets the images that `mine` had.
    cli(*words("critic.yaml renamed=mine.py --max_iter 4 --seeds 2 --out table.tex"))
    assert len(checkpoints()) == 4 and checkpoints().items() >= before.items()
    found = {name: (row["seeds"], row["train_images"]) for name, row in rows().items()}
    assert found == {"critic": (2, 256), "renamed": (2, 256)} and "renamed" in Path("table.tex").read_text()
    model("mine.py", "z = 2 * z")
    cli(*words("renamed=mine.py --max_iter 4 --seeds 1"))
    assert len(checkpoints()) == 5


def test_an_entrant_that_fails_or_diverges_is_a_marked_row(cli, words):
    model("unlucky.py", "z = z * float('nan' if self.args.random_seed == 1 else 1)")
    model("late.py", "assert self.calls < 4 or self.args.metrics == 'none', 'worn out'")
    Path("typo.py").write_text("def Generator(:")
    text = cli(*words("typo.py late.py unlucky.py mine.py --max_iter 6 --seeds 2 --seed 0")).out
    (table,) = to_json(gather([Path("logs/c")]))
    assert {row["name"]: row["seeds"] for row in table["rows"]} == {"mine": 2, "unlucky": 1}
    assert rows()["unlucky"]["note"].startswith("1 of 2 seeds diverged")
    late, typo, _floor = table["unranked"]
    assert late["note"] == "failed (AssertionError: worn out)" and late["note"] in text
    assert typo["name"] == "typo" and typo["note"].startswith("failed (")


def test_when_every_entrant_diverges_so_does_the_command(cli, words):
    model("mine.py", "z = z * float('nan')")
    assert "mine: diverged" in cli(*words("mine.py --max_iter 2 --seeds 1"), status=3).err


def test_tuning_gives_each_entrant_its_trials_on_another_seed_and_the_table_their_best(cli, words):
    cli(*words("mine.py critic.yaml --max_iter 10 --seeds 1 --tune 5 --g_lr 0.002"))
    trials = json.loads(Path("logs/c/tuning.json").read_text())["trials"]
    for name, row in rows().items():
        own, best = trials[name], min(trials[name], key=lambda trial: trial["scores"]["fid"])
        assert len({(trial["g_lr"], trial["d_lr"]) for trial in own}) == 5 and own[0]["g_lr"] == 0.002
        assert best is not own[0] and all(row["recipe"][rate] == best[rate] for rate in ("g_lr", "d_lr"))
        assert {trial["seed"] for trial in own}.isdisjoint(run["seed"] for run in row["runs"])
    assert len(checkpoints()) == 2


def test_the_floor_is_what_eval_gives_the_held_out_images(words, tiny_images):
    held_out = np.load(tiny_images)[:30, :, ::-1]
    scoring = {"feature_extractor": "pixels", "num_eval_imgs": 20, "img_size": 8, "channels": 1}
    scoring["metrics"] = "fid,dc"
    options = {"data_path": tiny_images, "max_iter": 1, "seeds": 1, "held_out": held_out}
    folder = ganforge.compare(Path("mine.py"), **options, **scoring)["run_dir"]
    (floor,) = to_json(gather([Path(folder)]))[0]["unranked"]
    expected = ganforge.evaluate(generated=held_out, reference=tiny_images, **scoring)
    assert floor["note"] == "the floor: held out" and Path(folder).name == "compare_tiny"
    assert [floor[name] for name in ("fid", "coverage")] == pytest.approx(
        [expected["fid"], expected["coverage"]]
    )


def test_a_dry_run_plans_every_kind_of_entrant_and_writes_nothing(cli, words):
    Path("s").mkdir()
    Path("s/best_arch.json").write_text(
        json.dumps({"model": {"gen_model": "dcgan"}, "recipe": {"n_critic": 2}})
    )
    narrow = "--img_size 16 --gf_dim 4 --df_dim 4 -gen_bs 8 -dis_bs 8 --max_iter 2 --equal steps"
    plan = cli(*words(f"dcgan autogan wgan=profile:wgan-gp s/best_arch.json auto {narrow} --dry_run")).out
    images = {line.split()[0]: line.split()[3] for line in plan.splitlines() if "to train" in line}
    assert images == {"dcgan": "16", "autogan": "80", "wgan": "80", "s": "32", "auto": "16"}
    assert not Path("logs").exists() and not Path("fid_stat").exists()


def test_under_a_time_budget_runs_share_it_and_later_entrants_get_the_same(cli, words):
    line = "--time_budget 1h --max_iter 3 --seeds 2"
    cli(*words(f"mine.py {line}"))
    before = checkpoints()
    assert "longer than --time_budget" in cli(*words(f"mine.py critic.yaml {line} --seeds 3 --dry_run")).out
    assert "longer than" not in cli(*words(f"mine.py critic.yaml {line}")).err
    assert checkpoints().items() > before.items()
    (budget,) = {row["command"].partition("--time_budget ")[2].split("s")[0] for row in rows().values()}
    assert 0.9 * 1800 < float(budget) < 1800


@pytest.mark.parametrize("equal", ["time", "flops", "images", "steps"])
@pytest.mark.parametrize("workers", [1, 3])
def test_the_runs_fill_the_time_that_is_left(equal, workers):
    costs = [Cost(0.01, 1e9, 64, 10, 1e-5), Cost(0.5, 9e9, 16, 10, 1e-3)]
    terms = Terms(equal, "", [], extracting=2, drawn=1000)
    terms.fit(costs, runs_each=[3], workers=workers, left=3600, capped=False)
    total = sum(3 * (terms.steps(cost) * cost.time + terms.overhead(cost)) for cost in costs)
    assert 0.85 * 3600 < total / workers < 3600


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Name the models"),
        ("dcgun", "Did you mean dcgan?"),
        ("gone.py", "neither a file nor"),
        ("projected", "only a discriminator"),
        ("mine.py mine=dcgan", "2 entrants are called mine"),
        ("mine.py twin=mine.py --dry_run", "mine and twin are the same"),
        ("a/b=dcgan", "The entrant a/b"),
        ("dcgan --equal time", "needs --time_budget"),
        ("dcgan --seeds 0", "--seeds cannot be 0"),
        ("dcgan --gen_model sngan", "every entrant one generator"),
        ("dcgan --metrics none", "nothing to compare"),
        ("dcgan --out table.xlsx", "Cannot tell a format"),
        ("a.json --out a.json", "would be replaced"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(cli, words, line, message):
    Path("a.json").write_text('{"model": {"gen_model": "dcgan"}}')
    assert message in cli(*words(line), status=2).err and not Path("logs").exists()


def test_workers_and_kills_change_no_score(cli, words):
    due = "os.path.exists('kill') and self.calls == 7 and self.args.random_seed == 1"
    model("mine.py", f"if {due}: os.remove('kill'); os.kill(os.getpid(), signal.SIGKILL)")
    line = "mine.py --max_iter 8 --seeds 2 --seed 0"
    cli(*words(f"{line} --workers 2"))
    expected = {run["seed"]: run["scores"] for run in rows()["mine"]["runs"]}
    Path("logs").rename("undisturbed")

    Path("kill").touch()
    (job := Job(*words(line))).communicate()
    assert job.returncode == -signal.SIGKILL
    cli(*words(line))
    assert {run["seed"]: run["scores"] for run in rows()["mine"]["runs"]} == expected
    (log,) = Path("logs/c/runs").glob("seed1_*/*/Log/train.log")
    assert "Training steps 6 to 8" in log.read_text(encoding="utf-8")


def test_a_host_with_its_own_disk_ranks_what_another_trained(cli, words):
    line = "mine.py --max_iter 1 --storage shared.db"
    cli(*words(f"{line} --seeds 1 --log_dir elsewhere"))
    cli(*words(f"{line} --seeds 2"))
    assert rows()["mine"]["seeds"] == 2 and len(checkpoints()) == 1


def test_another_launch_may_measure_an_entrant_while_this_one_trains(cli, words, tiny_images, monkeypatch):
    def beside_another(scheduler, tournament, watch):
        scheduler.ledger.write("cost_new", JobRecord("costs", state="complete", result={"time": 1}))
        scheduler.ledger.write(
            "floor_new", JobRecord("floor", state="complete", result={"scores": {"fid": 1}})
        )
        return finish(scheduler, tournament, watch)

    finish = Scheduler.finish
    monkeypatch.setattr(Scheduler, "finish", beside_another)
    cli(*words("mine.py --seeds 1 --max_iter 1"))
    assert list(rows()) == ["mine"]
    # A search would wipe these records, if it took the study for a new one.
    flags = ["--data_path", tiny_images, *FLAGS.split(), "--n_trials", 1]
    assert "belongs to a comparison" in cli("search", *flags, status=2).err
