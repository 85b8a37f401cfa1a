"""What a table says beside its scores, and what it must not say."""

import json
import shlex
from pathlib import Path

import pytest

from ganforge.commands.leaderboard import leaderboard
from ganforge.ranking.output import write
from ganforge.ranking.plots import table_charts
from ganforge.ranking.records import to_json
from ganforge.ranking.search_report import SearchReport, TrialSummary
from ganforge.ranking.text import to_text
from ganforge.storage.results import Result
from ganforge.storage.unranked import Unranked, write_unranked

SHARED = ["html", "md", "tex", "csv", "svg"]


def written(suffix, search=None):
    write(leaderboard(), path := Path(f"board.{suffix}"), search)
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("suffix", SHARED)
def test_a_shared_table_names_no_local_path(record, tmp_path, suffix):
    folders = ["/home/ann lee/hush", "hush/ann", "~/hush", r"C:\Users\ann\hush"]
    for fid, folder in enumerate(folders):
        options = {"weights": f"{folder}/w.pth"}
        words = [
            f"{folder}/python",
            "-m",
            "ganforge",
            "train",
            "--data_path",
            f"{folder}/photos",
            "--g_lr",
            "0.1",
        ]
        command = shlex.join([*words, f"--arch={folder}/a.json", "--model_options", json.dumps(options)])
        settings = {"gen_model": f"{folder}/mine.py", "model_options": options}
        path = record(
            f"run{fid}", fid, checkpoint="Model/best.pth", dataset=f"{folder}/photos/", command=command,
            architecture=settings, recipe={"backbone_weights": f"{folder}/{fid}.pth"}, train_seconds=1,
        )  # fmt: skip
    notes = [f"Cannot read {folder}/mine.py: no such file." for folder in folders]
    write_unranked([Unranked("lost", "gone", " ".join(notes), Result.read(path).protocol)], Path("logs"))

    trials = [TrialSummary(0, "failed", f"a {folders[0]}/mine.py generator", notes[0])]
    text = written(suffix, SearchReport(notes, None, settings, command, trials=trials, verdicts=notes))
    for private in ("hush", "ann lee", "/ann", "Users", tmp_path.name, "logs/"):
        assert private not in text
    assert "photos" in text
    assert suffix == "svg" or "Cannot read mine.py: no such file." in text
    assert (
        suffix not in ("html", "csv") or "python -m ganforge train --data_path DATA_PATH --g_lr 0.1" in text
    )
    assert to_json(leaderboard())[0]["rows"][-1]["command"] == command


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [("memorized", "copies training images"), ("collapsed", "has collapsed to a few pictures")],
)
def test_a_flawed_model_ranks_last_beats_nobody_and_its_row_says_why(record, flaw, reason):
    for seed in range(3):
        record("flawed", 1 + seed / 100, seed, params=1, train_seconds=1, **{flaw: seed == 2})
        record("good", 10 + seed / 100, seed, params=10, train_seconds=1)
        record("poor", 20 + seed / 100, seed, params=5, train_seconds=1)
    tables = leaderboard()
    rows = to_json(tables)[0]["rows"]
    assert [(row["name"], row["beats"], row["disqualified"]) for row in rows] == [
        ("good", [2], None),
        ("poor", [], None),
        ("flawed", [], reason),
    ]
    assert f"flawed cannot win: it {reason}." in to_text(tables)
    assert "flawed leads" not in to_text(tables)
    assert {y for _, y in table_charts(tables[0])[-1].lines[0].points} == {rows[0]["fid"], rows[1]["fid"]}
    for suffix in SHARED:
        assert reason in written(suffix)


def test_headings_tell_tables_apart_by_image_size_and_give_the_count(record):
    protocol = Result.read(record("other", 1)).protocol
    for side, channels in ((16, 3), (32, 3), (32, 1)):
        own = protocol | {"reference": f"{side}{channels}", "num_generated": 500, "num_reference": 200}
        record("a", 1, protocol=own, dataset="photos", architecture={"img_size": side, "channels": channels})
    tables = leaderboard()
    assert {table.title for table in tables} > {
        "FID on photos, 16×16",
        "FID on photos, 32×32",
        "FID on photos, 32×32 gray",
    }
    assert to_text(tables).count("FID (n=500, 200 real)") == 3


def test_a_table_says_that_results_could_not_be_read(record):
    record("a", 10)
    assert "could not be read" not in written("html")
    record("b", 5).write_text("{")
    assert "1 result file could not be read" in written("html")
