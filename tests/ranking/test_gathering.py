"""Results become rows and tables, and rows are compared."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ganforge.commands.leaderboard import leaderboard
from ganforge.errors import UserError
from ganforge.ranking.page import to_html
from ganforge.ranking.plots import table_charts
from ganforge.ranking.records import to_json
from ganforge.ranking.table import Row
from ganforge.ranking.text import to_text
from ganforge.ranking.verdict import compare
from ganforge.storage.results import Result
from ganforge.tasks.caption.descriptor import CaptionProtocol

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["fid", "gen_model"]), inner),
    max_leaves=6,
)


def row(name, fids):
    return Row(name, tuple(Result(name=name, design=name, protocol={}, scores={"fid": fid}) for fid in fids))


def test_seeds_form_one_row_ranked_by_their_mean(record):
    for seed, fid in enumerate([5, 25, 15]):
        record("lucky", fid, seed, checkpoint="Model/best.pth", train_seconds=10 * seed)
    record("steady", 12)
    (table,) = leaderboard()
    steady, lucky = table.rows
    assert (steady.name, steady.mean("fid"), steady.spread("fid"), steady.seeds) == ("steady", 12, None, 1)
    assert (lucky.mean("fid"), lucky.spread("fid"), lucky.seeds, lucky.cost("train_seconds")) == (
        15,
        10,
        3,
        10,
    )
    assert lucky.best.checkpoint == str(Path("logs/run1/Model/best.pth").resolve())


def test_a_repeated_seed_counts_once_as_its_newest_run(record):
    record("a", 10)
    record("a", 20)
    ((only,),) = (table.rows for table in leaderboard(["logs", "logs/run1", "logs/run1/result.json"]))
    assert (only.seeds, only.mean("fid")) == (1, 20)


def test_protocols_are_never_ranked_together(record):
    record("a", 10)
    record("a", 30, generated=5_000)
    found = {table.protocol.num_generated: [row.mean("fid") for row in table.rows] for table in leaderboard()}
    assert found == {50_000: [10], 5_000: [30]}


def test_two_designs_of_one_name_stay_apart(record):
    record("a", 20, design="wide")
    record("a", 10, design="narrow")
    assert [(row.name, row.design) for row in leaderboard()[0].rows] == [("a", "narrow"), ("a (2)", "wide")]


def test_results_without_fid_go_last_and_those_without_scores_nowhere(record):
    record("low", None, scores={"is": 2})
    record("high", None, scores={"is": 8})
    record("unscored", None, scores={}, protocol={})
    record("scored", 90)
    assert [row.name for row in leaderboard()[0].rows] == ["scored", "high", "low"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:50],
        lambda text: "[]",
        lambda text: text.replace('"fid": 7', '"fid": NaN'),
        lambda text: text.replace('"fid": 7', '"fid": "7"'),
        lambda text: text.replace('"format_version": 2', '"format_version": 3'),
        lambda text: text.replace('"extractor"', '"x"'),
        lambda text: text.replace('"design"', '"x"'),
    ],
)
def test_a_damaged_result_is_named_and_skipped(record, damage, caplog):
    record("whole", 10)
    path = record("damaged", 7)
    path.write_text(damage(path.read_text()))
    assert [row.name for row in leaderboard()[0].rows] == ["whole"]
    assert str(path) in caplog.text


def test_no_value_in_a_result_breaks_the_leaderboard(record):
    record("whole", 10, params=100, curve=[(1, 20), (2, 10)])
    path = record("other", 7, params=200)
    stored = json.loads(path.read_text())

    @given(st.sampled_from(list(stored)), JSON)
    def check(key, value):
        path.write_text(json.dumps(stored | {key: value}))
        tables = leaderboard()
        assert "whole" in to_text(tables) and "whole" in to_html(tables)
        json.dumps(to_json(tables), allow_nan=False)

    check()


def test_a_result_saved_by_a_windows_editor_is_read(record):
    path = record("café", 10)
    path.write_text(json.dumps(json.loads(path.read_text()), ensure_ascii=False), encoding="utf-8-sig")
    assert leaderboard()[0].rows[0].name == "café"


def test_nothing_to_rank_is_an_error():
    with pytest.raises(UserError, match="logs does not exist"):
        leaderboard()
    with pytest.raises(UserError, match="Found no scored result"):
        leaderboard(["."])


def test_the_command_does_not_load_torch(record):
    record("a", 10, architecture={"gen_model": "autogan_cifar10_a"})
    code = "import sys, ganforge.commands.leaderboard as c; c.leaderboard([], 'a.html'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert Path("a.html").exists() and not {"torch", "optuna"} & set(loaded)


SEEDS = st.lists(st.integers(0, 5000).map(lambda n: n / 100), min_size=2, max_size=6, unique=True)


@given(SEEDS, SEEDS)
def test_the_verdict_is_welchs_test(first, second):
    expected = stats.ttest_ind(first, second, equal_var=False).pvalue
    assert compare(row("a", first), row("b", second)).p_value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("behind", "distinct", "phrase"),
    [
        ([30, 31], True, "more than seed noise"),
        ([9, 14], False, "cannot be told apart"),
        ([99], None, "one seed"),
    ],
)
def test_the_verdict_says_whether_a_lead_is_noise(behind, distinct, phrase):
    verdict = compare(row("b", behind), row("a", [10, 11]))
    assert verdict.distinct is distinct
    assert verdict.sentence.startswith("a leads b") and phrase in verdict.sentence


def test_identical_scores_cannot_be_told_apart():
    assert compare(row("a", [5, 5]), row("b", [5, 5])).distinct is False


def test_captions_have_a_table_of_their_own_with_the_highest_bleu_first(record):
    record("images", 10)
    for name, bleu, params, held_out in (
        ("low", 9, 10, True),
        ("high", 30, 20, True),
        ("fit", 99, 10, False),
    ):
        protocol = CaptionProtocol("abc", 100, held_out).to_dict()
        record(name, None, protocol=protocol, scores={"bleu": bleu}, params=params, curve=[(5, bleu)])
    tables = leaderboard()
    assert sorted([row.name for row in table.rows] for table in tables) == [
        ["fit"],
        ["high", "low"],
        ["images"],
    ]
    curves, sizes = table_charts(tables[0])
    assert curves.y_label == "BLEU" and sizes.lines[0].points == [(10, 9), (20, 9), (20, 30)]
    assert "100 training images" in to_text(tables)


def test_a_cyclegans_scores_per_direction_stay_out_of_the_columns(record):
    record(
        "horses", None, scores={"fid": 20, "fid_AtoB": 10, "fid_BtoA": 30}, architecture={"task": "cyclegan"}
    )
    (table,) = leaderboard()
    assert table.metrics == ["fid"] and to_json([table])[0]["rows"][0]["runs"][0]["scores"]["fid_AtoB"] == 10
    assert "Networks: cyclegan" in to_html([table])


def test_a_pick_among_several_needs_stronger_evidence():
    pair = row("a", [10, 11]), row("b", [15, 16])
    alone, picked = compare(*pair), compare(*pair, tries=3)
    assert (alone.distinct, picked.distinct) == (True, False)
    assert picked.p_value == pytest.approx(3 * alone.p_value)


def test_an_evaluation_adds_metrics_to_its_run_but_never_replaces_its_score(record):
    record("a", 10, step=40, curve=[(40, 10)])
    record("a", None, step=40, scores={"fid": 5, "kid": 0.1}, evaluation=True)
    record("a", None, step=60, scores={"fid": 4, "recall": 0.5}, evaluation=True, memorized=True)
    (row,) = to_json(leaderboard())[0]["rows"]
    assert (row["fid"], row["kid"], row["recall"]) == (10, 0.1, None)
    assert row["note"] == "copies training images; one seed"


def test_only_seeds_with_the_ranking_score_count(record):
    record("a", 10)
    record("a", None, seed=1, scores={"kid": 0.1})
    (row,) = to_json(leaderboard())[0]["rows"]
    assert (row["seeds"], row["note"]) == (1, "one seed")


def test_a_reader_that_closes_the_pipe_gets_no_traceback(record):
    record("a", 10)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "ganforge", "leaderboard"], **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
