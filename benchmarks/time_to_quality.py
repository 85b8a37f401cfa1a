"""Trains `--config auto` and its rivals for equal time, and scores them under three judges.

    python -m benchmarks.time_to_quality time horses=PATH     # on an idle machine
    python -m benchmarks.time_to_quality train horses=PATH    # on any machine; it skips what is done
    python -m benchmarks.time_to_quality_report

`time` measures each contender's step. `train` then makes as many steps as fit in each budget, so its scores
do not depend on what else the machine is doing. Start-up and scoring are in nobody's time.

A run's time is its steps times the step's. To move to another machine, delete the `StepTime` lines and time
again: the scores stay true. When a contender changes, delete its scores too.

`first auto` is the design that `--config auto` chose for five minutes at commit 090c7ba. Today's code trains
it alike but sooner, so its step is timed as `auto` in a checkout of that commit, and the line is copied here.
The two `auto`s were timed in turn on a Zen 5, which has bf16, as the medians of three timings, since one can
be off by a quarter. The stored lines are a slower processor's, so `auto`'s is `first auto`'s times the ratio.

A published recipe is reported at the best of its three widths under DINOv2, at the longest time that all
three ran. It keeps its constant rates, and gets the flags in `PUBLISHED` because the runs are so short. The
stored results are for 1,067 horses and 1,334 zebras, CIFAR-10's test set and the demo set.
"""

import argparse
import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np
import torch

from ganforge.cli.parser import parse
from ganforge.config.spec import Spec
from ganforge.data.batches import Batches
from ganforge.data.sources import open_dataset
from ganforge.generator import GeneratorInterface
from ganforge.metrics.generated import draw_from
from ganforge.metrics.memorization import check_memorization
from ganforge.tasks.registry import build_task
from ganforge.tasks.training_spec import training_spec
from ganforge.training.engine import Engine
from ganforge.training.journal import write_picture
from ganforge.training.report import samples
from ganforge.training.task import Task
from ganforge.world import World

RECORDS = Path(__file__).with_suffix(".jsonl")
SIZES = {"horses": 64, "zebras": 64, "zebras48": 48, "cifar10": 32, "demo": 32}
JUDGES = {"dinov2@56": "fid", "resnet18@64": "resnet18@64/fid", "pixels": "pixels/fid"}
_THREADS, _CHECKED_IMAGES = 2, 1000
_SCORING = "--feature_extractor dinov2 --extractor_size 56 --judges resnet18@64,pixels --num_eval_imgs 1000"
# The published batches, averages and pace of ADA are for runs a thousand times as long, and would spoil
# these. R3GAN's schedules would not leave their first values, which are those of `--gen_model r3gan`.
_SHORT_RUN = "-gen_bs 16 -dis_bs 16 --ema_warmup 0.05 --latent_dim 64 --flip"
PUBLISHED = {
    "fastgan": ("--config fastgan --ema_warmup 0.05 --latent_dim 64", (4, 8, 16)),
    "stylegan2-ada": (f"--config stylegan2-ada --taper_from 8 --ada_kimg 100 {_SHORT_RUN}", (32, 64, 128)),
    "r3gan": (f"--gen_model r3gan --taper_from 8 {_SHORT_RUN}", (32, 64, 128)),
}
FIRST_AUTO = "first auto"
_FIRST_DEEP = "--gf_dim 24 --latent_dim 128 --backbone_layers 0 1 2 3 --backbone_blocks 2 --g_lr 0.005"
_FIRST_DESIGNS = {
    **dict.fromkeys(("horses", "zebras"), f"{_FIRST_DEEP} --df_dim 96 -gen_bs 8 -dis_bs 8"),
    "zebras48": f"{_FIRST_DEEP} -gen_bs 8 -dis_bs 8",
    "cifar10": f"{_FIRST_DEEP} -gen_bs 16 -dis_bs 16",
    "demo": "--gf_dim 16 --stage_upsampling transposed,transposed,shuffle --optimizer adam --g_lr 0.003 "
    "--d_lr 0.002 --backbone_layers 0 1 2 --backbone_blocks 1 -gen_bs 16 -dis_bs 16",
}
CONTENDERS = {
    "auto": "--config auto",
    FIRST_AUTO: (
        "--config auto --stage_growth 2 --stage_norm batch --precision fp32 --pixel_dim 16 --diff_aug None "
        "--lr_decay_start 0.6 --last_activation tanh"
    ),
    "released": (
        "--gen_model shared_gan --arch 1 0 1 1 1 0 0 1 1 1 0 1 0 3 --gf_dim 16 --dis_model conv_dis "
        "--df_dim 32 --latent_dim 64 --d_spectral_norm True --init_type false -gen_bs 32 -dis_bs 32 "
        "--share_fakes --g_lr 0.005 --d_lr 0.005 --beta2 0.99 --lr_decay --lr_decay_start 0.6 "
        "--ema_warmup 0.05"
    ),
    **{
        f"{name} {width}": f"{flags} --gf_dim {width} --df_dim {width}"
        for name, (flags, widths) in PUBLISHED.items()
        for width in widths
    },
}


class StepTime(msgspec.Struct, tag=True):
    data: str
    contender: str
    # The budget that `auto` chose its design for. The others have one design, and store 0.
    seconds: int
    step_seconds: float


class Score(msgspec.Struct, tag=True):
    data: str
    contender: str
    # The budget that was asked for.
    seconds: int
    seed: int
    steps: int
    scores: dict[str, float]
    # The share of samples that `eval --memorization` counts as copies, and the share of real images.
    copies: tuple[float, float] | None = None


def read_records() -> list[StepTime | Score]:
    lines = RECORDS.read_bytes() if RECORDS.exists() else b""
    return msgspec.json.Decoder(StepTime | Score).decode_lines(lines)


def _append(record: StepTime | Score) -> None:
    print(record, flush=True)
    with RECORDS.open("ab") as file:
        file.write(msgspec.json.encode(record) + b"\n")


def _spec(data: str, path: str, contender: str, seconds: int, more: str) -> Spec:
    source = "--dataset demo" if data == "demo" else f"--dataset folder --data_path {shlex.quote(path)}"
    more += f" {_FIRST_DESIGNS[data]}" * (contender == FIRST_AUTO)
    words = f"{CONTENDERS[contender]} {source} --img_size {SIZES[data]} --time_budget {seconds} {more}"
    flags = parse("train", shlex.split(f"{words} --device cpu")).flags
    # `auto` chooses by the number of threads, and must choose the design that was timed.
    with mock.patch("torch.get_num_threads", return_value=_THREADS):
        return training_spec(flags).replace(time_budget=None)


def _design_budget(contender: str, seconds: int) -> int:
    return seconds if contender == "auto" else 0


def time_step(spec: Spec, seconds: int) -> float:
    """Return a step's mean time in a run of so many seconds. It is quicker once real features are kept."""
    torch.set_num_threads(_THREADS)
    engine = Engine(task := build_task(spec, World()))
    first = _mean_seconds(engine)
    filling = task.batches_per_epoch * (1 + spec.data.flip)
    if spec.networks.dis_model != "projected" or filling * first >= seconds:
        return first
    with mock.patch.object(Batches, "indices", return_value=np.arange(spec.steps.dis_batch_size)):
        later = _mean_seconds(engine)
    return seconds / (filling + (seconds - filling * first) / later)


def _mean_seconds(engine: Engine) -> float:
    """Time steps over whole cycles of lazy penalties, and at least four seconds."""
    for _ in range(4):
        engine.advance()
    started, steps = time.perf_counter(), 0
    while steps % 16 or time.perf_counter() - started < 4:
        engine.advance()
        steps += 1
    return (time.perf_counter() - started) / steps


def train(spec: Spec, steps: dict[int, int], pictures: Path) -> Iterator[tuple[int, dict[str, float], Task]]:
    """Train to the last of `steps`, which gives each budget's. Yield each budget, its scores and the task."""
    engine = Engine(build_task(spec.replace(max_iter=max(steps.values())), World()))
    budgets = {step: seconds for seconds, step in steps.items()}
    for event in engine.run(score_at=budgets):
        if event.scores:
            write_picture(samples(engine.task)["samples"], Path(f"{pictures}-{budgets[event.step]}s.png"))
            scores = {judge: round(event.scores[key], 2) for judge, key in JUDGES.items()}
            yield budgets[event.step], scores, engine.task


def _copies(task: Task) -> tuple[float, float]:
    generator = GeneratorInterface(task.averaged["gen"], task.spec.networks.latent_dim)
    images = open_dataset(task.spec.data)
    found, _ = check_memorization(draw_from(generator, 0), _CHECKED_IMAGES, images, None, generator.device)
    return found.copy_rate, found.held_out_rate


def _time_missing(data: str, path: str, contender: str, budgets: list[int]) -> None:
    for seconds in budgets:
        key = (data, contender, _design_budget(contender, seconds))
        if key not in _step_times() and contender != FIRST_AUTO:
            spec = _spec(data, path, contender, seconds, "--metrics none --max_iter 1000")
            _append(StepTime(*key, round(time_step(spec, seconds), 4)))


def _step_times() -> dict[tuple[str, str, int], float]:
    timed = [record for record in read_records() if isinstance(record, StepTime)]
    return {(each.data, each.contender, each.seconds): each.step_seconds for each in timed}


def step_seconds(data: str, contender: str, seconds: int) -> float:
    """Return the stored time of a contender's step, in a run with that budget."""
    if (found := _step_times().get((data, contender, _design_budget(contender, seconds)))) is None:
        raise SystemExit(f"{contender} has not been timed on {data} for {seconds} s. Run `time` first.")
    return found


def _train_missing(data: str, path: str, contender: str, seed: int, flags: argparse.Namespace) -> None:
    scored = [record for record in read_records() if isinstance(record, Score)]
    done = [
        each.steps for each in scored if (each.data, each.contender, each.seed) == (data, contender, seed)
    ]
    fitting = {seconds: round(seconds / step_seconds(data, contender, seconds)) for seconds in flags.seconds}
    steps = {seconds: count for seconds, count in fitting.items() if count not in done}
    # Rates that decay depend on the run's length, so each budget is a run of its own.
    decaying = contender in ("auto", FIRST_AUTO, "released")
    for run in [{seconds: count} for seconds, count in steps.items()] if decaying else filter(None, [steps]):
        spec = _spec(data, path, contender, max(run), f"{_SCORING} --seed {seed}")
        for seconds, scores, task in train(spec, run, flags.pictures / f"{data}-{contender}-{seed}"):
            _append(Score(data, contender, seconds, seed, run[seconds], scores, _copies(task)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("time", "train"))
    parser.add_argument(
        "sets", nargs="+", metavar="NAME=PATH", help=f"of {', '.join(SIZES)}; demo has no path"
    )
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--seconds", nargs="+", type=int, default=[60, 100, 300])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--pictures", type=Path, default=Path("logs/time_to_quality"))
    flags = parser.parse_args()
    flags.pictures.mkdir(parents=True, exist_ok=True)
    for data, _, path in (word.partition("=") for word in flags.sets):
        for contender in flags.contenders:
            if flags.action == "time":
                _time_missing(data, path, contender, flags.seconds)
                continue
            for seed in flags.seeds:
                _train_missing(data, path, contender, seed, flags)


if __name__ == "__main__":
    main()
