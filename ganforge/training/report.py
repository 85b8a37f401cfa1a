"""A finished run's `result.json`."""

import dataclasses

from torch import Tensor

from ganforge.compat.checkpoints import read_checkpoint
from ganforge.config.design import architecture
from ganforge.config.record import command_line, run_name
from ganforge.console import log
from ganforge.results import Result
from ganforge.training.checkpoint import earlier_recipe, load_averages
from ganforge.training.engine import Engine
from ganforge.training.journal import read_metrics, write_picture
from ganforge.training.run_folder import RunFolder
from ganforge.training.seeds import seeded
from ganforge.training.task import Task

# A leaderboard draws the curves of the one that its table is about.
_CURVES = ("fid", "bleu")


def samples(task: Task) -> dict[str, Tensor]:
    with seeded(task.world.device, task.spec.run.random_seed, "samples"):
        return task.samples()


def describe(task: Task, scores: dict[str, float]) -> str:
    label = task.protocol.label if task.protocol else str
    return "  ".join(f"{label(name)} {value:.4g}" for name, value in scores.items())


def report(engine: Engine, folder: RunFolder, train_seconds: float) -> None:
    """Score the best checkpoint on fresh noise: the minimum that chose it is biased low.

    All ranks call this. It leaves the best checkpoint's weights in the averaged networks.
    """
    task, world, spec = engine.task, engine.world, engine.spec
    source = folder.best if folder.best.is_file() else folder.latest
    best = world.on_main(lambda: dataclasses.replace(read_checkpoint(source), networks={}, optimizers={}))
    load_averages(task, best)
    task.begin_step((best.step or 0) - 1)
    with engine.clock.section("score"), seeded(world.device, spec.run.random_seed, "report"):
        scores = task.evaluate(fresh=True)
    if not world.is_main:
        return

    name, picture = next(iter(samples(task).items()))
    write_picture(picture, folder.picture(name, "best"))
    params, macs = task.measure(spec)
    Result(
        name=run_name(spec),
        protocol=task.protocol.to_dict() if task.protocol else {},
        scores=scores,
        **task.identity(),
        seed=spec.run.random_seed,
        architecture=architecture(spec),
        params=params,
        macs=macs,
        train_images=engine.images_seen,
        train_seconds=train_seconds,
        step=best.step,
        checkpoint=source.relative_to(folder.path).as_posix(),
        samples=folder.picture(name, "best").relative_to(folder.path).as_posix(),
        curve=[
            (line.step, line.values[key])
            for line in read_metrics(folder.metrics)
            for key in _CURVES
            if key in line.values
        ],
        # The best checkpoint may date from before a resume that changed the recipe.
        command=command_line(earlier_recipe(best, task) or spec),
        dataset=spec.data.data_path if spec.data.dataset == "folder" else spec.data.dataset,
    ).write(folder.result)
    if scores:
        log.info(f"Best checkpoint (step {best.step:,}), scored afresh: {describe(task, scores)}")
