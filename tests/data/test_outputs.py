"""What ganforge wrote is never read as images."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from ganforge.data import convert
from ganforge.data.sources import list_images, open_images
from ganforge.errors import UserError

CHEAP = ["--feature_extractor", "resnet18", "--extractor_size", 32]


def make(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 99).save(name, "PNG") if name.suffix == ".png" else name.write_text("{}")


def test_runs_searches_and_evaluations_are_left_out_of_folders_patterns_and_archives(caplog):
    photos = ("Samples/a.png", "b.png", "theirs/samples.png")
    make(*(f"work/{name}" for name in photos), "work/theirs/result.json")
    make("work/logs/run/Model/checkpoint.pth", "work/logs/run/Samples/a.png", "work/copies/memorization.png")
    make("work/logs/young/metrics.jsonl", "work/logs/young/Samples/a.png")
    make("work/logs/search/study.db", "work/logs/search/finals/a.png", "work/logs/eval/samples.png")
    Path("work/logs/eval/result.json").write_text('{"format_version": 1, "protocol": {}}')
    archives = [shutil.make_archive("packed", kind, "work") for kind in ("zip", "gztar")]
    for source in ("work", "work/**/*.png", *archives):
        caplog.clear()
        assert open_images(source).files == photos
        assert "ganforge's own output: copies/memorization.png, logs/eval" in caplog.text
    assert list_images("work") == [Path("work", name) for name in photos]
    with pytest.raises(UserError, match=r"Found no images.*own output: Model, Samples"):
        open_images("work/logs/run")


def test_a_run_inside_its_data_neither_joins_it_nor_has_it_decoded_again(cli, monkeypatch):
    make(*(f"photos/{number}.png" for number in range(4)))
    tiny = "--img_size 8 --gf_dim 2 --df_dim 2 --gen_model dcgan -gen_bs 2 -dis_bs 2 --max_iter 1"
    cli("train", "--data_path", "photos", "--log_dir", "photos/logs", "--metrics", "none", *tiny.split())
    assert list(Path("photos/logs").rglob("*.png"))
    monkeypatch.delattr(convert, "to_pixels")
    assert len(open_images("photos", size=8, channels=3)) == 4


def test_an_evaluation_into_the_folder_that_it_scores_repeats_its_score(cli, cifar):
    shutil.copytree(cifar / "test" / "cat", "gen")
    words = ["eval", "--generated", "gen", "--out", "gen", "--reference", cifar / "test" / "dog", *CHEAP]
    first, second = (json.loads(cli(*words, "--metrics", "fid", "--json").out) for _ in range(2))
    assert Path("gen/samples.png").exists() and first == second
