import numpy as np
import pytest
import torch

from benchmarks import training
from ganforge.config.resolve import resolve
from ganforge.tasks.training_spec import training_spec
from models_search.families.conv_gen import stages
from models_search.registry import build_discriminator, build_generator


@pytest.mark.parametrize("work", training.WORK)
def test_the_benchmarks_peer_computes_the_same_scores_and_gradients(work):
    settings = resolve(training.WORK[work] | {"gf_dim": 4 if work == "auto" else 64, "df_dim": 16})
    found = []
    for build in (training.plain_networks, lambda s: (build_generator(s), build_discriminator(s))):
        torch.manual_seed(0)
        generator, discriminator = build(settings)
        z = torch.linspace(-2, 2, 2 * settings.networks.latent_dim).view(2, -1).requires_grad_()
        scores = discriminator(generator(z))
        if isinstance(scores, list):  # Ours repeats its last output, where the peer weighs it.
            scores = torch.cat([each.flatten() for each in scores[:4]])
        found.append((scores, torch.autograd.grad(scores.sum(), z)[0]))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)


def test_the_timed_design_is_the_one_that_auto_chooses_for_photographs():
    np.save("images.npy", np.random.default_rng(0).integers(0, 256, (20, 64, 64, 3), dtype=np.uint8))
    flags = {"config": "auto", "data_path": "images.npy", "img_size": 64, "device": "cpu", "max_iter": 1000}
    chosen, timed = training_spec(flags), training.spec_of("auto")
    names = training.WORK["auto"].keys() - {"stage_upsampling"} | {"loss", "stage_blocks"}
    assert {name: timed.value(name) for name in names} == {name: chosen.value(name) for name in names}
    assert stages(timed.args()) == stages(chosen.args())
