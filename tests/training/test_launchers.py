"""Runs that `srun` or `mpirun` start, and runs that go on with other nodes. All meet on loopback."""

import json
import shlex
import socket
from pathlib import Path

import pytest
import torch

from ganforge.training.launchers import find_launch
from tests.forks import Job
from tests.training.helpers import MLP, latest, learned, words

SGD = f"{MLP} --optimizer sgd --g_lr 0.02 --d_lr 0.02 --dist_timeout 120"
JOB = "SLURM_JOB_ID=7 SLURM_NTASKS=2 SLURM_NNODES=1"
SCRIPT = f"{JOB} SLURM_PROCID=0 SLURM_LOCALID=0"
SRUN = f"{JOB} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID={{0}} SLURM_LOCALID={{0}}"
OPEN_MPI = (
    "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE="
)


def variables(text):
    return dict(pair.split("=") for pair in text.split())


@pytest.mark.parametrize(
    ("environment", "place"),
    [
        (JOB, None),
        (SCRIPT, None),
        (f"{SCRIPT} SLURM_STEP_ID=4294967290", None),
        (f"{SRUN.format(0)} SLURM_PTY_PORT=1", None),
        (f"{SRUN.format(0)} SLURM_STEP_NUM_TASKS=1", None),
        (SRUN.format(0), (0, 2, "127.0.0.1")),
        (f"{SRUN.format(1)} SLURM_NNODES=2 SLURM_STEP_NODELIST=gpu[07-09,12],big3", (1, 2, "gpu07")),
        (f"{SRUN.format(1)} SLURM_NNODES=2 MASTER_ADDR=first", (1, 2, "first")),
        (f"{SCRIPT} {OPEN_MPI}4", (1, 4, "127.0.0.1")),
        (f"{OPEN_MPI}2", (1, 4, None)),
        ("PMI_RANK=2 PMI_SIZE=3 MPI_LOCALRANKID=2 MPI_LOCALNRANKS=3", (2, 3, "127.0.0.1")),
    ],
)
def test_a_launchers_tasks_are_ranks_and_a_jobs_script_or_shell_is_not(monkeypatch, environment, place):
    monkeypatch.setattr("os.environ", variables(environment))
    launch = find_launch()
    assert (launch and (launch.rank, launch.size, launch.url and launch.url.split(":")[1][2:])) == place


def two_tasks(flags, more="", status=0):
    """Run `train flags(task)` as srun's two tasks would, and return what they printed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = f"MASTER_ADDR=127.0.0.1 MASTER_PORT={probe.getsockname()[1]}"
    jobs = [Job("train", *flags(n), env=variables(f"{SRUN} {meeting} {more}".format(n))) for n in (0, 1)]
    try:
        printed = [job.communicate(timeout=300) for job in jobs]
    finally:
        for job in jobs:
            job.kill()
    assert [job.returncode for job in jobs] == [status] * 2, printed
    return printed


def test_sruns_two_tasks_train_one_run_as_one_process_would(tiny_images, train):
    first, second = two_tasks(lambda _: words(tiny_images, f"{SGD} --max_iter 2 --json"))
    (run,) = Path("logs").iterdir()
    assert json.loads(first[0])["run_dir"] == str(run) and not second[0]
    assert len(latest(run)["rank_states"]) == 2
    torch.testing.assert_close(learned(latest(run)), learned(latest(train(f"{SGD} --max_iter 2"))))


def test_tasks_with_different_seeds_are_refused(tiny_images):
    printed = two_tasks(lambda task: words(tiny_images, f"{SGD} --max_iter 2 --seed {task}"), status=2)
    assert "--world-size 1" in printed[0][1] and not Path("logs").exists()


def test_a_run_keeps_its_global_batch_on_fewer_nodes_and_on_more(tiny_images, train, resume):
    # As when each node's task is torchrun.
    two_nodes = "RANK={0} WORLD_SIZE=2 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 GLOO_SOCKET_IFNAME=lo"
    two_tasks(lambda _: words(tiny_images, f"{SGD} --max_iter 2"), two_nodes)
    (run,) = Path("logs").iterdir()
    # Earlier releases did not store the number of nodes.
    older = latest(run)
    del older["settings"]["batch_nodes"]
    torch.save(older, "older.pth")
    whole = train(f"{SGD} --max_iter 3 -gen_bs 16 -dis_bs 16")
    for source in (run, "older.pth"):
        continued = latest(resume(source, "--max_iter 3"))
        assert continued["train_images"] == 3 * 16
        torch.testing.assert_close(learned(continued), learned(latest(whole)))
    command = json.loads((run / "result.json").read_text())["command"]
    assert "--batch_nodes" in shlex.split(command)

    two_tasks(lambda _: ["--load_path", whole, "--max_iter", 4, "--device", "cpu"], two_nodes)
    assert latest(whole)["train_images"] == 4 * 16
