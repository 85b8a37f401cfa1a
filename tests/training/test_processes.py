"""Whole jobs, started as users start them, and then signalled or killed."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests.forks import Job
from tests.support import ROOT
from tests.training.helpers import MLP, MLP_FILE, assert_identical, latest, learned, records, words

# An epoch is 12 batches and a step takes two, so no save falls at an epoch's end.
RECIPE = (
    f"--gen_model autogan_cifar10_a --dis_model {MLP_FILE} --n_critic 2 --flip --diff_aug translation "
    "--lr_decay --max_iter 11 --save_iter 4 --print_freq 1 --exp_name job --resume auto"
)
PASSES_IN_A_STEP = 5
PATIENCE = 180


@pytest.fixture
def start(tiny_images, monkeypatch):
    """`start(flags)` trains in a process group of its own, which holds still in step `pause_in`."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    jobs = []

    def launch(flags, pause_in=None, launcher=""):
        for flag in (*Path().glob("paused-*"), Path("go")):
            flag.unlink(missing_ok=True)
        fault = f"pause@{(pause_in - 1) * PASSES_IN_A_STEP + 2}" if pause_in else ""
        if launcher:
            command = [sys.executable, *launcher.split(), ROOT / "train_derived.py"]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            jobs.append(subprocess.Popen([*command, *words(tiny_images, flags)], **pipes))
        else:
            jobs.append(Job("train", *words(tiny_images, flags), env={"MLP_FAULT": fault}))
        return jobs[-1]

    yield launch
    Path("go").touch()
    for job in jobs:
        job.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(30)
        job.kill()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def paused(job, count):
    """The ranks' process ids, once all are holding still."""
    wait_until(lambda: len(list(Path().glob("paused-*"))) == count or job.poll() is not None)
    assert job.poll() is None, job.communicate()[1]
    return [int(path.name.split("-")[2]) for path in sorted(Path().glob("paused-*"))]


def ending(job, status):
    """The job's output. Its pipes close only when every process that it started is gone."""
    out, err = job.communicate(timeout=PATIENCE)
    assert job.returncode == status, err
    return out, err


def free_port():
    with contextlib.closing(socket.create_server(("127.0.0.1", 0))) as server:
        return server.getsockname()[1]


def test_after_kill_9_one_rank_ends_bit_for_bit_where_the_whole_run_does(start, train):
    job = start(RECIPE, pause_in=7)
    paused(job, 1)
    job.kill()
    ending(job, -signal.SIGKILL)
    (run,) = Path("logs").iterdir()
    assert (latest(run)["step"], records(run)[-1]["step"]) == (4, 6)

    assert train(RECIPE) == run
    whole = train(f"{RECIPE} --log_dir whole")
    assert_identical(learned(latest(run)), learned(latest(whole)))
    assert [record["loss/gen"] for record in records(run)] == [
        record["loss/gen"] for record in records(whole)
    ]


def test_two_ranks_lose_nothing_to_ctrl_c_a_dead_rank_or_kill_9(start, train):
    flags = f"{RECIPE} --nproc 2"
    job = start(flags, pause_in=2)
    paused(job, 2)
    os.killpg(job.pid, signal.SIGINT)
    Path("go").touch()
    _, err = ending(job, 130)
    assert "2 ranks over gloo, because nccl needs GPUs" in err
    assert "Stopped, and saved" in err and "Traceback" not in err
    (run,) = Path("logs").iterdir()
    assert latest(run)["step"] == 2

    job = start(flags, pause_in=4)
    os.kill(paused(job, 2)[1], signal.SIGKILL)
    assert "Rank 1 was killed by SIGKILL" in ending(job, 1)[1]
    assert latest(run)["step"] == 4

    job = start(flags, pause_in=6)
    paused(job, 2)
    job.kill()
    ending(job, -signal.SIGKILL)
    assert latest(run)["step"] == 8

    assert train(flags) == run
    assert_identical(learned(latest(run)), learned(latest(train(f"{flags} --log_dir whole"))))
    assert [record["step"] for record in records(run)] == list(range(1, 12))


def test_a_torchrun_node_pair_trains_as_one_rank_does(start, train):
    flags, port = f"{MLP} --optimizer sgd --g_lr 0.05 --d_lr 0.05 --loss wgangp --max_iter 3", free_port()
    torchrun = f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port}"
    nodes = [
        start(f"{flags} -gen_bs 4 -dis_bs 4 --json", launcher=f"{torchrun} --node-rank {node}")
        for node in (0, 1)
    ]
    printed, _ = [ending(node, 0)[0] for node in nodes]
    (run,) = Path("logs").iterdir()
    assert json.loads(printed)["run_dir"] == str(run)
    torch.testing.assert_close(learned(latest(run)), learned(latest(train(flags))))


def test_sigterm_to_one_of_two_nodes_saves_and_stops_both(start):
    flags = f"{RECIPE} --max_iter 100000 --save_iter 100000 --multiprocessing-distributed --world-size 2"
    flags += f" --dist-url tcp://127.0.0.1:{free_port()}"
    nodes = [start(f"{flags} --rank {node}", pause_in=2) for node in (0, 1)]
    paused(nodes[0], 2)
    nodes[1].terminate()
    Path("go").touch()
    for node in nodes:
        assert "Stopped, and saved" in ending(node, 143)[1]
    (run,) = Path("logs").iterdir()
    assert latest(run)["step"] == records(run)[-1]["step"] >= 2
    assert latest(run)["train_images"] == latest(run)["step"] * 2 * 2 * 8, "batch sizes are per node"
