"""A finished run's `result.json`."""

import dataclasses
from collections.abc import Mapping

from torch import Tensor

from ganforge.config.option import without
from ganforge.config.record import command_line, run_name
from ganforge.config.spec import NETWORK_SETTINGS
from ganforge.console import log
from ganforge.loading import read_checkpoint
from ganforge.metrics.feature_leakage import leakage_note
from ganforge.metrics.flaws import Flaws
from ganforge.metrics.judges import judgements, judges_of
from ganforge.seeds import seeded
from ganforge.storage.design import architecture, design_values
from ganforge.storage.metrics_log import read_metrics
from ganforge.storage.results import Result
from ganforge.storage.run_folder import RunFolder
from ganforge.training.checkpoint import earlier_recipe, load_averages
from ganforge.training.engine import Engine
from ganforge.training.flops import training_operations
from ganforge.training.journal import write_picture
from ganforge.training.task import Task


def samples(task: Task) -> dict[str, Tensor]:
    with seeded(task.world.device, task.spec.run.random_seed, "samples"):
        return task.samples()


def describe(task: Task, scores: Mapping[str, float]) -> str:
    """Spell scores out for a log line. Those that flatter the model get a star, and a note at the end."""
    own, judges = judgements(task.protocol, scores, task.spec)
    texts, notes = [], set()
    for protocol, found in [
        (task.protocol, own),
        *((p, judges[p.network]) for p in judges_of(task.protocol)),
    ]:
        for name, value in found.scores.items():
            text = f"{value:.4g}{'*' if found.flattered_by else ''}"
            texts.append(protocol.counted(name, text) if protocol else f"{name} {text}")
        notes |= {f"(* {leakage_note(found.flattered_by)})"} if found.flattered_by else set()
    # A judge that is the primary extractor is shown once.
    return "  ".join([*dict.fromkeys(texts), *notes])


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
    # A task that checks for flaws gives its findings beside the scores.
    flaws = Flaws(**{name: bool(scores.pop(name, False)) for name in vars(Flaws())})
    if not world.is_main:
        return

    name, picture = next(iter(samples(task).items()))
    write_picture(picture, folder.picture(name, "best"))
    params, macs = task.measure(task.inputs.sized(spec))
    own, judges = judgements(task.protocol, scores, spec, read_metrics(folder.metrics))
    result = Result(
        name=run_name(spec),
        **vars(own),
        judges=judges,
        **task.identity(),
        **vars(flaws),
        seed=spec.run.random_seed,
        architecture=architecture(spec),
        recipe=without(design_values(spec), *NETWORK_SETTINGS, "task", "img_size", "channels"),
        train_steps=engine.step,
        train_flops=training_operations(task, engine.step),
        params=params,
        macs=macs,
        train_images=engine.images_seen,
        train_seconds=train_seconds,
        step=best.step,
        checkpoint=source.relative_to(folder.path).as_posix(),
        samples=folder.picture(name, "best").relative_to(folder.path).as_posix(),
        # The best checkpoint may date from before a resume that changed the recipe.
        command=command_line(earlier_recipe(best, task) or spec),
        dataset=spec.data.data_path if spec.data.dataset == "folder" else spec.data.dataset,
    )
    result.write(folder.result)
    if scores:
        log.info(f"Best checkpoint (step {best.step:,}), scored afresh: {describe(task, scores)}")
    if result.disqualified:
        log.warning(f"This model {result.disqualified}, so it ranks after all others whatever it scores.")
