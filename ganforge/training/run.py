"""One training run: the engine's progress, turned into logs, checkpoints and a result."""

import contextlib
import dataclasses
import functools
import math
import shlex
import signal
from collections.abc import Callable, Mapping
from typing import Any

import torch
import yaml

from ganforge import clock
from ganforge.config.record import stored
from ganforge.console import log, progress
from ganforge.errors import Diverged
from ganforge.files import write_text
from ganforge.loading import read_checkpoint
from ganforge.ranking.cells import duration
from ganforge.storage.checkpoint import Checkpoint, write_checkpoint
from ganforge.storage.launches import update_launch
from ganforge.storage.metrics_log import LogLine
from ganforge.storage.run_folder import RunFolder
from ganforge.storage.saves import intact_save
from ganforge.training.best import BestValidation
from ganforge.training.checkpoint import capture
from ganforge.training.costs import scoring_warning
from ganforge.training.engine import Engine, Progress
from ganforge.training.journal import Journal, open_journal
from ganforge.training.pacing import Pacer
from ganforge.training.report import describe, report, samples
from ganforge.training.signals import StopRequest, handling_signals

_SECONDS_BETWEEN_SAVES = 600
# Under a time budget, a kill loses at most this share of it.
_BUDGET_SHARE_BETWEEN_SAVES = 0.1
# Ranks on GPUs confer this often. Doing so at each step would make every GPU wait for the slowest host.
_SECONDS_BETWEEN_AGREEMENTS = 0.5


class Run:
    """Trains to the end in a run folder. All ranks make one and call `complete`; the main rank writes.

    The caller holds the folder's claim. `earlier` is the checkpoint that the engine was restored from,
    if any, and the run `continues` when that lies in this folder.
    """

    def __init__(
        self, engine: Engine, pacer: Pacer, folder: RunFolder, earlier: Checkpoint, continues: bool
    ) -> None:
        self._engine, self._pacer, self._folder = engine, pacer, folder
        self._next_agreement = 0
        self._task, self._spec, self._world = engine.task, engine.spec, engine.world
        best = self._world.on_main(self._read_best) if continues else Checkpoint()
        self._best = BestValidation(engine.task, best)
        if continues and best.step is None and engine.scored_at == engine.step > 0:
            engine.scored_at -= 1  # The best checkpoint is lost, so this step is scored again to be the best.
        self._earlier_seconds = earlier.train_seconds or 0.0
        # Flags that override a checkpoint's must reach the disk before a kill can lose them.
        self._is_on_disk = continues and earlier.settings == stored(self._spec)
        self._journal: Journal | None = None
        self._stalled = False
        self._saved_at = (engine.step, clock.now())
        self._resume_hint = f"python train_derived.py --load_path {shlex.quote(str(folder.path))}"

    def _read_best(self) -> Checkpoint:
        """Return the folder's best checkpoint without its weights, or an empty one if none is whole."""
        path = self._folder.best
        return read_checkpoint(path).without_weights() if intact_save(path) else Checkpoint()

    def summary(self) -> dict[str, Any]:
        best = {"best_fid": None} | {f"best_{self._task.monitor}": self._best.score}
        return {"run_dir": str(self._folder.path), "step": self._engine.step, **best}

    def is_finished(self) -> bool:
        """Say whether the folder already has the result of the last step. A damaged one is written again."""
        result = self._engine.step >= self._task.total_steps and self._folder.finished()
        return bool(result and result.train_images == self._engine.images_seen)

    def complete(self, on_step: Callable[[int], None] | None = None, advise: bool = True) -> None:
        """Train to the end. With `on_step`, the caller shows the progress. `advise` warns of slow scoring."""
        engine, stop = self._engine, StopRequest(f"Stopped, and saved. To continue: {self._resume_hint}")
        with contextlib.ExitStack() as stack:
            self._world.on_main(lambda: self._open_folder(stack))
            if on_step is None:
                on_step = self._show_progress(stack)
            stack.enter_context(handling_signals(stop))
            stack.callback(self._write_profile)
            self._announce()
            if not self._is_on_disk:
                self._save()
            try:
                self._train(stop, on_step, advise)
                report(engine, self._folder, self._train_seconds)
                self._world.on_main(self._drop_previous)
            except Diverged as error:
                message = (
                    f"{error} The last good checkpoint is {self._folder.latest}, at step "
                    f"{self._saved_at[0]:,}. Resume from it with lower --g_lr and --d_lr, or a --clip_grad."
                )
                if self._journal:
                    self._journal.note(message)
                raise Diverged(message) from error

    def _show_progress(self, stack: contextlib.ExitStack) -> Callable[[int], None]:
        if budget := self._pacer.budget:
            bar = stack.enter_context(progress("training", budget, self._pacer.spent))
            return lambda step: bar.update(self._pacer.spent)
        return stack.enter_context(progress("training", self._task.total_steps, self._engine.step)).update

    def _open_folder(self, stack: contextlib.ExitStack) -> None:
        journal = open_journal(self._folder, self._spec, self._engine.step, self._engine.scored_at)
        self._journal = stack.enter_context(journal)
        write_text(self._folder.path / "config.yaml", yaml.safe_dump(stored(self._spec)))

    def _announce(self) -> None:
        task, world = self._task, self._world
        log.info(f"Run folder: {self._folder.path}")
        length = f"steps {self._engine.step:,} to {task.total_steps:,}"
        if budget := self._pacer.budget:
            length = (
                f"from step {self._engine.step:,}, with {duration(max(budget - self._pacer.spent, 0))} left,"
            )
        log.info(f"Training {length} on {world.size} × {world.device.type}.")
        if task.protocol:
            log.info(f"Scoring with {task.protocol.describe()}.")

    def _train(self, stop: StopRequest, on_step: Callable[[int], None], advise: bool) -> None:
        pacer, save_iter = self._pacer, self._spec.run.save_iter
        is_flawed = functools.partial(self._world.on_main, self._task.is_flawed)
        pacer.restart_timing()
        since = clock.now()
        for event in self._engine.run(score_at=pacer):
            stop.set_saved(False)
            if event.scores is not None:
                pacer.note_validation(clock.now() - since)
            elif pacer.time_steps() and advise:
                self._warn_of_slow_scoring()
            self._write_down(event)
            signal_number, overdue = self._agree(stop, event)
            regular = event.step % save_iter == 0 if save_iter else overdue
            if event.scores is not None:
                self._save(best=(best := self._best.improves(event.step, event.scores, is_flawed)))
                if best and self._world.is_main:
                    scores = describe(self._task, event.scores)
                    update_launch(self._folder.path, best=scores and f"{scores}, at step {event.step:,}")
            elif event.about_to_score or regular or signal_number:
                # Scoring can take long. With the step saved first, a signal need not wait for it.
                self._save()
            if signal_number:
                raise stop.error(signal_number)
            stop.set_saved(event.about_to_score)
            on_step(event.step)
            since = clock.now()
        stop.set_saved(True)

    def _warn_of_slow_scoring(self) -> None:
        pacer = self._pacer
        validation = (pacer.validation_steps or 0) * pacer.step_seconds
        if warning := scoring_warning(self._task, pacer.step_seconds, validation):
            log.warning(warning)

    def _agree(self, stop: StopRequest, event: Progress) -> tuple[int, bool]:
        """Settle the plan among the ranks. Return the signal that any received, and whether a save is due."""
        pacer, world = self._pacer, self._world
        if event.step < self._next_agreement and not event.about_to_score and event.scores is None:
            return 0, False
        between_saves = min(_SECONDS_BETWEEN_SAVES, _BUDGET_SHARE_BETWEEN_SAVES * (pacer.budget or math.inf))
        overdue = clock.now() - self._saved_at[1] > between_saves
        votes = [stop.signal_number == signal.SIGTERM, stop.signal_number == signal.SIGINT, overdue]
        on_gpus = world.size > 1 and world.device.type == "cuda" and pacer.validation_steps is not None
        pause = int(_SECONDS_BETWEEN_AGREEMENTS / pacer.step_seconds) if on_gpus else 0
        # The main rank's clock decides, so the others add zeros.
        plan = [*pacer.plan(), pause] if world.is_main else [0, 0, 0]
        terminated, interrupted, late, last, validating, pause = world.sum(
            torch.tensor([*votes, *plan])
        ).tolist()
        self._next_agreement = event.step + pause
        if pacer.budget:
            self._task.planned_steps = last
            pacer.validating = bool(validating) or event.about_to_score
        return signal.SIGTERM if terminated else signal.SIGINT if interrupted else 0, bool(late)

    def _write_down(self, event: Progress) -> None:
        if self._journal is None:
            return
        with self._engine.clock.section("log"):
            if event.stats:
                self._journal.record(LogLine(event.step, "training", event.stats))
                log.info(f"step {event.step:,}: " + "  ".join(f"{k} {v:.4g}" for k, v in event.stats.items()))
                self._notice_stall(event.step, event.stats)
            if event.scores:
                self._journal.record(LogLine(event.step, "validation", event.scores))
                log.info(f"step {event.step:,}: {describe(self._task, event.scores)}")
            if event.scores is not None:
                self._journal.show(event.step, samples(self._task))
                if collapse := self._task.collapse(event.step):
                    log.warning(f"At step {event.step:,}, {collapse}")

    def _notice_stall(self, step: int, stats: Mapping[str, float]) -> None:
        """Warn when the generator gets no gradient, as from a discriminator whose units have all died."""
        was_stalled, self._stalled = self._stalled, stats.get("grad_norm/gen") == 0
        if self._stalled and not was_stalled:
            log.warning(
                f"At step {step:,} the generator is getting no gradient, so it has stopped learning. "
                "The discriminator has probably collapsed: train again with a lower --d_lr."
            )

    @property
    def _train_seconds(self) -> float:
        return self._earlier_seconds + self._engine.clock.total("train")

    def _save(self, best: bool = False) -> None:
        engine, folder = self._engine, self._folder
        with engine.clock.section("checkpoint"):
            best_fid = self.summary()["best_fid"]
            places = {"prefix": "", "ckpt_path": "Model", "log_path": "Log", "sample_path": "Samples"}
            state = capture(engine)
            state = dataclasses.replace(
                state,
                extras=state.extras | vars(self._pacer.saved()) | vars(self._best.saved),
                best_score=self._best.score,
                best_fid=math.inf if best_fid is None else best_fid,
                train_seconds=self._train_seconds,
                path_helper={name: str(folder.path / part) for name, part in places.items()},
            )
            # The other ranks wait here, where a slow disk cannot trip the gradients' timeout.
            self._world.on_main(lambda: self._write_checkpoints(state, best))
        self._saved_at = (engine.step, clock.now())
        self._pacer.restart_timing()

    def _write_checkpoints(self, state: Checkpoint, best: bool) -> None:
        folder, step, keep = self._folder, self._engine.step, self._spec.run.keep_checkpoints
        if best:
            # An earlier result would name this file, with the scores of the weights that were in it.
            folder.result.unlink(missing_ok=True)
        # The best goes first, so that it is on disk once the latest records it. No snapshot is newer than
        # the latest.
        with folder.keeping_previous():
            write_checkpoint(
                state, *[folder.best] * best, folder.latest, *[folder.snapshot(step)] * bool(keep and step)
            )
        if keep:
            folder.keep_snapshots(keep, step)

    def _drop_previous(self) -> None:
        """Free its space, once the best checkpoint is a second copy of the last step."""
        if self._best.saved.best_step == self._engine.step:
            self._folder.previous.unlink(missing_ok=True)

    def _write_profile(self) -> None:
        if self._spec.run.profile and self._world.is_main:
            write_text(self._folder.path / "profile.csv", self._engine.clock.to_csv())
