"""`ganforge shrink`, on a clock by which each training step takes a second."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import ganforge
from ganforge.config.resolve import resolve
from ganforge.search.jobs.runner import Runner
from ganforge.search.shrink.plan import make_plan
from ganforge.search.sizes import Sizes
from ganforge.storage.saves import find_checkpoint
from ganforge.tasks.limits import GeneratorCost, limits_of
from ganforge.tasks.registry import task_class
from ganforge.tasks.unconditional.cuts import widths_of, with_widths
from models_search.registry import build_generator

SCORING = {"feature_extractor": "pixels", "num_eval_imgs": 32, "metrics": "fid"}
TINY = {"img_size": 16, "gf_dim": 8, "df_dim": 4, "latent_dim": 8, "gen_batch_size": 4, "dis_batch_size": 4}
QUICK = {**SCORING, "time_budget": "8s", "n_trials": 3}
TRANSGAN = {"gen_model": "ViT_custom_rp", "img_size": 16, "bottom_width": 4, "gf_dim": 64, "latent_dim": 8}
USERS = """
from torch import nn

class Generator(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 256), nn.utils.spectral_norm(nn.Linear(256, 768)), nn.Tanh())

    def forward(self, z):
        return self.layers(z).view(-1, 3, 16, 16)
"""


def train(images, **flags):
    settings = {"data_path": images, **TINY, **SCORING, "max_iter": 2, "n_critic": 1} | flags
    return Path(ganforge.train(**settings)["run_dir"])


@pytest.fixture(scope="module")
def source(tiny_images, tmp_path_factory):
    home = tmp_path_factory.mktemp("source")
    return train(tiny_images, gen_model="conv_gen", log_dir=home, stats_dir=home)


@pytest.fixture(autouse=True)
def known_speed(monkeypatch):
    """Planning takes no steps to learn that one takes a second, and a later model needs only two."""
    monkeypatch.setattr("ganforge.search.shrink.shares.step_seconds", lambda engine: 1.0)
    monkeypatch.setattr("ganforge.search.cutting._STEPS_AFTER_A_CUT", 2)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def result_of(checkpoint):
    return json.loads((Path(checkpoint).parents[1] / "result.json").read_text())


def shrink_words(source, *more):
    scoring = (f"--{name}={value}" for name, value in SCORING.items())
    return ["shrink", "--load_path", source, *scoring, "--n_trials", 3, "--exp_name", "s", "--json", *more]


def test_it_hands_over_a_front_of_ordinary_models(source, cli, clock):
    before, started = files_in(source), clock.now
    found = json.loads((said := cli(*shrink_words(source, "--time_budget", "24s"))).out)
    assert clock.now - started < 24  # Some is left for the report.
    assert "No effect" not in said.err
    assert files_in(source) == before

    results = [json.loads(path.read_text()) for path in sorted(Path("logs/s/models").glob("*/*/result.json"))]
    macs = [each["macs"] for each in results]
    assert len(macs) == 3
    assert all(0.7 * (most := found["source"]["macs"] / 2**n) < macs[n - 1] <= most for n in (1, 2, 3))
    points = {(each["macs"], each["scores"]["fid"]) for each in results}
    unbeaten = [a for a in points if not any(b[0] < a[0] and b[1] < a[1] for b in points)]
    assert [(each["macs"], each["score"]) for each in found["front"]] == sorted(unbeaten, reverse=True)
    assert found["checkpoint"] == found["front"][0]["checkpoint"]

    generator = ganforge.load_generator("logs/s")
    assert sum(each.numel() for each in generator.parameters()) == found["front"][0]["params"]
    assert ganforge.evaluate(load_path=found["front"][-1]["checkpoint"])["fid"] > 0
    page = Path("logs/s/leaderboard.html").read_text()
    assert "against cost" in page
    assert "<li>source: " in page
    assert "The same latents, drawn by each model" in page
    (entry,) = ganforge.status("logs/s")
    assert (entry["kind"], entry["state"], entry["checkpoint"]) == ("shrink", "finished", found["checkpoint"])


def test_a_stopped_shrink_goes_on_and_more_time_trains_its_models_further(source, cli, in_shell, clock):
    clock.stop_at = clock.now + 4
    cli(*shrink_words(source, "--time_budget", "11s", "--max_macs", "9e3"), status=130)
    (entry,) = ganforge.status("logs/s")
    assert entry["state"] == "stopped"
    assert Path(entry["checkpoint"]) == find_checkpoint("logs/s").resolve()
    found = json.loads(in_shell(f"{entry['command']} --json").out)
    (run,) = Path("logs/s/models/model-1").glob("*/")
    assert found["trials"] == 3
    assert 0 < (steps := result_of(found["checkpoint"])["train_steps"]) <= 11

    started = clock.now
    cli(*shrink_words(source, "--time_budget", "5s", "--max_macs", "9e3"))
    again = json.loads(in_shell(f"{entry['command']} --json").out)
    assert (again["checkpoint"], clock.now) == (found["checkpoint"], started)
    longer = json.loads(in_shell(f"{ganforge.status('logs/s')[0]['command']} --json").out)
    assert Path(longer["checkpoint"]).is_relative_to(run.resolve())
    assert result_of(longer["checkpoint"])["train_steps"] >= steps + 6

    assert "differs from this one in --max_macs" in cli(*shrink_words(source), status=2).err


def test_a_shrink_goes_on_from_another_hosts_model(source, postgres, clock, monkeypatch):
    flags = QUICK | {"load_path": source, "storage": postgres, "exp_name": "shrink", "finalists": 2}
    flags |= {"time_budget": "12s", "n_trials": 1}

    def leave_after_the_first_model(monitor, history):
        if history.ended("model-1"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("ganforge.search.jobs.monitor.Monitor.__call__", leave_after_the_first_model)
        ganforge.shrink(log_dir="a", **flags)
    assert not Path("a/shrink/models/model-2").exists()
    assert ganforge.shrink(log_dir="b", **flags)["trials"] == 2
    (first,), (fetched, second) = (sorted(Path(host).rglob("checkpoint_best.pth")) for host in "ab")
    assert first.read_bytes() == fetched.read_bytes() and result_of(second)["train_steps"] > 0


def test_a_shrink_outlives_its_source_and_its_folder_can_move(source, tiny_images, cli, clock, monkeypatch):
    own, flags = shutil.copytree(source, "own"), QUICK | {"exp_name": "s", "n_trials": 1}
    # The source goes as soon as the shrink has read it.
    monkeypatch.setattr("ganforge.search.shrink.command._check_training", lambda *_: shutil.rmtree(own, True))
    clock.stop_at = clock.now
    with pytest.raises(KeyboardInterrupt):
        ganforge.shrink(load_path=own, **flags)
    torch.save(torch.load(source / "Model/checkpoint.pth") | {"step": 3}, "further.pth")
    for other in (own, "further.pth"):
        with pytest.raises(ganforge.UserError, match=r"give --load_path logs/s/teacher\.pth"):
            ganforge.shrink(load_path=other, **flags)
    found = ganforge.shrink(load_path="logs/s/teacher.pth", **flags)
    assert result_of(found["checkpoint"])["train_steps"] > 1
    kept, original = torch.load("logs/s/teacher.pth"), torch.load(source / "Model/checkpoint_best.pth")
    for key in ("avg_gen_state_dict", "dis_state_dict"):
        torch.testing.assert_close(kept[key], original[key])

    moved = Path("logs/s").rename("logs/moved")
    assert ganforge.train(load_path=moved, time_budget="20s", dry_run=True)
    refusal = cli("search", "--data_path", tiny_images, "--exp_name", "moved", status=2)
    assert "belongs to a shrink" in refusal.err
    (moved / "study.db").unlink()
    with pytest.raises(ganforge.UserError, match=r"has lost its study\.db"):
        ganforge.shrink(load_path=source, **flags | {"exp_name": "moved"})


def test_a_cut_that_training_only_harms_is_handed_over_as_it_was(source, clock):
    found = ganforge.shrink(load_path=source, **QUICK, max_params=3000, g_lr=100.0)
    assert result_of(found["checkpoint"])["step"] == 0
    assert found["front"][0]["params"] <= 3000
    ganforge.export(found["run_dir"], format="hub", out="model")
    training = Path("model/README.md").read_text("utf-8").partition("## Training")[2]
    assert "made from another trained generator" in training
    assert "PARENT" not in training


@pytest.mark.parametrize(
    ("flags", "seconds"),
    [
        # A model needs 100 s here. The later ones share half of the time, or 16% of it under a limit.
        ({"time_budget": "199s"}, [199]),
        ({"time_budget": "300s"}, [200, 100]),
        ({"time_budget": "800s"}, [400, 200, 200]),
        ({"time_budget": "600s", "max_params": 3000}, [600]),
        ({"time_budget": "700s", "max_params": 3000}, [600, 100]),
    ],
)
def test_a_short_budget_gets_fewer_models(source, clock, monkeypatch, flags, seconds):
    monkeypatch.setattr("ganforge.search.cutting._STEPS_AFTER_A_CUT", 97)
    plan = make_plan({"load_path": str(source), **SCORING, **flags})
    assert [share * plan.budget for share in plan.record.shares] == pytest.approx(seconds)


def test_a_budget_that_the_start_has_used_up_is_refused(source, clock, monkeypatch):
    def slow_inputs(runner, spec):
        clock.now += 5 * (spec.scoring.metrics != "none")
        return inputs(runner, spec)

    inputs = Runner.inputs
    monkeypatch.setattr(Runner, "inputs", slow_inputs)
    with pytest.raises(ganforge.UserError, match="8s is too short: starting took 5 s"):
        ganforge.shrink(load_path=source, **QUICK)
    assert not Path("logs").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"max_macs": 100}, "No generator fits --max_macs 100: the narrowest has"),
        ({"max_latency": 1e-6}, "No generator fits --max_latency 1e-06"),
        ({"data_path": "gone.npy"}, "gone.npy"),
        ({"img_size": 8}, "--img_size"),
        ({"df_dim": 16}, "--df_dim"),
        ({"metrics": "kid"}, "Add fid"),
        ({"time_budget": None}, "needs a --time_budget"),
        ({"time_budget": "2s", "dry_run": True}, "2s is too short"),
        ({"workers": 2}, "takes no --workers"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(source, flags, message):
    with pytest.raises(ganforge.UserError, match=message):
        ganforge.shrink(load_path=source, **QUICK | flags)
    assert not Path("logs").exists()


def test_it_writes_into_no_folder_of_other_work(source):
    with pytest.raises(ganforge.UserError, match="holds the source model"):
        ganforge.shrink(load_path=source, **QUICK, log_dir=source.parent, exp_name=source.name)
    (notes := Path("logs/mine/leaderboard.html")).parent.mkdir(parents=True)
    notes.write_text("mine")
    with pytest.raises(ganforge.UserError, match="holds other work"):
        ganforge.shrink(load_path=source, **QUICK, exp_name="mine")


def test_a_conditional_stylegan2_keeps_its_classes(tiny_images, clock):
    labels = np.arange(100) % 2
    trained = train(
        np.load(tiny_images), labels=labels, gen_model="stylegan2", regularizers="r1", augment="none"
    )
    generator = ganforge.load_generator(ganforge.shrink(load_path=trained, **QUICK)["checkpoint"])
    assert list(generator.class_names) == ["0", "1"]
    assert generator(torch.zeros(2, 8), label=torch.arange(2)).shape == (2, 3, 16, 16)


@pytest.mark.parametrize(
    "flags", [{"gen_model": "autogan_cifar10_a", **TINY}, TRANSGAN], ids=["autogan", "transgan"]
)
def test_another_tools_generator_is_cut_or_distilled(flags, tiny_images, clock):
    torch.save({"avg_gen_state_dict": build_generator(resolve(flags)).state_dict()}, "theirs.pth")
    with pytest.raises(ganforge.UserError, match="Give the images as --data_path"):
        ganforge.shrink(load_path="theirs.pth", **flags, **QUICK)
    found = ganforge.shrink(load_path="theirs.pth", data_path=tiny_images, **flags, **QUICK)
    result = result_of(found["checkpoint"])
    assert result["architecture"]["gen_model"] == ("conv_gen" if flags is TRANSGAN else flags["gen_model"])
    assert result["macs"] <= found["source"]["macs"] / 2
    page = Path(found["run_dir"], "leaderboard.html").read_text()
    assert str(Path.cwd()) not in page
    if widths := result["architecture"].get("gen_widths"):
        assert f"2×2×{widths[0]}" in page


def test_a_users_generator_gets_a_student_that_needs_none_of_its_code(tiny_images, clock):
    Path("mine.py").write_text(USERS)
    trained = train(tiny_images, gen_model="mine.py", dis_model="dcgan")
    found = ganforge.shrink(load_path=trained, **QUICK)
    assert not torch.load(found["checkpoint"])["sources"]


# The projected discriminator's own features serve where it shares its fakes.
@pytest.mark.parametrize("dis_model", ["dcgan", "projected"])
def test_distillation_draws_a_generator_towards_its_teacher(source, tiny_images, dis_model):
    z = torch.randn(16, 8, generator=torch.Generator().manual_seed(0))
    wanted = ganforge.load_generator(source)(z)

    def missed(weight):
        flags = {"gen_model": "dcgan", "max_iter": 8, "g_lr": 0.005, "metrics": "none", "ema": 0}
        flags |= {"dis_model": dis_model, "share_fakes": True}
        student = ganforge.load_generator(
            train(tiny_images, distill_from=source, distill_weight=weight, **flags)
        )
        return (student(z) - wanted).square().mean()

    assert missed(100) < 0.5 * missed(0)
    with pytest.raises(ganforge.UserError, match="needs --latent_dim 8"):
        train(tiny_images, gen_model="dcgan", distill_from=source, latent_dim=4)


def test_a_teacher_whose_file_has_changed_makes_another_design(source, tiny_images):
    stored, designs = torch.load(next(Path(source).rglob("checkpoint.pth"))), []
    for factor in (1, 1, 2):
        next(iter(stored["avg_gen_state_dict"].values())).mul_(factor)
        torch.save(stored, "teacher.pth")
        run = train(tiny_images, gen_model="dcgan", distill_from="teacher.pth", max_iter=1, metrics="none")
        designs.append(torch.load(Path(run, "Model/checkpoint.pth"))["design"])
    assert designs[0] == designs[1] != designs[2]


@pytest.mark.parametrize("model", ["conv_gen", "stylegan2"])
def test_sizes_follow_exactly_from_a_few_measurements(model):
    spec = resolve({"gen_model": model, **TINY}).replace(n_classes=3)
    most = tuple(widths_of(spec).are(spec.args()))
    sizes, odd = Sizes(spec, len(most)), (37, 5, 11)[: len(most)]
    assert sizes.counts(odd) == task_class(spec).measure(with_widths(spec, odd))
    assert sizes.largest(odd, most, GeneratorCost()) == most
    halved = tuple(width // 2 for width in most)
    assert sizes.largest(most, most, GeneratorCost(macs=sizes.counts(halved)[1])) == halved


def test_a_limit_of_latency_goes_by_the_timings(monkeypatch):
    monkeypatch.setattr("ganforge.search.sizes.latency_of", lambda spec: spec.value("stage_widths")[1])
    sizes = Sizes(resolve({"gen_model": "conv_gen", **TINY}), 2)
    assert sizes.largest((16, 8), (16, 8), limits_of(resolve({"max_latency": 5}), choosing=True))[1] == 4


def test_train_refuses_a_generator_that_is_too_slow(tiny_images):
    with pytest.raises(ganforge.UserError, match="ms of latency, which is over --max_latency 1e-06"):
        train(tiny_images, gen_model="dcgan", max_latency=1e-6)
