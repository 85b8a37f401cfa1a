"""Every format carries the same ranking, and keeps names as text."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from ganforge.commands.leaderboard import leaderboard
from ganforge.errors import UserError
from ganforge.ranking.text import to_text


def test_json_has_the_documented_keys_best_row_first(record):
    record("worse", 20)
    record("better", 9, params=1234, macs=99)
    record("better", 11, seed=1, params=1234, macs=99)
    leaderboard(out="out/board.json")
    (table,) = json.loads(Path("out/board.json").read_text())
    expected = {"name": "better", "fid": 10, "fid_std": 2**0.5, "seeds": 2, "params": 1234, "macs": 99}
    assert table["rows"][0].items() >= {**expected, "checkpoint": None}.items()
    assert table["protocol"]["num_generated"] == 50_000


def test_the_terminal_shows_spread_noise_and_lone_seeds(record):
    for name, fids in {"a": [10, 12], "b": [11, 13], "c": [40]}.items():
        for seed, fid in enumerate(fids):
            record(name, fid, seed, params=4_405_251, train_seconds=300)
    lines = [" ".join(line.split()) for line in to_text(leaderboard()).splitlines()]
    assert "1 a 11.00 ± 1.41 2 4.41M 5.0 min within noise of #2" in lines
    assert "3 c 40.00 1 4.41M 5.0 min one seed" in lines


def test_a_name_cannot_drive_the_terminal(record):
    record("a\x1b[2J\nb", 10)
    record("c", 20)
    text = to_text(leaderboard())
    assert "\x1b" not in text and r"a\x1b[2J\nb" in text


def test_csv_keeps_names_as_text_and_numbers_as_numbers(record):
    names = ["=1+1", " @SUM(A1)", "-2", "+3", 'a,"b"', "日本語"]
    for fid, name in enumerate(names):
        record(name, None, scores={"fid": fid, "kid": -0.001})
    leaderboard(out="board.csv")
    with Path("board.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == [f"'{name}" for name in names[:4]] + names[4:]
    assert {row["kid"] for row in rows} == {"-0.001"}


def test_markdown_renders_names_as_text(record):
    names = ["a|b", "# x", "1. y", "<img src=x>", "*a* _b_ c_d `e`", "[a](b)", "&amp; \\", "last"]
    for fid, name in enumerate(names):
        record(name, fid)
    leaderboard(out="board.md")
    html = MarkdownIt().enable("table").render(Path("board.md").read_text(encoding="utf-8"))
    page = ElementTree.fromstring(f"<page>{html}</page>")
    assert [row[1].text for row in page.find("table/tbody")] == names
    assert [item.text.partition(" leads")[0] for item in page.find("ul")] == names[:-1]


@pytest.mark.parametrize("out", ["board.xlsx", "logs/run1/result.json"])
def test_an_unknown_format_or_a_results_own_name_is_refused(record, out):
    path = record("a", 10)
    before = path.read_bytes()
    with pytest.raises(UserError, match="--out"):
        leaderboard(out=out)
    assert path.read_bytes() == before and not Path("board.xlsx").exists()


def test_out_never_replaces_a_result_under_another_name(record):
    path = record("a", 10).rename("mine.json")
    Path("logs/run1/result.json").symlink_to(path.resolve())
    before = path.read_bytes()
    for source in ("mine.json", "logs"):
        with pytest.raises(UserError, match="is an input"):
            leaderboard([source], out="./mine.json")
    assert path.read_bytes() == before


@pytest.mark.parametrize("fids", [[10], [10, 12]])
def test_equal_rows_tie(record, fids):
    for name in "ab":
        for seed, fid in enumerate(fids):
            record(name, fid, seed)
    text = to_text(leaderboard())
    assert "a ties with b." in text and "leads" not in text


def test_a_lead_on_a_flattering_score_says_so(record):
    for name, fid, backbone in (("a", 10, "resnet18"), ("b", 12, "resnet18"), ("c", 15, None)):
        record(name, fid, flattered_by=backbone)
    text = to_text(leaderboard())
    assert "a leads b by 2, but" in text and "b leads c by 3 on a score that flatters it, but" in text


@pytest.mark.parametrize("suffix", [".html", ".md", ".tex", ".svg", ".pdf", ".csv", ".json"])
def test_out_replaces_its_own_table_but_not_one_that_the_user_added_to(record, suffix):
    record("plain", 10, train_images=100)
    for _ in range(2):
        leaderboard(out=f"board{suffix}")
    path = Path(f"board{suffix}")
    ours = path.read_bytes()
    for theirs in {b"My own words.\n" + ours, ours.replace(b"plain", b"My own words")} - {ours}:
        path.write_bytes(theirs)
        with pytest.raises(UserError, match="--overwrite"):
            leaderboard(out=path.name)
        assert path.read_bytes() == theirs
    leaderboard(out=path.name, overwrite=True)
    assert b"My own words" not in path.read_bytes()
