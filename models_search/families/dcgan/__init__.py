"""Describes DCGAN."""

from ganforge.config.descriptors import Family, Model, Network
from ganforge.config.groups.networks import DISCRIMINATOR_SETTINGS, GENERATOR_SETTINGS

_RECIPE = {"loss": "standard", "beta1": 0.5, "beta2": 0.999}
FAMILY = Family({"dcgan": Model(Network(GENERATOR_SETTINGS), Network(DISCRIMINATOR_SETTINGS), _RECIPE)})
