"""What a run writes, and how it fails."""

import csv
import json
import resource
import signal
import tracemalloc
from pathlib import Path
from unittest import mock

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboardX.record_writer import RecordWriter

from ganforge.storage import run_folder
from ganforge.storage.checkpoint import Checkpoint
from ganforge.storage.results import Result
from ganforge.tasks.unconditional.task import UnconditionalTask
from ganforge.training import journal
from ganforge.training.engine import Progress
from ganforge.training.run import Run
from ganforge.training.signals import StopRequest
from tests.support import CHEAP_SCORES
from tests.training.helpers import MLP, assert_identical, engine_for, latest, learned, records, words

SCORED = " ".join(CHEAP_SCORES)
UPSTREAM_KEYS = (
    "epoch gen_model dis_model gen_state_dict dis_state_dict avg_gen_state_dict gen_optimizer dis_optimizer "
    "best_fid path_helper fixed_z"
).split()


def only_run():
    (run,) = Path("logs").iterdir()
    return run


def events(run):
    return EventAccumulator(str(run / "Log")).Reload()


def test_a_run_leaves_its_whole_record(train):
    run = train(f"--exp_name trial --max_iter 5 --val_iter 3 --print_freq 2 --profile {SCORED}")
    assert run.parent == Path("logs") and run.name.startswith("trial_")
    assert set(UPSTREAM_KEYS) <= latest(run).keys()
    assert yaml.safe_load((run / "config.yaml").read_text())["max_iter"] == 5
    assert sorted(path.stem[8:] for path in (run / "Samples").iterdir()) == ["00000003", "00000005", "best"]

    logged = [record for record in records(run) if "fid" not in record]
    shown = {"D(x)", "D(G(z))", "images_per_second"}
    shown |= {f"{kind}/{name}" for kind in ("loss", "lr", "grad_norm") for name in ("gen", "dis")}
    assert [record["step"] for record in logged] == [2, 3, 4, 5]
    assert all(record.keys() == {"step", "kind", *shown} for record in logged)
    assert all(name in (run / "Log" / "train.log").read_text() for name in shown)

    board = events(run)
    assert [event.value for event in board.Scalars("D(x)")] == pytest.approx([r["D(x)"] for r in logged])
    assert [event.step for event in board.Scalars("validation/fid")] == [3, 5]
    picture = board.Images("samples")[-1].encoded_image_string
    assert picture == (run / "Samples" / "samples_00000005.png").read_bytes()

    rows = {row["section"]: row for row in csv.DictReader((run / "profile.csv").read_text().splitlines())}
    assert (rows["train/gen"]["calls"], rows["score"]["calls"]) == ("5", "3")
    assert sum(float(row["share"]) for row in rows.values()) == pytest.approx(1, abs=0.001)

    result = Result.read(run / "result.json")
    assert result.curve == [(r["step"], r["fid"]) for r in records(run) if "fid" in r]
    assert result.scores["fid"] not in dict(result.curve).values(), "the report uses fresh noise"
    assert result.train_images == 40


def test_the_best_checkpoint_is_the_best_scored_even_across_a_resume(train, resume, monkeypatch):
    scores = iter([5.0, 3.0, 4.0, 6.0])
    monkeypatch.setattr(UnconditionalTask, "evaluate", lambda _, fresh=False: {"fid": fresh or next(scores)})
    run = resume(train(f"{MLP} --max_iter 3 --val_iter 1"), "--max_iter 4")
    assert latest(run)["best_fid"] == 3
    assert torch.load(run / "Model" / "checkpoint_best.pth")["step"] == 2
    assert json.loads((run / "result.json").read_text())["step"] == 2


def test_val_freq_counts_epochs(train):
    run = train(f"{MLP} -dis_bs 25 --n_critic 2 --val_freq 2 --max_iter 9")
    assert [record["step"] for record in records(run)] == [4, 8, 9]


def test_keep_checkpoints_keeps_the_newest_snapshots(train):
    run = train(f"{MLP} --max_iter 7 --save_iter 2 --keep_checkpoints 3")
    snapshots = sorted((run / "Model").glob("checkpoint_0*.pth"))
    assert [torch.load(path)["step"] for path in snapshots] == [4, 6, 7]


def test_a_run_without_scores_is_left_off_the_leaderboard(cli, train):
    train(f"{MLP} --max_iter 1 --exp_name unscored")
    train(f"{MLP} --max_iter 1 --exp_name scored {SCORED}")
    printed = cli("leaderboard", "--json")
    assert [row["name"] for table in json.loads(printed.out) for row in table["rows"]] == ["scored"]
    assert "warning" not in printed.err


@pytest.mark.parametrize(
    "flags", ["", "--gpu 0 --dist-backend nccl", "--multiprocessing-distributed --world-size 1 --rank 0"]
)
def test_one_process_trains_and_says_so(cli, tiny_images, flags):
    printed = cli("train", *words(tiny_images, f"{MLP} --max_iter 1 {flags}")).err
    assert "no distributed backend" in printed and "1 × cpu" in printed


@pytest.mark.parametrize(
    ("flags", "named"),
    [("--world-size 2", "--rank"), ("--world-size 2 --rank 2", "--rank"), ("--device tpu", "--device")],
)
def test_an_impossible_placement_is_refused(cli, tiny_images, flags, named):
    assert named in cli("train", *words(tiny_images, flags), status=2).err


@pytest.mark.parametrize("flags", ["--print_freq 1", "--print_freq 100"])
def test_divergence_exits_3_and_names_the_last_good_checkpoint(cli, tiny_images, monkeypatch, flags):
    monkeypatch.setenv("MLP_FAULT", "nan@13")  # in the fifth step
    error = cli("train", *words(tiny_images, f"{MLP} --max_iter 9 --save_iter 2 {flags}"), status=3).err
    run = only_run()
    assert f"{run / 'Model' / 'checkpoint.pth'}, at step 4" in error
    assert "diverged" in (run / "Log" / "train.log").read_text()
    assert latest(run)["step"] == 4
    assert all(tensor.isfinite().all() for tensor in latest(run)["dis_state_dict"].values())
    assert not (run / "Model" / "checkpoint_best.pth").exists() and not (run / "result.json").exists()


def test_running_out_of_memory_names_the_accumulation_flags(cli, tiny_images, monkeypatch):
    monkeypatch.setenv("MLP_FAULT", "memory@1")
    error = cli("train", *words(tiny_images, f"{MLP} --max_iter 1"), status=2).err
    assert "--accumulated_times" in error and "--g_accumulated_times" in error


def test_a_full_disk_leaves_the_last_checkpoint_whole(cli, train, resume):
    run = train(f"{MLP} --max_iter 2")
    before, limits = latest(run), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        error = cli("train", "--load_path", run, "--max_iter", 4, "--device", "cpu", status=2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write" in error and "checkpoint" in error
    assert_identical(learned(latest(run)), learned(before))
    assert not list(run.rglob("*.partial"))
    assert_identical(
        learned(latest(resume(run, "--max_iter 4"))), learned(latest(train(f"{MLP} --max_iter 4")))
    )


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_text_log_that_cannot_be_written_does_not_stop_training(cli, train):
    run = train(f"{MLP} --max_iter 1")
    (run / "Log" / "train.log").unlink()
    (run / "Log" / "train.log").symlink_to("/dev/full")
    assert "Traceback" not in cli("train", "--load_path", run, "--max_iter", 2).err
    assert latest(run)["step"] == 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_events_that_cannot_be_written_stop_the_run_with_a_message(cli, tiny_images, monkeypatch):
    monkeypatch.setattr(journal, "RecordWriter", lambda _: RecordWriter("/dev/full"))
    error = cli("train", *words(tiny_images, f"{MLP} --max_iter 1"), status=2).err
    assert "No space left" in error and "events.out" in error


def test_two_processes_cannot_train_in_one_folder(cli, train, monkeypatch):
    monkeypatch.setattr(run_folder, "_SECONDS_TO_WAIT_FOR_LOCK", 0)
    run = train(f"{MLP} --max_iter 1")
    with run_folder.RunFolder(run).claim():
        assert "Another process" in cli("train", "--load_path", run, "--max_iter", 2, status=2).err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_the_step_and_saves_it(cli, tiny_images, monkeypatch, number):
    monkeypatch.setattr(
        UnconditionalTask, "begin_step", lambda _, step: step == 2 and signal.raise_signal(number)
    )
    error = cli("train", *words(tiny_images, f"{MLP} --max_iter 9"), status=128 + number).err
    assert f"--load_path {only_run()}" in error
    assert latest(only_run())["step"] == 3


def test_a_signal_does_not_wait_for_scoring_which_is_done_on_resuming(cli, tiny_images, resume, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(UnconditionalTask, "evaluate", lambda _: signal.raise_signal(signal.SIGTERM) or 1 / 0)
        cli("train", *words(tiny_images, f"{MLP} --max_iter 3 --val_iter 2 {SCORED}"), status=143)
    assert latest(only_run())["step"] == 2
    assert [record["step"] for record in records(resume(only_run())) if "fid" in record] == [2, 3]


def test_resuming_drops_what_was_logged_after_the_checkpoint(train, resume):
    run = train(f"{MLP} --max_iter 4 --print_freq 1 --save_iter 2 --keep_checkpoints 9")
    (run / "Model" / "checkpoint_00000002.pth").replace(run / "Model" / "checkpoint.pth")
    (run / "Model" / ".checkpoint.pth.0.partial").write_text("torn")
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 5, "lo')
    resume(run)
    assert [record["step"] for record in records(run)] == [1, 2, 3, 4]
    assert [event.step for event in events(run).Scalars("loss/gen")] == [1, 2, 3, 4]
    assert not list(run.rglob("*.partial"))


def test_a_generator_that_stops_getting_gradient_is_reported_once(cli, tiny_images, monkeypatch):
    flags = words(tiny_images, f"{MLP} --max_iter 8 --print_freq 1")
    assert "no gradient" not in cli("train", *flags).err
    monkeypatch.setenv("MLP_FAULT", "dead@7")
    assert cli("train", *flags).err.count("the generator is getting no gradient") == 1


def test_a_damaged_result_is_written_again_by_resuming(train, resume):
    result = (run := train(f"{MLP} --max_iter 2 {SCORED}")) / "result.json"
    scores = json.loads(result.read_text())["scores"]
    result.write_bytes(result.read_bytes()[:100])
    assert resume(run) == run and json.loads(result.read_text())["scores"] == scores


def test_resuming_never_holds_the_log_in_memory(train, resume):
    log = (run := train(f"{MLP} --max_iter 1")) / "metrics.jsonl"
    log.write_text(8000 * (json.dumps({"step": 1, "kind": "training", "x" * 2000: 0.5}) + "\n"))
    tracemalloc.start()
    resume(run, "--max_iter 2")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(records(run)) == 8001 and peak < log.stat().st_size / 4


def test_ranks_on_gpus_confer_twice_a_second_and_before_each_score(tiny_images):
    engine = engine_for(tiny_images, f"{MLP} --max_iter 200")
    engine.world = mock.Mock(
        size=2, device=torch.device("cuda"), is_main=True, sum=mock.Mock(side_effect=abs)
    )
    pacer = mock.Mock(budget=None, step_seconds=0.01, validation_steps=1, plan=lambda: (200, 0))
    run, conferred = Run(engine, pacer, run_folder.RunFolder(Path()), Checkpoint(), continues=False), []
    for step in range(1, 131):
        engine.world.sum.reset_mock()
        run._agree(StopRequest(""), Progress(step, about_to_score=step == 60))
        conferred += [step] * engine.world.sum.call_count
    assert conferred == [1, 51, 60, 110]
