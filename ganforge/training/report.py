"""A finished run's `result.json`."""

from pathlib import Path
from typing import Any

from torch import Tensor

from ganforge.compat.checkpoints import read_checkpoint
from ganforge.config.record import architecture, command_line, run_name
from ganforge.console import log
from ganforge.metrics.isolation import on_leader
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
    with seeded(task.team.device, task.settings.random_seed, "samples"):
        return task.samples()


def describe(task: Task, scores: dict[str, float]) -> str:
    label = task.protocol.label if task.protocol else str
    return "  ".join(f"{label(name)} {value:.4g}" for name, value in scores.items())


def report(engine: Engine, folder: RunFolder, train_seconds: float) -> None:
    """Score the best checkpoint on fresh noise: the minimum that chose it is biased low.

    All ranks call this. It leaves the best checkpoint's weights in the averaged networks.
    """
    task, team, settings = engine.task, engine.team, engine.settings
    source = folder.best if folder.best.is_file() else folder.latest
    best = on_leader(team, lambda: _averages_in(source))
    load_averages(task, best)
    task.begin_step(best["step"] - 1)
    with engine.clock.section("score"), seeded(team.device, settings.random_seed, "report"):
        scores = task.evaluate(fresh=True)
    if not team.is_leader:
        return

    name, picture = next(iter(samples(task).items()))
    write_picture(picture, folder.picture(name, "best"))
    params, macs = task.measure(settings)
    Result(
        name=run_name(settings),
        protocol=task.protocol.to_dict() if task.protocol else {},
        scores=scores,
        design=task.design,
        seed=settings.random_seed,
        architecture=architecture(settings),
        params=params,
        macs=macs,
        train_images=engine.images_seen,
        train_seconds=train_seconds,
        step=best["step"],
        checkpoint=source.relative_to(folder.path).as_posix(),
        samples=folder.picture(name, "best").relative_to(folder.path).as_posix(),
        curve=[(r["step"], r[key]) for r in read_metrics(folder.metrics) for key in _CURVES if key in r],
        # The best checkpoint may date from before a resume that changed the recipe.
        command=command_line(earlier_recipe(best, source, settings) or settings),
        dataset=settings.data_path if settings.dataset == "folder" else settings.dataset,
    ).write(folder.result)
    if scores:
        log.info(f"Best checkpoint (step {best['step']:,}), scored afresh: {describe(task, scores)}")


def _averages_in(checkpoint: Path) -> dict[str, Any]:
    content = read_checkpoint(checkpoint)
    return {
        key: value
        for key, value in content.items()
        if key.startswith("avg_") or key in ("step", "settings", "working_dir")
    }
