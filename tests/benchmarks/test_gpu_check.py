import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.gpu_check import PARTS, STAGES, check
from tests.support import ROOT


def test_the_check_gives_its_timings_first_and_runs_each_kind_of_part_when_shrunk_on_the_cpu(tmp_path):
    out = tmp_path / "check.json"
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--device", "cpu", "--small", "--out", out]
    # The parts that run tests differ only in which they select.
    names = tuple(name for name in PARTS if name == "model_tests" or not name.endswith(("tests", "former")))
    done = subprocess.run([*command, "--only", *names], cwd=ROOT, capture_output=True, text=True)
    report = json.loads(out.read_text())
    parts = report["parts"]
    assert {name: part for name, part in parts.items() if part["status"] != "ok"} == {}
    assert done.returncode == 0 and tuple(parts) == names
    timings, seconds = next(iter(STAGES.items()))
    first = done.stdout.splitlines()[: len(timings)]
    assert "random" in report["note"] and seconds <= 180
    assert sum("images/s against" in line for line in first) == 4
    assert parts["model_tests"]["result"]["counts"]["skipped"] >= 10
    assert parts["resume"]["result"]["largest_weight_difference"] == 0
    assert parts["train_transgan"]["result"]["images_per_second"] > 0


def pretended_part(name, setup, cut_off_at):
    """Takes the place of a part's process, and reports whether another was at work in its turn."""
    busy = setup.scratch / "busy"
    if name == "broken":
        (setup.scratch / "broken.log").write_text("the cause")
        return
    if name == "endless":
        time.sleep(600)
    if name.startswith("timed"):
        setup.wait_until_alone()
    alone = not busy.exists()
    busy.touch()
    time.sleep(0.5)
    busy.unlink()
    setup.pipe.send({"alone": alone})


def outcomes(monkeypatch, names, seconds):
    monkeypatch.setattr("benchmarks.gpu_check._serve", pretended_part)
    check({tuple(names): seconds}, "cpu", True, Path("check.json"))
    return json.loads(Path("check.json").read_text())["parts"]


def test_timed_parts_go_last_and_alone_and_a_failure_costs_only_its_own_figures(monkeypatch):
    parts = outcomes(monkeypatch, ["timed 1", "timed 2", "broken", "untimed"], 300)
    assert parts.pop("broken").items() >= {"status": "failed", "output": "the cause"}.items()
    assert [part["result"] for part in parts.values()] == [{"alone": True}] * 3
    assert min(parts, key=lambda name: parts[name]["ended_after_seconds"]) == "untimed"


def test_a_part_that_overruns_is_cut_off(monkeypatch):
    assert outcomes(monkeypatch, ["endless"], 0.5)["endless"]["status"] == "timed out"
