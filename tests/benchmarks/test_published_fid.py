from pathlib import Path

import numpy as np
import pytest
import torch
from torch_fidelity import metric_fid

from benchmarks import published_fid
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.metrics.extractors import load_extractor


def test_an_interrupted_measurement_continues_and_gives_torch_fidelitys_distance(monkeypatch):
    train, test = np.random.default_rng(0).integers(256, size=(2, 6, 8, 8, 3), dtype=np.uint8)
    np.savez("images.npz", train=train, test=test)
    extractor = load_extractor(ScoreSettings(feature_extractor="pixels"), torch.device("cpu"))
    summarize, calls = published_fid.summarize, []

    def stopped_at_the_third_call(*given, **options):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return summarize(*given, **options)

    monkeypatch.setattr(published_fid, "summarize", stopped_at_the_third_call)
    monkeypatch.setattr(published_fid, "_IMAGES_IN_A_FILE", 3)
    with pytest.raises(KeyboardInterrupt):
        published_fid.scores(Path("images.npz"), extractor, Path("scratch"))
    found = published_fid.scores(Path("images.npz"), extractor, Path("scratch"))

    fits = (
        metric_fid.fid_features_to_statistics(torch.tensor(x / 127.5 - 1).flatten(1)) for x in (train, test)
    )
    expected = metric_fid.fid_statistics_to_metric(*fits, verbose=False)[metric_fid.KEY_METRIC_FID]
    assert found["fid"] == pytest.approx(expected, rel=1e-5)
    assert len(calls) == 5 and not list(Path("scratch").iterdir())
