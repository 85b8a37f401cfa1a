"""Translating between two sets of images that come in no pairs."""

import dataclasses
import functools
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ganforge.config.spec import DEFAULTS, Spec
from ganforge.console import log
from ganforge.data.batches import Batches
from ganforge.errors import UserError
from ganforge.files import digest
from ganforge.metrics.generated import draw_stored
from ganforge.metrics.scorer import wanted_metrics
from ganforge.objectives.augment import Augmentation, mirror
from ganforge.objectives.losses import LOSSES
from ganforge.seeds import derive_seed
from ganforge.tasks.cyclegan.descriptor import CycleRecipeSettings
from ganforge.tasks.cyclegan.domains import DIRECTIONS, Domain, open_domain
from ganforge.tasks.cyclegan.phases import Cycle, CycleDiscriminatorPhase, CycleGeneratorPhase, Pair, Pool
from ganforge.tasks.cyclegan.scoring import TwoWayScorer, translate_pixels
from ganforge.tasks.pictures import preview
from ganforge.training.phase import Context, Plan
from ganforge.training.task import Inputs, Task
from ganforge.world import World
from models_search.families.cyclegan.cyclegan import (
    build_patch_discriminator,
    build_translator,
    domain_channels,
    measure_translator,
)

_SAMPLES = 8


@dataclasses.dataclass(frozen=True)
class CycleInputs(Inputs):
    domains: dict[str, Domain]
    scorer: TwoWayScorer | None


class CycleTask(Task):
    measure = staticmethod(measure_translator)

    def __init__(self, spec: Spec, world: World, inputs: CycleInputs) -> None:
        super().__init__(spec, world, inputs)
        self._domains, self._scorer = inputs.domains, inputs.scorer
        self._pools = {domain: Pool(spec[CycleRecipeSettings].pool_size) for domain in self._domains}
        gen_size, dis_size = self.rank_batch("gen_batch_size"), self.rank_batch("dis_batch_size")
        batches = {size: self._batches_of(size) for size in {gen_size, dis_size}}
        self.batches_per_epoch = max(stream.per_epoch for stream in batches[dis_size].values())

        def translator(direction: str) -> nn.Module:
            return build_translator(spec, *DIRECTIONS[direction]).to(world.device)

        cycle = Cycle(
            generator_of={target: translator(direction) for direction, (_, target) in DIRECTIONS.items()},
            discriminator_of={
                name: build_patch_discriminator(spec, name).to(world.device) for name in self._domains
            },
            adversarial_loss=LOSSES[spec.objective.loss],
            augment=Augmentation(spec.objective.diff_aug),
        )
        self.stateful = {"augment": cycle.augment.to(world.device)}
        self.networks = cycle.generators | cycle.discriminators
        self._translators = {direction: translator(direction) for direction in DIRECTIONS}
        self.averaged = {f"gen_{direction}": network for direction, network in self._translators.items()}

        real_images = {size: functools.partial(_real_images, batches[size]) for size in batches}
        gen_plan = Plan("g_lr", 1, spec.steps.g_accumulated_times)
        dis_plan = Plan("d_lr", spec.steps.n_critic, spec.steps.accumulated_times)
        self.phases = [
            CycleGeneratorPhase(cycle, gen_plan, real_images[gen_size]),
            CycleDiscriminatorPhase(cycle, dis_plan, real_images[dis_size], self._pools),
        ]

    @staticmethod
    def load_inputs(spec: Spec, world: World) -> CycleInputs:
        _check(spec)
        scored, channels = wanted_metrics(spec.scoring), domain_channels(spec)
        domains = {letter: open_domain(spec.data, letter, count) for letter, count in channels.items()}
        if channels["A"] != channels["B"] and spec[CycleRecipeSettings].identity_weight:
            log.info("The domains' channels differ, so there is no identity loss.")
        held_out = {letter: domain.held_out for letter, domain in domains.items()}
        scorer = TwoWayScorer(spec.scoring, held_out, world) if scored else None
        fingerprint = digest([domain.train.fingerprint for domain in domains.values()])
        return CycleInputs(fingerprint, scorer.protocol if scorer else None, domains, scorer)

    def _batches_of(self, size: int) -> dict[str, Batches]:
        # Each domain has its own seed, or two sets of one length would be paired the same way for ever.
        seed = functools.partial(derive_seed, self.spec.run.random_seed, "order")
        return {
            letter: Batches(domain.train, size, seed=seed(letter), world=self.world)
            for letter, domain in self._domains.items()
        }

    def evaluate(self, fresh: bool = False) -> dict[str, float]:
        """Score both directions. Translation draws no noise, so `fresh` changes nothing."""
        return self._scorer.score(self._translators) if self._scorer else {}

    def samples(self) -> dict[str, Tensor]:
        """For each direction, three rows: real images, their translations, and those translated back."""
        pictures = {}
        for direction, (source, target) in DIRECTIONS.items():
            pixels = self._domains[source].held_out.pixels
            count = min(_SAMPLES, len(pixels))
            real = draw_stored(pixels, count)(range(count))
            translated = translate_pixels(self._translators[direction], real)
            back = translate_pixels(self._translators[f"{target}to{source}"], translated)
            rows = [row.cpu().expand(-1, 3, -1, -1) for row in (real, translated, back)]
            pictures[direction] = preview(torch.cat(rows), columns=count)
        return pictures

    def rank_state(self) -> dict[str, list[Tensor]]:
        return {
            f"pool_{letter}": [fake.cpu() for fake in pool.images] for letter, pool in self._pools.items()
        }

    def load_rank_state(self, state: Mapping[str, list[Tensor]]) -> None:
        for letter, pool in self._pools.items():
            shape = self._domains[letter].train.pixels.shape[1:]
            pool.restore(state.get(f"pool_{letter}", []), shape, self.world.device)


def _real_images(batches: Mapping[str, Batches], context: Context) -> Pair:
    real = {letter: stream[context.batch].images for letter, stream in batches.items()}
    if context.spec.data.flip:
        real = {letter: mirror(images, context.rand(len(images)) < 0.5) for letter, images in real.items()}
    return real


def _check(spec: Spec) -> None:
    Augmentation(spec.objective.diff_aug)
    if spec.objective.loss_traits.regularizers or LOSSES[spec.objective.loss].relativistic:
        raise UserError(
            f"--task cyclegan has no --loss {spec.objective.loss}. Choose lsgan, hinge or standard."
        )
    foreign = ("gen_model", "dis_model", "arch", "dis_arch", "grow_steps")
    for name in (name for name in foreign if spec.value(name) != DEFAULTS[name]):
        raise UserError(
            f"--task cyclegan has networks of its own, which this --{name} does not describe. "
            "Shape them with --gf_dim, --res_blocks, --upsampling, --df_dim and --patch_layers."
        )
