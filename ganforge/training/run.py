"""One training run: the engine's progress, turned into logs, checkpoints and a result."""

import contextlib
import math
import shlex
import signal
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
import yaml

from ganforge.config.record import stored
from ganforge.console import log, progress
from ganforge.errors import Diverged, UserError
from ganforge.files import read_json, write_text
from ganforge.metrics.isolation import on_leader
from ganforge.results import METRICS
from ganforge.training.checkpoint import capture, write_checkpoint
from ganforge.training.ema import share_of_first_weights
from ganforge.training.engine import Engine, Progress
from ganforge.training.journal import Journal, open_journal
from ganforge.training.report import describe, report, samples
from ganforge.training.run_folder import RunFolder
from ganforge.training.signals import StopRequest, handling_signals

_SECONDS_BETWEEN_SAVES = 600
# An average that keeps more than this of its first weights makes visibly worse images.
_STALE_SHARE = 0.05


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
        same_metric = continues and earlier.get("monitor", self._task.monitor) == self._task.monitor
        self._best: float | None = earlier["best_score"] if same_metric else None
        self._earlier_seconds = earlier.get("train_seconds", 0.0)
        # Flags that override a checkpoint's must reach the disk before a kill can lose them.
        self._is_on_disk = continues and earlier["settings"] == stored(self._settings)
        self._journal: Journal | None = None
        self._stalled = False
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
        if engine.step > self._task.total_steps:
            raise UserError(
                f"{self._folder.path} is at step {engine.step:,}, past the {self._task.total_steps:,} "
                f"asked for. To end it here, give --max_iter {engine.step}."
            )
        with contextlib.ExitStack() as stack:
            on_leader(self._team, lambda: self._open_folder(stack))
            if on_step is None:
                on_step = stack.enter_context(
                    progress("training", self._task.total_steps, engine.step)
                ).update
            stack.enter_context(handling_signals(stop))
            stack.callback(self._write_profile)
            self._announce()
            if not self._is_on_disk:
                self._save()
            try:
                self._train(stop, on_step)
                report(engine, self._folder, self._train_seconds)
            except Diverged as error:
                message = (
                    f"{error} The last good checkpoint is {self._folder.latest}, at step "
                    f"{self._saved_at[0]:,}. Resume from it with lower --g_lr and --d_lr, or a --clip_grad."
                )
                if self._journal:
                    self._journal.note(message)
                raise Diverged(message) from error

    def _open_folder(self, stack: contextlib.ExitStack) -> None:
        stack.enter_context(self._folder.claim())
        engine = self._engine
        self._journal = stack.enter_context(open_journal(self._folder, engine.step, engine.scored_at))
        write_text(self._folder.path / "config.yaml", yaml.safe_dump(stored(self._settings)))

    def _announce(self) -> None:
        task, team = self._task, self._team
        log.info(f"Run folder: {self._folder.path}")
        steps = f"{self._engine.step:,} to {task.total_steps:,}"
        log.info(f"Training steps {steps} on {team.size} × {team.device.type}.")
        if task.protocol:
            log.info(f"Scoring with {task.protocol.describe()}.")
        stale = share_of_first_weights(self._settings, task.global_batch, task.total_steps)
        if task.averaged and stale > _STALE_SHARE and not self._engine.step:
            log.info(
                f"In so short a run the averaged generator, which is the one scored and sampled, will keep "
                f"{stale:.0%} of its first weights. --ema_warmup 0.05 lets it keep up."
            )

    def _train(self, stop: StopRequest, on_step: Callable[[int], None]) -> None:
        task, settings = self._task, self._settings
        by_epochs = max(round(settings.val_freq * task.batches_per_epoch / task.batches_per_step), 1)
        interval = settings.val_iter or by_epochs
        for news in self._engine.run(score_at=range(interval, task.total_steps, interval)):
            stop.set_saved(False)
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
            stop.set_saved(news.about_to_score)
            on_step(news.step)
        stop.set_saved(True)

    def _agree(self, stop: StopRequest) -> tuple[int, bool]:
        """The signal that any rank received, and whether any rank's clock says it is time to save."""
        overdue = time.monotonic() - self._saved_at[1] > _SECONDS_BETWEEN_SAVES
        votes = [stop.signal_number == signal.SIGTERM, stop.signal_number == signal.SIGINT, overdue]
        terminated, interrupted, late = self._team.sum(torch.tensor(votes).int()).tolist()
        return signal.SIGTERM if terminated else signal.SIGINT if interrupted else 0, bool(late)

    def _write_down(self, news: Progress) -> None:
        if self._journal is None:
            return
        with self._engine.clock.section("log"):
            if news.stats:
                self._journal.record(news.step, news.stats)
                log.info(f"step {news.step:,}: " + "  ".join(f"{k} {v:.4g}" for k, v in news.stats.items()))
                self._notice_stall(news.step, news.stats)
            if news.scores:
                self._journal.record(news.step, news.scores, group="validation/")
                log.info(f"step {news.step:,}: {describe(self._task, news.scores)}")
            if news.scores is not None:
                self._journal.show(news.step, samples(self._task))

    def _notice_stall(self, step: int, stats: Mapping[str, float]) -> None:
        """A discriminator whose units have all died gives finite losses, and teaches nothing."""
        was_stalled, self._stalled = self._stalled, stats.get("grad_norm/gen") == 0
        if self._stalled and not was_stalled:
            log.warning(
                f"At step {step:,} the generator is getting no gradient, so it has stopped learning. "
                "The discriminator has probably collapsed: train again with a lower --d_lr."
            )

    def _improves(self, scores: Mapping[str, float]) -> bool:
        """Note a new best score. With no score to go by, the newest checkpoint is the best."""
        if (score := scores.get(self._task.monitor)) is None:
            return self._best is None
        sign = METRICS[self._task.monitor]
        better = self._best is None or sign * score < sign * self._best
        self._best = score if better else self._best
        return better

    @property
    def _train_seconds(self) -> float:
        return self._earlier_seconds + self._engine.clock.total("train")

    def _save(self, best: bool = False) -> None:
        engine, folder = self._engine, self._folder
        with engine.clock.section("checkpoint"):
            best_fid = self.summary()["best_fid"]
            state = capture(engine) | {
                "monitor": self._task.monitor,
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
            # The other ranks wait here, where a slow disk cannot trip the gradients' timeout.
            on_leader(self._team, lambda: self._write_checkpoints(state, best))
        self._saved_at = (engine.step, time.monotonic())

    def _write_checkpoints(self, state: Mapping[str, Any], best: bool) -> None:
        folder, step, keep = self._folder, self._engine.step, self._settings.keep_checkpoints
        # The latest goes last: once it records a best score, that checkpoint is on disk.
        extra = [folder.best] * best + [folder.snapshot(step)] * bool(keep and step)
        write_checkpoint(state, *extra, folder.latest)
        if keep:
            folder.keep_snapshots(keep, step)

    def _write_profile(self) -> None:
        if self._settings.profile and self._team.is_leader:
            write_text(self._folder.path / "profile.csv", self._engine.clock.to_csv())
