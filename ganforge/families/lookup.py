"""Tells a user's model file from a built-in model."""

import functools
from pathlib import Path

from ganforge.config.catalog import models
from ganforge.console import log
from ganforge.files import expanded

_UPSTREAM_NAMES = ("shared_gan", "autogan_cifar10_", "ViT_custom_")
# Files by which AutoGAN's and TransGAN's `models_search/` is known.
_UPSTREAM_FILES = ("building_blocks_search.py", "controller.py", "ViT_helper.py", "diff_aug.py", "../cfg.py")


def users_file(name: str) -> Path | None:
    """Return the file that a model's name means: a path, or else `./models_search/NAME.py`.

    In an AutoGAN or TransGAN checkout, the names of their own models mean ganforge's networks.
    """
    path = expanded(name) if name.endswith(".py") else Path("models_search", f"{name}.py")
    if not path.is_file():
        return None
    folder = path.resolve().parent
    # In a ganforge checkout or install, that folder holds the built-in models.
    ours = folder.name == "models_search" and (folder.parent / "ganforge" / "families").is_dir()
    if ours and (folder / "registry.py").is_file() and path.stem in models():
        return None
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
