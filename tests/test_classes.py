"""Conditional models, from labelled images to a stored generator."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ganforge.cli.main import main
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_images
from ganforge.errors import UserError
from ganforge.metrics.class_distance import Classes
from ganforge.metrics.scorer import Scorer
from ganforge.tasks.pictures import class_rows, preview
from ganforge.tasks.unconditional.stored import open_generator
from tests.training.helpers import latest

# Each class is flat at its own level of gray, so a sample's class can be read off it.
LEVELS = {"dark": 40, "light/pale": 215, "middle": 128, "black": 0}
NETWORKS = "--gen_model conv_gen --gf_dim 4 --df_dim 4 --latent_dim 8 --img_size 8 --channels 1"
SCORES = "--metrics fid,class_fid --feature_extractor pixels --num_eval_imgs 60"
RECIPE = "-gen_bs 16 -dis_bs 16 --n_critic 1 --g_lr 0.01 --d_lr 0.01 --ema 0.5 --val_iter 1000"


def labelled(path, counts, shift=0):
    """Write images of these classes. With `shift`, each takes the label of an image so many later."""
    names = np.repeat(list(counts), list(counts.values()))
    noise = np.random.default_rng(0).integers(0, 20, (len(names), 8, 8, 1))
    pixels = np.array([LEVELS[name] for name in names]).reshape(-1, 1, 1, 1) + noise
    np.savez(path, images=pixels.astype(np.uint8), labels=np.roll(names, shift))
    return path


def words(data, more=""):
    return f"--data_path {data} {NETWORKS} {SCORES} {RECIPE} {more}".split()


def train(cli, data, more):
    return Path(json.loads(cli("train", *words(data, more), "--json").out)["run_dir"])


def result(run):
    return json.loads((run / "result.json").read_text())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return labelled(
        tmp_path_factory.mktemp("data") / "gray.npz", {"dark": 60, "light/pale": 40, "middle": 20}
    )


@pytest.fixture(scope="module")
def run(data):
    more = f"--conditional --max_iter 150 --log_dir {data.parent}/logs --stats_dir {data.parent}/stats"
    assert main(["train", *words(data, more)]) == 0
    return next((data.parent / "logs").iterdir())


def test_a_generator_learns_to_draw_the_class_that_is_asked_for(run):
    stored = open_generator({"load_path": str(run)})
    assert stored.classes == ("dark", "light/pale", "middle")
    levels = stored.generator(stored.generator.inputs(range(60), seed=0)).view(20, 3, -1).mean((0, 2))
    assert (127.5 * levels + 127.5).tolist() == pytest.approx([50, 225, 138], abs=30)


def test_a_runs_grid_and_an_evaluations_have_a_row_for_each_class(cli, run):
    cli("eval", "--load_path", run, "--out", "scored")
    for picture in (run / result(run)["samples"], "scored/samples.png"):
        rows = np.array(Image.open(picture))[2:, :, 0].reshape(3, 10, -1).mean((1, 2))
        assert rows.argsort().tolist() == [0, 2, 1]


def test_a_grid_of_a_thousand_classes_is_bounded():
    rows, columns = class_rows(1000, 256)
    assert len(set(rows)) == 32 and rows[-1] > 950
    assert max(preview(torch.zeros(32 * columns, 1, 256, 256, dtype=torch.uint8), columns).shape) < 1100


def test_a_result_says_that_it_is_conditional_and_an_evaluation_joins_its_row(cli, run):
    trained = result(run)
    assert trained["architecture"]["conditional"] and trained["protocol"]["labels"] == latest(run)["labels"]
    assert list(trained["per_class"]) == latest(run)["classes"]
    assert trained["scores"]["class_fid"] == pytest.approx(np.mean(list(trained["per_class"].values())))
    printed = cli("eval", "--load_path", run, "--out", "scored").out
    assert "class FD-pixels" in printed and "light/pale" in printed and "conditional on classes" in printed
    assert all(result(Path("scored"))[key] == trained[key] for key in ("protocol", "design", "params"))


def test_a_conditional_checkpoint_is_scored_against_images_without_labels(cli, run, data):
    np.save("plain.npy", np.load(data)["images"])
    scored = ("eval", "--load_path", run, "--reference", "plain.npy")
    assert json.loads(cli(*scored, "--metrics", "fid", "--json").out)["protocol"] == result(run)["protocol"]
    assert "class" in cli(*scored, status=2).err
    labelled("other.npz", {"dark": 9, "black": 9})
    assert "have no black" in cli("eval", "--load_path", run, "--reference", "other.npz", status=2).err


def test_a_checkpoints_file_of_labels_serves_its_own_images_alone(cli, data):
    stored = np.load(data)
    for name, array in {
        "x": stored["images"],
        "y": stored["labels"],
        "other": stored["images"][::-1],
    }.items():
        np.save(name, array)
    run = train(cli, "x.npy", "--labels y.npy --max_iter 1")
    scored = ("eval", "--load_path", run, "--json", "--reference")
    assert json.loads(cli(*scored, "x.npy").out)["protocol"] == result(run)["protocol"]
    assert "--labels" in cli(*scored, "other.npy", status=2).err


def test_a_shared_model_of_someones_own_images_asks_for_a_reference(cli, run):
    cli("export", "--load_path", run, "--format", "hub", "--out", "shared")
    assert "Give them as --reference" in cli("eval", "--load_path", "shared", *SCORES.split(), status=2).err


def test_permuted_labels_worsen_class_fid_and_leave_fid_alone(cli, data):
    wrong = labelled("wrong.npz", {"dark": 60, "light/pale": 40, "middle": 20}, shift=20)
    flags = ("--reference", data, "--metrics", "fid,dc,class_fid", "--feature_extractor", "pixels", "--json")
    right, permuted = (json.loads(cli("eval", "--generated", each, *flags).out) for each in (data, wrong))
    assert all(right[key] == permuted[key] for key in ("fid", "density", "coverage", "protocol"))
    assert right["coverage"] == 1 and right["density"] == pytest.approx(1, abs=0.1)
    assert right["class_fid"] < 1e-4 and min(permuted["per_class"].values()) > 0.5


def test_real_images_are_scored_under_a_runs_protocol_with_their_own_labels(data):
    real = open_images(data, labels=True)
    settings = ScoreSettings("fid,class_fid", "pixels", num_eval_imgs=120)
    scorer = Scorer(settings, real, classes=Classes.to_draw(real.classes, [1, 1, 1], 120))
    assert max(scorer.score_images(real).values()) < 1e-4
    with pytest.raises(UserError, match="has 50 images, and the protocol scores 120"):
        scorer.score_images(ImageSet.from_pixels("few", real.pixels[:50]))


def test_labels_and_their_balance_name_a_design_and_the_flag_that_asks_for_them_does_not(cli, data):
    other = labelled("other.npz", {"dark": 60, "light/pale": 40, "middle": 20}, shift=1)
    cases = [(data, "--conditional"), (data, "--n_classes 3"), (other, "--conditional")]
    cases += [(data, "--balance_classes"), (data, "")]
    found = [result(train(cli, each, f"{more} --max_iter 1 --metrics fid")) for each, more in cases]
    designs = [each["design"] for each in found]
    assert designs[0] == designs[1] and len(set(designs)) == 4
    assert found[0]["protocol"] != found[2]["protocol"]
    assert found[4]["protocol"] | {"labels": found[0]["protocol"]["labels"]} == found[0]["protocol"]
    assert "labels" not in found[4]["protocol"] and "conditional" not in found[4]["architecture"]


def test_a_conditional_run_resumes_exactly(cli, data):
    whole, halved = (train(cli, data, f"--balance_classes --max_iter {steps}") for steps in (4, 2))
    cli("train", "--load_path", halved, "--max_iter", 4)
    for key in ("gen_state_dict", "dis_state_dict", "avg_gen_state_dict"):
        torch.testing.assert_close(latest(halved)[key], latest(whole)[key], rtol=0, atol=0)


FROZEN = "--max_iter 1 --g_lr 1e-12 --d_lr 1e-12 --metrics none"


@pytest.mark.parametrize(
    ("names", "kept"),
    [
        (["black", "dark", "light/pale", "middle"], {1: 0, 2: 1, 3: 2}),
        (["black", "dark", "middle"], {1: 0, 2: 2}),
        (["light/pale", "middle"], {0: 1, 1: 2}),
    ],
    ids=["more", "others", "fewer"],
)
def test_init_from_keeps_the_weights_of_classes_whose_names_match(cli, run, names, kept):
    other = labelled("other.npz", dict.fromkeys(names, 10))
    before, after = latest(run), latest(train(cli, other, f"--conditional --init_from {run} {FROZEN}"))
    assert after["classes"] == names
    for network, table in (
        ("gen_state_dict", "stages.0.0.by_class.weight"),
        ("dis_state_dict", "by_class.weight_orig"),
    ):
        old, new = before[network][table], after[network][table]
        matches = (new[:, None] - old).abs().amax(2) < 1e-6
        assert dict(matches.nonzero().tolist()) == kept
    torch.testing.assert_close(after["gen_state_dict"]["l1.weight"], before["gen_state_dict"]["l1.weight"])


@pytest.mark.parametrize("model", ["conv_gen", "r3gan"])
def test_init_from_goes_from_no_classes_to_some_and_back(cli, data, model):
    source, first = "", None
    for classes in ("", "--conditional", ""):
        run = train(cli, data, f"--gen_model {model} {classes} {source} {FROZEN} --seed {len(source)}")
        source, weights = f"--init_from {run}", latest(run)["gen_state_dict"]["l1.weight"][:, :8]
        first = weights if first is None else first
        assert bool(latest(run)["classes"]) == bool(classes)
        torch.testing.assert_close(weights, first)


def test_another_tools_weights_take_their_classes_from_n_classes(cli, run):
    torch.save(latest(run)["avg_gen_state_dict"], "bare.pth")
    flags = ("--load_path", "bare.pth", *NETWORKS.split())
    assert "--n_classes" in cli("sample", *flags, "--conditional", "--out", "bare.npy", status=2).err
    cli("sample", *flags, "--n_classes", 3, "--out", "bare.npy")
    cli("sample", "--load_path", run, "--out", "ours.npy")
    np.testing.assert_array_equal(np.load("bare.npy"), np.load("ours.npy"))


def test_a_resume_with_other_classes_is_pointed_to_init_from(cli, run):
    other = labelled("other.npz", {"black": 10, "dark": 10, "middle": 10})
    refusal = cli("train", "--load_path", run, "--data_path", other, "--max_iter", 151, status=2).err
    assert "light/pale" in refusal and "--init_from" in refusal


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "class_fid needs a generator with classes"),
        ("--conditional --num_eval_imgs 4", "higher --num_eval_imgs"),
        ("--conditional --task cyclegan", "--task cyclegan takes no classes"),
        (
            "--conditional --dis_model ViT_custom_rp --df_dim 16 --patch_size 2",
            "ViT_custom_rp cannot be conditioned",
        ),
    ],
)
def test_what_cannot_take_classes_is_refused_before_training(cli, data, flags, message):
    assert message in cli("train", *words(data, flags), status=2).err
    assert not Path("logs").exists()


OWN_MODEL = """
from torch import nn

class Generator(nn.Module):
    def __init__(self, nz, num_classes=10):
        super().__init__()
        self.embedding, self.out = nn.Embedding(num_classes, nz), nn.Linear(nz, 64)

    def forward(self, noise, labels):
        return self.out(noise * self.embedding(labels)).view(-1, 1, 8, 8)
"""


def test_a_users_model_gets_the_number_of_classes_and_the_labels(cli, data):
    Path("own.py").write_text(OWN_MODEL)
    flags = "--gen_model own.py --dis_model conv_dis --max_iter 1"
    run = train(cli, data, f"{flags} --conditional")
    assert latest(run)["gen_state_dict"]["embedding.weight"].shape == (3, 8)
    assert "Add --conditional" in cli("train", *words(data, f"{flags} --metrics fid"), status=2).err
    Path("plain.py").write_text(OWN_MODEL.replace(", labels)", ")"))
    refusal = cli("train", *words(data, f"{flags} --conditional --gen_model plain.py"), status=2).err
    assert "plain.py cannot be conditioned" in refusal and "parameter named label" in refusal
