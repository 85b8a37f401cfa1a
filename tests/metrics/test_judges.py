"""Several extractors on one set of samples, and the mark on scores that flatter a model."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm

from ganforge.config.catalog import models
from ganforge.config.descriptors import Model, Network
from ganforge.config.resolve import resolve
from ganforge.data.images import ImageSet
from ganforge.errors import UserError
from ganforge.metrics.feature_leakage import leaked_backbone
from ganforge.metrics.generated import draw_stored
from ganforge.metrics.scorer import Scorer
from ganforge.protocol import scores_of
from ganforge.tasks.cyclegan.scoring import TwoWayScorer
from ganforge.world import World
from tests.support import CHEAP_SCORES, TINY

NOTE = "flattered: trained against resnet18 features"


@pytest.fixture
def with_backbone(monkeypatch):
    """`with_backbone(name)` makes `conv_dis` declare that it judges by that extractor's features."""

    def declare(name):
        network = Network(models()["conv_dis"].discriminator.reads, backbone=lambda args: name)
        monkeypatch.setitem(models(), "conv_dis", Model(discriminator=network))

    return declare


def test_pixels_gives_the_frechet_distance_of_block_means(cheap):
    random = np.random.default_rng(0)
    real, fake = (random.integers(top, size=(400, 3, 16, 16), dtype=np.uint8) for top in (256, 200))
    a, b = (
        x.reshape(400, 3, 8, 2, 8, 2).mean(axis=(3, 5)).reshape(400, -1) / 127.5 - 1 for x in (real, fake)
    )
    first, second = np.cov(a.T), np.cov(b.T)
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(
        first + second - 2 * sqrtm(first @ second).real
    )

    settings = cheap(feature_extractor="pixels", extractor_size=None, num_eval_imgs=400)
    scorer = Scorer(settings, ImageSet.from_pixels("noise", real))
    assert scorer.score(draw_stored(fake)) == {"fid": pytest.approx(expected, rel=1e-5)}
    assert scorer.protocol.label() == "FD-pixels"


def test_judges_score_one_draw_as_each_would_alone(cheap, clothes):
    real, stored, drawn = clothes(0, 40), draw_stored(clothes(40, 80).pixels), []
    scorer = Scorer(cheap(judges="Pixels, resnet18@16,resnet18@32,pixels", metrics="fid,is,pr"), real)
    scores = scorer.score(lambda indices: drawn.extend(indices) or stored(indices))
    assert drawn == list(range(40))

    alone = [
        Scorer(cheap(feature_extractor=name, extractor_size=size, metrics=metrics), real)
        for name, size, metrics in (
            ("pixels", None, "fid,pr"),
            ("resnet18", 16, "fid,is,pr"),
            ("resnet18", 32, "fid,is,pr"),
        )
    ]
    for judge, other in zip(scorer.protocol.judges, alone, strict=True):
        assert (judge, scores_of(judge, scores)) == (other.protocol, other.score(stored))
    assert scorer.protocol.to_dict() == alone[2].protocol.to_dict()
    assert scores["fid"] == scores["resnet18@32/fid"] != scores["resnet18@16/fid"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"judges": "pixel"}, "Did you mean pixels"),
        ({"judges": "resnet18@big"}, "NAME@SIZE"),
        ({"judges": "dinov2@50"}, "--judges from 28 .* multiple of 14"),
        ({"judges": "pixels@16"}, "always averages to 8×8"),
        ({"judges": "pixels", "metrics": "is"}, "no classifier"),
        ({"judges": "pixels"}, "need the real images"),
        ({"feature_extractor": "pixels"}, "cannot take an --extractor_size"),
        ({"feature_extractor": "pixels", "extractor_size": None, "extractor_weights": "w"}, "no weights"),
    ],
)
def test_judges_that_cannot_score_are_refused(cheap, changes, message):
    with pytest.raises(UserError, match=message):
        Scorer(cheap(**changes), Path("statistics.npz"))


def test_a_judge_scores_both_directions_of_a_translation(cheap, clothes):
    domains, same = {"A": clothes(0, 20), "B": clothes(20, 50)}, torch.nn.Conv2d(1, 1, 1)
    judged, alone = (
        TwoWayScorer(settings, domains, World())
        for settings in (cheap(judges="pixels"), cheap(feature_extractor="pixels", extractor_size=None))
    )
    generators = {"AtoB": same, "BtoA": same}
    assert judged.protocol.judges == (alone.protocol,)
    assert scores_of(alone.protocol, judged.score(generators)) == alone.score(generators)


@pytest.mark.parametrize(
    ("backbone", "flattering"), [("resnet18", ["inception", "resnet18"]), ("dinov2", ["dinov2"]), (None, [])]
)
def test_a_model_is_flattered_by_its_backbone_and_by_its_kin(with_backbone, backbone, flattering):
    if backbone:
        with_backbone(backbone)
    spec = resolve({"dis_model": "conv_dis"})
    marks = {name: leaked_backbone(spec, name) for name in ("inception", "resnet18", "dinov2", "pixels")}
    assert {name: mark for name, mark in marks.items() if mark} == dict.fromkeys(flattering, backbone)


def test_judges_and_the_mark_reach_the_logs_eval_and_the_leaderboard(cli, tiny_images, with_backbone):
    with_backbone("resnet18")
    flags = [*TINY, *CHEAP_SCORES, "--data_path", tiny_images, "--max_iter", 2, "--val_iter", 1]
    trained = json.loads(cli("train", *flags, "--judges", "pixels,resnet18@16", "--json").out)
    run = Path(trained["run_dir"])
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    lines = [line for line in lines if line["kind"] == "validation"]
    # The primary score is flattered, so the geometric mean of all three picks the checkpoint.
    best = min(lines, key=lambda line: line["fid"] * line["pixels/fid"] * line["resnet18@16/fid"])
    assert trained["best_fid"] == best["fid"]
    last, count = lines[-1], "(n=32)"
    assert (
        f"FD-resnet18@32 {last['fid']:.4g}* {count}  FD-pixels {last['pixels/fid']:.4g} {count}  "
        f"FD-resnet18@16 {last['resnet18@16/fid']:.4g}* {count}  (* {NOTE})"
    ) in (run / "Log/train.log").read_text(encoding="utf-8")
    result = json.loads((run / "result.json").read_text())
    assert result["scores"].keys() == {"fid"}
    assert result["judges"]["pixels"]["curve"] == [[line["step"], line["pixels/fid"]] for line in lines]

    report = json.loads(cli("eval", "--load_path", run, "--json").out)
    assert report.keys() == {"fid", "protocol", "flattered_by", "judges"}
    assert report["judges"]["pixels"].keys() == {"fid", "protocol"}
    assert report["judges"]["resnet18@16"]["flattered_by"] == "resnet18"
    assert cli("eval", "--load_path", run, "--judges", "none").out.count(NOTE) == 1

    tables = json.loads(cli("leaderboard", "--json").out)
    assert [(t["protocol"]["extractor_size"], t["rows"][0]["flattered_by"]) for t in tables] == [
        (32, "resnet18"),
        (8, None),
        (16, "resnet18"),
    ]
    assert tables[1]["rows"][0]["fid"] == result["judges"]["pixels"]["scores"]["fid"]
    for suffix in ("md", "csv", "html"):
        assert cli("leaderboard", "--out", f"board.{suffix}").out.count(NOTE) == 2
        assert Path(f"board.{suffix}").read_text(encoding="utf-8").count(NOTE) == 2
    assert Path("board.html").read_text(encoding="utf-8").count("<img") == 1
