"""Fixtures that the whole suite shares. Every test runs in a scratch folder, on one thread."""

import os
import subprocess
import sys
import tarfile

import pytest
from filelock import FileLock
from hypothesis import settings

from tests.support import SHARED, require

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def session_dir(tmp_path_factory):
    """One folder for the whole run, shared by parallel workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def _private_cache(session_dir):
    os.environ["GANFORGE_CACHE"] = str(session_dir / "cache")


@pytest.fixture(autouse=True)
def _scratch_cwd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
        subprocess.run([sys.executable, shared / "tools" / "inception_test_weights.py", path], check=True)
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
