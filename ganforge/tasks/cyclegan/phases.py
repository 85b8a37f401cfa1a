"""CycleGAN's two phases. The generators go first, and hand their fakes on to the discriminators."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ganforge.objectives.augment import Augmentation
from ganforge.objectives.losses import Loss
from ganforge.tasks.cyclegan.descriptor import CycleRecipeSettings
from ganforge.tasks.cyclegan.domains import DIRECTIONS
from ganforge.training.phase import Context, Phase, Plan

# One float32 N×C×H×W batch in [-1, 1] for each domain, by its letter.
Pair = dict[str, Tensor]
_DISTANCES = {"l1": F.l1_loss, "mse": F.mse_loss}


@dataclasses.dataclass(frozen=True)
class Cycle:
    """Holds the four networks, by the domain whose images each one makes or scores."""

    generator_of: dict[str, nn.Module]
    discriminator_of: dict[str, nn.Module]
    adversarial_loss: Loss
    augment: Augmentation

    @property
    def generators(self) -> dict[str, nn.Module]:
        return {
            f"gen_{direction}": self.generator_of[target] for direction, (_, target) in DIRECTIONS.items()
        }

    @property
    def discriminators(self) -> dict[str, nn.Module]:
        return {f"dis_{domain}": network for domain, network in self.discriminator_of.items()}

    def translate(self, real: Pair) -> Pair:
        """Fakes, by the domain that they imitate."""
        return {target: self.generator_of[target](real[source]) for source, target in DIRECTIONS.values()}


class CycleGeneratorPhase(Phase):
    """Trains both generators by equation 3 of Zhu et al. 2017, with the identity loss of its section 5.2."""

    def __init__(self, cycle: Cycle, plan: Plan, real_images: Callable[[Context], Pair]) -> None:
        super().__init__("gen", plan, owns=cycle.generators, calls=cycle.discriminators)
        self.cycle, self.real_images = cycle, real_images

    def forward(self, context: Context) -> Tensor:
        cycle, recipe = self.cycle, context.spec[CycleRecipeSettings]
        distance, real = _DISTANCES[recipe.cycle_loss], self.real_images(context)
        fake = cycle.translate(real)
        context.shared.setdefault("fakes", []).append({domain: fake[domain].detach() for domain in fake})
        identity_weight = recipe.cycle_weight * recipe.identity_weight
        # A generator cannot take its target's images if their channels differ from its source's.
        with_identity = identity_weight > 0 and real["A"].shape == real["B"].shape

        terms = []
        for direction, (source, target) in DIRECTIONS.items():
            scores = cycle.discriminator_of[target](cycle.augment(fake[target]))
            # Norms are per image, so one pass serves both the way back and the identity.
            inputs = torch.cat([fake[target], real[source]]) if with_identity else fake[target]
            back, *unchanged = cycle.generator_of[source](inputs).split(len(real[source]))
            parts = {
                f"adversarial/{direction}": (1.0, cycle.adversarial_loss.generator(scores[:0], scores)),
                f"cycle/{source}": (recipe.cycle_weight, distance(back, real[source])),
            }
            if with_identity:
                parts[f"identity/{source}"] = (identity_weight, distance(unchanged[0], real[source]))
            for name, (weight, value) in parts.items():
                context.report(name, value)
                terms.append(weight * value)
        return torch.stack(terms).sum()


class Pool:
    """Keeps past fakes, so that a discriminator does not forget them (Shrivastava et al. 2017).

    It draws from the CPU's seeded generator.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.images: list[Tensor] = []

    def exchange(self, fakes: Tensor) -> Tensor:
        """Return N×C×H×W fakes. Once the pool is full, half are swapped at random for old ones."""
        if not self.size:
            return fakes
        shown = list(fakes)
        for row, slot in enumerate(torch.randint(2 * self.size, (len(fakes),)).tolist()):
            # A clone, because a view would keep its whole batch alive, in memory and in checkpoints.
            if len(self.images) < self.size:
                self.images.append(fakes[row].clone())
            elif slot < self.size:
                shown[row], self.images[slot] = self.images[slot], fakes[row].clone()
        return torch.stack(shown)

    def restore(self, images: list[Tensor], shape: tuple[int, ...], device: torch.device) -> None:
        """Take back stored images, as far as they suit this run's `--pool_size` and C×H×W `shape`."""
        self.images = [image.to(device) for image in images[: self.size] if image.shape == shape]


class CycleDiscriminatorPhase(Phase):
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
        for domain, discriminator in cycle.discriminator_of.items():
            batches = (real[domain], self.pools[domain].exchange(fake[domain]))
            scores = discriminator(torch.cat([cycle.augment(batch) for batch in batches]))
            real_scores, fake_scores = scores.split([len(batch) for batch in batches])
            context.report(f"D(real)/{domain}", real_scores)
            context.report(f"D(fake)/{domain}", fake_scores)
            terms.append(cycle.adversarial_loss.discriminator(real_scores, fake_scores))
        # Halved, as in the paper, to slow the discriminators against the generators.
        return torch.stack(terms).sum() / 2
