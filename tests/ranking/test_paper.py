"""The LaTeX table, compiled, and the plots of score against compute."""

import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from ganforge.commands.leaderboard import leaderboard
from ganforge.errors import UserError
from ganforge.ranking.figure import draw
from ganforge.storage.results import Result
from ganforge.storage.unranked import Unranked, write_unranked
from tests.support import require

PAPER = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"


def test_the_table_compiles_fits_the_page_and_prints_names_as_they_are(record):
    require(shutil.which("pdflatex") and shutil.which("pdftotext"), "needs pdfLaTeX and pdftotext")
    names = {
        "50% & #1 {x}": "50% & #1 {x}",
        r"\input{paper}": r"\input{paper}",
        "[2pt]* a--b": "[2pt]* a--b",
        '<a|b> "c"': '<a|b> "c"',
        "日\nx": r"[U+65E5]\nx",
        # These fonts draw the rest from rules and accents, which come back as other text.
        "$a_b^c~ é ß \U0001f600 ^^M": "[U+1F600]",
    }
    for number, name in enumerate(names):
        for seed in range(2):
            scores = {"fid": 10 * number + seed, "kid": -0.002}
            record(name, None, seed, scores=scores, dataset=name, train_flops=1e12, recipe={name: name})
    leaderboard(out="table.tex")
    Path("paper.tex").write_text(PAPER)
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-interaction=nonstopmode", "paper"]
    compiled = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout
    rows = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], encoding="utf-8").splitlines()
    for number, printed in enumerate(names.values()):
        (row,) = (line for line in rows if f" {10 * number}.50" in line)
        assert printed.replace(" ", "") in row.replace(" ", "") and "−0.0020" in row
    assert "Overfull" not in compiled.stdout and r"\toprule" in Path("table.tex").read_text()


def test_a_band_spans_the_seeds_at_the_compute_that_each_score_took(record):
    # Under a time budget, seeds end at different steps.
    record("a", 10, curve=[(50, 30), (100, 10)], train_flops=900, train_images=64)
    path = record("a", 14, 1, curve=[(30, 99), (60, 40), (120, 14)], train_flops=1100, train_images=64)
    write_unranked([Unranked("floor", "real", "", Result.read(path).protocol, {"fid": 3})], Path("logs"))
    flops, images = draw(leaderboard()).get_axes()
    mean, floor = flops.lines
    assert (flops.get_xlabel(), images.get_xlabel()) == ("training FLOPs", "training images")
    assert mean.get_xydata().tolist() == [[500, 35], [1000, 12]] and set(floor.get_ydata()) == {3}
    corners = np.unique(flops.collections[0].get_paths()[0].vertices, axis=0)
    assert corners.tolist() == [[500, 30], [500, 40], [1000, 10], [1000, 14]]


def test_plots_are_written_as_svg_and_pdf_with_names_as_text(record):
    names = ["_a", r"$\frac{$", "<b>&日本"]
    for fid, name in enumerate(names):
        record(name, fid, train_images=100)
    for out in ("plot.svg", "plot.PDF"):
        leaderboard(out=out)
    texts = [text.text for text in ElementTree.parse("plot.svg").iterfind(".//{*}text")]
    assert set(names) <= set(texts) and Path("plot.PDF").read_bytes().startswith(b"%PDF")


def test_results_that_never_trained_have_no_plot(record):
    record("a", 10)
    with pytest.raises(UserError, match="no score against compute"):
        leaderboard(out="plot.pdf")
