"""Searches in real processes, which share a study and get killed."""

import contextlib
import dataclasses
import json
import math
import os
import signal
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import optuna
import psycopg
import pytest
import torch

from ganforge.cli.parser import parse
from ganforge.config.groups.training import MachineSettings
from ganforge.config.spec import Spec
from ganforge.console import Bar
from ganforge.errors import UserError
from ganforge.search.command import prepare
from ganforge.search.jobs.database import open_study
from ganforge.search.jobs.job import Budget
from ganforge.search.jobs.job import Job as Work
from ganforge.search.jobs.monitor import Monitor
from ganforge.search.jobs.runner import Runner
from ganforge.search.jobs.runs import run_in, save_at
from ganforge.search.jobs.scheduler import Scheduler
from ganforge.search.jobs.team import Team
from ganforge.search.tournament import Tournament
from ganforge.storage.study import JobRecord
from tests.forks import Job
from tests.search.conftest import PASSWORD
from tests.support import ROOT

# A discriminator that logs its passes. A file doom-STAGE-N-WHO makes it kill -9 after N of them.
MORTAL = """
    import os, pathlib, signal
    from models_search import conv_dis

    class Discriminator(conv_dis.Discriminator):
        def __init__(self, args):
            super().__init__(args)
            self.stage = "trial" if args.exp_name == "s" else "final"

        def forward(self, images):
            with open("passes", "a") as log:
                log.write(self.stage + "\\n")
            for doom in pathlib.Path().glob(f"doom-{self.stage}-*"):
                _, _, after, who = doom.name.split("-")
                if pathlib.Path("passes").read_text().count(self.stage) > int(after):
                    try:
                        doom.unlink()
                    except FileNotFoundError:
                        break
                    os.kill(0 if who == "all" else os.getpid(), signal.SIGKILL)
            return super().forward(images)
"""


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=400)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == status, err
    return out, err


def load_trials(storage="sqlite:///logs/s/study.db"):
    return optuna.load_study(study_name="s", storage=storage).trials


@pytest.fixture
def mortal_search(tiny_search, tmp_path):
    Path("mortal.py").write_text(textwrap.dedent(MORTAL))
    return [*tiny_search, "--dis_model", tmp_path / "mortal.py", "--df_dim", 4, "--pruner", "none"]


def test_after_kill_9_in_a_trial_and_in_a_final_the_same_command_finishes(cli, mortal_search):
    # A run is three steps of two passes each, so these fall inside the second trial and the first final.
    Path("doom-trial-8-all").touch()
    Path("doom-final-4-all").touch()
    search = [*mortal_search, "--save_iter", 1]
    finish(Job(*search), status=-signal.SIGKILL)
    first, orphan = load_trials()
    assert (first.state.name, orphan.state.name) == ("COMPLETE", "RUNNING")
    finish(Job(*search), status=-signal.SIGKILL)

    assert json.loads(cli(*search).out)["trials"] == {"complete": 3, "pruned": 0, "failed": 0, "running": 0}
    assert (load_trials()[0], load_trials()[1].params) == (first, orphan.params)
    # Only the orphan's three passes and the final's one unsaved pass were done twice.
    # Counting a final's FLOPs takes one more step. The starting design has a final unless it is the finalist.
    finals = 1 + len(list(Path("logs/s/finals").glob("default_*")))
    assert Counter(Path("passes").read_text().split()) == {"trial": 3 * 6 + 3, "final": finals * (6 + 2) + 1}


def test_a_timed_search_uses_every_device_and_outlives_a_killed_worker_rank_and_launch(cli, mortal_search):
    # The first passes time a step, before there are workers.
    Path("doom-trial-20-self").touch()
    Path("doom-final-1-all").touch()
    search = [*mortal_search, "--time_budget", "1h", "--save_iter", 2]
    _, err = finish(Job(*search, "--nproc", 2, forks=True), status=-signal.SIGKILL)
    assert "another takes its place" in err
    Path("doom-final-50-self").touch()
    Path("doom-final-80-all").touch()
    _, err = finish(Job(*search, "--nproc", 2, "--workers", 1, forks=True), status=-signal.SIGKILL)
    assert err.count("lost a rank") == 1
    steps = (model := model_of("logs/s"))["step"]
    assert (len(model["rank_states"]), model["train_images"], model["from_scratch"]) == (2, 8 * steps, True)

    # With no time left, one process ends the model where it stands. Two ranks make four passes a step.
    summary = json.loads(cli(*search, "--workers", 1, "--time_budget", "1s").out)
    assert summary["trials"] == {"complete": 3, "pruned": 0, "failed": 0, "running": 0}
    assert len({trial.user_attrs["key"] for trial in load_trials()}) == 3
    assert 8 <= steps <= torch.load(summary["checkpoint"])["step"] <= steps + 3


def test_long_finals_train_in_a_pair_of_workers_with_the_same_scores(cli, tiny_search, monkeypatch):
    monkeypatch.setattr("ganforge.search.by_count.session._STEPS_WORTH_A_PROCESS", 3)
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    here, run = set(), Runner._train_run
    monkeypatch.setattr(
        Runner, "_train_run", lambda *given: (here.add(given[1].folder.parts[1]), run(*given))
    )

    def scores(name, *flags):
        cli(*tiny_search, "--exp_name", name, *flags)
        (table,) = json.loads(cli("leaderboard", f"logs/{name}", "--json").out)
        return {row["name"]: row["fid"] for row in table["rows"]}

    held, stand_by = [], Runner.stand_by
    monkeypatch.setattr(Runner, "stand_by", lambda self: (stand_by(self), held.append(len(self._inputs))))
    assert scores("paired") == scores("in_turn", "--workers", 1)
    # Only the parent of the pair stood by, and it kept no images or extractors.
    assert held == [0]
    scores("short", "--final_iter", 2)
    assert here == {"in_turn", "short"}


def test_the_bar_follows_a_final_that_a_worker_is_training(tiny_search):
    flags = parse("search", [str(word) for word in tiny_search[1:]]).flags | {"final_iter": 1000}
    (session := prepare(flags)).open()
    session.scheduler.run(session.tournament().before("finalists"))
    monitor = Monitor(bar := Bar("search", 1, 0, None), session.ledger.history(), session.work_left, str)
    session.ledger.write("a worker's", JobRecord("finals", step=200))
    monitor(session.ledger.history())
    assert (bar.done, bar.total) == (200, 3000)


def test_hosts_with_their_own_disks_share_one_study_and_run_each_final_once(postgres, mortal_search, cli):
    search = [*mortal_search, "--n_trials", 6, "--final_seeds", 2]
    hosts = [Path("a"), Path("b")]
    for host in hosts:
        host.mkdir()
    Path("a/doom-trial-2-all").touch()
    finish(Job(*search, "--storage", postgres, cwd="a"), status=-signal.SIGKILL)

    # The second host goes through the Slurm script, with an srun that runs its command here.
    Path("srun").write_text('#!/bin/sh\nexec "$@"\n')
    Path("srun").chmod(0o755)
    slurm = {"PATH": f"{Path.cwd()}:{os.environ['PATH']}", "GANFORGE_STORAGE": postgres}
    slurm["GANFORGE"] = str(Path(sys.executable).with_name("ganforge"))
    script = ["bash", ROOT / "scripts/search.slurm", *map(str, search[1:])]
    second = subprocess.Popen(
        script,
        cwd="b",
        env=os.environ | slurm,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    outputs = [finish(process) for process in (Job(*search, "--storage", postgres, cwd="a"), second)]

    for out, _ in outputs:
        assert json.loads(out)["trials"] == {"complete": 6, "pruned": 0, "failed": 0, "running": 0}
    assert len({(host / "logs/s/best_arch.json").read_text() for host in hosts}) == 1
    boards = [json.loads(cli("leaderboard", host, "--json").out)[0]["rows"] for host in hosts]
    assert [(row["fid"], row["seeds"]) for row in boards[0]] == [(row["fid"], 2) for row in boards[1]]
    # Each final was trained once, and both hosts have it.
    ours, theirs = ({p.relative_to(h): p.read_bytes() for p in h.rglob("checkpoint_best.pth")} for h in hosts)
    assert ours == theirs and len(ours) == 2 * len(boards[0])
    written = [path.read_bytes() for host in hosts for path in host.rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in content for content in [*written, repr(outputs).encode()])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda url: url.replace("gan:", "nobody:"), "authentication failed"),
        (lambda url: url.replace("postgresql://", "mysql://"), "supports postgresql"),
        (lambda url: url.replace("://", " "), "not a URL"),
        (lambda url: url.replace("gan:", "gan:a@"), "%40"),
    ],
)
def test_a_bad_storage_url_is_explained_without_its_password(postgres, tiny_search, cli, spoil, message):
    err = cli(*tiny_search, "--storage", spoil(postgres), status=2).err
    assert message in err
    assert PASSWORD not in err


def model_of(folder):
    """Return the latest checkpoint of a timed search's model."""
    (saved,) = Path(folder, "model").rglob("checkpoint.pth")
    return torch.load(saved)


def test_the_nodes_of_one_srun_share_a_timed_search_and_train_its_model_together(postgres, tiny_search):
    search = [*tiny_search, "--exp_name", "timed", "--storage", postgres, "--workers", 1, "--time_budget"]
    slurm = {"SLURM_JOB_ID": str(os.getpid()), "SLURM_STEP_ID": "0", "SLURM_STEP_NODELIST": "127.0.0.1"}
    slurm |= {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2", "GLOO_SOCKET_IFNAME": "lo"}
    for host in "01":
        Path(host).mkdir()
    jobs = [Job(*search, "15s", cwd=host, env=slurm | {"SLURM_PROCID": host}) for host in "01"]
    outputs = [json.loads(finish(job)[0]) for job in jobs]
    assert outputs[0]["trials"] == outputs[1]["trials"] and outputs[0]["trials"]["complete"] >= 1
    assert Path("0/logs/timed/best_arch.json").read_text() == Path("1/logs/timed/best_arch.json").read_text()
    first, second = (Path(output["checkpoint"]) for output in outputs)
    assert first != second and first.read_bytes() == second.read_bytes()
    model = model_of("1/logs/timed")
    assert len(model["rank_states"]) == 2
    assert model["train_images"] == 8 * model["step"]


def test_a_job_goes_on_from_the_checkpoints_of_a_host_that_is_gone(postgres, tiny_search, monkeypatch):
    monkeypatch.setattr("ganforge.search.jobs.shared_files._PART_BYTES", 10_000)
    monkeypatch.setattr("ganforge.search.jobs.scheduler._SECONDS_BETWEEN_REPORTS", 0)
    monkeypatch.setattr("ganforge.search.jobs.scheduler._PUBLISHING_SHARE", math.inf)
    session = prepare(parse("search", tiny_search[1:]).flags)
    spec, runner, steps = session.plan.trial_spec(session.cheapest), session.runner, {}

    def jobs(folder):
        """A trial, a run that continues it, and work that reads the run."""
        run = spec.replace(max_iter=6, save_iter=1, exp_name="run", log_dir=str(folder / "run"))
        yield Work("first", spec, Budget([2]), save_to=folder / "first.pth")
        yield Work("run", run, parent=folder / "first.pth")
        yield Work("read", spec, parent=folder / "run", work=read)

    def read(runner, job, attempt):
        attempt.record.result = {"step": save_at(job.parent).step}

    def work_on(host, dies_after=None):
        def do(job, attempt):
            def on_step(step):
                steps.setdefault(host, set()).add(step)
                attempt.on_step(step)
                if step == dies_after:
                    ledger.files.publish = lambda place: None  # It has no time for a last word.
                    raise KeyboardInterrupt

            runner(job, dataclasses.replace(attempt, on_step=on_step))

        ledger, locks = open_study(postgres, Path(host), "relay")
        stages = {"all": lambda history, standings: jobs(Path(host))}
        scheduler = Scheduler(ledger, locks, do)
        with contextlib.suppress(KeyboardInterrupt):
            scheduler.run(Tournament(stages), watch=lambda history: leave(host, history))
        locks.release_all()
        return scheduler

    def leave(host, history):
        if history.ended({"a": "first", "c": "run"}.get(host)):
            raise KeyboardInterrupt

    for host, dies_after in [("a", None), ("b", 4), ("c", None), ("d", None)]:
        scheduler = work_on(host, dies_after)
    assert [record.reason for record in scheduler.history().records.values()] == [None] * 3
    assert steps == {"a": {1, 2}, "b": {3, 4}, "c": {5, 6}}
    assert scheduler.history().records["read"].result == {"step": 6}

    # A host that comes back with an older copy catches up, and no other's name can lead out of its folder.
    files = work_on("b").ledger.files
    files.fetch(Path("b/run"))
    assert run_in(Path("b/run")).finished().train_steps == 6
    with psycopg.connect(postgres) as database:
        database.execute("UPDATE ganforge_files SET name = '../out.pth' WHERE place = 'first.pth'")
    Path("b/first.pth").unlink()
    with pytest.raises(UserError, match="a file outside"):
        files.fetch(Path("b/first.pth"))
    files.keep_only([Path("b/run")])
    files.fetch(Path("b/first.pth"))
    assert not Path("out.pth").exists() and not Path("b/first.pth").exists()


@pytest.mark.parametrize(
    ("devices", "nodes", "batches", "ranks"),
    [(8, 1, (32, 16), 8), (8, 1, (8, 8), 4), (8, 1, (12, 18), 6), (2, 4, (16, 16), 8), (4, 3, (16, 16), 0)],
)
def test_the_ranks_divide_both_batches_and_get_two_images_each(devices, nodes, batches, ranks):
    assert Team(devices, nodes).ranks(Spec(gen_batch_size=batches[0], dis_batch_size=batches[1])) == ranks


def test_each_gpu_gets_a_worker_unless_one_is_named_or_a_script_has_not_asked(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 8)
    monkeypatch.setattr("ganforge.training.devices._missing_kernels", lambda index: None)
    runners = [Runner(MachineSettings(), slot, may_spawn=True) for slot in range(9)]
    assert [(each.workers, each.world.device.index) for each in runners] == [(8, n % 8) for n in range(9)]
    assert Runner(MachineSettings()).workers == Runner(MachineSettings(gpu=3), may_spawn=True).workers == 1
    assert Runner(MachineSettings(gpu=4, nproc=2), slot=1).world.device.index == 5
    with pytest.raises(UserError, match="GPU 8 is needed"):
        Runner(MachineSettings(nproc=9))
