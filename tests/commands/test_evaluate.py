"""`eval` and `stats`, from files to what they print and store."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ganforge.commands.evaluate import describe, evaluate
from ganforge.commands.stats import stats
from ganforge.config.record import stored
from ganforge.config.resolve import resolve
from ganforge.data.sources import open_images
from ganforge.errors import Diverged, UserError
from ganforge.generator import latents
from ganforge.metrics.generated import quantize
from ganforge.storage.run_folder import RunFolder
from models_search.registry import build_generator

CHEAP = {"feature_extractor": "resnet18", "extractor_size": 32}
PIXELS = {"feature_extractor": "pixels"}
FILES = {"generated": "fake.npy", "reference": "real.npy"}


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


def test_images_of_two_sizes_are_refused_unless_one_is_given():
    np.save("large.npy", np.load("fake.npy").repeat(2, axis=2).repeat(2, axis=3))
    stats(PIXELS, reference="real.npy", out="real.npz")
    for reference in ("real.npy", "real.npz"):
        with pytest.raises(UserError, match=r"56×56 and the real ones 28×28.*--img_size 28"):
            evaluate(PIXELS, generated="large.npy", reference=reference)
        assert evaluate(PIXELS | {"img_size": 28}, generated="large.npy", reference=reference)["fid"] > 0


def test_a_folder_that_cannot_be_written_is_refused_before_the_work(monkeypatch):
    monkeypatch.delattr("ganforge.commands.evaluate.Scorer")
    for flags, out in (({}, "real.npy/result"), ({"log_dir": "real.npy/logs"}, None)):
        with pytest.raises(UserError, match="Cannot write in real"):
            evaluate(CHEAP | flags, generated="fake.npy", reference="real.npy", out=out)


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
    stats(given, reference="real.npy", out="real.npz")
    assert np.load("real.npz")["features"].shape[0] == 60
    from_file, from_images = (
        evaluate(given, generated="fake.npy", reference=r) for r in ("real.npz", "real.npy")
    )
    assert from_file == from_images


def test_pytorch_fid_reads_the_statistics_and_finds_the_same_distance():
    from pytorch_fid.fid_score import compute_statistics_of_path
    from scipy.linalg import eigvals

    for name in ("real", "fake"):
        stats(CHEAP, reference=f"{name}.npy", out=f"{name}.npz")
    (m1, s1), (m2, s2) = (
        compute_statistics_of_path(f"{n}.npz", None, 1, 512, "cpu") for n in ("real", "fake")
    )
    expected = np.sum((m1 - m2) ** 2) + np.trace(s1 + s2) - 2 * np.sqrt(eigvals(s1 @ s2)).real.sum()
    assert evaluate(CHEAP, generated="fake.npy", reference="real.npz")["fid"] == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize("out", ["real.npy", "images.npz", "adm.npz"])
def test_statistics_never_overwrite_images(out):
    np.savez("images.npz", np.load("real.npy"))
    np.savez("adm.npz", np.load("real.npy"), mu=np.zeros(512), sigma=np.eye(512))
    before = Path(out).read_bytes()
    with pytest.raises(UserError, match="--out"):
        stats(CHEAP, reference=out, out=out)
    assert Path(out).read_bytes() == before


def test_an_adm_file_lends_its_images_to_the_metrics_that_need_them():
    np.savez("adm.npz", np.load("real.npy"), mu=np.zeros(512), sigma=np.eye(512))
    from_file, from_images = (
        evaluate(CHEAP | {"metrics": "pr"}, generated="fake.npy", reference=r, memorization=True)
        for r in ("adm.npz", "real.npy")
    )
    assert from_file == from_images


def test_statistics_of_another_size_are_refused():
    stats(CHEAP | {"img_size": 16}, reference="real.npy", out="small.npz")
    save_checkpoint(std=0.5)
    with pytest.raises(UserError, match="32×32 and the real ones 16×16"):
        evaluate({"load_path": "run.pth", "fid_stat": "small.npz"})


def test_a_checkpoint_is_scored_at_another_size_as_its_samples_would_be():
    generator = save_checkpoint(std=0.5)
    np.save("samples.npy", quantize(generator(latents(range(20), 8, seed=5))).numpy())
    expected = evaluate(CHEAP | {"img_size": 16}, generated="samples.npy", reference="real.npy")
    report = evaluate({"load_path": "run.pth", "img_size": 16})
    assert (report["fid"], report["protocol"]) == (
        pytest.approx(expected["fid"], rel=0.02),
        expected["protocol"],
    )


def test_a_config_file_sets_the_size_and_count_as_flags_do():
    Path("c.yaml").write_text("img_size: 16\nnum_eval_imgs: 10\n")
    by_file, by_flags = (
        evaluate(CHEAP | given, generated="fake.npy", reference="real.npy")
        for given in ({"config": "c.yaml"}, {"img_size": 16, "num_eval_imgs": 10})
    )
    assert by_file == by_flags


def test_a_data_set_keeps_its_own_size_as_a_reference_does():
    assert (
        evaluate(CHEAP | {"dataset": "folder", "data_path": "real.npy"}, generated="real.npy")["fid"] < 1e-4
    )


def test_a_data_sets_name_holds_out_its_test_images():
    given = {"dataset": "demo", "metrics": "none"}
    found = evaluate(given, generated="real.npy", memorization=True, held_out="demo")["memorization"]
    assert (found["flagged"], found["num_held_out"]) == (True, 1000)


REPLAY = """
import numpy as np, torch

class Generator(torch.nn.Module):
    def __init__(self, args):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.zeros(()))
        self.register_buffer("images", torch.from_numpy(np.load("{}")) / 127.5 - 1)

    def forward(self, z):
        return self.images[(z[:, 0].abs() * 1e4).long() % 60] + 0 * self.gain
"""


def test_a_replay_is_flagged_from_any_folder_and_against_any_reference(cli, monkeypatch):
    Path("replay.py").write_text(REPLAY.format(Path("real.npy").resolve()))
    data = "--dataset folder --data_path real.npy --img_size 28 --channels 1 --max_iter 1 -gen_bs 4 -dis_bs 4"
    scores = "--feature_extractor resnet18 --extractor_size 32 --num_eval_imgs 40"
    flags = f"{data} {scores} --gen_model replay.py --dis_model conv_dis --df_dim 4 --json".split()
    run = Path(json.loads(cli("train", *flags).out)["run_dir"]).resolve()
    assert "is a training run" in cli("eval", "--load_path", run, "--out", run, status=2).err

    Path("other").mkdir()
    np.save("other/real.npy", np.load("fake.npy"))
    monkeypatch.chdir("other")
    for reference in ([], ["--reference", "real.npy"]):
        assert "FLAGGED" in cli("eval", "--load_path", run, "--memorization", *reference).out
    assert cli("leaderboard", run, "logs").out.count("cannot win: it copies training images") == 2


def test_other_peoples_checkpoints_are_named_after_their_folders():
    save_checkpoint(std=0.5)
    Path("alice/Model").mkdir(parents=True)
    evaluate({"load_path": str(Path("run.pth").rename("alice/Model/checkpoint.pth"))}, out="o")
    assert json.loads(Path("o/result.json").read_text())["name"] == "alice"


def test_raw_samples_that_are_not_finite_are_not_written(cli):
    save_checkpoint(mean=torch.nan)
    cli("sample", "--load_path", "run.pth", "--out", "x.npy", status=3)
    assert not Path("x.npy").exists()


def test_colour_against_gray_is_refused_unless_asked_for():
    np.save("colour.npy", np.load("fake.npy") * np.array([1, 0, 1], np.uint8)[:, None, None])
    for sides in (("colour.npy", "real.npy"), ("real.npy", "colour.npy")):
        given = dict(zip(("generated", "reference"), sides, strict=True))
        with pytest.raises(UserError, match=r"gray.*--channels 1"):
            evaluate(PIXELS, **given)
        assert evaluate(PIXELS | {"channels": 1}, **given)["fid"] > 0
    np.save("gray_in_three.npy", np.load("fake.npy").repeat(3, axis=1))
    in_three, in_one = (
        evaluate(PIXELS, generated=name, reference="real.npy") for name in ("gray_in_three.npy", "fake.npy")
    )
    assert in_three["fid"] == pytest.approx(in_one["fid"])


def test_fid_from_an_adm_file_does_not_depend_on_what_else_is_asked_for():
    stats(PIXELS, reference="real.npy", out="real.npz")
    np.save("few.npy", np.load("real.npy")[:20])
    with np.load("real.npz") as whole:
        np.savez("adm.npz", np.load("few.npy").transpose(0, 2, 3, 1), mu=whole["mu"], sigma=whole["sigma"])

    def report(reference, **flags):
        return evaluate(PIXELS | flags, generated="fake.npy", reference=reference)

    alone, few = report("adm.npz"), report("few.npy", metrics="fid,kid", judges="resnet18@16")
    assert alone["fid"] == report("real.npy")["fid"] != few["fid"]
    assert report("adm.npz", metrics="fid,kid", judges="resnet18@16") == few | alone
    assert report(None, metrics="fid,kid", fid_stat="adm.npz") == alone | {"kid": few["kid"]}
    save_checkpoint(std=0.5)
    with pytest.raises(UserError, match="32×32 and the real ones 28×28"):
        evaluate(PIXELS | {"load_path": "run.pth"}, reference="adm.npz")


def test_a_statistics_file_is_read_once(monkeypatch):
    stats(PIXELS, reference="real.npy", out="real.npz")
    opened, plain = [], zipfile.ZipFile.open
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda file, name: opened.append(name) or plain(file, name))
    evaluate(PIXELS, generated="fake.npy", reference="real.npz")
    assert opened.count("sigma.npy") == 1


def test_an_evaluations_folder_cannot_be_taken_for_a_run():
    run = RunFolder.create(Path("logs"), "mine")
    run.latest.parent.mkdir()
    run.latest.touch()
    for _ in range(3):
        evaluate(PIXELS | {"exp_name": "mine"}, **FILES)
    assert len(list(Path("logs").glob("*/result.json"))) == 3
    like_runs = [path for path in Path("logs").iterdir() if re.search(r"^mine|_\d{4}(_\d\d){5}$", path.name)]
    assert like_runs == [run.path]
    assert RunFolder.newest(Path("logs"), "mine") == run


@pytest.mark.parametrize("name", ["result.json", "samples.png", "memorization.png"])
def test_out_replaces_an_earlier_evaluation_but_no_file_of_the_users(name):
    for _ in range(2):
        evaluate(PIXELS, **FILES, memorization=True, out="o")
    theirs = Path("o", name)
    if name == "result.json":
        theirs.write_text('{"accuracy": 0.9}')
    else:
        Image.new("L", (4, 4)).save(theirs)
    before = theirs.read_bytes()
    with pytest.raises(UserError, match=f"{name} was not written by ganforge"):
        evaluate(PIXELS, **FILES, memorization=True, out="o")
    assert theirs.read_bytes() == before


def test_out_is_never_empty_and_never_replaces_an_input():
    evaluate(PIXELS, **FILES, out="o")
    with pytest.raises(UserError, match="is an input"):
        evaluate(PIXELS, generated="fake.npy", reference="o/../o/samples.png", out="o")
    with pytest.raises(UserError, match="--out is empty"):
        evaluate(PIXELS, **FILES, out="")
