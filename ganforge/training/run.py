"""One training run: the engine's progress, turned into logs, checkpoints and a result."""

import contextlib
import math
import shlex
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
import yaml

from ganforge.compat.checkpoints import read_checkpoint
from ganforge.config.record import architecture, command_line, run_name, stored
from ganforge.console import log, progress
from ganforge.errors import Diverged
from ganforge.files import read_json, write_text
from ganforge.results import Result
from ganforge.training.checkpoint import capture, load_averages, write_checkpoint
from ganforge.training.engine import Engine, Progress
from ganforge.training.journal import Journal, open_journal, read_metrics, write_picture
from ganforge.training.run_folder import RunFolder
from ganforge.training.seeds import seeded
from ganforge.training.signals import StopRequest, handling_signals

_SECONDS_BETWEEN_SAVES = 600


class Run:
    """All ranks make one and call `complete`; only the leader writes.

    `earlier` is the checkpoint that the engine was restored from, if any. Its best score counts only
    when the run `continues` in that checkpoint's own folder.
    """

    def __init__(
        self, engine: Engine, folder: RunFolder, earlier: Mapping[str, Any], continues: bool
    ) -> None:
        self._engine, self._folder = engine, folder
        self._task, self._settings, self._team = engine.task, engine.settings, engine.team
        self._best: float | None = earlier["best_score"] if continues else None
        self._earlier_seconds = earlier.get("train_seconds", 0.0)
        self._continues = continues
        self._journal: Journal | None = None
        self._saved_at = (engine.step, time.monotonic())
        self._resume_hint = f"python train_derived.py --load_path {shlex.quote(str(folder.path))}"

    def summary(self) -> dict[str, Any]:
        best = {"best_fid": None} | {f"best_{self._task.monitor}": self._best}
        return {"run_dir": str(self._folder.path), "step": self._engine.step, **best}

    def is_finished(self) -> bool:
        """Whether the folder already has the result of the last step."""
        engine, result = self._engine, self._folder.result
        if engine.step < self._task.total_steps or not result.is_file():
            return False
        return read_json(result, 2**26).get("train_images") == engine.images_seen

    def complete(self, on_step: Callable[[int], None] | None = None) -> None:
        """Train to the end. With `on_step`, the caller shows the progress."""
        engine, stop = self._engine, StopRequest(f"Stopped, and saved. To continue: {self._resume_hint}")
        with contextlib.ExitStack() as stack:
            if self._team.is_leader:
                stack.enter_context(self._folder.claim())
                self._journal = stack.enter_context(open_journal(self._folder, engine.step, engine.scored_at))
                write_text(self._folder.path / "config.yaml", yaml.safe_dump(stored(self._settings)))
            if on_step is None:
                on_step = stack.enter_context(
                    progress("training", self._task.total_steps, engine.step)
                ).update
            stack.enter_context(handling_signals(stop))
            stack.callback(self._write_profile)
            self._announce()
            if not self._continues:
                self._save()
            try:
                self._train(stop, on_step)
                self._report()
            except Diverged as error:
                message = (
                    f"{error} The last good checkpoint is {self._folder.latest}, at step {self._saved_at[0]}. "
                    "Resume from it with lower --g_lr and --d_lr, or with --clip_grad."
                )
                log.debug(message)
                raise Diverged(message) from error

    def _announce(self) -> None:
        task, team = self._task, self._team
        log.info(f"Run folder: {self._folder.path}")
        log.info(
            f"Training steps {self._engine.step:,} to {task.total_steps:,} on {team.size} × {team.device.type}."
        )
        if task.protocol:
            log.info(f"Scoring with {task.protocol.describe()}.")

    def _train(self, stop: StopRequest, on_step: Callable[[int], None]) -> None:
        task, settings = self._task, self._settings
        by_epochs = max(round(settings.val_freq * task.batches_per_epoch / task.batches_per_step), 1)
        interval = settings.val_iter or by_epochs
        for news in self._engine.run(score_at=range(interval, task.total_steps, interval)):
            stop.nothing_unsaved = False
            self._write_down(news)
            signal_number, overdue = self._agree(stop)
            regular = news.step % settings.save_iter == 0 if settings.save_iter else overdue
            if news.scores is not None:
                self._save(best=self._improves(news.scores))
            elif news.about_to_score or regular or signal_number:
                # Scoring can take long. With the step saved first, a signal need not wait for it.
                self._save()
            if signal_number:
                raise stop.error(signal_number)
            stop.nothing_unsaved = news.about_to_score
            on_step(news.step)
        stop.nothing_unsaved = True

    def _agree(self, stop: StopRequest) -> tuple[int, bool]:
        """The signal that any rank received, and whether any rank's clock says it is time to save."""
        overdue = time.monotonic() - self._saved_at[1] > _SECONDS_BETWEEN_SAVES
        votes = torch.tensor([stop.signal_number, bool(stop.signal_number), overdue])
        numbers, signalled, late = self._team.sum(votes).tolist()
        return numbers // max(signalled, 1), bool(late)

    def _write_down(self, news: Progress) -> None:
        if self._journal is None:
            return
        with self._engine.clock.section("log"):
            if news.stats:
                self._journal.record(news.step, news.stats)
                log.info(f"step {news.step:,}: " + "  ".join(f"{k} {v:.4g}" for k, v in news.stats.items()))
            if news.scores:
                self._journal.record(news.step, news.scores, group="validation/")
                log.info(f"step {news.step:,}: {self._describe(news.scores)}")
            if news.scores is not None:
                self._journal.show(news.step, self._samples())

    def _samples(self) -> dict[str, torch.Tensor]:
        with seeded(self._team.device, self._settings.random_seed, "samples"):
            return self._task.samples()

    def _describe(self, scores: Mapping[str, float]) -> str:
        label = self._task.protocol.label if self._task.protocol else str
        return "  ".join(f"{label(name)} {value:.4g}" for name, value in scores.items())

    def _improves(self, scores: Mapping[str, float]) -> bool:
        """Note a new best score. With no score to go by, the newest checkpoint is the best."""
        if (score := scores.get(self._task.monitor)) is None:
            return self._best is None
        sign = -1 if self._task.higher_is_better else 1
        better = self._best is None or sign * score < sign * self._best
        self._best = score if better else self._best
        return better

    @property
    def _train_seconds(self) -> float:
        return self._earlier_seconds + self._engine.clock.total("train")

    def _save(self, best: bool = False) -> None:
        engine, folder, keep = self._engine, self._folder, self._settings.keep_checkpoints
        with engine.clock.section("checkpoint"):
            best_fid = self.summary()["best_fid"]
            state = capture(engine) | {
                "best_score": self._best,
                "best_fid": math.inf if best_fid is None else best_fid,
                "train_seconds": self._train_seconds,
                "path_helper": {
                    "prefix": str(folder.path),
                    "ckpt_path": str(folder.latest.parent),
                    "log_path": str(folder.path / "Log"),
                    "sample_path": str(folder.path / "Samples"),
                },
            }
            if self._team.is_leader:
                # The latest goes last: once it records a best score, that checkpoint is on disk.
                extra = [folder.best] * best + [folder.snapshot(engine.step)] * bool(keep and engine.step)
                write_checkpoint(state, *extra, folder.latest)
                if keep:
                    folder.keep_snapshots(keep)
        self._saved_at = (engine.step, time.monotonic())

    def _report(self) -> None:
        """Score the best checkpoint on fresh noise: the minimum that chose it is biased low."""
        task, folder, settings = self._task, self._folder, self._settings
        source = folder.best if folder.best.is_file() else folder.latest
        best = self._team.from_leader(_averages_of(read_checkpoint(source)) if self._team.is_leader else {})
        load_averages(task, best)
        task.begin_step(best["step"] - 1)
        with self._engine.clock.section("score"), seeded(self._team.device, settings.random_seed, "report"):
            scores = task.evaluate(fresh=True)
        if not self._team.is_leader:
            return

        name, picture = next(iter(self._samples().items()))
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
            train_images=self._engine.images_seen,
            train_seconds=self._train_seconds,
            step=best["step"],
            checkpoint=source.relative_to(folder.path).as_posix(),
            samples=folder.picture(name, "best").relative_to(folder.path).as_posix(),
            curve=[(r["step"], r[task.monitor]) for r in read_metrics(folder.metrics) if task.monitor in r],
            command=command_line(settings),
            dataset=settings.data_path if settings.dataset == "folder" else settings.dataset,
        ).write(folder.result)
        if scores:
            log.info(f"Best checkpoint (step {best['step']:,}), scored afresh: {self._describe(scores)}")

    def _write_profile(self) -> None:
        if self._settings.profile and self._team.is_leader:
            write_text(self._folder.path / "profile.csv", self._engine.clock.to_csv())


def _averages_of(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in checkpoint.items() if key.startswith("avg_") or key == "step"}
