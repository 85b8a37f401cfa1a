"""Tiny engines and runs, and ways to compare them."""

import contextlib
import functools
import json
import pickle
import zlib
from pathlib import Path

import torch
from filelock import FileLock

from ganforge.cli.parser import parse
from ganforge.tasks.registry import build_task
from ganforge.tasks.training_spec import training_spec
from ganforge.training.distributed import run_on_all_ranks
from ganforge.training.engine import Engine
from ganforge.world import World
from tests.support import TINY, shared_folder

TRANSFORMER = (
    "--gen_model ViT_custom_rp --dis_model ViT_custom_scale2_rp_noise --gf_dim 64 --df_dim 16 "
    "--g_depth 1,1,1 --d_depth 1 --patch_size 4"
)
# Without batch norm, so its gradients do not depend on how a batch is divided.
MLP_FILE = Path(__file__).with_name("mlp.py")
MLP = f"--gen_model {MLP_FILE} --dis_model {MLP_FILE}"


def words(images, flags=""):
    return [*TINY, "--device", "cpu", "--data_path", str(images), *flags.split()]


def settings_for(images, flags=""):
    return training_spec(parse("train", words(images, flags)).flags)


def engine_for(images, flags="", world=None):
    return Engine(build_task(settings_for(images, flags), world or World()))


def trained(images, flags="", world=None, steps=3):
    engine = engine_for(images, f"--max_iter {steps} {flags}", world)
    for _ in range(engine.task.total_steps):
        engine.advance()
    return engine


def weights(engine):
    return {
        name: {key: parameter.detach().clone() for key, parameter in network.named_parameters()}
        for name, network in engine.task.networks.items()
    }


def latest(run):
    return torch.load(Path(run, "Model", "checkpoint.pth"), weights_only=True)


def learned(checkpoint):
    """Every network and every optimiser moment in a checkpoint."""
    found = {key: value for key, value in checkpoint.items() if key.endswith("_state_dict")}
    return found | {key: value["state"] for key, value in checkpoint.items() if key.endswith("_optimizer")}


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def records(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def contents(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


def _gathered(work, images, world):
    # Plain bytes: a tensor would cross the pipe as shared memory, which ends with its process.
    return pickle.dumps(world.gather(work(images, world)))


def on_ranks(work, images, flags, tmp_path_factory):
    """What `work(images, team)` returns in each of the processes that `flags` start.

    Each `work` is done once, however many workers share the test run.
    """
    folder = shared_folder(tmp_path_factory) / f"ranks-{zlib.crc32(pickle.dumps((work, flags)))}"
    folder.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"), contextlib.chdir(folder):
        if not (answer := Path("answer")).exists():
            machine = settings_for(images, flags).machine
            answer.write_bytes(run_on_all_ranks(machine, functools.partial(_gathered, work, images)))
        return pickle.loads(answer.read_bytes())
