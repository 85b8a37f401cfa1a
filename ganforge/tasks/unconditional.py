"""Generating images from noise."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ganforge.config.settings import Settings
from ganforge.data.batches import Batches
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_dataset
from ganforge.errors import UserError
from ganforge.metrics.generated import draw_from, latents, quantize
from ganforge.metrics.scorer import Scorer, wanted_metrics
from ganforge.tasks.adversarial import DiscriminatorPhase, Game, GeneratorPhase
from ganforge.tasks.augment import augmentation, mirror
from ganforge.tasks.pictures import grid
from ganforge.team import Team
from ganforge.training.phase import Context, Plan
from ganforge.training.seeds import derive_seed
from ganforge.training.sync_norm import synchronize_batch_norm
from ganforge.training.task import Inputs, Task
from models_search.growth import Growing
from models_search.registry import build_discriminator, build_generator, match_growth, measure, set_epoch

_SAMPLES = 64
_CALIBRATION_IMAGES = 512


@dataclasses.dataclass(frozen=True)
class ImageInputs(Inputs):
    images: ImageSet
    scorer: Scorer | None


class UnconditionalTask(Task):
    def __init__(self, settings: Settings, team: Team, inputs: ImageInputs) -> None:
        super().__init__(settings, team, inputs)
        self._scorer = inputs.scorer
        self._batches = Batches(
            inputs.images, self.rank_batch("dis_batch_size"), seed=settings.random_seed, team=team
        )
        self.batches_per_epoch = self._batches.per_epoch
        if settings.loss == "wgangp-mode" and self.rank_batch("gen_batch_size") < 2:
            raise UserError("--loss wgangp-mode compares two halves of a batch. Raise --gen_batch_size.")

        generator, discriminator = build_generator(settings), build_discriminator(settings)
        self.averaged = {"gen": build_generator(settings).to(team.device)}
        self.networks = {
            name: synchronize_batch_norm(network.to(team.device), team)
            if settings.sync_bn
            else network.to(team.device)
            for name, network in (("gen", generator), ("dis", discriminator))
        }
        _check_output(self.averaged["gen"], settings, team.device)
        self._fixed_z = self._latents("fixed", range(_SAMPLES))

        game = Game(
            generator=self.networks["gen"],
            discriminator=self.networks["dis"],
            recipe=settings,
            augment=augmentation(settings.diff_aug),
            real_images=self._real_images,
            latents=lambda context, count: context.randn(count, settings.latent_dim),
        )
        self.phases = [
            DiscriminatorPhase(game, Plan(settings.d_lr, settings.n_critic, settings.accumulated_times)),
            GeneratorPhase(
                game, Plan(settings.g_lr, 1, settings.g_accumulated_times), self.rank_batch("gen_batch_size")
            ),
        ]

    @staticmethod
    def load_inputs(settings: Settings, team: Team) -> ImageInputs:
        augmentation(settings.diff_aug)
        scored = wanted_metrics(settings)
        images = open_dataset(settings)
        scorer = Scorer(settings, images, team) if scored else None
        return ImageInputs(images.fingerprint, scorer.protocol if scorer else None, images, scorer)

    @staticmethod
    def measure(settings: Settings) -> tuple[int, int]:
        # The meta device counts a network of any size without allocating it, but not every user's runs there.
        with contextlib.suppress(RuntimeError, NotImplementedError), torch.device("meta"):
            return measure(build_generator(settings), settings.latent_dim)
        return measure(build_generator(settings), settings.latent_dim)

    def _real_images(self, context: Context) -> Tensor:
        images = self._batches[context.batch]
        if self.settings.flip:
            images = mirror(images, context.rand(len(images)))
        return match_growth(self.networks["dis"], images)

    def _latents(self, purpose: str, indices: range) -> Tensor:
        seed = derive_seed(self.settings.random_seed, purpose)
        return latents(indices, self.settings.latent_dim, seed).to(self.team.device)

    def begin_step(self, step: int) -> None:
        for network in (*self.networks.values(), self.averaged["gen"]):
            # A network that could grow, but will not, would be compiled again for each new epoch.
            if any(self.settings.grow_steps or ()) or not isinstance(network, Growing):
                set_epoch(network, self.epoch_at(step))

    def calibrate(self, name: str) -> None:
        # In batches of the size that training normalises over, so the statistics mean the same.
        size = max(self.settings.gen_batch_size, 2)
        count = math.ceil(_CALIBRATION_IMAGES / size) * size
        for batch in self._latents("calibrate", range(count)).split(size):
            self.averaged[name](batch)

    def evaluate(self, fresh: bool = False) -> dict[str, float]:
        if self._scorer is None:
            return {}
        seed = derive_seed(self.settings.random_seed, "report" if fresh else "validate")
        return self._scorer.score(
            draw_from(self.averaged["gen"], self.settings.latent_dim, seed, self.team.device)
        )

    @torch.no_grad()
    def samples(self) -> dict[str, Tensor]:
        batches = self._fixed_z.split(self.settings.eval_batch_size)
        images = torch.cat([self.averaged["gen"](z) for z in batches])
        # A generator that is still growing draws smaller images.
        return {"samples": grid(quantize(nn.functional.interpolate(images, self.settings.img_size)))}

    def state_dict(self) -> dict[str, Any]:
        return {
            "gen_model": self.settings.gen_model,
            "dis_model": self.settings.dis_model,
            "fixed_z": self._fixed_z,
            "growth_epoch": getattr(self.averaged["gen"], "training_epoch", 0.0),
        }

    def load_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        stored = checkpoint.get("fixed_z")
        if isinstance(stored, Tensor) and stored.numel() and stored.shape[1:] == self._fixed_z.shape[1:]:
            self._fixed_z = stored.to(self._fixed_z)


@torch.no_grad()
def _check_output(generator: nn.Module, settings: Settings, device: torch.device) -> None:
    shape = tuple(generator.eval()(torch.zeros(2, settings.latent_dim, device=device)).shape[1:])
    if shape != (settings.channels, settings.img_size, settings.img_size):
        raise UserError(
            f"--gen_model {settings.gen_model} makes images of shape {shape}, but the data has "
            f"--channels {settings.channels} and --img_size {settings.img_size}."
        )
