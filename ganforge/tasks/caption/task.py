"""Describing images in a sentence."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ganforge.config.settings import Settings
from ganforge.console import quiet
from ganforge.metrics.generated import latents
from ganforge.tasks.caption import pictures
from ganforge.tasks.caption.decoding import write
from ganforge.tasks.caption.examples import Examples
from ganforge.tasks.caption.inputs import CaptionInputs, load_inputs, load_text
from ganforge.tasks.caption.networks import build_decoder, build_evaluator
from ganforge.tasks.caption.phases import (
    CURVES,
    EvaluatorPhase,
    LikelihoodPhase,
    Players,
    PolicyPhase,
    boundaries,
)
from ganforge.tasks.caption.scores import caption_scores
from ganforge.team import Team
from ganforge.training.phase import Plan
from ganforge.training.seeds import derive_seed
from ganforge.training.task import Task

_SAMPLES = 12


class CaptionTask(Task):
    monitor = "bleu"

    def __init__(self, settings: Settings, team: Team, inputs: CaptionInputs) -> None:
        super().__init__(settings, team, inputs)
        self._inputs, vocabulary = inputs, inputs.vocabulary
        self.batches_per_epoch = max(len(inputs.train) // self.global_batch, 1)
        total = self.total_steps
        evaluator_from, policy_from = boundaries(settings, total)

        decoder = build_decoder(settings, len(vocabulary)).to(team.device)
        evaluator = build_evaluator(settings, len(vocabulary)).to(team.device)
        for network in (decoder, evaluator):
            network.image.fit(inputs.train_features)
        self._writer = build_decoder(settings, len(vocabulary)).to(team.device)
        self.networks, self.averaged = {"gen": decoder, "dis": evaluator}, {"gen": self._writer}

        captions = vocabulary.encode(itertools.chain(*inputs.train.values()), settings.max_words)
        counts = list(map(len, inputs.train.values()))
        examples = Examples(inputs.train_features, captions, counts, settings.random_seed)
        self._history = torch.full((len(CURVES), total), math.nan, device=team.device)
        players = Players(decoder, evaluator, examples, self._history)

        batch, passes = self.rank_batch("gen_batch_size"), settings.g_accumulated_times
        judging = Plan(
            settings.d_lr, settings.n_critic, settings.accumulated_times, range(evaluator_from, total)
        )
        self.phases = [
            LikelihoodPhase(players, Plan(settings.g_lr, 1, passes, range(evaluator_from)), batch),
            # It goes on after its pre-training, as the policy's opponent.
            EvaluatorPhase(players, judging, self.rank_batch("dis_batch_size")),
            PolicyPhase(
                players,
                Plan(settings.policy_lr, 1, passes, range(policy_from, total)),
                batch,
                settings.rollouts,
            ),
        ]

    @staticmethod
    def load_inputs(settings: Settings, team: Team) -> CaptionInputs:
        return load_inputs(settings, team.device)

    @staticmethod
    def measure(settings: Settings) -> tuple[int, int]:
        """Of the decoder alone, for a caption of `max_words`. Its size depends on the vocabulary's."""
        with quiet(warnings_too=True):
            words = len(load_text(settings)[2])
        with torch.device("meta"):
            decoder = build_decoder(settings, words)
        return sum(p.numel() for p in decoder.parameters()), decoder.macs(settings.max_words)

    def _write(self, rows: range, *purpose: str) -> list[str]:
        """The averaged decoder's captions for these scored images, each under noise of its own."""
        settings, inputs = self.settings, self._inputs
        noise = latents(rows, settings.latent_dim, derive_seed(settings.random_seed, *purpose))
        features = inputs.scored_features[rows.start : rows.stop]
        return write(
            self._writer, inputs.vocabulary, features, noise, settings.max_words, settings.eval_batch_size
        )

    def evaluate(self, fresh: bool = False) -> dict[str, float]:
        if self.protocol is None:
            return {}
        mine, purpose = self.team.share(len(self._inputs.scored)), "report" if fresh else "validate"
        captions, redrawn = (
            list(itertools.chain(*self.team.gather(self._write(mine, purpose, draw))))
            for draw in ("first", "second")
        )
        return caption_scores(captions, redrawn, list(self._inputs.scored.values()))

    def samples(self) -> dict[str, Tensor]:
        shown = list(self._inputs.scored)[:_SAMPLES]
        captions = self._write(range(len(shown)), "fixed")
        return {
            "captions": pictures.captioned(self._inputs.images.pixels[shown], captions),
            "losses": pictures.curves(self._history, CURVES),
        }

    def state_dict(self) -> dict[str, Any]:
        inputs = self._inputs
        return {"vocabulary": inputs.vocabulary.words, "encoder": inputs.encoder, "curves": self._history}

    def load_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        earlier = checkpoint["curves"][:, : self.total_steps]
        self._history[:, : earlier.shape[1]] = earlier
