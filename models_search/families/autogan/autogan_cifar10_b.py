"""AutoGAN's published CIFAR-10 model "b"."""

from models_search.families.autogan import AUTOGAN, shared_gan
from models_search.families.autogan.cells import FixedCell


class Generator(shared_gan.Generator):
    cell_type = FixedCell
    fixed_arch = AUTOGAN["autogan_cifar10_b"]


Discriminator = shared_gan.Discriminator
