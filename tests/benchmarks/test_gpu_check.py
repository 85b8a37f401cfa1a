import json
import subprocess
import sys

from benchmarks.gpu_check import STAGES, TOTAL_SECONDS, check
from tests.support import ROOT


def test_the_check_runs_every_part_when_shrunk_on_the_cpu(tmp_path):
    out = tmp_path / "check.json"
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--device", "cpu", "--small", "--out", out]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    report = json.loads(out.read_text())
    parts = report["parts"]
    assert {name: part for name, part in parts.items() if part["status"] != "ok"} == {}
    assert done.returncode == 0 and list(parts) == [name for stage in STAGES for name in stage]
    assert "random" in report["note"] and TOTAL_SECONDS < 8 * 60
    assert parts["model_tests"]["result"]["counts"]["skipped"] >= 10
    assert parts["resume"]["result"]["largest_weight_difference"] == 0
    assert parts["train_transgan"]["result"]["images_per_second"] > 0


def test_a_part_that_fails_or_overruns_costs_only_its_own_figures(tmp_path):
    out = tmp_path / "check.json"
    check([{"search": 0}, {"no_such_part": 60}], "cpu", True, out)
    parts = json.loads(out.read_text())["parts"]
    assert [part["status"] for part in parts.values()] == ["timed out", "failed"]
    assert "has no attribute 'no_such_part'" in parts["no_such_part"]["output"]
