"""Fixtures that the whole suite shares. Every test runs in a scratch folder, on one thread."""

import contextlib
import gc
import multiprocessing
import os
import runpy
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from tests.support import SHARED, require, shared_folder

# Otherwise `--config auto` would train in bf16 on some processors, and the tests would differ among them.
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
_CHILD = "ganforge.training.processes._Process"
_CALIBRATION = "ganforge.tasks.unconditional.task._CALIBRATION_IMAGES"


def pytest_collection_finish():
    # A full garbage collection would otherwise walk through all of PyTorch's modules.
    gc.freeze()


@pytest.fixture(scope="session")
def session_dir(tmp_path_factory):
    return shared_folder(tmp_path_factory)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(session_dir):
    os.environ["GANFORGE_CACHE"] = str(session_dir / "cache")


@pytest.fixture(autouse=True)
def _scratch_cwd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def _quick_runs():
    """Saves what costs a tiny run the most: its children's imports, and calibrating on 512 images."""
    from tests.forks import Fork

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_CHILD, Fork)
        patch.setattr(_CALIBRATION, 32)
        yield


@pytest.fixture
def fresh_interpreters(monkeypatch):
    """Ranks and workers start as they do outside the tests."""
    monkeypatch.setattr(_CHILD, multiprocessing.get_context("spawn").Process)


@pytest.fixture
def full_calibration(monkeypatch):
    """The averaged generator's batch norm is calibrated as it is outside the tests."""
    monkeypatch.setattr(_CALIBRATION, 512)


@pytest.fixture(scope="session")
def shared():
    require(SHARED.is_dir(), "the validation data (../shared) is not beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def unpack(shared, session_dir):
    """`unpack(archive, keep)` extracts the members of a validation archive that `keep(name)` accepts."""

    def extract(archive, keep=lambda name: True):
        folder = session_dir / archive.split(".")[0]
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                with tarfile.open(shared / "data" / archive) as tar:
                    tar.extractall(folder, (m for m in tar if keep(m.name)), filter="data")
        return next(folder.iterdir())

    return extract


@pytest.fixture(scope="session")
def cifar(unpack):
    """Real CIFAR-10 images: `cifar / "train"` and `cifar / "test"` hold 100 of each class."""
    return unpack("cifar10-jpeg.tar.xz", lambda name: name.endswith(".jpg") and int(name[-8:-4]) < 100)


@pytest.fixture(scope="session")
def inception_weights(shared, session_dir):
    """The real FID network's convolutions, with a classifier that is noise."""
    path = os.environ.get("GANFORGE_TEST_INCEPTION") or session_dir / "inception.pth"
    with FileLock(f"{path}.lock"):
        runpy.run_path(str(shared / "tools" / "inception_test_weights.py"))["main"](Path(path))
    return str(path)


@pytest.fixture(scope="session")
def tiny_images(tmp_path_factory):
    """A `.npy` of 100 real images from the demo set."""
    import numpy as np

    from ganforge.data.sources import open_images

    path = tmp_path_factory.mktemp("images") / "tiny.npy"
    np.save(path, open_images("demo").pixels[:100])
    return path


@pytest.fixture
def cli(capfd):
    """Runs `ganforge WORDS...` in this process, and requires that exit status."""
    from ganforge.cli.main import main

    def run(*words, status=0):
        capfd.readouterr()
        found = main([str(word) for word in words])
        captured = capfd.readouterr()
        assert found == status, captured.err
        return captured

    return run


@pytest.fixture
def in_shell(cli):
    """Gives a printed command to a real shell in another folder, and runs the `ganforge` that it starts.

    That runs in this process, which saves importing PyTorch again.
    """

    def run(line):
        spy = """ganforge() { printf '%s\\0' "$PWD" "$@"; }; """
        line = line.replace(shlex.join([sys.executable, "-m", "ganforge"]), "ganforge")
        seen = subprocess.check_output(["sh", "-c", spy + line], cwd=Path.cwd().anchor, text=True)
        folder, *words = seen.split("\0")[:-1]
        with contextlib.chdir(folder):
            return cli(*words)

    return run
