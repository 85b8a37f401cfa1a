"""Classes in a search and in a comparison, and when a later setting names other images."""

import json
import shutil
from pathlib import Path

import pytest

import ganforge
from ganforge.ranking.gathering import gather
from ganforge.ranking.records import to_json

NAMES = ["left", "middle", "right"]
SMALL = "--img_size 8 --channels 1 --latent_dim 8 -gen_bs 8 -dis_bs 8 --max_iter 2 --exp_name x"
SCORES = "--feature_extractor pixels --num_eval_imgs 18 --metrics fid,class_fid"


@pytest.fixture
def flags(tiny_images):
    Path("labels.json").write_text(json.dumps([NAMES[number % 3] for number in range(100)]))
    return ["--data_path", tiny_images, "--labels", "labels.json", *SMALL.split(), *SCORES.split()]


def trained_rows():
    """The rows of the one table. Each must be conditional, with a checkpoint that has the classes."""
    (table,) = to_json(gather([Path("logs/x")]))
    rows = [row for row in table["rows"] if row["checkpoint"]]
    for row in rows:
        assert row["conditional"] and row["class_fid"] > 0
        assert ganforge.load_generator(row["checkpoint"]).class_names == NAMES
    return rows


def test_a_search_hands_over_a_generator_with_the_classes(cli, flags):
    search = ["search", *flags, *"--n_trials 2 --finalists 1 --final_seeds 1 --workers 1".split()]
    search += "--space autogan --img_size 16 --g_widths 4 --d_widths 4".split()
    assert "must include fid" in cli(*search, "--metrics", "class_fid", status=2).err
    cli(*search, "--balance_classes")
    assert trained_rows()
    cli("sample", "--load_path", "logs/x", "--classes", "right", "--num_images", 1, "--out", "drawn")
    assert Path("drawn/000000_2_right.png").exists()
    Path("labels.json").write_text(json.dumps([NAMES[number % 2] for number in range(100)]))
    assert "labels" in cli(*search, "--balance_classes", status=2).err


def test_every_entrant_of_a_comparison_gets_the_classes(cli, flags):
    cli("compare", "dcgan", "conv_gen", *flags, *"--gf_dim 4 --df_dim 4 --seeds 1 --workers 1".split())
    assert {row["name"] for row in trained_rows()} == {"dcgan", "conv_gen"}


def test_other_images_do_not_silently_turn_a_table_of_labels_into_no_classes(cli, flags, tiny_images):
    Path("mine.yaml").write_text(json.dumps({"data_path": str(tiny_images), "labels": "labels.json"}))
    other = ["--data_path", shutil.copy(tiny_images, "other.npy"), *flags[4:], "--metrics", "none"]
    assert "--labels" in cli("train", "--config", "mine.yaml", "--gen_model", "dcgan", *other, status=2).err
