"""SNGAN's CIFAR-10 ResNets (Miyato et al. 2018), which are one point of AutoGAN's space."""

from models_search.families.autogan import shared_gan
from models_search.families.autogan.cells import FixedCell


class Generator(shared_gan.Generator):
    """Stacks pre-activation cells with batch norm, nearest upsampling, a shortcut and no skips."""

    cell_type = FixedCell
    fixed_arch = (1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 0)


Discriminator = shared_gan.Discriminator
