"""Handles `--judges`: further extractors that score the same samples, each under its own protocol."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import cast

from ganforge.config.groups.scoring import Extractor, ScoreSettings
from ganforge.config.spec import Spec
from ganforge.errors import UserError, suggestion
from ganforge.metrics.class_distance import split_per_class
from ganforge.metrics.extractors import NETWORKS, input_size
from ganforge.metrics.feature_leakage import leaked_backbone
from ganforge.protocol import AnyProtocol, Protocol, scores_of
from ganforge.storage.metrics_log import LogLine
from ganforge.storage.results import Judgement

# A leaderboard draws the curves of the one that its table is about.
_CURVES = ("fid", "bleu")


def judge_settings(settings: ScoreSettings) -> list[ScoreSettings]:
    """Return the settings under which each judge would be the primary extractor.

    A judge that is the primary's network shares its weights, and at the same size is `settings` itself.
    """
    words = (settings.judges or "").lower().replace(",", " ").split()
    if words in ([], ["none"]):
        return []
    primary = settings.feature_extractor
    own = (primary, input_size(primary, settings.extractor_size))
    return [
        settings
        if (name, size) == own
        else dataclasses.replace(
            settings,
            feature_extractor=cast(Extractor, name),
            extractor_size=size,
            extractor_weights=settings.extractor_weights if name == primary else None,
            metrics=_metrics_for(name, settings.metrics),
            fid_stat=None,
        )
        for name, size in dict.fromkeys(map(_parse, words))
    ]


def judgements(
    protocol: AnyProtocol | None,
    scores: Mapping[str, float],
    trained: Spec | None,
    log: Iterable[LogLine] = (),
) -> tuple[Judgement, dict[str, Judgement]]:
    """Divide scores into what the protocol itself found, and what each of its judges did.

    `trained` are the model's settings, if there is a model, and its run's `log` gives the curves.
    """
    validations = [line for line in log if line.kind == "validation"]

    def judgement(judge: Protocol | None) -> Judgement:
        own = judge or protocol
        logged = ((line.step, scores_of(judge, line.values)) for line in validations)
        curve = [(step, values[name]) for step, values in logged for name in _CURVES if name in values]
        backbone = leaked_backbone(trained, own.extractor) if trained and isinstance(own, Protocol) else None
        whole, per_class = split_per_class(scores_of(judge, scores))
        return Judgement(own.to_dict() if own else {}, whole, curve, backbone, per_class)

    return judgement(None), {judge.network: judgement(judge) for judge in judges_of(protocol)}


def judges_of(protocol: AnyProtocol | None) -> tuple[Protocol, ...]:
    return protocol.judges if isinstance(protocol, Protocol) else ()


def _parse(word: str) -> tuple[str, int]:
    name, at, size = word.partition("@")
    if name not in NETWORKS or (at and not (size.isdecimal() and len(size) < 10)):
        raise UserError(
            f"--judges takes a comma list of NAME or NAME@SIZE, with names from {', '.join(NETWORKS)}; "
            f"not {word!r}.{suggestion(name, NETWORKS) if name not in NETWORKS else ''}"
        )
    return name, input_size(name, int(size) if at else None, "a size in --judges")


def _metrics_for(name: str, metrics: str | None) -> str | None:
    """Leave the Inception Score out of `--metrics` for a judge that cannot give it."""
    if metrics is None or NETWORKS[name].has_classifier:
        return metrics
    if kept := [metric for metric in metrics.lower().replace(",", " ").split() if metric != "is"]:
        return ",".join(kept)
    raise UserError(f"The judge {name} has no classifier to give --metrics is. Add fid, or change --judges.")
