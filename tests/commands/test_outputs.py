"""No command's output replaces what the user cannot make again."""

import errno
import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

from ganforge.cli.commands import COMMANDS
from ganforge.data.sources import open_images
from ganforge.errors import UserError
from ganforge.outputs import check_out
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
    for out in ("linked/grid.png", "linked/new") * 2:
        cli("sample", "--load_path", run, "--num_images", 1, "--out", out)
    assert open_images("linked").fingerprint == open_images("originals").fingerprint


def test_every_kind_of_data_file_in_an_input_folder_is_an_input():
    Path("shards").mkdir()
    Path("shards/part.parquet").touch()
    Path("x.npy").hardlink_to("shards/part.parquet")
    with pytest.raises(UserError, match="is an input"):
        check_out("x.npy", "sample", [Path("x.npy")], [Path("shards")], overwrite=True)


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


@pytest.mark.parametrize("out", ["x.png", "x.npy", "x.gif", "x.webp", "x.mp4", "x.npz"])
def test_a_file_is_replaced_only_if_the_same_command_wrote_it(cli, styled_run, tiny_images, out):
    words = ["sample", "--load_path", styled_run, "--seeds", "1,2", "--interpolate", 1, "--out", out]
    if out == "x.npz":
        words = ["stats", "--reference", tiny_images, "--feature_extractor", "pixels", "--out", out]
        np.savez(out, mu=np.zeros(2), sigma=np.eye(2))
    elif out == "x.npy":
        np.save(out, np.zeros((2, 3, 16, 16), np.float32))
    else:
        Image.new("RGB", (16, 16), "teal").save(out, out[2:].replace("mp4", "jpeg"))
    theirs = Path(out).read_bytes()
    assert "--overwrite" in cli(*words, status=2).err
    assert Path(out).read_bytes() == theirs
    cli(*words, "--overwrite")
    assert Path(out).read_bytes() != theirs
    cli(*words)
    assert [path.name for path in Path().glob("*x.*")] == [out]


def test_a_runs_own_files_are_kept_even_under_overwrite(cli, conditional_run):
    run = Path(shutil.copytree(conditional_run, "run"))
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    Path("alias").symlink_to(run / "Samples")
    grid = next((run / "Samples").iterdir())
    for out in (grid, f"alias/{grid.name}"):
        assert "run's own" in cli("sample", "--load_path", run, "--out", out, "--overwrite", status=2).err
    assert "run's own" in cli("leaderboard", run, "--out", run / "profile.csv", "--overwrite", status=2).err
    for out in (run / "grid.png", run / "Samples/mine.png", run / "samples") * 2:
        cli("sample", "--load_path", run, "--num_images", 1, "--out", out)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("change", ["model", "--seed 1", "--truncation 0.5", "--latents z.npy"])
def test_a_folder_never_holds_the_images_of_two_models(cli, styled_run, change):
    np.save("z.npy", np.ones((2, 8)))
    later = torch.load(Path(styled_run, "Model/checkpoint.pth"), weights_only=True)
    for weight in later["avg_gen_state_dict"].values():
        weight *= 0.9
    torch.save(later, "later.pth")
    first = ["sample", "--load_path", styled_run, "--num_images"]
    second = [*first, 2, *change.replace("model", "--load_path later.pth").split()]
    cli(*first, 4, "--out", "both")
    before = contents("both")
    assert "000002.png" in cli(*second, "--out", "both", status=2).err
    assert contents("both") == before
    cli(*second, "--out", "both", "--overwrite")
    cli(*second, "--out", "alone")
    assert contents("both") == contents("alone")


def test_more_images_of_one_model_may_join_its_folder(cli, conditional_run):
    """The folder has the name of the model's family, which does not make it an input."""
    sample = ["sample", "--load_path", conditional_run]
    for seeds, classes in (("1-2", "ship"), ("3", "ship"), ("1", "truck")):
        cli(*sample, "--seeds", seeds, "--classes", classes, "--out", "conv_gen")
        cli(*sample, "--seed", 5, "--num_images", 1, "--out", "conv_gen/grid.png")
    assert len(contents("conv_gen")) == 5


def test_samples_are_scored_together_only_if_one_model_drew_them(cli, styled_run, conditional_run):
    score = ["eval", "--reference", "all/1", "--feature_extractor", "pixels", "--channels", 1, "--generated"]
    for seed, run in enumerate((styled_run, styled_run, conditional_run)):
        cli("sample", "--load_path", run, "--seed", seed, "--num_images", 3, "--out", f"all/{seed}")
    for mixed in ("all", "all/*/*.png"):
        assert "different models" in cli(*score, mixed, status=2).err
    assert "6 generated images" in cli(*score, "all/[01]/*.png").out


def test_another_tools_weights_are_ranked_by_content_and_an_edited_result_is_kept(cli, styled_run):
    stored = torch.load(Path(styled_run, "Model/checkpoint.pth"), weights_only=True)
    flags = "--gen_model stylegan2 --img_size 16 --gf_dim 4 --latent_dim 8 --feature_extractor pixels".split()
    data = ["--reference", stored["settings"]["data_path"], "--channels", stored["settings"]["channels"]]
    score, designs = ["eval", *flags, *data, "--num_eval_imgs", 8, "--out", "scored", "--load_path"], []
    for name, factor in (("a.pth", 1), ("b.pth", 1), ("a.pth", 0.9)):
        torch.save({key: each * factor for key, each in stored["gen_state_dict"].items()}, "saved.pth")
        cli(*score, Path("saved.pth").replace(name))
        designs.append(json.loads((result := Path("scored/result.json")).read_text())["design"])
    assert designs[0] == designs[1] != designs[2]
    result.write_text(result.read_text().replace('"name": "a"', '"name": "my best"'))
    assert "edited since" in cli(*score, "a.pth", status=2).err


def test_a_stopped_command_leaves_no_mixture(cli, styled_run, monkeypatch):
    sample = ["sample", "--load_path", styled_run, "--num_images", 3, "--out", "x"]
    cli(*sample)
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", Mock(side_effect=[None, KeyboardInterrupt]))
        cli(*sample, "--seed", 1, status=130)
    assert list(contents("x")) == ["000000.png"]


def test_scores_that_cannot_be_stored_are_printed_and_the_command_fails(cli, conditional_run, monkeypatch):
    scored = ["eval", "--load_path", conditional_run, "--json", "--out"]
    expected = json.loads(cli(*scored, "first").out)
    monkeypatch.setattr("os.fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    failed = cli(*scored, "second", status=1)
    assert json.loads(failed.out) == expected and "No space left" in failed.err


def test_a_folder_of_samples_is_scored_by_class(cli, conditional_run, labelled_photos):
    cli("sample", "--load_path", conditional_run, "--num_images", 12, "--out", "drawn")
    for file in sorted(Path("drawn").iterdir()):
        (folder := Path("sorted", ("a, [b]", "ship", "truck")[int(file.name[7])])).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(np.array(Image.open(file))).save(folder / file.name)
    flags = "--metrics class_fid --feature_extractor pixels --img_size 16 --channels 3 --json".split()
    by_folder, *by_mark = (
        json.loads(cli("eval", "--generated", each, "--reference", labelled_photos, *flags).out)["per_class"]
        for each in ("sorted", "drawn", "drawn/*.png")
    )
    assert by_mark == [pytest.approx(by_folder)] * 2 and len(set(by_folder.values())) == 3


def test_a_comparison_asks_before_it_trains(cli, tiny_images):
    Path("table.tex").write_text("My own table.")
    words = ["compare", "dcgan", "--data_path", tiny_images, "--img_size", 8, "--max_iter", 1]
    words += ["--feature_extractor", "pixels", "--num_eval_imgs", 8, "--dry_run", "--out", "table.tex"]
    assert "--overwrite" in cli(*words, status=2).err
    cli(*words, "--overwrite")
    assert Path("table.tex").read_text() == "My own table."
