"""Opens whatever `--load_path` names: one of our checkpoints, a shared generator, or another tool's file."""

from pathlib import Path

from ganforge.compat.wrappers import upstream_entries
from ganforge.storage.checkpoint import Checkpoint, is_ours
from ganforge.storage.saves import find_checkpoint
from ganforge.storage.shared import read_shared, shared_folder
from ganforge.storage.weight_files import read_weight_file


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Read a checkpoint, the one that a run's folder reported, or a shared generator, onto the CPU."""
    if folder := shared_folder(path):
        return read_shared(folder)
    content = read_weight_file(path := find_checkpoint(path))
    return Checkpoint.from_stored(content if is_ours(content) else upstream_entries(content, path), path)
