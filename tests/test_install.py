"""ganforge installed outside its checkout. Dependencies come from the test environment."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import ROOT

SEARCH = (
    "search --dataset demo --n_trials 1 --max_iter 1 --finalists 1 --final_seeds 1 --img_size 8 "
    "--g_widths 4 --d_widths 4 --feature_extractor pixels --num_eval_imgs 8 --json"
).split()


def run(*words, **options):
    result = subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, check=False, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def clone(tmp_path):
    """A git repository of the files in this checkout that git does not ignore."""
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "clone" / name)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "All"],
    ):
        run("git", *words, cwd="clone")
    return tmp_path / "clone"


def files_under(folder):
    return {
        path.relative_to(folder)
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def test_a_wheel_from_a_git_url_is_complete_and_searches(clone):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    run(*pip, "wheel", "--no-deps", "--wheel-dir", "wheels", f"git+{clone.as_uri()}")
    run(*pip, "install", "--no-deps", "--no-compile", "--target", "site", next(Path("wheels").glob("*.whl")))
    searched = {"search" / path for path in files_under(clone / "search")}
    assert files_under(Path("site/ganforge")) == files_under(clone / "ganforge") | searched
    assert files_under(Path("site/models_search")) == files_under(clone / "models_search")
    assert {path.name.split("-")[0] for path in Path("site").iterdir()} == {
        "bin",
        "ganforge",
        "models_search",
    }

    # -S leaves out the .pth file that would lead back to the checkout.
    path = os.pathsep.join([str(Path("site").resolve()), sysconfig.get_path("purelib")])
    out = run(sys.executable, "-S", "site/bin/ganforge", *SEARCH, env=os.environ | {"PYTHONPATH": path})
    assert Path(json.loads(out)["run_dir"], "leaderboard.html").is_file()


def test_train_derived_finds_the_projects_environment_by_itself(clone):
    (clone / ".venv").symlink_to(sys.prefix)
    outside = getattr(sys, "_base_executable", sys.executable)
    assert "usage: ganforge train" in run(outside, "-S", clone / "train_derived.py", "--help")
