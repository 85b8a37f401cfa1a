"""Finds feature leakage: a score flatters a model whose discriminator used the same kind of features.

A generator can lower its distance under an ImageNet classifier by matching ImageNet's classes, without
looking any better.
"""

from ganforge.config.catalog import models
from ganforge.config.model_names import users_file
from ganforge.config.spec import Spec

_IMAGENET_CLASSIFIERS = {"inception", "resnet18"}


def leaked_backbone(spec: Spec, extractor: str) -> str | None:
    """Name the network whose features the model trained against, if that flatters it under `extractor`."""
    model = models().get(name := str(spec.networks.dis_model))
    if not (model and model.discriminator and model.discriminator.backbone) or users_file(name):
        return None
    backbone = model.discriminator.backbone(spec.args())
    return backbone if backbone == extractor or {backbone, extractor} <= _IMAGENET_CLASSIFIERS else None


def leakage_note(backbone: str) -> str:
    return f"flattered: trained against {backbone} features"
