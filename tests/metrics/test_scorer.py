"""Scoring from end to end, in one process and in several."""

import logging
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from ganforge.data.images import ImageSet
from ganforge.errors import Diverged, UserError
from ganforge.generator import GeneratorInterface
from ganforge.metrics import scorer as scorer_module
from ganforge.metrics.generated import draw_from, draw_stored
from ganforge.metrics.scorer import Scorer, wanted_metrics
from ganforge.world import World

EVERYTHING = "fid,is,kid,pr"


def in_two_processes(work, *arguments):
    with ProcessPoolExecutor(2, multiprocessing.get_context("forkserver")) as pool:
        jobs = [pool.submit(work, rank, *arguments) for rank in range(2)]
        return [job.result(timeout=300) for job in jobs]


@pytest.mark.parametrize(
    ("text", "extractor", "expected"),
    [
        (None, "resnet18", ("fid", "is")),
        (None, "dinov2", ("fid",)),
        ("None", "resnet18", ()),
        ("pr, FID,fid", "dinov2", ("fid", "pr")),
    ],
)
def test_metrics_are_read_from_a_comma_list(cheap, text, extractor, expected):
    assert wanted_metrics(cheap(metrics=text, feature_extractor=extractor)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("fidd", "Did you mean fid"), ("none,fid", "alone"), ("", "list"), ("is", "classifier")],
)
def test_metrics_that_cannot_be_given_are_refused(cheap, text, message):
    with pytest.raises(UserError, match=message):
        wanted_metrics(cheap(metrics=text, feature_extractor="dinov2"))


def test_scores_worsen_from_the_same_images_to_others_to_a_collapsed_generator(cheap, clothes):
    real = clothes(0, 40)
    scorer = Scorer(cheap(metrics=EVERYTHING), real)
    same, other, collapsed = (
        scorer.score(draw_stored(pixels))
        for pixels in (real.pixels, clothes(40, 80).pixels, real.pixels[:1].repeat(40, axis=0))
    )
    assert 0 <= same["fid"] < 1e-4 < other["fid"] < collapsed["fid"]
    assert same["precision"] == same["recall"] == 1
    assert other["kid"] < collapsed["kid"]
    assert collapsed["is"] == pytest.approx(1)
    assert collapsed["recall"] < 0.1 < other["recall"]
    assert all(map(math.isfinite, collapsed.values()))


def test_the_batch_size_does_not_change_the_score(cheap, clothes):
    draw = draw_from(GeneratorInterface(lambda z: z.view(-1, 1, 8, 8).tanh(), 64), seed=1)
    small, large = (
        Scorer(cheap(metrics=EVERYTHING, eval_batch_size=size), clothes(0, 40)).score(draw)
        for size in (7, 100)
    )
    assert small == pytest.approx(large, rel=1e-5, abs=1e-5)


def test_scoring_and_training_leave_each_other_alone(cheap, clothes, request):
    torch.set_float32_matmul_precision("high")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    seen = set()

    def noisy(indices):
        seen.add((torch.is_autocast_enabled("cpu"), torch.get_float32_matmul_precision()))
        return torch.randint(256, (len(indices), 1, 8, 8), dtype=torch.uint8)

    before = torch.get_rng_state()
    scorer = Scorer(cheap(), clothes(0, 40))
    plain = scorer.score(noisy)
    assert torch.get_rng_state().equal(before)
    torch.rand(1)
    with torch.autocast("cpu", torch.bfloat16):
        assert scorer.score(noisy) == plain
    assert seen == {(False, "highest")}
    assert torch.backends.cuda.matmul.allow_tf32


def test_few_images_are_warned_of_once(cheap, clothes, caplog):
    scorer_module._warn_of_few_images.cache_clear()
    for _ in range(2):
        scores = Scorer(cheap(num_eval_imgs=10), clothes(0, 40)).score(draw_stored(clothes(40, 50).pixels))
    assert 0 < scores["fid"] < math.inf
    assert caplog.text.count("Only 10 images") == 1


def test_precision_and_recall_refuse_too_few_images_before_scoring(cheap, clothes):
    with pytest.raises(UserError, match="over 3 images"):
        Scorer(cheap(metrics="pr"), clothes(0, 3))


def score_as_rank(rank, settings, real, generated):
    dist.init_process_group("gloo", f"file://{Path('meeting').absolute()}", rank=rank, world_size=2)
    scorer = Scorer(settings, real, World(rank=rank, size=2))
    drawn = []

    def draw(indices):
        drawn.extend(indices)
        return draw_stored(generated)(indices)

    def diverge_at_the_end(indices):
        if settings.num_eval_imgs - 1 in indices:
            raise Diverged("not finite")
        return draw_stored(generated)(indices)

    with pytest.raises(Diverged):
        scorer.score(diverge_at_the_end)
    scores = scorer.score(draw)

    # The same two processes again, now as strangers that want the same new statistics at once.
    messages = []
    logging.getLogger("ganforge").addFilter(lambda record: messages.append(record.getMessage()))
    logging.getLogger("ganforge").setLevel(logging.INFO)
    dist.barrier()
    Scorer(settings, type(real).from_pixels("new", generated))
    return scores, drawn, sum(message.startswith("Computing") for message in messages)


def test_two_processes_share_the_images_a_divergence_and_the_statistics(cheap, clothes):
    real, generated = clothes(0, 41), clothes(50, 87).pixels
    settings = cheap(metrics=EVERYTHING, num_eval_imgs=37, eval_batch_size=8)
    scores, drawn, computed = zip(*in_two_processes(score_as_rank, settings, real, generated), strict=True)
    alone = Scorer(cheap(metrics=EVERYTHING, num_eval_imgs=37, stats_dir="apart"), real)
    assert scores[0] == scores[1] == pytest.approx(alone.score(draw_stored(generated)), rel=1e-5, abs=1e-5)
    assert drawn[0] + drawn[1] == list(range(37))
    assert sum(computed) == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_cpus_scores(cheap, clothes):
    draw = draw_stored(clothes(40, 80).pixels)
    cpu, gpu = (
        Scorer(cheap(metrics=EVERYTHING, stats_dir=name), clothes(0, 40), World(torch.device(name))).score(
            draw
        )
        for name in ("cpu", "cuda")
    )
    assert gpu == pytest.approx(cpu, rel=1e-4, abs=1e-4)


# With some LAPACK builds, these are images whose covariance makes `torch.linalg.eigh` fail.
@pytest.mark.parametrize(("image", "size"), [(67, 32), (50, 64)])
def test_a_reference_of_one_repeated_image_is_a_point_and_draws_a_warning(
    cheap, clothes, caplog, image, size
):
    one, generated = clothes(image, image + 1).pixels, clothes(0, 10).pixels
    settings = cheap(extractor_size=size, num_eval_imgs=10)
    scorer = Scorer(settings, ImageSet.from_pixels("copies", one.repeat(50, axis=0)))
    point, features = (scorer.extractor(torch.tensor(pixels)) for pixels in (one, generated))
    expected = (features.mean(dim=0) - point).square().sum() + features.var(dim=0).sum()
    assert scorer.score(draw_stored(generated))["fid"] == pytest.approx(float(expected), rel=1e-4)
    assert "all look the same" in caplog.text
    caplog.clear()
    Scorer(settings, clothes(0, 2))
    assert "all look the same" not in caplog.text
