"""The HTML page, in a real browser."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from ganforge.commands.leaderboard import leaderboard
from ganforge.ranking.output import write
from ganforge.ranking.search_report import SearchReport, TrialSummary
from tests.support import require

MARKUP = "<img src=x onerror='top.ran=1'></script>\"&amp;"
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --user-data-dir=profile --dump-dom"
)

# Uses the page inside a frame as narrow as a phone, and writes down what it saw.
VISIT = """
function visit(page) {
  const all = (selector) => [...page.querySelectorAll(selector)];
  const names = () => all("#table1 td.name").map((cell) => cell.textContent);
  const click = (heading) => {
    all("#table1 th button").find((button) => button.textContent == heading).click();
    return names();
  };
  const seen = { ranked: names(), bySize: click("params"), reversed: click("params"), byIs: click("IS") };
  all("td.name a")[0].addEventListener("click", (event) => event.preventDefault());
  all("td.name a")[0].click();
  seen.opened = all("details[open] summary").map((summary) => summary.textContent);
  all("details").forEach((details) => (details.open = true));
  seen.overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
  seen.pictures = all("img").map((picture) => picture.naturalWidth);
  seen.order = all("section").map((section) => section.id);
  seen.firstTrial = all("#trials tbody tr:first-child td").map((cell) => cell.textContent);
  seen.command = all("header pre")[0].textContent;
  seen.trials = all("#search .chart").map((chart) => chart.querySelectorAll("circle").length);
  seen.winner = all("#winner .diagram").length;
  seen.ran = window.ran ?? false;
  document.body.textContent = JSON.stringify(seen);
}
"""


@pytest.fixture
def page(record):
    architecture = {"gen_model": "autogan_cifar10_a", "dis_model": MARKUP}
    for name, fid, score, params in (("a", 10, 5, 900), (MARKUP, 20, 9, None), ("w" * 200, 30, 7, 10_000)):
        path = record(
            name, None, scores={"fid": fid, "is": score}, params=params, curve=[(1, 50), (2, fid)],
            samples="grid.png", command=MARKUP, checkpoint=MARKUP, dataset=MARKUP, architecture=architecture,
        )  # fmt: skip
        Image.new("RGB", (fid, fid)).save(path.with_name("grid.png"))
    trials = [
        TrialSummary(0, "complete", MARKUP, MARKUP, 30, 450, 1000, 10),
        TrialSummary(1, "pruned", score=90, step=50),
        TrialSummary(2, "complete", score=float("inf"), step=50, macs=2000),
        TrialSummary(3, "failed", macs=2000),
    ]
    Image.new("RGB", (600, 600)).save("model.png")
    statistics = {"importances": {MARKUP: 1.0}, "verdicts": [MARKUP], "front": [0]}
    report = SearchReport(
        [MARKUP], "model.png", architecture, MARKUP, score_label="FD", trials=trials, **statistics
    )
    write(leaderboard(), Path("board.html"), report)
    return Path("board.html").read_text(encoding="utf-8")


def test_in_a_narrow_browser_the_page_sorts_fits_and_keeps_names_as_text(page):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    require(browser, "needs Chromium")
    Path("visit.html").write_text(
        f'<meta charset="utf-8"><script>{VISIT}</script>'
        f'<iframe width="360" onload="visit(this.contentDocument)" srcdoc="{html.escape(page)}"></iframe>',
        encoding="utf-8",
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *FLAGS.split(), *as_root, Path("visit.html").resolve().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    long = "w" * 200
    assert json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])) == {
        "ranked": ["a", MARKUP, long],
        "bySize": ["a", long, MARKUP],
        "reversed": [long, "a", MARKUP],
        "byIs": [MARKUP, long, "a"],
        "opened": [f"2. {MARKUP}"],
        "overflow": 0,
        "pictures": [600, 10, 20, 30],
        "order": ["trials", "verdicts", "table1", "search"],
        "firstTrial": ["0", MARKUP, MARKUP, "30.00", "450", "10", "complete"],
        "command": MARKUP,
        "trials": [1],
        "winner": 2,
        "ran": False,
    }


def test_the_page_refers_to_nothing_outside_itself(page):
    targets = re.findall(r'(?:href="|src="|url\()([^")]*)', page)
    assert len(targets) > 6 and all(target.startswith(("#", "data:")) for target in targets)


def test_only_a_picture_is_embedded_as_samples(record, caplog):
    record("missing", 10, samples="gone.png")
    record("text", 20, samples="notes.txt").with_name("notes.txt").write_text("private words")
    leaderboard(out="board.html")
    page = Path("board.html").read_text(encoding="utf-8")
    assert "<img" not in page and base64.b64encode(b"private words").decode() not in page
    assert "gone.png" in caplog.text and "notes.txt" in caplog.text


def test_an_empty_search_still_gets_a_page():
    write([], Path("board.html"), SearchReport(summary=["No trial finished."]))
    assert "No trial finished." in Path("board.html").read_text(encoding="utf-8")
