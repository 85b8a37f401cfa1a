"""The three phases: the decoder by likelihood, the evaluator, and the decoder by policy gradient."""

import dataclasses

import torch
import torch.nn.functional as F
from torch import Tensor

from ganforge.errors import UserError
from ganforge.tasks.caption.decoding import log_likelihood, roll_out, sample
from ganforge.tasks.caption.descriptor import CaptionRecipeSettings
from ganforge.tasks.caption.examples import Examples
from ganforge.tasks.caption.networks import Decoder, Evaluator, State
from ganforge.training.phase import Context, Phase, Plan

# The rows of `CaptionGan.history`.
CURVES = ("likelihood loss", "evaluator loss", "policy reward")


def boundaries(recipe: CaptionRecipeSettings, total: int) -> tuple[int, int]:
    """The steps at which the evaluator and the policy gradient begin."""
    first, second = (
        int(length * total + 1e-6 if length < 1 else length)
        for length in (recipe.likelihood_iter, recipe.evaluator_iter)
    )
    if first + second > total:
        raise UserError(
            f"--likelihood_iter and --evaluator_iter come to {first + second:,} steps, and the run has "
            f"{total:,}. Lower them, or raise --max_iter."
        )
    return first, first + second


@dataclasses.dataclass(frozen=True)
class CaptionGan:
    """Holds what the phases share. `history` has a column for each step, NaN where a phase did not run."""

    decoder: Decoder
    evaluator: Evaluator
    examples: Examples
    history: Tensor

    def begin(self, context: Context, size: int) -> tuple[Tensor, Tensor, State]:
        """A batch's images, their features, and the decoder's first state under fresh noise."""
        images = self.examples.images(context, size)
        features = self.examples.features[images]
        return (
            images,
            features,
            self.decoder.start(features, context.randn(size, self.decoder.l1.in_features)),
        )

    def note(self, context: Context, curve: str, value: Tensor) -> None:
        self.history[CURVES.index(curve), context.step] = value.detach()


class LikelihoodPhase(Phase):
    """Trains the decoder on a caption's negative log-likelihood, in nats."""

    def __init__(self, gan: CaptionGan, plan: Plan, batch_size: int) -> None:
        super().__init__("likelihood", plan, owns={"gen": gan.decoder})
        self.gan, self.batch_size = gan, batch_size

    def forward(self, context: Context) -> Tensor:
        gan = self.gan
        images, _, state = gan.begin(context, self.batch_size)
        captions = gan.examples.captions(context, images)
        loss = -log_likelihood(gan.decoder, state, captions).sum(1).mean()
        gan.note(context, "likelihood loss", loss)
        return loss


class EvaluatorPhase(Phase):
    """Tells an image's real caption from a generated one, and from another image's."""

    def __init__(self, gan: CaptionGan, plan: Plan, batch_size: int) -> None:
        super().__init__("evaluator", plan, owns={"dis": gan.evaluator}, calls={"gen": gan.decoder})
        self.gan, self.batch_size = gan, batch_size

    def forward(self, context: Context) -> Tensor:
        gan, examples = self.gan, self.gan.examples
        images, features, state = gan.begin(context, self.batch_size)
        kinds = {
            "real": examples.captions(context, images),
            "generated": sample(gan.decoder, state, context.rand(len(images), examples.length))[0],
            "mismatched": examples.mismatched(context, images),
        }
        logits = gan.evaluator(features, torch.stack(list(kinds.values())))
        for kind, row in zip(kinds, logits, strict=True):
            context.report(f"evaluator/{kind}", row.sigmoid())
        # The two kinds of wrong caption together weigh as much as the real one.
        loss = F.softplus(-logits[0]).mean() + F.softplus(logits[1:]).mean()
        gan.note(context, "evaluator loss", loss)
        return loss


class PolicyPhase(Phase):
    """Trains the decoder by REINFORCE, an unbiased estimate of the gradient of the evaluator's approval."""

    def __init__(self, gan: CaptionGan, plan: Plan, batch_size: int, rollouts: int) -> None:
        super().__init__("policy", plan, owns={"gen": gan.decoder}, calls={"dis": gan.evaluator})
        self.gan, self.batch_size, self.rollouts = gan, batch_size, rollouts

    def forward(self, context: Context) -> Tensor:
        gan, length = self.gan, self.gan.examples.length
        images, features, state = gan.begin(context, self.batch_size)
        captions, log_probabilities = sample(gan.decoder, state, context.rand(len(images), length))
        uniform = context.rand(len(images), length, self.rollouts, length).movedim(0, 2)
        completions = roll_out(gan.decoder, state, captions, uniform)

        rewards = gan.evaluator(features, torch.cat([completions.flatten(0, 1), captions[None]])).sigmoid()
        # (T+1)×N: the reward to expect after 0, 1, ... T words.
        values = torch.cat([rewards[:-1].unflatten(0, (length, self.rollouts)).mean(1), rewards[-1:]])
        context.report("policy/reward", values[-1])
        gan.note(context, "policy reward", values[-1].mean())
        # A word's baseline is the value before it, which cannot depend on the word and so adds no bias.
        return -(values.diff(dim=0).T * log_probabilities).sum(1).mean()
