"""Infers a family where upstream's command lines and files do not name one."""

from pathlib import Path, PurePath

from ganforge.config.option import Values, without
from ganforge.errors import UserError

_DAG_GENOTYPE_LENGTH = 21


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
