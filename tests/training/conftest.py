import json
from pathlib import Path

import pytest

from tests.training.helpers import MLP_FILE, words


@pytest.fixture
def train(cli, tiny_images):
    """`train(flags)` runs a tiny GAN in this process, and returns its folder."""

    def run(flags):
        return Path(json.loads(cli("train", *words(tiny_images, flags), "--json").out)["run_dir"])

    return run


@pytest.fixture
def resume(cli):
    """`resume(path, flags)` gives `--load_path` and those flags alone, and returns the run's folder."""

    def run(path, flags=""):
        printed = cli("train", "--load_path", path, "--device", "cpu", *flags.split(), "--json").out
        return Path(json.loads(printed)["run_dir"])

    return run


@pytest.fixture
def declared(tmp_path):
    """The flags for a user's networks that say that they can be replayed."""
    text = MLP_FILE.read_text().replace("(nn.Module):\n", "(nn.Module):\n    replayable = True\n\n")
    (path := tmp_path / "declared.py").write_text(text)
    return f"--gen_model {path} --dis_model {path}"
