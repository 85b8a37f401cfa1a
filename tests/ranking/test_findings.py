"""What stands beside the ranking: compute, recipes, judges, lost seeds, the floor and published figures."""

import csv
from pathlib import Path

import pytest

from ganforge.commands.leaderboard import leaderboard
from ganforge.protocol import NO_WEIGHTS, Protocol
from ganforge.ranking.findings import cautions, design_differences
from ganforge.ranking.page import to_html
from ganforge.ranking.records import to_json
from ganforge.ranking.text import to_markdown, to_text
from ganforge.storage.results import Judgement, Result
from ganforge.storage.unranked import Unranked, write_unranked

PIXELS = Protocol("pixels", NO_WEIGHTS, 8, "area", "abc", 50_000, 50_000).to_dict()
COSTS = {"train_flops": 2e12, "train_seconds": 60, "train_images": 6400, "train_steps": 100}


def lines_of(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_the_table_shows_four_measures_of_compute(record):
    record("a", 10, **COSTS)
    lines = lines_of(to_text(leaderboard()))
    assert "# name FID (n=50,000) seeds FLOPs time images steps note" in lines
    assert "1 a 10.00 1 2T 60 s 6.4k 100 one seed" in lines


@pytest.mark.parametrize(
    ("other", "warning"),
    [
        ({"train_flops": 2.19e12, "train_seconds": 600, "train_steps": 7}, None),
        ({"train_flops": 9e12, "train_seconds": 65}, None),
        ({"train_flops": 2.22e12, "train_seconds": 90}, "b had 1.11 times the FLOPs of a"),
        ({"train_flops": 1e12, "train_seconds": 30}, "They are equal in images and steps."),
        ({"train_flops": None, "train_images": 32_000}, "b had 5.00 times the images of a"),
    ],
)
def test_rows_that_differ_in_compute_by_over_a_tenth_draw_a_warning(record, other, warning):
    record("a", 10, **COSTS)
    record("b", 20, **COSTS | other)
    tables = leaderboard()
    for text in (
        " ".join(to_text(tables).split()),
        to_html(tables),
        to_markdown(tables),
        str(to_json(tables)),
    ):
        assert warning in text if warning else "Warning" not in text


def test_only_the_settings_that_differ_are_listed(record):
    usual = {"loss": "hinge", "g_lr": 0.0002, "beta1": 0.0}
    record("a", 10, recipe=usual)
    record("b", 11, recipe=usual | {"loss": "r3gan", "r1_gamma": 0.05})
    record("c", 12, recipe=usual | {"g_lr": 0.001})
    assert design_differences(leaderboard()[0]) == [
        ("most rows", "g_lr 0.0002, loss hinge"),
        ("b", "loss r3gan, r1_gamma 0.05"),
        ("c", "g_lr 0.001"),
    ]
    assert "b: loss r3gan, r1_gamma 0.05" in lines_of(to_text(leaderboard()))


def test_rows_differ_in_their_networks_too_but_not_in_another_familys_settings(record):
    for name, g_lr, networks in (
        (
            "a",
            0.1,
            {"gen_model": "conv_gen", "gf_dim": 8, "stage_upsampling": "nearest", "stage_norm": "batch"},
        ),
        (
            "b",
            0.2,
            {"gen_model": "conv_gen", "gf_dim": 4, "stage_upsampling": "shuffle", "stage_norm": "batch"},
        ),
        ("c", 0.2, {"gen_model": "dcgan", "gf_dim": 4}),
    ):
        record(name, 10, recipe={"g_lr": g_lr}, architecture=networks)
    assert dict(design_differences(leaderboard()[0])) == {
        "most rows": "g_lr 0.2, gen_model conv_gen, gf_dim 4",
        "a": "g_lr 0.1, gf_dim 8, stage_upsampling nearest",
        "b": "stage_upsampling shuffle",
        "c": "gen_model dcgan",
    }


@pytest.mark.parametrize(
    ("judged", "sentence"),
    [
        ((1, 2, 3), "FD-pixels agrees with FID on the order."),
        ((1.01, 1, 3), "FD-pixels disagrees with FID on 1 of 3 pairs. It puts b ahead of a."),
        ((5.01, 5, 1), "3 of 3 pairs. It puts c ahead of a (by more than seed noise); c ahead of b (by more"),
    ],
)
def test_the_report_says_where_a_judge_disagrees(record, judged, sentence):
    for name, fid, theirs in zip("abc", (10, 20, 30), judged, strict=True):
        for seed in range(3):
            record(name, fid + seed, seed, judges={"pixels": Judgement(PIXELS, {"fid": theirs + seed / 10})})
    own, judges = leaderboard()
    assert sentence in cautions(own)[0] and not cautions(judges)


def test_lost_seeds_are_marked_and_the_floor_is_not_ranked(record):
    protocol = Result.read(record("a", 10)).protocol
    write_unranked(
        [
            Unranked("floor", "real images", "held out", protocol, {"fid": 3}),
            Unranked("lost", "a", "1 of 2 seeds diverged", protocol, design="a"),
            Unranked("lost", "=b", "failed", protocol),
            Unranked("floor", "elsewhere", "held out", PIXELS, {"fid": 1}),
        ],
        Path("logs"),
    )
    lines = lines_of(to_text(leaderboard(out="board.csv")))
    assert lines[5:8] == [
        "1 a 10.00 1 1 of 2 seeds diverged; one seed",
        "- =b - - failed",
        "- real images 3.00 - held out",
    ]
    with Path("board.csv").open(newline="", encoding="utf-8") as file:
        found = [(line["rank"], line["name"], line["fid"]) for line in csv.DictReader(file)]
    assert found == [("1", "a", "10.0"), ("", "'=b", ""), ("", "real images", "3.0")]


@pytest.mark.parametrize(
    "content", ["[]", "{", '{"format_version": 1, "rows": [{}]}', '{"format_version": 9}']
)
def test_a_damaged_list_of_unranked_rows_is_named_and_skipped(record, caplog, content):
    record("a", 10)
    Path("logs/unranked.json").write_text(content)
    assert len(leaderboard()[0].rows) == 1 and "unranked.json" in caplog.text


def test_conditional_rows_stand_apart_and_say_so(record):
    record("plain", 10, protocol=PIXELS)
    record("labelled", 5, protocol=PIXELS | {"labels": "123"}, architecture={"conditional": True})
    rows = {row["name"]: row for table in to_json(leaderboard()) for row in table["rows"]}
    assert [(row["rank"], row["conditional"]) for row in (rows["plain"], rows["labelled"])] == [
        (1, False),
        (1, True),
    ]
    assert rows["labelled"]["note"].startswith("conditional")


@pytest.mark.parametrize(
    ("dataset", "side", "images", "quoted"),
    [
        ("cifar10", 32, 50_000, "CIFAR-10"),
        ("stl10", 48, 105_000, "STL-10"),
        ("cifar10", 16, 50_000, None),
        ("stl10", 32, 105_000, None),
        ("cifar10", 32, 1000, None),
        ("cifar10-jpeg/train", 32, 50_000, None),
        ("cifar100", 32, 50_000, None),
    ],
)
def test_published_figures_stand_only_beside_their_whole_data_set(record, dataset, side, images, quoted):
    shape = {"img_size": side, "channels": 3}
    record("a", 10, dataset=dataset, architecture=shape, protocol=PIXELS | {"num_reference": images})
    for render in (to_text, to_markdown, to_html):
        text = render(leaderboard())
        assert [name for name in ("CIFAR-10", "STL-10") if f"{name} FID" in text] == [quoted] * bool(quoted)
        assert ("quoted, not reproduced" in text) is bool(quoted)
        assert ("31.01" in text) is (quoted == "STL-10")
