"""Labels and per-layer noise reach a generator through one interface, wherever it is used."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from ganforge.config.spec import Spec
from ganforge.generator import GeneratorInterface
from ganforge.tasks.registry import build_task
from ganforge.tasks.unconditional import task as unconditional
from ganforge.training.engine import Engine
from ganforge.world import World
from models_search.registry import build_generator
from tests.support import CHEAP_SCORES
from tests.training.helpers import MLP, latest, settings_for, trained, words

MODEL = """
import torch
from torch import nn

class Generator(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.num_labels, self.noise_shapes = args.labels, [(3, 16, 16)]
        self.l1 = nn.Linear(args.latent_dim, 3)

    def forward(self, z, noise, label=None):
        self.label = label
        return (self.l1(z)[..., None, None] + noise[0]).tanh()

class Discriminator(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.gain, self.seen = nn.Parameter(torch.ones(())), []

    def forward(self, images, label=None):
        self.seen.append((images.detach(), label))
        return self.gain * images.mean((1, 2))
"""
FLAGS = '--gen_model m.py --dis_model m.py --model_options {"labels":%d}'


@pytest.fixture(autouse=True)
def _model(_scratch_cwd):
    Path("m.py").write_text(MODEL)


def test_an_input_depends_on_its_seed_and_number_alone():
    network = nn.Identity()
    network.num_labels, network.noise_shapes = 3, [(1, 2), (4,)]
    generator = GeneratorInterface(network, 5)
    whole = generator.inputs(range(70), seed=1)
    torch.testing.assert_close(generator.inputs(range(61, 68), seed=1), whole.map(lambda part: part[61:68]))
    assert whole.label[:4].tolist() == [0, 1, 2, 0] and len(whole.noise[1].unique()) == 280
    assert not torch.equal(whole.noise[0], generator.inputs(range(70), seed=2).noise[0])


def test_a_noisy_generator_trains_scores_samples_and_exports(cli, tiny_images):
    flags = words(tiny_images, f"{FLAGS % 0} --max_iter 2 {' '.join(CHEAP_SCORES)} --json")
    run = json.loads(cli("train", *flags).out)["run_dir"]
    scores = []
    for size in (5, 32):
        scores.append(
            json.loads(cli("eval", "--load_path", run, "--eval_batch_size", size, "--json").out)["fid"]
        )
        cli("sample", "--load_path", run, "--eval_batch_size", size, "--out", f"{size}.npy")
    assert scores[0] == pytest.approx(scores[1], rel=1e-4)
    np.testing.assert_allclose(np.load("5.npy"), np.load("32.npy"), atol=1e-6)
    cli("export", "--load_path", run, "--out", "G.pt2")
    assert torch.export.load("G.pt2").module()(torch.zeros(3, 8)).std() > 0.1


@pytest.mark.parametrize("flags", ["", "--share_fakes --n_critic 2"])
def test_real_images_keep_their_labels_and_fakes_take_the_same(tiny_images, flags):
    spec = settings_for(tiny_images, f"{FLAGS % 256} {flags}")
    inputs = unconditional.UnconditionalTask.load_inputs(spec, World())
    images = dataclasses.replace(inputs.images, labels=inputs.images.pixels[:, 0, 8, 8].astype(np.int64))
    task = build_task(spec, World(), dataclasses.replace(inputs, images=images))
    Engine(task).advance()
    *_, (real, real_labels), (_, fake_labels), (_, last_labels) = task.networks["dis"].seen
    assert real_labels.tolist() == ((real[:, 0, 8, 8] + 1) * 127.5).round().tolist()
    assert all(
        torch.equal(real_labels, other) for other in (fake_labels, last_labels, task.networks["gen"].label)
    )


class Counting(nn.Module):
    def __init__(self, *_):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, images):
        self.calls += 1
        return images


def test_the_augmentations_state_survives_a_resume(cli, tiny_images, monkeypatch):
    monkeypatch.setattr(unconditional, "Augmentation", Counting)
    run = json.loads(cli("train", *words(tiny_images, f"{MLP} --max_iter 2 --json")).out)["run_dir"]
    cli("train", "--load_path", run, "--max_iter", 3)
    assert latest(run)["stateful"]["augment"]["calls"] == 3 * 3


@pytest.mark.parametrize("model", ["dcgan", "fastgan"])
def test_batch_norm_over_a_map_trains_on_one_image_at_a_time(tiny_images, model):
    flags = f"--gen_model {model} --dis_model {model} --gf_dim 2 --df_dim 2 -gen_bs 1 -dis_bs 1"
    assert np.isfinite(list(trained(tiny_images, flags, steps=1).collect_stats().values())).all()


def test_truncation_moves_styles_to_the_mean_of_their_own_class():
    spec = Spec(gen_model="stylegan2", img_size=8, gf_dim=4, latent_dim=4, n_classes=2)
    generator = GeneratorInterface(build_generator(spec), 4)
    inputs = generator.inputs(range(4), seed=0)
    typical = generator.truncated(inputs, 0)
    torch.testing.assert_close(typical[:2], typical[2:])
    assert not torch.allclose(typical[0], typical[1], atol=1e-2)
    torch.testing.assert_close(generator.truncated(inputs, 0.9999), generator(inputs), atol=1e-2, rtol=0)
