"""`eval` and `stats`, from files to what they print and store."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ganforge.commands.evaluate import describe, evaluate
from ganforge.commands.stats import write_statistics
from ganforge.config.record import stored
from ganforge.config.resolve import resolve
from ganforge.data.sources import open_images
from ganforge.errors import Diverged, UserError
from ganforge.metrics.generated import latents, quantize
from models_search.registry import build_generator

CHEAP = {"feature_extractor": "resnet18", "extractor_size": 32}


@pytest.fixture(autouse=True)
def _images(_scratch_cwd):
    pixels = open_images("demo").pixels
    np.save("real.npy", pixels[:60])
    np.save("fake.npy", pixels[60:90])


def save_checkpoint(**more):
    """A run's checkpoint, trained on real.npy without scores. Returns its generator."""
    model = {"gen_model": "dcgan", "gf_dim": 4, "latent_dim": 8, "channels": 1, "random_seed": 5}
    data = {"dataset": "folder", "data_path": "real.npy", "metrics": "none", "num_eval_imgs": 20}
    settings = resolve(CHEAP | model | data)
    generator = build_generator(settings).eval()
    for tensor in generator.parameters():
        tensor.data.normal_(**more)
    checkpoint = {
        "format_version": 1,
        "settings": stored(settings),
        "avg_gen_state_dict": generator.state_dict(),
    }
    torch.save(checkpoint, "run.pth")
    return generator


@pytest.mark.parametrize(
    ("metrics", "keys"),
    [(None, {"fid", "is", "is_std"}), ("kid,pr", {"kid", "precision", "recall"}), ("fid", {"fid"})],
)
def test_the_report_holds_the_metrics_asked_for(metrics, keys):
    report = evaluate(CHEAP | {"metrics": metrics}, generated="fake.npy", reference="real.npy")
    assert json.loads(json.dumps(report)).keys() == keys | {"protocol"}
    assert (report["protocol"]["num_generated"], report["protocol"]["num_reference"]) == (30, 60)
    assert "-resnet18@32" in describe(report)


def test_the_inception_score_needs_no_reference():
    report = evaluate(
        CHEAP | {"metrics": "is", "dataset": "folder", "data_path": "absent"}, generated="fake.npy"
    )
    assert report["is"] > 1


def test_each_evaluation_leaves_its_own_result_and_samples():
    reports = [
        evaluate(CHEAP | {"num_eval_imgs": n}, generated="fake.npy", reference="real.npy") for n in (8, 9)
    ]
    paths = sorted(Path("logs").glob("eval_*/result.json"))
    for report, path in zip(reports, paths, strict=True):
        result = json.loads(path.read_text())
        assert (result["scores"]["fid"], result["protocol"]) == (report["fid"], report["protocol"])
        with Image.open(path.with_name(result["samples"])) as picture:
            assert picture.width > 3 * 28


def test_fewer_images_than_there_are_come_from_the_whole_set():
    np.save("thirds.npy", np.load("fake.npy")[::3])
    assert evaluate(CHEAP | {"num_eval_imgs": 10}, generated="fake.npy", reference="thirds.npy")["fid"] < 1e-4


@pytest.mark.parametrize("size", [None, 20])
def test_images_keep_their_own_sizes_with_a_warning_unless_one_is_given(size, caplog):
    np.save("large.npy", np.load("fake.npy").repeat(2, axis=2).repeat(2, axis=3))
    evaluate(CHEAP | ({"img_size": size} if size else {}), generated="large.npy", reference="real.npy")
    assert ("56×56 and the real ones 28×28" in caplog.text) == (size is None)


def test_a_score_outlives_a_folder_that_cannot_be_written(caplog):
    assert evaluate(CHEAP, generated="fake.npy", reference="real.npy", out="real.npy/result")["fid"] > 0
    assert "not stored" in caplog.text


def test_a_checkpoint_scores_as_its_own_samples_do_against_its_own_data():
    generator = save_checkpoint(std=0.5)
    np.save("samples.npy", quantize(generator(latents(range(20), 8, seed=5))).numpy())
    report = evaluate({"load_path": "run.pth"}, out="scored")
    expected = evaluate(CHEAP | {"img_size": 32}, generated="samples.npy", reference="real.npy")
    assert report["fid"] == pytest.approx(expected["fid"], rel=1e-3)
    assert report["protocol"] == expected["protocol"]
    result = json.loads(Path("scored/result.json").read_text())
    assert result["params"] == sum(tensor.numel() for tensor in generator.parameters())


def test_a_checkpoint_that_gives_nan_is_diverged_and_leaves_no_result():
    save_checkpoint(mean=torch.nan)
    with pytest.raises(Diverged):
        evaluate({"load_path": "run.pth"})
    assert not Path("logs").exists()


@pytest.mark.parametrize(("generated", "verdict"), [("real.npy", "FLAGGED"), ("fake.npy", "not flagged")])
def test_memorisation_is_reported_and_pictured(generated, verdict):
    report = evaluate(
        {"metrics": "none"}, generated=generated, reference="real.npy", memorization=True, out="o"
    )
    assert verdict in describe(json.loads(json.dumps(report)))
    assert Path("o/memorization.png").is_file()


@pytest.mark.parametrize(
    ("given", "arguments", "message"),
    [
        ({}, {}, "one thing to score"),
        ({"load_path": "run.pth"}, {"generated": "fake.npy"}, "one thing to score"),
        ({"num_eval_imgs": 31}, {"generated": "fake.npy"}, "30 of the 31"),
        ({"metrics": "none"}, {"generated": "fake.npy"}, "nothing to do"),
        ({}, {"generated": "fake.npy", "held_out": "real.npy"}, "--memorization"),
        ({"metrics": "none"}, {"generated": "fake.npy", "memorization": True}, "--reference"),
        ({"fid_stat": "absent.npz"}, {"generated": "fake.npy"}, "absent.npz"),
    ],
)
def test_mistakes_are_named(given, arguments, message):
    with pytest.raises(UserError, match=message):
        evaluate(CHEAP | given, **arguments)


def test_a_statistics_file_stands_in_for_its_images():
    given = CHEAP | {"metrics": "fid,kid,pr"}
    assert write_statistics(given, reference="real.npy", out="real.npz")["num_reference"] == 60
    from_file, from_images = (
        evaluate(given, generated="fake.npy", reference=r) for r in ("real.npz", "real.npy")
    )
    assert from_file == from_images


def test_pytorch_fid_reads_the_statistics_and_finds_the_same_distance():
    from pytorch_fid.fid_score import compute_statistics_of_path
    from scipy.linalg import eigvals

    for name in ("real", "fake"):
        write_statistics(CHEAP, reference=f"{name}.npy", out=f"{name}.npz")
    (m1, s1), (m2, s2) = (
        compute_statistics_of_path(f"{n}.npz", None, 1, 512, "cpu") for n in ("real", "fake")
    )
    expected = np.sum((m1 - m2) ** 2) + np.trace(s1 + s2) - 2 * np.sqrt(eigvals(s1 @ s2)).real.sum()
    assert evaluate(CHEAP, generated="fake.npy", reference="real.npz")["fid"] == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize("out", ["real.npy", "images.npz"])
def test_statistics_never_overwrite_images(out):
    np.savez("images.npz", np.load("real.npy"))
    before = Path(out).read_bytes()
    with pytest.raises(UserError, match="--out"):
        write_statistics(CHEAP, reference=out, out=out)
    assert Path(out).read_bytes() == before
