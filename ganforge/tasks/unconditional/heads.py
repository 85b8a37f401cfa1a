"""Ranks a trained discriminator's outputs side by side, by how well each tells real images from fakes."""

import math

import torch
from torch import Tensor

from ganforge.alpha import premultiplied
from ganforge.config.spec import Spec
from ganforge.data.batches import Batches
from ganforge.data.images import ImageSet
from ganforge.generator import GeneratorInterface
from ganforge.objectives.scores import Scores
from ganforge.seeds import seeded
from ganforge.storage.checkpoint import Checkpoint
from ganforge.world import World
from models_search.registry import build_discriminator, build_generator

_IMAGES = 256


@torch.no_grad()
def separations(checkpoint: Checkpoint, spec: Spec, images: ImageSet, world: World) -> list[float]:
    """Return each output's ROC AUC between `images` and the averaged generator's. `spec` has its classes."""
    size, seed, found = spec.steps.dis_batch_size, spec.run.random_seed, []
    with seeded(world.device, seed, "heads"):
        network, discriminator = (
            build(spec).to(world.device).eval() for build in (build_generator, build_discriminator)
        )
    network.load_state_dict(checkpoint.averages["gen"])
    discriminator.load_state_dict(checkpoint.networks["dis"])
    generator = GeneratorInterface(network, spec.networks.latent_dim, world.device)
    batches = Batches(images, size, seed=seed, world=world)

    def means(pictures: Tensor, labels: Tensor | None) -> Tensor:
        outputs = Scores.of(discriminator(premultiplied(pictures), labels)).outputs()
        return torch.stack([output.mean(1) for output in outputs], 1)

    for number in range(math.ceil(_IMAGES / size)):
        real, labels = batches[number]
        classes = None if labels is None else labels.tolist()
        fakes = generator(generator.inputs(range(number * size, (number + 1) * size), seed, classes))
        found.append(torch.stack([means(real, labels), means(fakes, labels)]))
    of_real, of_fakes = torch.cat(found, 1)
    # A tie counts as half right.
    return ((of_real[:, None] - of_fakes).sign().mean((0, 1)) / 2 + 0.5).tolist()
