"""Caption runs from the command line: they learn, resume, share ranks and reach the leaderboard."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ganforge.cli.parser import parse
from ganforge.metrics.extractors import Extractor
from ganforge.tasks.launch import train
from tests.training.helpers import records as logged

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
# Likelihood on steps 0 to 3, the evaluator from 4, the policy from 6.
SHORT = "--max_iter 8 --likelihood_iter 0.5 --evaluator_iter 2 --print_freq 1".split()


def paint(folder, count, seed):
    folder.mkdir()
    noise = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        for number in range(count):
            pixels = (colour + noise.integers(-25, 25, (16, 16, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{name}_{number}.png")


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    paint(folder / "images", 8, seed=0)
    names = [path.stem for path in (folder / "images").iterdir()]
    lines = [f"{name}.png,A plain {name.split('_')[0]} square.\n" for name in names]
    (folder / "captions.csv").write_text("image,caption\n" + "".join(lines))
    return [
        *("--data_path", str(folder / "images"), "--captions", str(folder / "captions.csv")),
        *"--task caption --img_size 16 --extractor_size 32 --val_share 0.25 --max_words 5".split(),
        "--rollouts=2",
        *"--gf_dim 16 --df_dim 16 --latent_dim 2 -gen_bs 8 -dis_bs 8 --g_lr 0.02 --d_lr 0.01".split(),
    ]


def run(*words):
    return Path(train(parse("train", list(map(str, words))).flags)["run_dir"])


@pytest.fixture(scope="module")
def trained(flags, tmp_path_factory):
    logs = tmp_path_factory.mktemp("logs")
    return run(
        *flags,
        "--max_iter",
        160,
        "--likelihood_iter",
        60,
        "--evaluator_iter",
        90,
        "--log_dir",
        logs,
        "--print_freq",
        10,
    )


@pytest.fixture(scope="module")
def short(flags, tmp_path_factory):
    return run(
        *flags,
        *SHORT,
        "--save_iter",
        3,
        "--keep_checkpoints",
        9,
        "--log_dir",
        tmp_path_factory.mktemp("logs"),
    )


def final(folder):
    checkpoint = torch.load(folder / "Model/checkpoint.pth", weights_only=True)
    return {key: value for key, value in checkpoint.items() if key.endswith("_state_dict") or key == "curves"}


def test_new_images_get_the_right_captions(trained, cli):
    paint(Path("new"), 1, seed=1)
    lines = cli("caption", "--load_path", trained, "--input", "new").out.splitlines()
    assert lines == [f"{name}_0.png\ta plain {name} square" for name in sorted(COLOURS)]
    assert json.loads((trained / "result.json").read_text())["scores"]["bleu"] == pytest.approx(100)
    assert {path.name.split("_")[0] for path in (trained / "Samples").iterdir()} == {"captions", "losses"}


def test_the_evaluator_learns_to_reject_another_images_caption(trained):
    last = [record for record in logged(trained) if "evaluator/real" in record][-1]
    assert last["evaluator/real"] > last["evaluator/mismatched"] + 0.2


def test_each_phase_runs_on_its_own_steps_and_the_average_trails(short):
    records = logged(short)
    steps = [
        [r["step"] for r in records if f"loss/{name}" in r] for name in ("likelihood", "evaluator", "policy")
    ]
    assert steps == [[1, 2, 3, 4], [5, 6, 7, 8], [7, 8]]
    live, averaged = (final(short)[key]["head.weight"] for key in ("gen_state_dict", "avg_gen_state_dict"))
    assert not torch.equal(live, averaged) and torch.allclose(live, averaged, atol=0.01)


def test_resuming_across_the_phases_is_exact_and_encodes_nothing_again(short, monkeypatch):
    monkeypatch.delattr(Extractor, "__call__")
    (at_step_3,) = short.glob("Model/*03.pth")
    torch.testing.assert_close(
        final(run("--load_path", at_step_3)), final(short), rtol=0, atol=0, equal_nan=True
    )


def test_two_ranks_train_and_score_as_one_does(flags):
    # Adam would magnify rounding where a gradient is near zero.
    one, two = (run(*flags, *SHORT, "--optimizer", "sgd", "--policy_lr", 0.1, "--nproc", n) for n in (1, 2))
    for key in ("gen_state_dict", "avg_gen_state_dict", "dis_state_dict"):
        torch.testing.assert_close(final(two)[key], final(one)[key], rtol=0, atol=1e-5)
    scores = [json.loads((folder / "result.json").read_text())["scores"] for folder in (one, two)]
    assert scores[0] == scores[1]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_fp32(flags, short, precision):
    folder = run(*flags, *SHORT, "--precision", precision)
    found, expected = final(folder)["curves"], final(short)["curves"]
    torch.testing.assert_close(found, expected, rtol=0.1, atol=0.1, equal_nan=True)
    assert not torch.equal(found[0, :4], expected[0, :4])
    assert all(r["grad_norm/policy"] > 0 for r in logged(folder) if "loss/policy" in r)


def test_runs_are_ranked_by_bleu_and_an_unscored_one_is_left_out(trained, short, flags, cli):
    unscored = run(*flags, *SHORT, "--metrics", "none")
    printed = cli("leaderboard", trained, short, unscored, "--json", "--out", "board.html")
    (table,) = json.loads(printed.out)
    assert [row["train_images"] for row in table["rows"]] == [160 * 8, 8 * 8]
    assert table["rows"][0]["params"] == sum(
        t.numel() for k, t in final(trained)["gen_state_dict"].items() if "weight" in k or "bias" in k
    )
    assert "computed no scores" in printed.err and "damaged" not in printed.err
    page = Path("board.html").read_text()
    assert "6 held-out images" in page and "Networks: caption" in page and "shared_gan" not in page


def test_weights_keep_their_vocabulary_on_other_captions(trained, flags):
    Path("other.csv").write_text("image,caption\nred_0,crimson square\nred_1,red\nblue_0,navy square\n")
    tuned = run(*flags, *SHORT, "--captions", "other.csv", "--init_from", trained, "--val_share", 0)
    before, after = (torch.load(folder / "Model/checkpoint.pth") for folder in (trained, tuned))
    assert after["vocabulary"] == before["vocabulary"] and after["protocol"]["held_out"] is False


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--captions", "None"], "needs --captions"),
        (["--metrics", "fid"], "takes --metrics bleu"),
        (["--max_iter", 5, "--likelihood_iter", 6], "the run has 5"),
        (["--min_word_count", 999], "Lower --min_word_count"),
    ],
)
def test_a_mistake_stops_the_run_before_it_starts(flags, cli, words, message):
    assert message in cli("train", *flags, *words, status=2).err
    assert not Path("logs").exists()


def test_another_encoder_is_refused(trained, flags, cli):
    refusal = cli("caption", "--load_path", trained, "--input", flags[1], "--extractor_size", 64, status=2)
    assert "--extractor_size 32" in refusal.err


def test_a_warm_start_inherits_the_encoder(trained, flags):
    warm = run(*flags[:4], "--init_from", trained, "--val_share", 0.25, "--max_words", 5, *SHORT)
    assert json.loads((warm / "result.json").read_text())["architecture"]["extractor_size"] == 32


def test_one_file_gets_the_caption_that_it_gets_in_its_folder(trained, flags, cli):
    alone, among = (
        cli("caption", "--load_path", trained, "--input", source).out.splitlines()
        for source in (Path(flags[1], "red_0.png"), flags[1])
    )
    assert alone == [line for line in among if line.startswith("red_0.png")]


def test_a_bad_image_is_named_or_skipped(trained, flags, cli):
    shutil.copytree(flags[1], "mixed")
    Path("mixed/broken.png").write_bytes(b"not an image")
    command = ("caption", "--load_path", trained, "--input", "mixed")
    assert "broken.png" in cli(*command, status=2).err
    assert len(cli(*command, "--skip_bad_images").out.splitlines()) == 24


def test_real_coco_captions_are_fitted(unpack):
    coco = unpack("coco-captions-mini.tar.gz")
    folder = run(
        *(
            "--task",
            "caption",
            "--data_path",
            coco,
            "--captions",
            coco / "annotations/captions_train2017.json",
        ),
        *"--val_share 0 --img_size 32 --extractor_size 32 --gf_dim 64 --df_dim 8".split(),
        *"--max_words 12 -gen_bs 40".split(),
        *"--g_lr 0.01 --max_iter 300 --likelihood_iter 300 --evaluator_iter 0".split(),
    )
    assert json.loads((folder / "result.json").read_text())["scores"]["bleu"] > 50


def test_a_decoder_that_is_not_finite_writes_no_captions(cli, trained):
    stored = torch.load(Path(trained, "Model/checkpoint.pth"))
    next(iter(stored["avg_gen_state_dict"].values())).fill_(float("nan"))
    torch.save(stored, "broken.pth")
    assert "not finite" in cli("caption", "--load_path", "broken.pth", "--input", ".", status=2).err
