"""Describing images in a sentence."""

import itertools
import math

import torch
from torch import Tensor

from ganforge.config.spec import Spec
from ganforge.console import quiet
from ganforge.generator import latents
from ganforge.seeds import derive_seed
from ganforge.storage.checkpoint import Checkpoint
from ganforge.tasks.caption import pictures
from ganforge.tasks.caption.decoding import write
from ganforge.tasks.caption.descriptor import CaptionModelSettings, CaptionRecipeSettings
from ganforge.tasks.caption.examples import Examples
from ganforge.tasks.caption.inputs import CaptionInputs, CaptionState, load_inputs, load_text, saved_state
from ganforge.tasks.caption.networks import build_decoder, build_evaluator
from ganforge.tasks.caption.phases import (
    CURVES,
    CaptionGan,
    EvaluatorPhase,
    LikelihoodPhase,
    PolicyPhase,
    boundaries,
)
from ganforge.tasks.caption.scores import caption_scores
from ganforge.training.phase import Plan
from ganforge.training.task import Task
from ganforge.world import World

_SAMPLES = 12


class CaptionTask(Task):
    monitor = "bleu"
    load_inputs = staticmethod(load_inputs)

    def __init__(self, spec: Spec, world: World, inputs: CaptionInputs) -> None:
        super().__init__(spec, world, inputs)
        self._inputs, vocabulary = inputs, inputs.vocabulary
        self.batches_per_epoch = max(len(inputs.train) // self.global_batch, 1)
        total, recipe = self.total_steps, spec[CaptionRecipeSettings]
        self._length = spec[CaptionModelSettings].max_words
        evaluator_from, policy_from = boundaries(recipe, total)

        decoder = build_decoder(spec, len(vocabulary)).to(world.device)
        evaluator = build_evaluator(spec, len(vocabulary)).to(world.device)
        for network in (decoder, evaluator):
            network.image.fit(inputs.train_features)
        self._writer = build_decoder(spec, len(vocabulary)).to(world.device)
        self.networks, self.averaged = {"gen": decoder, "dis": evaluator}, {"gen": self._writer}

        captions = vocabulary.encode(itertools.chain(*inputs.train.values()), self._length)
        counts = list(map(len, inputs.train.values()))
        examples = Examples(inputs.train_features, captions, counts, spec.run.random_seed)
        self._history = torch.full((len(CURVES), total), math.nan, device=world.device)
        gan = CaptionGan(decoder, evaluator, examples, self._history)

        batch, passes = self.rank_batch("gen_batch_size"), spec.steps.g_accumulated_times
        judging = Plan(
            "d_lr", spec.steps.n_critic, spec.steps.accumulated_times, range(evaluator_from, total)
        )
        self.phases = [
            LikelihoodPhase(gan, Plan("g_lr", 1, passes, range(evaluator_from)), batch),
            # It goes on after its pre-training, as the policy's opponent.
            EvaluatorPhase(gan, judging, self.rank_batch("dis_batch_size")),
            PolicyPhase(gan, Plan("policy_lr", 1, passes, range(policy_from, total)), batch, recipe.rollouts),
        ]

    @staticmethod
    def measure(spec: Spec) -> tuple[int, int]:
        """Measure the decoder alone, for a caption of `max_words`. Its size depends on the vocabulary's."""
        with quiet(warnings_too=True):
            words = len(load_text(spec)[2])
        with torch.device("meta"):
            decoder = build_decoder(spec, words)
        macs = decoder.macs(spec[CaptionModelSettings].max_words)
        return sum(weight.numel() for weight in decoder.parameters()), macs

    def _write(self, rows: range, *purpose: str) -> list[str]:
        """The averaged decoder's captions for these scored images, each under noise of its own."""
        spec, inputs = self.spec, self._inputs
        noise = latents(rows, spec.networks.latent_dim, derive_seed(spec.run.random_seed, *purpose))
        features = inputs.scored_features[rows.start : rows.stop]
        return write(
            self._writer, inputs.vocabulary, features, noise, self._length, spec.scoring.eval_batch_size
        )

    def evaluate(self, fresh: bool = False) -> dict[str, float]:
        if self.protocol is None:
            return {}
        mine, purpose = self.world.share(len(self._inputs.scored)), "report" if fresh else "validate"
        captions, redrawn = (
            list(itertools.chain(*self.world.gather(self._write(mine, purpose, draw))))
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

    def saved_state(self) -> CaptionState:
        return CaptionState(self._inputs.vocabulary.words, self._inputs.encoder, self._history)

    def restore(self, checkpoint: Checkpoint) -> None:
        earlier = saved_state(checkpoint).curves[:, : self.total_steps]
        self._history[:, : earlier.shape[1]] = earlier
