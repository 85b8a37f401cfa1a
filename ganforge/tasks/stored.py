"""Opens a checkpoint for a command that uses it."""

from collections.abc import Mapping
from typing import Any

from ganforge.checkpoint_format import Checkpoint
from ganforge.compat.checkpoints import read_checkpoint
from ganforge.config.resolve import resolve
from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.training.checkpoint import settings_of


def open_checkpoint(flags: Mapping[str, Any], task: str, own_size: bool = False) -> tuple[Checkpoint, Spec]:
    """Return the checkpoint that `--load_path` names, and its settings under the flags.

    With `own_size`, a checkpoint that records its image size keeps it, whatever `--img_size` says.
    """
    if not (source := resolve(flags).run.load_path):
        raise UserError("Give --load_path: a checkpoint, or a run's folder.")
    checkpoint = read_checkpoint(source)
    inherited = {"task": task} | settings_of(checkpoint)
    if own_size and "img_size" in inherited:
        flags = {**flags, "img_size": inherited["img_size"]}
    spec = resolve(flags, inherited)
    if spec.run.task != task:
        raise UserError(
            f"{checkpoint.path} was trained with --task {spec.run.task}. "
            f"Use it with `ganforge {spec.task.command}`."
        )
    return checkpoint, spec
