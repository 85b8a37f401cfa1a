"""The losses and scores, against enumeration and closed forms."""

import itertools
import math

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from ganforge.tasks.caption.decoding import log_likelihood, roll_out, sample, write
from ganforge.tasks.caption.examples import Examples
from ganforge.tasks.caption.networks import Decoder, Evaluator
from ganforge.tasks.caption.phases import CaptionGan, PolicyPhase
from ganforge.tasks.caption.scores import caption_scores
from ganforge.tasks.caption.vocabulary import END, UNKNOWN, Vocabulary
from ganforge.training.phase import Context, Plan
from ganforge.world import World

WORDS, LENGTH = 3, 3
# Every caption there is: 15 of them.
ALL = torch.tensor(
    [
        c
        for c in itertools.product(range(WORDS), repeat=LENGTH)
        if all(a or not b for a, b in itertools.pairwise(c))
    ]
)


@pytest.fixture
def gan():
    """Two images, and a decoder that ignores its noise so that expectations are finite sums."""
    torch.manual_seed(0)
    decoder, evaluator = Decoder(WORDS, 4, 2, 5), Evaluator(WORDS, 4, 5).requires_grad_(False)
    with torch.no_grad():
        decoder.l1.weight.zero_().requires_grad_(False)
        decoder.head.weight.mul_(3)
        evaluator.sentence.weight.mul_(10)
    examples = Examples(torch.randn(2, 4), ALL[1:6], [2, 3], seed=0)
    return CaptionGan(decoder, evaluator, examples, torch.zeros(3, 1))


def context(**fields):
    return Context(World(), torch.Generator().manual_seed(0), **fields)


def start(gan, image, count):
    return gan.decoder.start(gan.examples.features[image].expand(count, -1), torch.zeros(count, 2))


def probabilities(gan, image):
    return log_likelihood(gan.decoder, start(gan, image, len(ALL)), ALL).sum(1).exp()


def frequencies(captions):
    return (captions[:, None] == ALL).all(2).float().mean(0)


def gradient(loss, decoder):
    parameters = [p for p in decoder.parameters() if p.requires_grad]
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters)])


def test_the_policy_gradient_is_the_exact_gradient_of_the_expected_reward(gan):
    rewards = gan.evaluator(gan.examples.features, ALL[:, None].expand(-1, 2, -1)).sigmoid()
    expected_reward = sum(probabilities(gan, image) @ rewards[:, image] for image in (0, 1)) / 2
    exact = gradient(-expected_reward, gan.decoder)
    # One rollout is the hardest case: a baseline that leaked the word would bias it most.
    estimate = gradient(PolicyPhase(gan, Plan("policy_lr"), 100_000, rollouts=1)(context()), gan.decoder)
    assert (estimate - exact).norm() < 0.03 * exact.norm()


def test_the_baseline_removes_a_reward_that_every_caption_gets(gan):
    gan.evaluator.sentence.weight.zero_()
    assert not gradient(PolicyPhase(gan, Plan("policy_lr"), 64, rollouts=2)(context()), gan.decoder).any()


@torch.no_grad()
def test_samples_and_rollouts_follow_the_decoders_distribution(gan):
    exact = probabilities(gan, 0)
    assert exact.sum() == pytest.approx(1)
    drawn, _ = sample(gan.decoder, start(gan, 0, 20_000), torch.rand(20_000, LENGTH))
    assert frequencies(drawn) == pytest.approx(exact, abs=0.015)

    captions = torch.tensor([[2, 1, 2], [1, END, END]])
    completions = roll_out(gan.decoder, start(gan, 0, 2), captions, torch.rand(LENGTH, 20_000, 2, LENGTH))
    for kept, row in itertools.product(range(LENGTH), range(2)):
        given = exact * (ALL[:, :kept] == captions[row, :kept]).all(1)
        assert frequencies(completions[kept, :, row]) == pytest.approx(given / given.sum(), abs=0.015)


def test_the_evaluator_does_not_read_padding(gan):
    short, padded = torch.tensor([[[2, END]]]), torch.tensor([[[2, END, END, END]]])
    features = gan.examples.features[:1]
    assert gan.evaluator(features, short) == gan.evaluator(features, padded)


def test_a_mismatched_caption_is_another_images(gan):
    examples, images = gan.examples, torch.zeros(200, dtype=torch.long)
    assert frequencies(examples.captions(context(), images)).nonzero().flatten().tolist() == [1, 2]
    assert frequencies(examples.mismatched(context(), images)).nonzero().flatten().tolist() == [3, 4, 5]


def test_an_epoch_holds_each_image_once():
    examples = Examples(torch.zeros(12, 1), ALL[:12], [1] * 12, seed=0)
    seen = torch.cat([examples.images(context(batch=number), 4) for number in range(6)]).tolist()
    assert sorted(seen[:12]) == sorted(seen[12:]) == list(range(12)) and seen[:12] != seen[12:]


def test_a_written_caption_is_never_empty_or_unknown(gan):
    gan.decoder.head.bias.data[[END, UNKNOWN]] = torch.tensor([50.0, 99.0])
    vocabulary = Vocabulary.count(["dog"], 1, 1)
    assert write(gan.decoder, vocabulary, gan.examples.features, torch.zeros(2, 2), 3, 1) == ["dog"] * 2


def test_macs_are_what_pytorch_counts(gan):
    with FlopCounterMode(display=False) as counter:
        log_likelihood(gan.decoder, start(gan, 0, 1), ALL[-1:])
    assert gan.decoder.macs(LENGTH) == counter.get_total_flops() / 2


def test_scores_match_their_definitions_with_unequal_numbers_of_references():
    captions = ["a b c d e", "a b c d"]
    scores = caption_scores(captions, ["a b c d e", "x"], [["a b c d x x x"], ["y y y y y y y y", "a b c d"]])
    # 9 words against closest references of 7 + 4; only n-grams that end in "e" miss.
    bleu = 100 * math.exp(1 - 11 / 9) * (8 / 9 * 6 / 7 * 4 / 5 * 2 / 3) ** 0.25
    assert scores == pytest.approx({"bleu": bleu, "diversity": 4 / 7, "noise_effect": 0.5})
