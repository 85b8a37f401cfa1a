"""No command's output replaces what the user cannot make again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ganforge.cli.commands import COMMANDS
from ganforge.commands.outputs import protect_inputs
from ganforge.errors import UserError
from tests.support import TINY


@pytest.fixture
def trained_on(cli):
    def train(data):
        return json.loads(cli("train", *TINY, "--data_path", data, "--max_iter", 1, "--json").out)["run_dir"]

    return train


def photos(folder, count=8):
    Path(folder).mkdir()
    for number in range(count):
        Image.new("RGB", (16, 16), (number, 99, 0)).save(f"{folder}/{number:06d}.png")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_folders_own_images_are_replaced_only_when_asked(cli, trained_on, tiny_images):
    sample = ["sample", "--load_path", trained_on(tiny_images), "--num_images", 3, "--out", "celeb"]
    photos("celeb", 4)
    Path("celeb/000000.png").unlink()
    before = contents("celeb")
    assert "--overwrite" in cli(*sample, status=2).err
    assert contents("celeb") == before

    cli(*sample, "--overwrite")
    first = contents("celeb")
    cli(*sample, "--seed", 1)
    assert len({state["000001.png"] for state in (before, first, contents("celeb"))}) == 3
    assert contents("celeb")["000003.png"] == before["000003.png"]
    # A photo that arrives later is the user's, though the folder was ganforge's.
    Path("celeb/000002.png").write_bytes(before["000002.png"])
    assert "000002.png" in cli(*sample, status=2).err


def test_no_output_replaces_an_input_or_the_training_array(cli, trained_on, tiny_images, monkeypatch):
    shutil.copy(tiny_images, "data.npy")
    run = Path(trained_on("data.npy")).resolve()
    np.save("z.npy", np.zeros((2, 8)))
    shutil.copy(run / "Model/checkpoint.pth", "copy.pt2")
    Path("soft.npy").symlink_to("data.npy")
    Path("hard.npy").hardlink_to("data.npy")
    Path("here").symlink_to(".")
    before = {name: Path(name).read_bytes() for name in ("data.npy", "z.npy", "copy.pt2")}
    for out in ("data.npy", "soft.npy", "hard.npy", "here/data.npy", "z.npy"):
        refusal = cli(
            "sample", "--load_path", run, "--latents", "z.npy", "--out", out, "--overwrite", status=2
        )
        assert "is an input" in refusal.err
    assert "is an input" in cli("export", "--load_path", "copy.pt2", "--out", "copy.pt2", status=2).err
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("logs")
        assert "is an input" in cli("sample", "--load_path", run, "--out", "../data.npy", status=2).err
    assert {name: Path(name).read_bytes() for name in before} == before
    for _ in range(2):
        cli("sample", "--load_path", run, "--out", "mine.npy")


def test_training_images_are_kept_even_under_overwrite(cli, trained_on):
    photos("originals")
    Path("linked").mkdir()
    for path in Path("originals").iterdir():
        Path("linked", path.name).symlink_to(path.resolve())
    run, before = trained_on("linked"), contents("originals")
    for out in ("linked", "originals", "originals/000003.png"):
        assert "is an input" in cli("sample", "--load_path", run, "--out", out, "--overwrite", status=2).err
    assert contents("originals") == contents("linked") == before
    for out, warned in (("linked/grid.png", True), ("linked/new", True), ("grid.png", False)):
        said = cli("sample", "--load_path", run, "--num_images", 1, "--out", out).err
        assert ("lies among the training images" in said) == warned


def test_every_kind_of_data_file_in_an_input_folder_is_an_input():
    Path("shards").mkdir()
    Path("shards/part.parquet").touch()
    Path("x.npy").hardlink_to("shards/part.parquet")
    with pytest.raises(UserError, match="is an input"):
        protect_inputs("x.npy", [Path("x.npy")], [Path("shards")])


@pytest.mark.parametrize("command", [name for name, each in COMMANDS.items() if "out" in each.options])
def test_an_empty_out_is_refused(cli, command):
    required = [name for name, details in COMMANDS[command].options.items() if details.get("required")]
    words = [word for name in required for word in (f"--{name}", "x")]
    assert "--out" in cli(command, *words, "--out", "", status=2).err
    assert not list(Path().iterdir())


def test_an_unknown_extension_is_refused_and_a_dotted_folder_is_not(cli, trained_on, tiny_images):
    sample = ["sample", "--load_path", trained_on(tiny_images), "--num_images", 1, "--out"]
    for out in ("x.mp4", "x.SVG", "x.h5", "x.tar.gz", "x.7z", "x.safetensors"):
        assert "must be a .png" in cli(*sample, out, status=2).err
    assert not list(Path().glob("x.*"))
    for out in ("samples_v1.2", "lr0.001_run", "named.final/"):
        cli(*sample, out)
        assert Path(out, "000000.png").is_file()
