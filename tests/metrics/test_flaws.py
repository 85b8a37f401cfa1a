"""Every reported score is checked for copies and collapse, and repeats in a reference count once."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from ganforge.config.groups.scoring import ScoreSettings
from ganforge.data.images import ImageSet
from ganforge.metrics import neighbours
from ganforge.metrics.flaws import Flaws, find_flaws
from ganforge.metrics.generated import draw_stored
from ganforge.metrics.scorer import Scorer
from tests.training.helpers import MLP_FILE

REPLAY = """
import numpy, torch

class Generator(torch.nn.Module):
    def __init__(self, args):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.zeros(()))
        self.register_buffer("images", torch.tensor(numpy.load("shown.npy")) / 127.5 - 1)

    def forward(self, z):
        return self.images[(z[:, 0].abs() * 1e5).long() % len(self.images)] + 0 * self.gain
"""


def flaws(pixels, training, step=None):
    return find_flaws(torch.tensor(pixels).float(), training, torch.device("cpu"), step)


def noisy(pixels):
    return (pixels + np.random.default_rng(0).normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("shown", "ranks", "reason"),
    [
        (slice(0, 300), 2, "copies training images"),
        (slice(300, 304), 1, "has collapsed to a few pictures"),
        (slice(300, 900), 1, None),
    ],
)
def test_a_runs_result_and_its_evaluation_say_why_it_cannot_win(cli, clothes, shown, ranks, reason):
    np.save("real.npy", clothes(0, 300).pixels)
    np.save("shown.npy", np.roll(clothes(0, 900).pixels[shown, ..., ::-1], 1, axis=2))
    Path("replay.py").write_text(REPLAY)
    flags = (
        f"--data_path real.npy --img_size 28 --channels 1 --gen_model replay.py --dis_model {MLP_FILE} "
        f"--max_iter 1 -gen_bs 4 -dis_bs 4 --feature_extractor pixels --num_eval_imgs 64 --nproc {ranks}"
    )
    run = Path(json.loads(cli("train", *flags.split(), "--json").out)["run_dir"])
    cli("eval", "--load_path", run, "--out", "checked")
    for folder in (run, Path("checked")):
        result = json.loads((folder / "result.json").read_text())
        assert (result["disqualified"], list(result["scores"])) == (reason, ["fid"])


def test_a_new_generators_lack_of_variety_is_no_flaw_until_it_has_had_time(clothes):
    training = ImageSet.from_pixels("one blank", np.insert(clothes(0, 99).pixels, 0, 128, axis=0))
    blank = np.full((64, 1, 28, 28), 128, np.uint8)
    assert flaws(blank, training, step=5) == Flaws()
    assert flaws(blank, training, step=500) == Flaws(collapsed=True)
    others = clothes(100, 165).pixels
    nearly_one = (0.85 * others[0] + 0.15 * others[1:]).astype(np.uint8)
    assert [flaws(nearly_one, training, step).collapsed for step in (5, 500)] == [False, True]
    assert flaws(noisy(others[:1].repeat(64, axis=0)), training, step=5).collapsed


def test_new_images_of_a_set_that_hardly_varies_are_no_flaw(clothes):
    rows, columns = np.mgrid[:16, :16]
    centres = np.random.default_rng(0).uniform(3, 13, (2, 364, 1, 1, 1))
    spots = (255 * np.exp(-((rows - centres[0]) ** 2 + (columns - centres[1]) ** 2) / 8)).astype(np.uint8)
    stamps = noisy(np.tile(clothes(0, 7).pixels, (52, 1, 1, 1)))
    for pixels in (spots, stamps):
        assert flaws(pixels[:64], ImageSet.from_pixels("alike", pixels[64:])) == Flaws()


def test_a_large_set_is_read_once_and_searched_whole(clothes, monkeypatch, tmp_path):
    monkeypatch.setenv("GANFORGE_CACHE", str(tmp_path))
    monkeypatch.setattr(neighbours, "_CACHED_BYTES", 0)
    monkeypatch.setattr(neighbours, "_SHIFTED_UP_TO", 0)
    training = clothes(0, 2000)
    assert flaws(training.pixels[-64:], training).memorized
    monkeypatch.delattr(neighbours, "atomic_write")
    assert flaws(training.pixels[-64:], training).memorized


@pytest.mark.parametrize("repeat", [lambda p: p.repeat(6, axis=0), lambda p: noisy(p[:20].repeat(3, axis=0))])
def test_repeats_in_the_reference_change_no_neighbourhood(clothes, caplog, repeat):
    settings = ScoreSettings(metrics="pr,dc", feature_extractor="pixels", num_eval_imgs=100)
    real, draw = clothes(0, 200), draw_stored(clothes(200, 300).pixels)
    plain = Scorer(settings, real).score(draw)
    assert "repeats" not in caplog.text
    extra = repeat(real.pixels)
    repeated = ImageSet.from_pixels("repeated", np.concatenate([real.pixels, extra]))
    assert Scorer(settings, repeated).score(draw) == plain
    assert f"{len(extra):,} of the {len(repeated):,} reference images are repeats" in caplog.text
