"""Runs the scripts `train.slurm` and `search.slurm` under a real Slurm, and strikes them as a cluster would.

    sudo apt-get install slurmctld slurmd slurm-client munge postgresql iproute2
    sudo .venv/bin/python -m benchmarks.slurm

Four nodes and PostgreSQL run on this machine, in namespaces that have only a loopback interface and that end
with this program. Each node has its own processes and its own disk, and two GPUs in name only.
Each job is preempted, requeued, brought to its time limit, and robbed of its first node for good.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")
_SCRIPTS = Path(__file__).resolve().parent.parent / "scripts"
# Named so that they resolve.
_NODES = [f"127.0.0.{number}" for number in range(1, 5)]
# Whatever runs in here ends when `unshare` does.
_APART = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
_PATIENCE_SECONDS = 300

_SLURM_CONF = """
ClusterName=ganforge
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/%n/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n/slurmd.pid
SlurmdParameters=config_overrides
SlurmdTimeout=20
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=127.0.0.[1-4] Port=[7001-7004] CPUs=8 Gres=gpu:2
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
# It counts its passes in a buffer, which checkpoints keep, so the log shows where each start went on from.
_DISCRIMINATOR = """
import os, time, torch
import torch.distributed as dist
from models_search import conv_dis

class Discriminator(conv_dis.Discriminator):
    def __init__(self, args):
        super().__init__(args)
        self.register_buffer("passes", torch.tensor(0))

    def forward(self, images):
        if not images.is_meta:
            self.passes += 1
            time.sleep(0.1)
            start = os.environ["SLURM_JOB_ID"] + "." + os.environ.get("SLURM_RESTART_COUNT", "0")
            ranks = dist.get_world_size() if dist.is_initialized() else 1
            with open("passes", "a") as log:
                print(start, ranks, int(self.passes), file=log)
        return super().forward(images)
"""
_TINY = (
    "--data_path images.npy --img_size 8 --latent_dim 8 -gen_bs 8 -dis_bs 8 --dis_model counting.py "
    "--df_dim 4 --feature_extractor pixels --num_eval_imgs 16 --metrics fid --device cpu --json "
    "--save_iter 25"
)
_TRAIN = f"{_TINY} --gen_model conv_gen --gf_dim 4 --max_iter 400"
_SEARCH = (
    f"{_TINY} --space autogan --g_widths 4 8 --time_budget 4m --n_trials 4 --max_iter 10 --rungs 2 "
    "--finalists 1 --final_seeds 1 --workers 1 --log_dir own_disk --exp_name search"
)
# A pass with a count up to this may be of a copy whose operations are being counted.
_COUNTING_PASSES = 4


def run(*words: object, **options: Any) -> str:
    return subprocess.check_output(list(map(str, words)), text=True, **options).strip()


def wait_for(found: Callable[[], T | None], what: str) -> T:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (value := found()):
        if time.monotonic() > deadline:
            sys.exit(f"Waited in vain for {what}. The logs are in {Path.cwd()}.")
        time.sleep(0.5)
    return value


def start(log: str, *words: object) -> subprocess.Popen:
    with Path(f"{log}.log").open("w") as file:
        return subprocess.Popen(list(map(str, words)), stdout=file, stderr=file)


def start_cluster(home: Path) -> dict[str, subprocess.Popen]:
    """Start the daemons, and return the process that stands for each node."""
    run("ip", "link", "set", "lo", "up")
    # With only 127.0.0.1, the resolver finds no IPv4 address for Slurm.
    run("ip", "address", "add", f"{_NODES[1]}/8", "dev", "lo")
    for folder in ("state", "own_disk", "database"):
        Path(folder).mkdir()
    shutil.chown("database", "postgres")
    postgres = max(Path("/usr/lib/postgresql").glob("*/bin"))
    run(postgres / "initdb", "-D", "database", "--no-sync", "--auth=trust", "-E", "UTF8", user="postgres")
    run(
        postgres / "pg_ctl",
        "-D",
        "database",
        "-l",
        "database/log",
        "-o",
        "-F -k ''",
        "start",
        user="postgres",
    )
    os.environ["GANFORGE_STORAGE"] = "postgresql://postgres@127.0.0.1/postgres"

    run("mungekey", "--keyfile=munge.key")
    files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
    start("munge", "munged", "--foreground", "--force", f"--socket={home}/munge", *files)
    wait_for(Path("munge").exists, "munged")
    Path("slurm.conf").write_text(_SLURM_CONF.format(home=home))
    Path("gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")
    start("slurmctld", "slurmctld", "-D")
    nodes = {}
    for node in _NODES:
        Path(node, "disk").mkdir(parents=True)
        boot = f"mount --bind {node}/disk own_disk && slurmd -D -N {node}; exit"
        nodes[node] = start(node, *_APART, "sh", "-c", boot)
    wait_for(lambda: run("sinfo", "-h", "-p", "usual", "-o", "%T %D") == f"idle {len(_NODES)}", "the nodes")
    return nodes


class Stretch(NamedTuple):
    """Holds the counts of the first and the last pass that two ranks made together in one start of a job."""

    first: int
    last: int


class Batch:
    """Follows one command through all its submissions and restarts."""

    def __init__(self, script: str, flags: str, nodes: dict[str, subprocess.Popen]) -> None:
        self._words, self._nodes = ["--nodes=2", _SCRIPTS / script, *flags.split()], nodes
        self._ids: list[str] = []
        self._submit()

    def _submit(self) -> None:
        self._id = run("sbatch", "--parsable", "--output=%j.out", "--error=%j.err", *self._words)
        self._ids.append(self._id)

    def _show(self, field: str) -> str:
        return run("squeue", "-h", "--states=all", "-j", self._id, "-O", f"{field}:99")

    def _has_ended(self) -> bool:
        return self._show("State") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")

    def stretches(self, ranks: int = 2) -> list[Stretch]:
        counts: dict[str, list[int]] = {}
        for line in Path("passes").read_text().split("\n")[:-1]:
            begun, size, count = line.split()
            if begun.partition(".")[0] in self._ids and int(size) == ranks and int(count) > _COUNTING_PASSES:
                counts.setdefault(begun, []).append(int(count))
        return [Stretch(min(each), max(each)) for each in counts.values()]

    def train(self, place: int, passes: int = 10, ranks: int = 2) -> Stretch:
        """Wait until the start at this place has made so many passes."""

        def stretch() -> Stretch | None:
            if self._has_ended():
                sys.exit(f"The job ended too soon. See {Path(f'{self._id}.err').resolve()}.")
            return next(
                (each for each in self.stretches(ranks)[place:] if each.last > each.first + passes), None
            )

        return wait_for(stretch, "training")

    def preempt(self) -> None:
        run("sbatch", "-p", "urgent", "--exclusive", "-w", self._show("NodeList"), "--wrap", "sleep 20")

    def requeue(self) -> None:
        run("scontrol", "requeue", self._id)

    def reach_time_limit(self) -> None:
        run("scontrol", "update", f"JobId={self._id}", "EndTime=now+120")
        wait_for(self._has_ended, "the job to stop before its time limit")
        self._submit()

    def lose_first_node(self) -> None:
        self._nodes[self._show("BatchHost")].kill()

    def suffer(self) -> None:
        """Strike the job in each way, and check that only the loss of a node costs any work."""
        for place, mishap in enumerate(
            (self.preempt, self.requeue, self.reach_time_limit, self.lose_first_node)
        ):
            self.train(place)
            mishap()
            after, before = self.train(place + 1, passes=0), self.stretches()[place]
            redone = before.last + 1 - after.first
            print(f"  {mishap.__name__}: stopped at pass {before.last}, and did {redone} again", flush=True)
            # There are two passes to a step, and a save every 25 steps, which may not have been shared yet.
            if redone > (2 * 2 * 25 if mishap == self.lose_first_node else 0):
                sys.exit(f"That lost work. The logs are in {Path.cwd()}.")

    def results(self) -> list[dict[str, Any]]:
        """Wait for the end, and return what each node printed."""
        wait_for(self._has_ended, "the job to end")
        if self._show("State") != "COMPLETED":
            sys.exit(f"The job failed. See {Path(f'{self._id}.err').resolve()}.")
        text, decoder, found = Path(f"{self._id}.out").read_text(), json.JSONDecoder(), []
        while text := text.lstrip():
            value, end = decoder.raw_decode(text)
            found.append(value)
            text = text[end:]
        return found


def check_train(nodes: dict[str, subprocess.Popen]) -> bool:
    """The run must end with the weights of one that was left alone."""
    import torch

    def weights(batch: Batch) -> list[torch.Tensor]:
        saved = torch.load(Path(batch.results()[0]["run_dir"], "Model", "checkpoint.pth"))
        return [each for name in saved if name.endswith("_state_dict") for each in saved[name].values()]

    expected = weights(Batch("train.slurm", f"{_TRAIN} --exp_name alone", nodes))
    (batch := Batch("train.slurm", f"{_TRAIN} --exp_name struck", nodes)).suffer()
    return bool(expected) and all(torch.equal(*pair) for pair in zip(expected, weights(batch), strict=True))


def check_search(nodes: dict[str, subprocess.Popen]) -> bool:
    """No trial may fail, and both nodes must end with the same model on their own disks."""
    batch = Batch("search.slurm", _SEARCH, nodes)
    wait_for(lambda: list(Path().glob("127.*/disk/search/trials/*.pth")), "a trial")
    batch.preempt()
    batch.suffer()
    results = batch.results()
    print(f"  trials: {results[0]['trials']}")
    # The search may hand over a final, which earlier nodes hold too. Only the last two have this file.
    copies = [
        path.read_bytes() for path in Path().glob("127.*/disk/search/model/*/*/Model/checkpoint_best.pth")
    ]
    agree = len(set(copies)) == len({each["checkpoint"] for each in results}) == 1
    return len(results) == len(copies) == 2 and agree and not results[0]["trials"]["failed"]


def main() -> None:
    checks = {"train": check_train, "search": check_search}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=checks)
    only = parser.parse_args().only
    if os.getpid() != 1:
        os.execvp("unshare", [*_APART, "--net", *sys.orig_argv])

    os.environ.setdefault("GANFORGE", str(Path(sys.executable).with_name("ganforge")))
    os.chdir(home := Path(tempfile.mkdtemp(prefix="ganforge_slurm_")))
    home.chmod(0o755)
    np.save("images.npy", np.random.default_rng(0).integers(0, 256, (64, 8, 8, 3), dtype=np.uint8))
    Path("counting.py").write_text(_DISCRIMINATOR)
    Path("passes").touch()
    nodes = start_cluster(home)
    for name in [only] if only else checks:
        print(f"{name}.slurm, under {run('sinfo', '--version')}", flush=True)
        if not checks[name](nodes):
            sys.exit(f"  Its end is wrong. The logs are in {home}.")
        print("  Its end is right.", flush=True)
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    main()
