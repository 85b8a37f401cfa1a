"""The two phases of an unconditional GAN."""

import contextlib
import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ganforge.config.settings import RecipeSettings
from ganforge.tasks import losses
from ganforge.tasks.augment import Augmentation
from ganforge.training.phase import Context, Phase, Plan


@dataclasses.dataclass(frozen=True)
class Game:
    """What both phases work with. `real_images(context)` and `latents(context, count)` are per rank."""

    generator: nn.Module
    discriminator: nn.Module
    recipe: RecipeSettings
    augment: Augmentation
    real_images: Callable[[Context], Tensor]
    latents: Callable[[Context, int], Tensor]

    @property
    def shares_fakes(self) -> bool:
        """Whether the generator's step reuses the pass that made the discriminator's last fakes."""
        recipe = self.recipe
        alike = recipe.gen_batch_size == recipe.dis_batch_size and recipe.g_accumulated_times == 1
        return recipe.share_fakes and alike

    def score(self, *batches: Tensor) -> list[Tensor]:
        """The discriminator's float32 scores for each batch, augmented separately."""
        inputs = [self.augment(batch) for batch in batches]
        # One pass is faster, but wrong where an image's score depends on the others in its batch.
        if len(inputs) > 1 and getattr(self.discriminator, "per_sample", False):
            return list(self.discriminator(torch.cat(inputs)).float().split([len(batch) for batch in inputs]))
        return [self.discriminator(batch).float() for batch in inputs]

    def score_with_gradient(self, context: Context, images: Tensor) -> tuple[Tensor, Tensor]:
        images = images.detach().requires_grad_()
        # Fused attention has no second derivative, and neither has compiled code.
        with sdpa_kernel(SDPBackend.MATH), torch.compiler.set_stance("force_eager"):
            (scores,) = self.score(images)
        return scores, context.gradient(scores, images)


class DiscriminatorPhase(Phase):
    def __init__(self, game: Game, plan: Plan) -> None:
        # A generator whose pass is shared must keep its graph, so then it is not frozen.
        calls = {} if game.shares_fakes else {"gen": game.generator}
        super().__init__("dis", plan, owns={"dis": game.discriminator}, calls=calls)
        self.game = game

    def forward(self, context: Context) -> Tensor:
        game, kind = self.game, self.game.recipe.loss
        real = game.real_images(context)
        fake = self._fakes(context, len(real))

        penalty = None
        if kind == "r3gan":
            (real_scores, real_slope), (fake_scores, fake_slope) = (
                game.score_with_gradient(context, images) for images in (real, fake)
            )
            gamma = game.recipe.r1_gamma
            penalty = losses.zero_centred_penalty(real_slope, gamma) + losses.zero_centred_penalty(
                fake_slope, gamma
            )
        else:
            real_scores, fake_scores = game.score(real, fake)
            if kind in losses.PENALIZED:
                _, slope = game.score_with_gradient(
                    context, fake.lerp(real, context.rand(len(real), 1, 1, 1))
                )
                penalty = losses.wgan_penalty(slope, game.recipe.phi)

        context.report("D(x)", real_scores)
        context.report("D(G(z))", fake_scores)
        loss = losses.discriminator_loss(kind, real_scores, fake_scores)
        if penalty is None:
            return loss
        context.report("penalty", penalty)
        return loss + penalty

    def _fakes(self, context: Context, count: int) -> Tensor:
        latents = self.game.latents(context, count)
        last_of_step = (context.batch + 1) % (self.plan.repeats * self.plan.accumulate) == 0
        keep = self.game.shares_fakes and last_of_step
        with contextlib.nullcontext() if keep else torch.no_grad():
            fake = self.game.generator(latents)
        if keep:
            context.shared["fakes"] = (latents, fake)
        return fake.detach().float()


class GeneratorPhase(Phase):
    def __init__(self, game: Game, plan: Plan, batch_size: int) -> None:
        super().__init__("gen", plan, owns={"gen": game.generator}, calls={"dis": game.discriminator})
        self.game, self.batch_size = game, batch_size

    def forward(self, context: Context) -> Tensor:
        game, kind = self.game, self.game.recipe.loss
        if "fakes" in context.shared:
            latents, fake = context.shared.pop("fakes")
        else:
            latents = game.latents(context, self.batch_size)
            fake = game.generator(latents)
        fake = fake.float()

        (scores,) = game.score(fake)
        if kind == "r3gan":
            with torch.no_grad():
                (real_scores,) = game.score(game.real_images(self._among_this_steps_batches(context)))
            scores = scores - real_scores[torch.arange(len(scores), device=scores.device) % len(real_scores)]
        loss = losses.generator_loss(kind, scores)
        return loss + losses.mode_seeking(fake, latents) if kind == "wgangp-mode" else loss

    def _among_this_steps_batches(self, context: Context) -> Context:
        """The generator takes fewer batches, so by its own count it would fall epochs behind."""
        per_step = self.game.recipe.n_critic * self.game.recipe.accumulated_times
        offset = context.batch % self.plan.accumulate % per_step
        return dataclasses.replace(context, batch=context.step * per_step + offset)
