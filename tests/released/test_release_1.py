"""Work that the first release left half done, continued by this one. `record_release_1.py` made it."""

import json
import shutil
import tarfile
from pathlib import Path

import optuna
import pytest
import torch

from ganforge.cli.parser import _build, parse
from ganforge.config.option import without
from ganforge.config.resolve import resolve
from ganforge.config.spec import DEFAULTS
from ganforge.search.plan import make_plan
from ganforge.storage.study import StudyRecord
from ganforge.tasks.unconditional.task import UnconditionalTask

ARCHIVE = Path(__file__).with_name("release_1.tar.xz")
with tarfile.open(ARCHIVE) as _file:
    FACTS = json.load(_file.extractfile("expected/facts.json"))
DESIGN_NAMES = json.loads(Path(__file__).with_name("design_names.json").read_text())
NAMES_NO_SPACE = ("", "--config my.yaml", "--feature_extractor inception --extractor_weights w")


@pytest.fixture(scope="module")
def _archive(tmp_path_factory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("release_1"), filter="data")
    return folder


@pytest.fixture(autouse=True)
def _unpacked(_scratch_cwd, _archive, monkeypatch):
    """Every test gets the inputs and can read `expected`. Counting FLOPs is slow, and is not tested here."""
    shutil.copytree(
        _archive, ".", ignore=shutil.ignore_patterns("runs", "searches", "expected"), dirs_exist_ok=True
    )
    Path("expected").symlink_to(_archive / "expected")
    monkeypatch.setattr("ganforge.training.report.training_operations", lambda task, steps: None)


@pytest.fixture
def stopped(_archive):
    """`stopped(pattern)` copies one half-finished run or study into place, and returns its folder."""

    def copy(pattern):
        (folder,) = _archive.glob(pattern)
        return shutil.copytree(folder, folder.relative_to(_archive))

    return copy


@pytest.fixture
def calibrate_if(full_calibration, monkeypatch):
    """Calibrating the average's batch norm takes most of a tiny run's time, so do it only where it shows."""
    calibrate = UnconditionalTask.calibrate

    def restrict(is_compared):
        monkeypatch.setattr(
            UnconditionalTask, "calibrate", lambda task, name: is_compared(task) and calibrate(task, name)
        )

    return restrict


def is_at_its_end(task):
    """Each calibration begins afresh, so only the last shows in a run's last checkpoint."""
    return task._steps_done == task.total_steps


def is_a_trial(task):
    return "finals" not in Path(task.spec.run.log_dir).parts


def as_it_trained(name):
    """A run's command line, with its average's warm-up, whose default and unit have since changed."""
    warm_up = ["--ema_warmup", checkpoint(f"expected/{name}")["settings"]["ema_warmup"]]
    return [*FACTS["runs"][name].split(), *warm_up, *["--ema_warmup_unit", "batch"] * (name == "autogan_a")]


def checkpoint(folder):
    (path,) = Path(folder).rglob("checkpoint.pth")
    return torch.load(path, weights_only=True)


def assert_same_weights(actual, expected):
    """A step moves a weight by about 2e-4 or more, so a wrong one shows.

    Adam turns a gradient that is rounding error alone, such as that of a bias before a norm, into a full
    step in a direction that depends on the processor. Those weights are left out. The others differ by up to
    3e-5 between processors, with the release's own code too.
    """
    firm = {}
    for optimizer in (expected[key] for key in expected if key.endswith("_optimizer")):
        for index, moments in optimizer["state"].items():
            if (squares := moments.get("exp_avg_sq", moments.get("square_avg"))) is not None:
                firm[optimizer["names"][index]] = squares > 1e-11
    assert not firm or torch.cat([mask.flatten() for mask in firm.values()]).float().mean() > 1 / 3
    for key in (key for key in expected if key.endswith("_state_dict")):
        network = key.removeprefix("avg_").removesuffix("_state_dict")
        assert actual[key].keys() == expected[key].keys()
        for name in (name for name in expected[key] if "running_mean" not in name):
            kept = firm.get(f"{network}.{name}", ...)
            torch.testing.assert_close(
                actual[key][name][kept], expected[key][name][kept], atol=5e-5, rtol=1e-4
            )


@pytest.mark.parametrize("name", FACTS["runs"])
def test_a_half_trained_run_continues_to_the_same_weights(cli, stopped, calibrate_if, name):
    calibrate_if(is_at_its_end)
    run = stopped(f"runs/{name}_2*")
    assert checkpoint(run)["step"] == 2
    summary = json.loads(cli("train", "--load_path", run, "--device", "cpu", "--json").out)
    assert (summary["run_dir"], summary["step"]) == (str(run), 4)
    assert_same_weights(checkpoint(run), checkpoint(f"expected/{name}"))
    assert checkpoint(run)["design"] == DESIGN_NAMES["continued"][name]


def test_every_result_is_ranked_with_its_scores(cli):
    tables = json.loads(cli("leaderboard", *(f"expected/{name}" for name in FACTS["runs"]), "--json").out)
    rows = {row["name"]: row for table in tables for row in table["rows"]}
    assert rows.keys() == FACTS["runs"].keys()
    for name, row in rows.items():
        scores = json.loads(Path("expected", name, "result.json").read_text())["scores"]
        metric = "fid" if "fid" in scores else "bleu"
        assert row[metric] == pytest.approx(scores[metric])


def test_a_released_command_line_still_trains_the_same_weights(cli, calibrate_if):
    calibrate_if(is_at_its_end)
    cli(*as_it_trained("autogan_a"), "--log_dir", "new")
    assert_same_weights(checkpoint("new"), checkpoint("expected/autogan_a"))


@pytest.mark.parametrize("name", FACTS["searches"])
def test_a_half_finished_study_ends_as_it_would_have(cli, stopped, calibrate_if, name):
    calibrate_if(is_a_trial)
    stopped(f"searches/{name}")
    then = FACTS["searches"][name]
    summary = json.loads(cli(*then["line"].split(), "--json").out)
    trials = optuna.load_study(study_name=name, storage=f"sqlite:///searches/{name}/study.db").trials
    assert [[trial.state.name, trial.params] for trial in trials] == [trial[:2] for trial in then["trials"]]
    for trial, (_, _, scores) in zip(trials, then["trials"], strict=True):
        assert dict(trial.user_attrs.get("scores", [])) == pytest.approx(dict(scores or []), rel=0.02)
    assert without(json.loads(Path(summary["best_arch"]).read_text()), "sources") == then["best_arch"]
    assert Path(summary["checkpoint"]).is_file()


def test_a_released_study_keeps_the_seed_that_it_is_continued_with(cli, stopped, calibrate_if):
    calibrate_if(is_a_trial)
    stopped("searches/in_finals")
    words = FACTS["searches"]["in_finals"]["line"].split()
    cli(*words)
    assert "--random_seed was 12345" in cli(*words, "--seed", 1, status=2).err


def as_released(values):
    """The values of the settings that the release had, as JSON holds them."""
    return json.loads(json.dumps({name: values[name] for name in FACTS["defaults"]}))


def warmed_up(then):
    """Released settings, with the warm-up that the average now has by default outside a published length."""
    is_published = (then["max_iter"] or 0) >= 50_000
    return then if then["ema_warmup"] or is_published else then | {"ema_warmup": 0.05}


def test_every_command_takes_its_released_flags_with_their_defaults():
    assert as_released(DEFAULTS) == FACTS["defaults"]
    for command, flags in FACTS["flags"].items():
        assert set(flags) <= _build(command)[0]._option_string_actions.keys(), command


@pytest.mark.parametrize("line", FACTS["train"])
def test_a_training_command_means_what_it_did(line):
    assert as_released(resolve(parse("train", line.split()).flags).flat()) == warmed_up(FACTS["train"][line])


@pytest.mark.parametrize("line", FACTS["search"])
def test_a_search_command_means_what_it_did(line):
    flags, then = parse("search", line.split()).flags, FACTS["search"][line]
    # A line that names no network or width now gets `--space auto`, unless its study has begun.
    plan = make_plan(flags, StudyRecord(identity={"--space": "autogan"}))
    assert make_plan(flags).search.space == ("auto" if line in NAMES_NO_SPACE else plan.search.space)
    genotype = plan.suggest(optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask())
    assert as_released(plan.trial_spec(genotype).flat()) == warmed_up(then["trial"])
    assert as_released(plan.final_spec(genotype).flat()) == warmed_up(then["final"])
    now = json.loads(json.dumps([genotype.key, plan.whole(genotype).to_json(), plan.space.baselines()]))
    assert now == [then["key"], then["genotype"], then["baselines"]]
