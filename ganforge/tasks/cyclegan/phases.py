"""CycleGAN's two phases. The generators go first, and hand their fakes on to the discriminators."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.config.cyclegan import CycleRecipeSettings
from ganforge.tasks import losses
from ganforge.tasks.augment import Augmentation
from ganforge.tasks.cyclegan.domains import DIRECTIONS
from ganforge.tasks.cyclegan.pool import Pool
from ganforge.training.phase import Context, Phase, Plan

# One float32 N×C×H×W batch in [-1, 1] for each domain, by its letter.
Pair = dict[str, Tensor]
_DISTANCES = {"l1": F.l1_loss, "mse": F.mse_loss}


@dataclasses.dataclass(frozen=True)
class Cycle:
    """What both phases work with. `into["B"]` makes images of domain B, and `judge["B"]` scores them."""

    into: dict[str, nn.Module]
    judge: dict[str, nn.Module]
    adversarial_loss: str
    augment: Augmentation

    @property
    def generators(self) -> dict[str, nn.Module]:
        return {f"gen_{direction}": self.into[target] for direction, (_, target) in DIRECTIONS.items()}

    @property
    def discriminators(self) -> dict[str, nn.Module]:
        return {f"dis_{domain}": network for domain, network in self.judge.items()}

    def translate(self, real: Pair) -> Pair:
        """Fakes, by the domain that they imitate."""
        return {target: self.into[target](real[source]) for source, target in DIRECTIONS.values()}


class GeneratorPhase(Phase):
    """Zhu et al. 2017, equation 3, with the identity loss of section 5.2."""

    def __init__(
        self, cycle: Cycle, plan: Plan, real_images: Callable[[Context], Pair], recipe: CycleRecipeSettings
    ) -> None:
        super().__init__("gen", plan, owns=cycle.generators, calls=cycle.discriminators)
        self.cycle, self.real_images, self.recipe = cycle, real_images, recipe

    def forward(self, context: Context) -> Tensor:
        cycle, recipe, distance = self.cycle, self.recipe, _DISTANCES[self.recipe.cycle_loss]
        real = self.real_images(context)
        fake = cycle.translate(real)
        context.shared.setdefault("fakes", []).append({domain: fake[domain].detach() for domain in fake})
        identity_weight = recipe.cycle_weight * recipe.identity_weight
        # A generator cannot take its target's images if their channels differ from its source's.
        with_identity = identity_weight > 0 and real["A"].shape == real["B"].shape

        terms = []
        for direction, (source, target) in DIRECTIONS.items():
            scores = cycle.judge[target](cycle.augment(fake[target]))
            # Norms are per image, so one pass serves both the way back and the identity.
            inputs = torch.cat([fake[target], real[source]]) if with_identity else fake[target]
            back, *unchanged = cycle.into[source](inputs).split(len(real[source]))
            parts = {
                f"adversarial/{direction}": (1.0, losses.generator_loss(cycle.adversarial_loss, scores)),
                f"cycle/{source}": (recipe.cycle_weight, distance(back, real[source])),
            }
            if with_identity:
                parts[f"identity/{source}"] = (identity_weight, distance(unchanged[0], real[source]))
            for name, (weight, value) in parts.items():
                context.report(name, value)
                terms.append(weight * value)
        return torch.stack(terms).sum()


class DiscriminatorPhase(Phase):
    def __init__(
        self, cycle: Cycle, plan: Plan, real_images: Callable[[Context], Pair], pools: dict[str, Pool]
    ) -> None:
        super().__init__("dis", plan, owns=cycle.discriminators, calls=cycle.generators)
        self.cycle, self.real_images, self.pools = cycle, real_images, pools

    def forward(self, context: Context) -> Tensor:
        cycle, real = self.cycle, self.real_images(context)
        # Under n_critic or accumulation, this phase may need more batches than the generators left.
        waiting = context.shared.get("fakes")
        fake = waiting.pop(0) if waiting else cycle.translate(real)

        terms = []
        for domain, judge in cycle.judge.items():
            batches = (real[domain], self.pools[domain].exchange(fake[domain]))
            scores = judge(torch.cat([cycle.augment(batch) for batch in batches]))
            real_scores, fake_scores = scores.split([len(batch) for batch in batches])
            context.report(f"D(real)/{domain}", real_scores)
            context.report(f"D(fake)/{domain}", fake_scores)
            terms.append(losses.discriminator_loss(cycle.adversarial_loss, real_scores, fake_scores))
        # Halved, as in the paper, to slow the discriminators against the generators.
        return torch.stack(terms).sum() / 2
