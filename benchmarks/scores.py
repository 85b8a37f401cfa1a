"""Judges the benchmarks' models by extractors that they did not train against, and compares their scores."""

import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from scipy.stats import ttest_1samp

import ganforge
from ganforge.storage.results import Result
from ganforge.storage.run_folder import RunFolder
from ganforge.storage.saves import find_checkpoint

JUDGES = {"fid": "DINOv2", "pixels/fid": "pixels"}


def judged(run: str, folder: Path, img_size: int = 64) -> dict[str, Any]:
    """Return a trained model's scores on 1,000 images, its cost and its training."""
    checkpoint = find_checkpoint(run)
    result = Result.read(RunFolder(checkpoint.parents[1]).result)
    scores = ganforge.evaluate(
        load_path=checkpoint,
        log_dir=folder / "judged",
        metrics="fid",
        feature_extractor="dinov2",
        extractor_size=56 if img_size > 16 else 28,
        num_eval_imgs=1000,
        judges="pixels",
        fid_stat=None,
    )
    return {
        **{"fid": scores["fid"], "pixels/fid": scores["judges"]["pixels"]["fid"]},
        **{name: getattr(result, name) for name in ("macs", "step", "train_steps", "train_seconds")},
        "widths": {name: value for name, value in result.architecture.items() if name.endswith("_widths")},
        "dis_model": result.architecture["dis_model"],
        "checkpoint": str(checkpoint),
    }


def compared(rows: Sequence[Mapping[str, Any]], ours: str, theirs: str, judge: str) -> str:
    """Describe the geometric mean of the paired ratios, with a two-sided t-test on their logarithms."""
    logs = [math.log(row[ours][judge] / row[theirs][judge]) for row in rows if ours in row and theirs in row]
    if not logs:
        return ""
    test = f", p = {ttest_1samp(logs, 0).pvalue:.2g}" if len(set(logs)) > 1 else ""
    return f"{math.expm1(statistics.fmean(logs)):+.0%} (n = {len(logs)}{test})"
