"""Generating images from noise, and from a class where the images have labels."""

import contextlib
import dataclasses

import numpy as np
import torch
from torch import Tensor, nn

from ganforge.alpha import premultiplied
from ganforge.compat.weights import Role
from ganforge.config.spec import Spec
from ganforge.console import log
from ganforge.data.batches import Batches
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_dataset
from ganforge.generator import GeneratorInput, GeneratorInterface, weights_digest
from ganforge.metrics import collapse
from ganforge.metrics.class_distance import Classes, split_per_class
from ganforge.metrics.flaws import find_flaws, score_and_check
from ganforge.metrics.generated import draw_from, quantize
from ganforge.metrics.memorization import thumbnails
from ganforge.metrics.scorer import Scorer, wanted_metrics
from ganforge.objectives.adaptive import AdaptiveAugmentation
from ganforge.objectives.augment import Augmentation
from ganforge.objectives.distillation import Distillation
from ganforge.objectives.objective import Gan
from ganforge.objectives.regularizers import PathLength
from ganforge.seeds import derive_seed, seeded
from ganforge.storage.checkpoint import Checkpoint, Weights
from ganforge.tasks.pictures import class_rows, preview, preview_count
from ganforge.tasks.unconditional.checks import check_batches, check_scores, check_shapes, check_styles
from ganforge.tasks.unconditional.other_classes import BUILDERS, load_for_classes
from ganforge.tasks.unconditional.other_size import at_stored_size, carry_over, imitate
from ganforge.tasks.unconditional.phases import DiscriminatorPhase, GeneratorPhase
from ganforge.tasks.unconditional.real_images import RealImages
from ganforge.tasks.unconditional.stored import SavedState, backbone_weights, open_teacher
from ganforge.training.checkpoint import settings_of
from ganforge.training.sync_norm import synchronize_batch_norm
from ganforge.training.task import Inputs, Task
from ganforge.world import World
from models_search.adapters.images import check_range
from models_search.layers.growth import Growing
from models_search.registry import build_discriminator, build_generator, measure, set_epoch

_SAMPLES = 64
_CALIBRATION_IMAGES = 512
_TIMED_IMAGES = 32


@dataclasses.dataclass(frozen=True)
class ImageInputs(Inputs):
    images: ImageSet
    scorer: Scorer | None


class _Premultiplying(GeneratorInterface):
    """Gives the objective its fakes as it gets the real images, so that no loss sees a hidden colour."""

    def __call__(self, inputs: GeneratorInput, styles: Tensor | None = None) -> Tensor:
        return premultiplied(super().__call__(inputs, styles))


class UnconditionalTask(Task):
    """Trains one generator against one discriminator."""

    def __init__(self, spec: Spec, world: World, inputs: ImageInputs) -> None:
        super().__init__(spec, world, inputs)
        self._images, self._scorer, latent_dim = inputs.images, inputs.scorer, spec.networks.latent_dim
        self._batches = Batches(
            inputs.images,
            self.rank_batch("dis_batch_size"),
            seed=spec.run.random_seed,
            world=world,
            balance=spec.data.balance_classes,
        )
        self.batches_per_epoch, self._steps_done = self._batches.per_epoch, 0
        self._is_derived = False

        sized = inputs.sized(spec)
        self.networks = {"gen": build_generator(sized), "dis": build_discriminator(sized)}
        self.averaged = {"gen": build_generator(sized).to(world.device)}
        for network in self.networks.values():
            network.to(world.device)
            if spec.machine.sync_bn:
                synchronize_batch_norm(network, world)
        self._average = GeneratorInterface(self.averaged["gen"], latent_dim, world.device)
        sizes = {setting: self.rank_batch(setting) for setting in ("gen_batch_size", "dis_batch_size")}
        check_shapes(self._average, self.networks["dis"], sized)
        check_batches(self._average, self.networks["dis"], sizes, sized, world)
        check_styles(self._average, spec)
        check_scores(self.networks["dis"], sized)
        self._fixed_z = self._average.inputs(range(_SAMPLES), self._seed("fixed")).latent

        gan = self._gan()
        real = RealImages(self._batches, gan, spec)
        self.phases = [
            DiscriminatorPhase(gan, real, spec),
            GeneratorPhase(gan, real, spec, sizes["gen_batch_size"]),
        ]

    @staticmethod
    def load_inputs(spec: Spec, world: World) -> ImageInputs:
        Augmentation(spec.objective.diff_aug)
        spec.objective.augment_groups()
        scored = wanted_metrics(spec.scoring)
        images = open_dataset(spec.data)
        labels, names = images.labels_fingerprint, images.classes
        counts = () if images.labels is None else tuple(np.bincount(images.labels).tolist())
        classes = (
            Classes.to_draw(names, counts, spec.scoring.num_eval_imgs, fingerprint=labels) if labels else None
        )
        scorer = (
            Scorer(spec.scoring, images, world, classes, spec.data.scoring_background) if scored else None
        )
        protocol = scorer.protocol if scorer else None
        return ImageInputs(
            images.fingerprint, protocol, images, scorer, labels=labels, classes=names, class_counts=counts
        )

    @staticmethod
    def measure(spec: Spec) -> tuple[int, int]:
        # The meta device counts a network of any size without allocating it, but not every user's runs there.
        with contextlib.suppress(RuntimeError, NotImplementedError), torch.device("meta"):
            return measure(build_generator(spec), spec.networks.latent_dim)
        return measure(build_generator(spec), spec.networks.latent_dim)

    def _gan(self) -> Gan:
        """Join the networks to the parts of the objective that have state, which checkpoints then keep."""
        settings, device = self.spec.objective, self.world.device
        augment = Augmentation(settings.diff_aug)
        adaptive = AdaptiveAugmentation(settings) if settings.augment_groups() else None
        path_length = PathLength() if "path_length" in settings.penalties() else None
        parts = {"augment": augment, "adaptive": adaptive, "path_length": path_length}
        self.stateful = {name: part.to(device) for name, part in parts.items() if part is not None}
        generator = _Premultiplying(self.networks["gen"], self.spec.networks.latent_dim, device)
        teacher = open_teacher(self.spec, self.inputs.classes, device)
        self.teacher = weights_digest(teacher.network) if teacher else None
        distillation = (
            Distillation(teacher, self.spec.data.background, backbone_weights(self.spec)) if teacher else None
        )
        return Gan(generator, self.networks["dis"], augment, adaptive, path_length, distillation)

    def _seed(self, purpose: str) -> int:
        return derive_seed(self.spec.run.random_seed, purpose)

    def obstacle_to_replay(self) -> str | None:
        # No check of a few steps could show that a user's code never does anything else.
        for name, network in self.networks.items():
            if f"{name}_model" in self.sources and not getattr(network, "replayable", False):
                return f"a --{name}_model that does not say `replayable = True`"
        return "--grow_steps" if any(self.spec.networks.grow_steps or ()) else None

    def begin_step(self, step: int) -> None:
        self._steps_done = step + 1
        for network in (*self.networks.values(), self.averaged["gen"]):
            # A network that could grow, but will not, would be compiled again for each new epoch.
            if any(self.spec.networks.grow_steps or ()) or not isinstance(network, Growing):
                set_epoch(network, self.epoch_at(step))

    def calibrate(self, name: str) -> None:
        # In batches of the size that training normalises over, so the statistics mean the same.
        size = max(self.spec.steps.gen_batch_size, 2)
        classes = None
        if names := self.inputs.classes:  # They are as frequent as in training, for the same reason.
            counts = [1] * len(names) if self.spec.data.balance_classes else self.inputs.class_counts
            classes = Classes.to_draw(names, counts, _CALIBRATION_IMAGES, fewest=0).numbers
        for start in range(0, _CALIBRATION_IMAGES, size):
            self._average(self._average.inputs(range(start, start + size), self._seed("calibrate"), classes))

    def evaluate(self, fresh: bool = False) -> dict[str, float]:
        if not (scorer := self._scorer):
            return {}
        seed = self._seed("report" if fresh else "validate")
        draw = draw_from(self._average, seed, scorer.classes.numbers if scorer.classes else None)
        if not fresh:
            # The distances of single classes go into the result, and would swamp a log.
            return split_per_class(scorer.score(draw))[0]
        scores, flaws = score_and_check(scorer, draw, self._images, self._steps_done)
        return scores | vars(flaws)

    def samples(self) -> dict[str, Tensor]:
        if not self.inputs.classes:
            return {"samples": preview(self._fixed_images())}
        rows, columns = class_rows(len(self.inputs.classes), max(self.spec.data.size))
        return {"samples": preview(torch.cat([self._fixed_images(columns, [row]) for row in rows]), columns)}

    def draw_some(self) -> int:
        return len(self._fixed_images(min(preview_count(max(self.spec.data.size)), _TIMED_IMAGES)).cpu())

    def collapse(self, step: int) -> str | None:
        if step < collapse.FIRST_STEP or not collapse.has_collapsed(
            thumbnails(self._fixed_images()), self._images
        ):
            return None
        return f"the generator has collapsed: it draws the same few pictures over and over. {collapse.ADVICE}"

    def is_flawed(self) -> bool:
        found = find_flaws(
            thumbnails(self._fixed_images()), self._images, self.world.device, self._steps_done
        )
        return found.memorized or found.collapsed

    @torch.no_grad()
    def _fixed_images(self, count: int | None = None, classes: list[int] | None = None) -> Tensor:
        """Return the same few samples at every step, as uint8. They take `classes` in turn."""
        size, seed = self.spec.scoring.eval_batch_size, self._seed("fixed")
        count = count or preview_count(max(self.spec.data.size))
        batches = [
            self._average(
                self._average.inputs(range(n * size, n * size + len(z)), seed, classes)._replace(latent=z)
            )
            for n, z in enumerate(self._fixed_z[:count].split(size))
        ]
        # A generator that is still growing draws smaller images.
        return quantize(nn.functional.interpolate(torch.cat(batches), self.spec.data.size))

    def load_network(self, name: str, weights: Weights, role: Role, checkpoint: Checkpoint) -> None:
        spec, network = self.inputs.sized(self.spec), self.networks[name]
        own_size = checkpoint.settings.get("img_size", spec.data.img_size)
        with seeded(self.world.device, spec.run.random_seed, "starting weights"):
            # Classes and channels change at the checkpoint's own size, where any other misfit is a mistake.
            if spec.run.init_from and own_size != spec.data.img_size:
                spec = at_stored_size(spec, settings_of(checkpoint))
                network = BUILDERS[role](spec).to(self.world.device)
            weights = self.in_own_colours(weights, network, checkpoint)
            load_for_classes(network, weights, role, checkpoint, self.inputs.classes, spec)
            if network is not self.networks[name]:
                self._resize(network, self.networks[name], role)
        if role == "generator" and not checkpoint.format_version:
            check_range(network, spec.networks)

    def _resize(self, source: nn.Module, target: nn.Module, role: Role) -> None:
        new = carry_over(source, target, role == "generator")
        share = 1 - sum(map(torch.numel, new)) / sum(map(torch.numel, target.parameters()))
        log.info(f"At {self.spec.data.size}, {share:.0%} of the {role}'s weights are the checkpoint's own.")
        if role == "generator" and not self.world.dry_run:
            latent_dim, device = self.spec.networks.latent_dim, self.world.device
            teacher, student = (GeneratorInterface(each, latent_dim, device) for each in (source, target))
            imitate(teacher, student, new)

    def saved_state(self) -> SavedState:
        networks, epoch = self.spec.networks, getattr(self.averaged["gen"], "training_epoch", 0.0)
        return SavedState(networks.gen_model, networks.dis_model, self._fixed_z, epoch, self._is_derived)

    def restore(self, checkpoint: Checkpoint) -> None:
        saved = checkpoint.task_state(SavedState)
        self._is_derived, stored = saved.is_derived, saved.fixed_z
        if stored is not None and stored.numel() and stored.shape[1:] == self._fixed_z.shape[1:]:
            self._fixed_z = stored.to(self._fixed_z)
