"""`--tracker`, against each library's own store on disk."""

import json
import os
import select
import socket
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest

from ganforge.storage.metrics_log import read_metrics
from ganforge.training import trackers

SCORED = (
    "--metrics fid --feature_extractor pixels --judges pixels --num_eval_imgs 8 --print_freq 1 "
    "--exp_name mine"
)


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    for name, value in {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{kind}_DIR": str(tmp_path / "wandb") for kind in ("CACHE", "CONFIG", "DATA")},
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path / 'mlflow.db'}",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(trackers, "_SECONDS_TO_FINISH", 300)


def losses(folder):
    lines = read_metrics(folder / "metrics.jsonl")
    return [(line.step, line.values["loss/gen"]) for line in lines if line.kind == "training"]


def test_mlflow_gets_settings_curves_and_grids_and_a_resumed_run_continues_there(train, resume):
    import mlflow

    folder = train(f"--max_iter 2 --g_lr 0.001 --tracker mlflow {SCORED}")
    resume(folder, "--max_iter 3 --tracker mlflow")
    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("ganforge").experiment_id])
    assert (run.info.run_name, run.info.status) == ("mine", "FINISHED")
    assert (run.data.params["g_lr"], run.data.params["max_iter"], run.data.tags["max_iter"]) == (
        "0.001",
        "2",
        "3",
    )
    curve = [(each.step, each.value) for each in client.get_metric_history(run.info.run_id, "loss/gen")]
    assert sorted(curve) == losses(folder) and len(curve) == 3 and "validation/fid" in run.data.metrics
    grid = client.download_artifacts(run.info.run_id, "samples/samples_00000003.png", ".")
    assert Path(grid).read_bytes() == (folder / "Samples/samples_00000003.png").read_bytes()


def test_wandb_gets_settings_curves_and_grids(train):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    folder = train(f"--max_iter 2 --g_lr 0.001 --tracker wandb {SCORED}")
    wandb.teardown()
    (path,) = folder.glob("Log/wandb/offline-run-*/*.wandb")
    # The file is a seven-byte header, then records that each have a checksum, a length and a type in front.
    content, records = path.read_bytes()[7:], []
    while content:
        end = 7 + int.from_bytes(content[4:6], "little")
        records, content = [*records, Record.FromString(content[7:end])], content[end:]

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    run = next(record.run for record in records if record.HasField("run"))
    history = [values(record.history.item) for record in records if record.HasField("history")]
    assert run.display_name == "mine" and values(run.config.update)["g_lr"] == 0.001
    assert [(row["step"], row["loss/gen"]) for row in history if "loss/gen" in row] == losses(folder)
    (grid,) = path.parent.glob("files/media/images/*.png")
    assert grid.read_bytes() == (folder / "Samples/samples_00000002.png").read_bytes()


def test_without_a_login_wandb_asks_nothing_and_a_resumed_run_joins_its_group(monkeypatch, tmp_path):
    import wandb

    wandb.teardown()
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setattr(wandb, "init", init := mock.Mock())
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        for _ in range(2):
            with trackers.Tracker("wandb", "mine", {}, tmp_path):
                pass
        wandb.teardown()
        assert not select.select([server], [], [], 0)[0], "nothing called the server"
    first, second = (call.kwargs for call in init.call_args_list)
    assert first["mode"] == second["mode"] == "offline" and "resume" not in second
    assert first["group"] == second["group"] == first["id"] != second["id"]


def test_the_libraries_report_no_usage_unless_the_user_says_so(monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    assert trackers.tracker_library("mlflow").environment_variables.MLFLOW_DISABLE_TELEMETRY.get()
    assert not trackers.tracker_library("wandb").env.error_reporting_enabled()
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    trackers.tracker_library("mlflow")
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "false"


@pytest.mark.parametrize("fault", ["at the start", "midway", "hangs"])
def test_a_trackers_failure_never_stops_training(train, monkeypatch, caplog, fault):
    released = threading.Event()

    class Faulty:
        id = "1"

        def __init__(self, *arguments):
            if fault == "at the start":
                raise OSError("no route to https://me:swordfish@tracker.invalid")

        def curves(self, step, values):
            if fault == "midway":
                raise ValueError("refused")
            released.wait()

        grid = finish = lambda *arguments: None

    monkeypatch.setitem(trackers._SERVICES, "mlflow", Faulty)
    if fault == "hangs":
        monkeypatch.setattr(trackers, "_SECONDS_TO_FINISH", 0.01)
    folder = train("--max_iter 2 --print_freq 1 --tracker mlflow")
    released.set()
    assert len(losses(folder)) == 2 and (folder / "result.json").is_file()
    assert caplog.text.count("--tracker mlflow failed") == 1 and "swordfish" not in caplog.text


def test_a_missing_library_names_its_extra_before_training(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert '".[wandb]"' in cli("train", "--dataset", "demo", "--tracker", "wandb", status=2).err
    assert not Path("logs").exists()
