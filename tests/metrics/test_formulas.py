"""Each metric, from features, against a closed form or another implementation."""

import numpy as np
import prdc
import pytest
import torch
from torch_fidelity import metric_fid, metric_isc, metric_prc

from ganforge.metrics import precision_recall as manifolds
from ganforge.metrics.class_distance import Classes, class_distances, scored_classes, split_per_class
from ganforge.metrics.frechet import Gaussian, Moments, frechet_distance
from ganforge.metrics.inception_score import InceptionScore
from ganforge.metrics.kid import kernel_distance
from ganforge.world import World


def features(count, width, seed):
    rng = np.random.default_rng(seed)
    mixing = np.random.default_rng(0).normal(size=(width, width)) / width**0.5
    return torch.from_numpy(rng.normal(size=(count, width)) @ mixing + 0.1 * seed).float()


def fit(rows):
    moments = Moments(rows.shape[1], rows.device)
    for batch in rows.split(7):
        moments.add(batch)
    return moments.gaussian(len(rows), World())


def test_running_sums_give_numpys_mean_and_covariance():
    rows = features(50, 6, seed=30)
    np.testing.assert_allclose(fit(rows).mean, rows.double().numpy().mean(axis=0))
    np.testing.assert_allclose(fit(rows).covariance, np.cov(rows.double().numpy().T))


def test_frechet_distance_of_diagonal_gaussians_has_a_closed_form():
    a = Gaussian(torch.tensor([1.0, 2.0]).double(), torch.tensor([4.0, 9.0]).double().diag())
    b = Gaussian(torch.tensor([0.0, 0.0]).double(), torch.tensor([1.0, 25.0]).double().diag())
    assert frechet_distance(a, b) == pytest.approx(1 + 4 + (2 - 1) ** 2 + (3 - 5) ** 2)


@pytest.mark.parametrize("counts", [(300, 200), (10, 200), (200, 10), (10, 12)])
def test_frechet_distance_is_torch_fidelitys_at_any_rank(counts):
    a, b = features(counts[0], 64, seed=1), features(counts[1], 64, seed=2)
    statistics = map(metric_fid.fid_features_to_statistics, (a.double(), b.double()))
    expected = metric_fid.fid_statistics_to_metric(*statistics, verbose=False)[metric_fid.KEY_METRIC_FID]
    assert frechet_distance(fit(a), fit(b)) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("count", [10, 200])
def test_a_gpus_frechet_step_agrees_and_gives_way_to_the_cpu_if_it_fails(count, monkeypatch):
    a, b, gpu = fit(features(100, 64, seed=1)), fit(features(count, 64, seed=2)), torch.device("cuda")
    expected, on, devices = frechet_distance(a, b), Gaussian.eigenvalues_on, []

    def on_the_cpu(gaussian, device, other):
        devices.append(device)
        return on(gaussian, torch.device("cpu"), other)

    for solver in (on_the_cpu, lambda gaussian, device, other: torch.linalg.cholesky(-other)):
        monkeypatch.setattr(Gaussian, "eigenvalues_on", solver)
        assert frechet_distance(a, b, gpu) == pytest.approx(expected, rel=1e-9)
    assert devices == [gpu]


@pytest.mark.parametrize("count", [2, 10, 500])
def test_a_set_is_at_distance_zero_from_itself(count):
    gaussian = fit(features(count, 64, seed=1))
    assert 0 <= frechet_distance(gaussian, gaussian) < 1e-6


def test_a_collapsed_set_is_a_point_on_either_side():
    point, spread = fit(torch.ones(20, 16)), fit(features(100, 16, seed=1))
    expected = float((spread.mean - 1).square().sum() + spread.covariance.trace())
    assert frechet_distance(point, spread) == pytest.approx(expected)
    assert frechet_distance(spread, point) == pytest.approx(expected)


@pytest.mark.parametrize("count", [4, 103])
def test_inception_score_is_torch_fidelitys(count):
    logits = 5 * features(count, 20, seed=3)
    score = InceptionScore(count, 20)
    for start in range(0, count, 9):
        score.add(range(count)[start : start + 9], logits[start : start + 9])
    mean, deviation = metric_isc.isc_features_to_metric(logits, splits=min(10, count)).values()
    assert score.result(World()) == pytest.approx({"is": mean, "is_std": deviation}, abs=1e-9)


def test_kid_of_small_sets_is_the_unbiased_mmd():
    a, b = features(30, 8, seed=1), features(30, 8, seed=9)
    aa, bb, ab = ((x.double() @ y.double().T / 8 + 1) ** 3 for x, y in ((a, a), (b, b), (a, b)))
    expected = (aa.sum() - aa.trace() + bb.sum() - bb.trace()) / (30 * 29) - 2 * ab.mean()
    assert kernel_distance(a, b)["kid"] == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.parametrize("block", [33, 2048])
def test_precision_and_recall_are_torch_fidelitys_in_blocks_of_any_size(block, monkeypatch):
    monkeypatch.setattr(manifolds, "_BLOCK", block)
    generated, real = features(100, 8, seed=8), features(130, 8, seed=1)
    precision, recall = metric_prc.calculate_precision_recall_full(generated, real)
    assert 0 < min(recall, precision) < max(recall, precision) < 1
    assert manifolds.precision_recall(generated, real) == pytest.approx(
        {"precision": precision, "recall": recall}
    )


@pytest.mark.parametrize("block", [33, 2048])
def test_density_and_coverage_are_prdcs_in_blocks_of_any_size(block, monkeypatch):
    monkeypatch.setattr(manifolds, "_BLOCK", block)
    generated, real = features(100, 8, seed=8), features(130, 8, seed=1)
    expected = prdc.compute_prdc(real.numpy(), generated.numpy(), nearest_k=5)
    assert 0 < expected["coverage"] < 1
    found = manifolds.density_coverage(generated, real)
    assert found == pytest.approx({key: expected[key] for key in ("density", "coverage")})


def test_each_classs_distance_is_torch_fidelitys_and_classes_pair_by_name():
    generated, real = features(120, 16, seed=1), features(91, 16, seed=2)
    ours = Classes(["a/b", "class:100%", "extra"], np.repeat([0, 1, 2], [100, 10, 10]))
    theirs = Classes(["class:100%", "a/b", "single"], np.repeat([0, 1, 2], [80, 10, 1]))
    expected = {}
    for name, pair in {
        "a/b": (generated[:100], real[80:90]),
        "class:100%": (generated[100:110], real[:80]),
    }.items():
        statistics = (metric_fid.fid_features_to_statistics(side.double()) for side in pair)
        expected[name] = metric_fid.fid_statistics_to_metric(*statistics, verbose=False)[
            metric_fid.KEY_METRIC_FID
        ]
    whole, per_class = split_per_class(class_distances(generated, ours, real, scored_classes(theirs)))
    assert per_class == pytest.approx(expected, rel=1e-6)
    assert whole == pytest.approx({"class_fid": sum(expected.values()) / 2}, rel=1e-6)


@pytest.mark.parametrize(
    ("frequencies", "count", "expected"),
    [
        ([6, 3, 1], 100, [60, 30, 10]),
        ([998, 1, 1], 100, [96, 2, 2]),
        ([1, 1, 1], 6, [2, 2, 2]),
        ([9, 1, 1], 2, [2, 0, 0]),
    ],
)
def test_generated_classes_are_as_frequent_as_real_ones_and_rare_ones_get_two(frequencies, count, expected):
    assert np.bincount(Classes.to_draw("abc", frequencies, count).numbers, minlength=3).tolist() == expected
