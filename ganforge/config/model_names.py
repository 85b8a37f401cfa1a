"""Says what a model's name means, and infers one where upstream's command lines and files give none."""

import functools
from pathlib import Path, PurePath

from ganforge.config.catalog import models
from ganforge.config.option import Values, without
from ganforge.console import log
from ganforge.errors import UserError
from ganforge.source import BuiltIn, ModelFile, model_path

_DAG_GENOTYPE_LENGTH = 21
_UPSTREAM_NAMES = ("shared_gan", "autogan_cifar10_", "ViT_custom_")
# Files by which AutoGAN's and TransGAN's `models_search/` is known.
_UPSTREAM_FILES = ("building_blocks_search.py", "controller.py", "ViT_helper.py", "diff_aug.py", "../cfg.py")


def users_file(name: str) -> Path | None:
    """Return the file that a model's name means: a path, or else `./models_search/NAME.py`.

    In an AutoGAN or TransGAN checkout, the names of their own models mean ganforge's networks.
    """
    if isinstance(name, ModelFile) and name.source:
        return name.file
    if isinstance(name, BuiltIn) or not (path := model_path(name)).is_file():
        return None
    folder = path.resolve().parent
    upstreams = name in models() and name.startswith(_UPSTREAM_NAMES)
    if upstreams and any((folder / file).is_file() for file in _UPSTREAM_FILES):
        _say_which_is_meant(name, folder)
        return None
    return path


@functools.cache  # Once in a process.
def _say_which_is_meant(name: str, _folder: Path) -> None:
    log.warning(
        f"{name} means ganforge's own network, which takes this checkout's flags and checkpoints. "
        f"To use the file here instead, give its path: models_search/{name}.py"
    )


def model_copied_by(name: str) -> str | None:
    """Return the built-in model whose defaults a user's file gets. Copies of TransGAN's are named ViT_*."""
    return "ViT_custom_scale2_rp_noise" if PurePath(name).name.startswith("ViT") else None


def guessed_generator(chosen: Values) -> Values:
    return {"gen_model": "dag_gan"} if len(chosen.get("arch") or ()) == _DAG_GENOTYPE_LENGTH else {}


def without_superseded_generator(layer: Values, genotype: Values) -> Values:
    """Drop the `--gen_model shared_gan` of an AutoGAN command that is given a DAG genotype."""
    superseded = (layer.get("gen_model"), genotype.get("gen_model")) == ("shared_gan", "dag_gan")
    return without(layer, "gen_model") if superseded else layer


def read_published_cells(path: Path, setting: str) -> Values:
    """Read AdversarialNAS's or EAGAN's `.npy` genotype, as given to `--arch` or `--dis_arch`."""
    import numpy as np

    try:
        cells = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, OSError, EOFError) as error:
        raise UserError(f"{path} is not a plain NumPy array of integers: {error}") from error
    if getattr(cells, "shape", None) != (3, 7) or cells.dtype.kind not in "iuf" or np.any(cells % 1 != 0):
        raise UserError(f"{path} must hold a 3×7 array of whole numbers, one row per cell.")
    model = "gen_model" if setting == "arch" else "dis_model"
    return {model: "dag_gan", setting: tuple(int(token) for token in cells.flat)}
