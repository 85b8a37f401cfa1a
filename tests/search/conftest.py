import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from ganforge.search.jobs.database import silence_optuna
from ganforge.training.engine import Engine
from tests.support import require

# A starting design like those of `--config auto`.
START = {
    **{"gen_model": "conv_gen", "gf_dim": 8, "latent_dim": 8, "stage_upsampling": "shuffle"},
    **{"dis_model": "projected", "df_dim": 8, "pixel_dim": 4, "gen_batch_size": 8, "dis_batch_size": 8},
    **{"g_lr": 0.003, "d_lr": 0.001, "lr_policy": "linear", "lr_decay_start": 0.6, "ema_warmup": 0.1},
}
PASSWORD = "hunter-2-swordfish"


@pytest.fixture(autouse=True)
def _quiet_optuna():
    silence_optuna()


@pytest.fixture
def tiny_search(tiny_images):
    """The flags of a real search that takes a few seconds."""
    flags = (
        "--img_size 16 --g_widths 4 8 --d_widths 4 8 --latent_dim 8 -gen_bs 8 -dis_bs 8 --max_iter 3 "
        "--feature_extractor pixels --num_eval_imgs 16 --metrics fid --n_trials 3 --finalists 1 "
        "--final_seeds 1 --rungs 2 --val_iter 1000 --exp_name s --json"
    )
    return ["search", "--data_path", str(tiny_images), *flags.split()]


@pytest.fixture
def clock(monkeypatch):
    """A step takes `clock.step` seconds. At `clock.stop_at` the command is interrupted."""
    state = SimpleNamespace(now=time.time(), step=1.0, stop_at=None)
    monkeypatch.setattr("ganforge.clock.now", lambda: state.now)
    advance = Engine.advance

    def timed_step(engine):
        if state.stop_at and state.now > state.stop_at:
            state.stop_at = None
            raise KeyboardInterrupt
        state.now += state.step
        engine.clock.seconds["train/waiting"] += state.step
        advance(engine)

    monkeypatch.setattr(Engine, "advance", timed_step)
    monkeypatch.setattr("ganforge.search.front.latency_ms", lambda generator: 1e-3)
    # Counting the work takes steps too, which at this size would be most of them.
    monkeypatch.setattr("ganforge.search.jobs.runner.step_work", lambda task: 1.0)
    monkeypatch.setattr("ganforge.search.by_time.planning.step_work", lambda task: 1.0)
    return state


@pytest.fixture
def timed(tiny_images):
    flags = "--img_size 8 --feature_extractor pixels --num_eval_imgs 16 --exp_name s --workers 1 --json"
    return ["search", "--data_path", tiny_images, *flags.split()]


@pytest.fixture(scope="session")
def postgres():
    """The URL of a PostgreSQL server of the tests' own, on loopback."""
    programs = [path.parent for path in Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    require(programs, "PostgreSQL (Debian's postgresql package) is not installed")
    # PostgreSQL refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *words):
            subprocess.run([programs[-1] / program, "-D", "data", *words], cwd=folder, user=user, check=True)

        run(
            "initdb",
            "--no-sync",
            "-U",
            "gan",
            "--auth",
            "scram-sha-256",
            "--pwfile",
            "password",
            "-E",
            "UTF8",
        )
        run("pg_ctl", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k {folder} -F", "start")
        try:
            yield f"postgresql://gan:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
