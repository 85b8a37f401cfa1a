"""`--init_from` at another size or shape."""

import json

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import ganforge
from ganforge.config.record import stored
from ganforge.config.resolve import resolve
from ganforge.generator import GeneratorInterface
from ganforge.tasks.unconditional import other_size
from models_search.families.dag import EAGAN_G
from models_search.registry import build_discriminator, build_generator
from tests.training.helpers import latest

SMALL = {"img_size": 16, "gf_dim": 4, "df_dim": 4, "latent_dim": 6}
STILL = "--g_lr 0 --d_lr 0 --max_iter 1 -gen_bs 4 -dis_bs 4 --metrics none --json"
MODELS = {
    "conv_gen": {"stage_upsampling": "transposed,shuffle", "stage_blocks": (1, 0)},
    "dag_gan": {"arch": EAGAN_G},
    **{name: {} for name in ("dcgan", "sngan", "stylegan2", "r3gan", "fastgan")},
}


def moved(build, size, **settings):
    """Return a network, the one that takes its weights at `size`, and those of its weights that are new."""
    before = stored(resolve(SMALL | settings))
    after = resolve(SMALL | settings | other_size.settings_at(size, before) | {"img_size": size})
    torch.manual_seed(0)
    source, target = build(resolve(SMALL | settings)), build(after)
    return source, target, other_size.carry_over(source, target, build is build_generator)


def lost(source, target):
    """Name the source's weights that the target does not hold."""
    return {
        name
        for name, old in source.named_parameters()
        if not any(torch.equal(old, new) for new in target.parameters())
    }


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("size", [32, "24x16"])
def test_a_generator_loses_only_the_layers_at_its_ends(model, size):
    source, target, _ = moved(build_generator, size, gen_model=model, **MODELS[model])
    first = ("l1.", "l2.", "l3.", "constant", "basis")
    last = {"conv_gen": "stages.1.2.", "dcgan": "stages.1.2.", "fastgan": "to_rgb."}.get(model, "none")
    assert all(name.startswith((*first, last)) for name in lost(source, target))
    assert target(torch.randn(2, 6)).shape[2:] == {32: (32, 32), "24x16": (16, 24)}[size]


@pytest.mark.parametrize(
    ("model", "new"), [("stylegan2", "stages.0."), ("r3gan", "stages.0."), ("dcgan", ("stages.2.", "score."))]
)
def test_a_discriminators_stages_line_up_from_the_end_that_fits(model, new):
    _, target, fresh = moved(build_discriminator, 32, gen_model=model)
    names = [name for name, weight in target.named_parameters() if any(weight is each for each in fresh)]
    assert names and all(name.startswith(new) for name in names)


@pytest.mark.parametrize("model", ["conv_gen", "dcgan"])
def test_a_wider_generator_starts_from_its_old_feature_map_stretched(model):
    source, target, _ = moved(build_generator, "32x16", gen_model=model)
    z, axis = torch.randn(2, 6), 2 if model == "conv_gen" else 3
    old, new = (each.l1(z).unflatten(1, each.bottom) for each in (source, target))
    torch.testing.assert_close(new, old.repeat_interleave(2, axis))


def test_a_first_layer_that_is_turned_on_its_side_counts_as_new():
    _, target, new = moved(build_generator, "16x24", gen_model="conv_gen", img_size="24x16")
    assert set(map(id, new)) == set(map(id, target.l1.parameters()))


def test_a_smaller_generator_drops_its_last_stages():
    source, target, _ = moved(build_generator, 8, gen_model="conv_gen", **MODELS["conv_gen"])
    assert all(name.startswith(("stages.1.", "stages.0.3.")) for name in lost(source, target))
    assert target(torch.randn(2, 6)).shape[2:] == (8, 8)


def test_a_generator_first_draws_its_old_pictures_enlarged():
    source, target, new = moved(build_generator, 32, gen_model="conv_gen", init_type="kaiming")
    old_weights = lost(source, target)
    other_size.imitate(GeneratorInterface(source, 6), GeneratorInterface(target, 6), new)
    z = torch.randn(32, 6)
    wanted = F.interpolate(source(z), 32, mode="bilinear", antialias=True)
    assert F.mse_loss(target(z), wanted) < 0.2 * wanted.var(0).mean()
    assert lost(source, target) == old_weights


@pytest.mark.parametrize(("before", "size", "after"), [(32, 64, None), (32, 24, 32), (8, 64, 8)])
def test_images_that_were_enlarged_for_the_backbone_are_never_reduced_for_it(before, size, after):
    settings = SMALL | {"gen_model": "conv_gen", "dis_model": "projected", "backbone_size": before}
    assert (settings | other_size.settings_at(size, stored(resolve(settings))))["backbone_size"] == after


def test_a_run_changes_its_shape_channels_and_classes_at_once(cli, tiny_images, monkeypatch):
    monkeypatch.setattr(other_size, "_STEPS", 2)

    def train(flags, status=0):
        return cli("train", "--data_path", tiny_images, *f"{STILL} {flags}".split(), status=status)

    first = json.loads(train("--gen_model conv_gen --img_size 16 --gf_dim 4 --df_dim 4").out)["run_dir"]
    np.save("labels.npy", np.arange(100) % 2)
    flags = f"--init_from {first} --img_size 32x40"
    second = json.loads(train(f"{flags} --channels 4 --labels labels.npy").out)["run_dir"]
    generator = ganforge.load_generator(second)
    assert generator(torch.randn(2, 64), label=torch.tensor([0, 1])).shape == (2, 4, 40, 32)
    for network, key in (("gen", "stages.0.2.weight"), ("dis", "stages.1.conv.weight_orig")):
        assert torch.equal(*(latest(run)[f"{network}_state_dict"][key] for run in (first, second)))
    assert "--gf_dim" in train(f"{flags} --gf_dim 8", status=2).err
