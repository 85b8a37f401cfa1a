"""Describes DCGAN."""

from argparse import Namespace

from ganforge.config.descriptors import Family, Model, Network, Widths
from ganforge.config.groups.networks import DISCRIMINATOR_SETTINGS, GENERATOR_SETTINGS
from models_search.families.stages import given_widths, stage_sizes, usual_widths, with_widths


def generator_widths(args: Namespace) -> list[int]:
    """Return each stage's width, from the smallest side up to half the image's."""
    return given_widths(args, usual_widths(args.gf_dim, len(stage_sizes(args.img_size, "dcgan")) - 1))


_GENERATOR = Network(
    lambda args: with_widths(args, GENERATOR_SETTINGS), widths=Widths("gen_widths", generator_widths)
)
_RECIPE = {"loss": "standard", "beta1": 0.5, "beta2": 0.999}
FAMILY = Family({"dcgan": Model(_GENERATOR, Network(DISCRIMINATOR_SETTINGS), _RECIPE)})
