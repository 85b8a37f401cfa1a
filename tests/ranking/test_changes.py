"""Words for how a design differs from another."""

from pathlib import Path

import pytest

from ganforge.config.resolve import resolve
from ganforge.config.values import coerce
from ganforge.ranking.changes import describe_change, describe_effect

START = {"gen_model": "conv_gen", "dis_model": "projected", "g_lr": 0.003, "d_lr": 0.002, "gf_dim": 16}


def words(changes, start=START):
    return describe_change(resolve(coerce(start)), resolve(coerce(start | changes)))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (
            {"g_lr": 0.006, "d_lr": 0.004, "stage_upsampling": "nearest,nearest,nearest"},
            "twice the learning rates, nearest upsampling",
        ),
        ({"dis_model": "conv_dis"}, "a conv_dis discriminator in place of projected"),
        (
            {"dis_model": "conv_dis", "d_block": "pooled"},
            "a conv_dis discriminator in place of projected, pooled discriminator blocks",
        ),
        (
            {"g_lr": 0.0015, "d_lr": 0.0026, "gf_dim": 64},
            "half the generator's learning rate, 1.3 times the discriminator's learning rate, "
            "4 times the generator's width",
        ),
        ({"g_lr": 0.00301}, "1.003 times the generator's learning rate"),
        ({"diff_aug": "translation,color"}, "translation+color augmentation"),
        ({"backbone_layers": [0]}, "backbone_layers 0 in place of 0-1-2"),
        # Nothing here reads these.
        (
            {"d_block": "pooled", "g_heads": 2, "r1_gamma": 5, "lr_gamma": 0.5, "max_iter": 9},
            "the same design",
        ),
    ],
)
def test_a_change_names_all_that_takes_effect_and_nothing_else(changes, expected):
    assert words(changes) == expected


def test_turning_something_off_is_a_change():
    assert words({"regularizers": None}, START | {"regularizers": "r1"}) == "regularizers none in place of r1"
    assert words({"diff_aug": None}, START | {"diff_aug": "color"}) == "no augmentation"


def test_a_change_in_some_stages_says_in_how_many():
    start = START | {"stage_upsampling": "transposed,transposed,shuffle"}
    assert (
        words({"stage_upsampling": "nearest,nearest,shuffle"}, start) == "nearest upsampling in 2 of 3 stages"
    )


def test_cells_are_counted():
    start = {"arch": [0] * 14}
    assert words({"arch": [1, 1] + [0] * 12}, start) == "2 of the generator's 14 cell choices changed"


def test_a_users_model_is_described_by_the_options_that_differ():
    Path("mine.py").touch()
    start = {"gen_model": "mine.py", "model_options": {"depth": 2, "act": "relu", "bias": True, "loss": "a"}}
    changes = {"model_options": {"depth": 3, "act": "relu", "loss": "b", "heads": 2}}
    assert words(changes, start) == (
        "depth 3 in place of 2, model_options.loss b in place of a, heads 2, bias none in place of true"
    )


@pytest.mark.parametrize(
    ("score", "earlier", "expected"),
    [
        (44, 50, "12% better than"),
        (60, 50, "20% worse than"),
        (175, 50, "3.5 times worse than"),
        (50.1, 50, "as good as"),
        (1, 0, "worse than"),
    ],
)
def test_an_effect_is_a_share_of_the_earlier_score(score, earlier, expected):
    assert describe_effect(score, earlier, "trial 1") == f"{expected} trial 1"
