"""AutoGAN's published CIFAR-10 model "c"."""

from ganforge.families.genotypes import AUTOGAN
from models_search import shared_gan
from models_search.cells import FixedCell


class Generator(shared_gan.Generator):
    cell_type = FixedCell
    fixed_arch = AUTOGAN["autogan_cifar10_c"]


Discriminator = shared_gan.Discriminator
