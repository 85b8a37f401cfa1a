"""Kills, suspends and damages real commands at random moments, and checks that no work is lost.

    python -m benchmarks.mishaps --trials 100

A trial gives one command up to three mishaps, running it again after each, and then lets it finish. It has
lost work if a run went on from before its furthest whole checkpoint, or if its end differs from that of the
same command left alone: in any bit of its weights, or under `--time_budget` by half of its training time.
"""

import argparse
import contextlib
import hashlib
import json
import multiprocessing
import os
import random
import re
import shutil
import signal
import statistics
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ganforge.cli.main import main as ganforge
from ganforge.data.sources import open_images

_SHARED = (
    "--img_size 8 --feature_extractor pixels --num_eval_imgs 64 --metrics fid --latent_dim 8 "
    "-gen_bs 8 -dis_bs 8 --device cpu --exp_name it --json"
)
_SMALL, _SPACE = "--gf_dim 4 --df_dim 4", "--space autogan --g_widths 4 8 --d_widths 4 8 --workers 1"
COMMANDS = {
    "train": f"train --gen_model dcgan {_SMALL} --resume auto --max_iter 90 --val_iter 30 --save_iter 10",
    "search": f"search {_SPACE} --n_trials 3 --pruner none --max_iter 6 --finalists 1 --final_seeds 1 "
    "--final_iter 12 --save_iter 3",
    "compare": f"compare dcgan conv_gen {_SMALL} --seeds 2 --max_iter 16 --save_iter 2",
    "timed train": f"train --gen_model dcgan {_SMALL} --resume auto --time_budget 8s",
    "timed search": f"search {_SPACE} --max_iter 4 --time_budget 16s",
    "timed compare": f"compare dcgan conv_gen {_SMALL} --seeds 1 --time_budget 16s",
}
_SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGUSR1")
MISHAPS = (*_SIGNALS, "suspend", "suspend", "damage", "damage", "damage", "start twice")
_RECORDS = ("result.json", "metrics.jsonl", "config.yaml", "best_model.json", "best_arch.json")
_PATIENCE = 600
# Its processes are forks of one that has imported PyTorch, so the mishaps fall in the work.
_SERVER: Any = multiprocessing.get_context("forkserver")


class Lost(Exception):
    """A trial lost work, or a command failed."""


class Ending(NamedTuple):
    """Holds what a finished command left: a digest of each run's last weights, and its training's seconds."""

    weights: list[str]
    training: float
    seconds: float


def _serve(words: list[str], folder: Path) -> None:
    os.setsid()
    os.chdir(folder)
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        Path(f"{os.getpid()}.out").open("w") as sys.stdout,
        Path(f"{os.getpid()}.err").open("w") as sys.stderr,
    ):
        status = ganforge(words)
    os._exit(status)


class Launch:
    """Runs the command once, in a process group of its own."""

    def __init__(self, words: list[str], folder: Path) -> None:
        self.process = _SERVER.Process(target=_serve, args=(words, folder))
        self.process.start()
        self.out, self.err = (folder / f"{self.process.pid}.{stream}" for stream in ("out", "err"))
        while self.process.is_alive() and not self.err.exists():
            time.sleep(0.01)

    def send(self, name: str) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, getattr(signal, name))

    def end(self) -> int:
        self.process.join(_PATIENCE)
        if self.process.is_alive():
            self.send("SIGKILL")
            raise Lost(f"It hung: {self.err.read_text()}")
        return int(self.process.exitcode)


def _load(path: Path) -> dict[str, Any] | None:
    """Read a checkpoint without ganforge's help, or return None if it is damaged."""
    with contextlib.suppress(Exception), zipfile.ZipFile(path) as archive:
        return None if archive.testzip() else torch.load(path, weights_only=True)
    return None


def _furthest(folder: Path) -> dict[Path, int]:
    """Return each run's furthest step that has a whole checkpoint."""
    steps: dict[Path, int] = {}
    for path in folder.glob("logs/**/Model/checkpoint*.pth"):
        if checkpoint := _load(path):
            steps[path.parents[1]] = max(steps.get(path.parents[1], 0), checkpoint["step"])
    return steps


def _starts(run: Path) -> list[int]:
    """Return the step from which each launch has trained a run, by its log."""
    text = "".join(path.read_text(errors="replace") for path in run.glob("Log/train.log"))
    return [
        int(step.replace(",", "")) for step in re.findall(r"Training (?:steps|from step) ([\d,]*\d)", text)
    ]


def _damage(folder: Path, dice: random.Random) -> str:
    checkpoints = sorted(folder.glob("logs/**/*.pth"))
    records = sorted(path for name in _RECORDS for path in folder.glob(f"logs/**/{name}"))
    if not (files := (checkpoints if dice.random() < 0.75 else records) or checkpoints):
        return "SIGKILL"  # There was nothing to damage yet.
    path, how = dice.choice(files), dice.choice(["delete", "truncate", "blank"])
    content = path.read_bytes()
    cut = dice.randrange(max(len(content) - 1, 1))
    if how == "delete":
        path.unlink()
    else:
        path.write_bytes(content[:cut] + bytes(len(content) - cut) * (how == "blank"))
    return f"{how}: {path.name}"


class Trial:
    """Runs one of `COMMANDS` in a folder, through mishaps, to its end."""

    def __init__(self, kind: str, images: Path, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.kind, self.folder = kind, folder
        self.words = [*COMMANDS[kind].split(), *_SHARED.split(), "--data_path", str(images)]
        self.story: list[str] = []

    def suffer(self, mishap: str | None, after: float = 0, dice: random.Random | None = None) -> Launch:
        """Launch the command, let the mishap strike it after so many seconds, and check what it then kept."""
        before = {run: (step, len(_starts(run))) for run, step in _furthest(self.folder).items()}
        if self.kind.endswith("train") and not before:
            # Every checkpoint is gone, so `--resume auto` would refuse. This is what it would advise.
            shutil.rmtree(self.folder / "logs", ignore_errors=True)
        launches = [first := self._launch(after, must_be_running=mishap not in (None, "damage"))]
        if mishap == "suspend":
            first.send("SIGSTOP")
            budget = re.search(r"--time_budget (\d+)s", COMMANDS[self.kind])
            first.process.join(int(budget[1]) + 1 if budget else 1)
            first.send("SIGCONT")
        elif mishap == "start twice":
            launches.append(Launch(self.words, self.folder))
        elif mishap:
            first.send(mishap if mishap in _SIGNALS else "SIGKILL")
        for launch in launches:
            status, said = launch.end(), launch.err.read_text()
            stopped = mishap in (*_SIGNALS, "damage") and status in (130, 143, -2, -9, -10, -15)
            if (
                status
                and not stopped
                and not (len(launches) > 1 and status == 2 and "Another process" in said)
            ):
                raise Lost(f"It ended with status {status}: {said}")
        self._check_kept(before)
        if mishap:
            self.story.append(_damage(self.folder, dice) if mishap == "damage" and dice else mishap)
        return first

    def _launch(self, seconds: float, must_be_running: bool) -> Launch:
        """Launch the command and wait. If it ended too soon, undo its work and wait half as long."""
        with tempfile.TemporaryDirectory() as earlier:
            shutil.copytree(self.folder, earlier, dirs_exist_ok=True)
            launch = Launch(self.words, self.folder)
            launch.process.join(seconds)
            if not must_be_running or launch.process.is_alive() or launch.process.exitcode:
                return launch
            shutil.rmtree(self.folder)
            shutil.copytree(earlier, self.folder)
        return self._launch(seconds / 2, must_be_running)

    def _check_kept(self, before: dict[Path, tuple[int, int]]) -> None:
        now = _furthest(self.folder)
        for run, (step, launches) in before.items():
            if now.get(run, -1) < step or min(_starts(run)[launches:], default=step) < step:
                raise Lost(f"{run} had a whole checkpoint of step {step}, and fell back from it.")
        if len({run.parent for run in now}) < len(now):
            raise Lost(f"A run began again beside its own whole checkpoints: {sorted(now)}")

    def finish(self) -> Ending:
        started = time.monotonic()
        summary = json.loads(self.suffer(None).out.read_text())
        seconds, weights, results = time.monotonic() - started, [], {}
        for path in self.folder.glob("logs/**/result.json"):
            results[path.parent] = result = json.loads(path.read_text())
            best, last = (_load(path.parent / "Model" / f"checkpoint{end}.pth") for end in ("_best", ""))
            if not (best and last and best["step"] == result["step"]):
                raise Lost(f"{path} is not the score of a whole checkpoint.")
            tensors = last["gen_state_dict"].values()
            weights.append(hashlib.sha256(b"".join(each.numpy().tobytes() for each in tensors)).hexdigest())
        times = [result["train_seconds"] for result in results.values()]
        if self.kind.endswith("search"):
            sound = {run: each for run, each in results.items() if not each.get("disqualified")} or results
            best_run = min(sound, key=lambda run: sound[run]["scores"]["fid"])
            if Path(summary["checkpoint"] or "").parent != (best_run / "Model").resolve():
                raise Lost(f"It handed over {summary['checkpoint']}, though {best_run} scored best.")
            times = [max(times)]
        return Ending(sorted(weights), min(times), seconds)


def run_trial(
    kind: str, seed: int, images: Path, folder: Path, alone: Ending, mishaps: Sequence[str] = ()
) -> tuple[list[str], Ending]:
    """Return a seed's mishaps and how the command ended. Raise `Lost` if that falls short of `alone`."""
    dice, trial = random.Random(f"{kind} {seed}"), Trial(kind, images, folder)
    mishaps = mishaps or dice.choices(MISHAPS, k=dice.randint(1, 3))
    try:
        for mishap in mishaps:
            trial.suffer(mishap, dice.uniform(0, 1.2 * alone.seconds / len(mishaps)), dice)
        ending = trial.finish()
        if kind.startswith("timed") and not alone.training / 2 <= ending.training <= 1.5 * alone.seconds:
            raise Lost(
                f"It trained for {ending.training:.1f} s, and for {alone.training:.1f} s when left alone."
            )
        if not kind.startswith("timed") and ending.weights != alone.weights:
            raise Lost("Its weights differ from those of the command that was left alone.")
    except Lost as error:
        raise Lost(f"{kind}, seed {seed}, of {mishaps} after {trial.story}: {error}") from None
    return trial.story, ending


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--kinds", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    flags = parser.parse_args()
    _SERVER.set_forkserver_preload(
        ["ganforge.search.command", "ganforge.search.compare.command", "torch._dynamo", "scipy.stats"]
    )
    home = Path(tempfile.mkdtemp(prefix="mishaps-"))
    np.save(images := home / "images.npy", open_images("demo").pixels[:200])
    # The first launch also starts the server, which would count in its time.
    Trial("train", images, home / "first").finish()
    alone = {kind: Trial(kind, images, home / kind).finish() for kind in flags.kinds}
    lost, shares, mishaps = 0, [], Counter[str]()
    for seed in range(flags.seed, flags.seed + flags.trials):
        kind = flags.kinds[seed % len(flags.kinds)]
        try:
            story, ending = run_trial(kind, seed, images, home / str(seed), alone[kind])
        except Lost as error:
            lost += 1
            print(f"LOST in {home / str(seed)}: {error}", flush=True)
            continue
        shutil.rmtree(home / str(seed))
        mishaps.update(each.partition(":")[0] for each in story)
        shares += [ending.training / alone[kind].training] * kind.startswith("timed")
        print(f"{seed:4} {kind}: {', '.join(story)}", flush=True)
    print(f"{lost} of {flags.trials} trials lost work. The others' mishaps: {dict(mishaps)}")
    if shares:
        print(f"Timed training kept: {statistics.median(shares):.0%} (median), {min(shares):.0%} (least).")
    if not lost:
        shutil.rmtree(home)
    sys.exit(bool(lost))


if __name__ == "__main__":
    main()
