"""The projected discriminator, on a ResNet-18 with random weights."""

import functools
import json
import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.models import resnet18

from ganforge.errors import UserError
from ganforge.metrics.backbone import resnet18_layers
from ganforge.tasks.unconditional.stored import open_generator
from ganforge.tasks.unconditional.task import UnconditionalTask
from models_search.families.projected.projected import Discriminator
from tests.training.helpers import (
    assert_identical,
    engine_for,
    latest,
    learned,
    on_ranks,
    trained,
    weights,
    words,
)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    torch.manual_seed(0)
    net = resnet18()
    net(torch.randn(4, 3, 32, 32))  # Moves the batch norms' statistics off their initial values.
    torch.save(net.state_dict(), path := tmp_path_factory.mktemp("backbone") / "resnet18.pth")
    return net.eval(), path


def settings(backbone, **changes):
    usual = {"backbone_layers": (0, 1, 2), "backbone_blocks": 1, "backbone_size": None, "pixel_dim": 8}
    shared = {"img_size": 32, "channels": 3, "df_dim": 8, "n_classes": 0, "d_spectral_norm": False}
    return Namespace(**usual | shared | changes, backbone_weights=str(backbone), background="white")


def test_the_folded_backbone_gives_torchvisions_features(reference):
    net, path = reference
    images = torch.rand(2, 3, 32, 32)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    expected = torch.nn.Sequential(*list(net.children())[:8])((images - mean) / std)
    found = torch.nn.Sequential(*resnet18_layers(path, 2, torch.device("cpu")))(2 * images - 1)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("side", "channels"), [(16, 3), (28, 1), (48, 3), (96, 3), (512, 3)])
def test_gradients_reach_the_images_and_only_the_heads_are_stored(reference, side, channels):
    net = Discriminator(settings(reference[1], img_size=side, channels=channels, pixel_dim=0))
    images = torch.randn(1, channels, side, side, requires_grad=True)
    sum(scores.sum() for scores in net(images)).backward()
    assert images.grad.abs().sum() > 0
    assert all(parameter.grad is not None for parameter in net.parameters())
    assert {name.split(".")[0] for name in net.state_dict()} == {"heads"}


def test_images_are_scored_apart_with_second_derivatives_and_under_autocast(reference):
    net = Discriminator(settings(reference[1], img_size=16))
    images = torch.randn(3, 3, 16, 16, requires_grad=True)
    scores = net(images)
    torch.testing.assert_close([each[:1] for each in scores], net(images[:1]), atol=1e-4, rtol=1e-4)
    (slope,) = torch.autograd.grad(sum(each.sum() for each in scores), images, create_graph=True)
    slope.square().sum().backward()
    assert all(p.grad.abs().sum() > 0 for name, p in net.named_parameters() if name.endswith("weight"))
    with torch.autocast("cpu", torch.bfloat16):
        halved = [each.float() for each in net(images)]
    torch.testing.assert_close(halved, scores, atol=0.1, rtol=0.1)


def test_a_missing_backbone_is_refused_before_training(tmp_path):
    with pytest.raises(UserError, match="--backbone_weights"):
        Discriminator(settings(tmp_path / "absent.pth"))


def test_sharing_the_fakes_features_between_the_updates_changes_no_weight(
    reference, cli, tiny_images, monkeypatch
):
    flags = (
        "--gen_model conv_gen --gf_dim 4 --dis_model projected --df_dim 8 --img_size 16 -gen_bs 4 -dis_bs 4 "
        "--share_fakes --optimizer sgd --g_lr 0.1 --d_lr 0.1 --max_iter 2 --metrics none --json"
    )

    def trained():
        run = cli("train", "--data_path", tiny_images, "--backbone_weights", reference[1], *flags.split())
        saved = torch.load(f"{json.loads(run.out)['run_dir']}/Model/checkpoint.pth")
        return saved["gen_state_dict"], saved["dis_state_dict"]

    shared = trained()
    monkeypatch.setattr(Discriminator, "frozen_features", False)
    torch.testing.assert_close(shared, trained())


PAIR = (
    "--gen_model conv_gen --dis_model projected --img_size 8 --gf_dim 2 --pixel_dim 2 --backbone_layers 0 1"
)
# With SGD, a step's change in the weights is its gradient. Without a norm, that is the same on any ranks.
RECIPE = "--optimizer sgd --g_lr 0.05 --d_lr 0.05 --stage_norm none --n_critic 1"
CASES = ["--share_fakes", "--share_fakes --conditional --flip", "--balance_classes"]


@pytest.fixture(scope="module")
def inputs(reference, tiny_images):
    """Labelled images, and the flags of a small pair."""
    np.savez(
        path := reference[1].with_name("images.npz"), images=np.load(tiny_images), labels=np.arange(100) % 3
    )
    return path, f"{PAIR} {RECIPE} --backbone_weights {reference[1]}"


def every_case(flags, images, world):
    return [weights(trained(images, f"{flags} {case}", world)) for case in CASES]


def test_two_ranks_take_the_steps_of_one_with_and_without_classes(inputs, tmp_path_factory):
    images, flags = inputs
    first, second = on_ranks(
        functools.partial(every_case, flags), images, f"{flags} --nproc 2", tmp_path_factory
    )
    assert_identical(first, second)
    torch.testing.assert_close(first, every_case(flags, images, None), atol=1e-5, rtol=1e-4)
    start = weights(engine_for(images, f"{flags} --conditional"))
    assert (first[1]["gen"]["centres.weight"] != start["gen"]["centres.weight"]).any(1).all()
    assert all(
        not torch.equal(first[1]["dis"][key], start["dis"][key]) for key in start["dis"] if "weight" in key
    )


@pytest.mark.parametrize("case", ["--share_fakes --flip --conditional", "--flip --precision bf16"])
def test_kept_features_spare_the_backbone_and_change_no_weight(inputs, monkeypatch, case):
    passes, features = [], Discriminator.features
    monkeypatch.setattr(Discriminator, "features", lambda *given: passes.append(1) or features(*given))

    def after_two_epochs(more):
        engine = trained(inputs[0], f"{inputs[1]} -gen_bs 50 -dis_bs 50 {case} {more}", steps=4)
        passes.clear()
        engine.advance()
        return weights(engine), len(passes)

    (kept, fewer), (computed, usual) = after_two_epochs(""), after_two_epochs("--feature_memory 0")
    assert_identical(kept, computed)
    assert fewer == usual - 1


@pytest.mark.parametrize(("judges", "best_step"), [("", 2), ("--judges none", 4)])
def test_a_flattered_score_alone_never_picks_the_best_checkpoint(
    cli, inputs, reference, monkeypatch, judges, best_step
):
    # The first is best under ResNet-18 and the third under pixels. The second has the best product.
    scores = iter([(1, 100), (3, 3), (3, 3), (100, 1), (50, 50), (50, 50)])

    def evaluate(task, fresh=False):
        found = dict(zip(("fid", "pixels/fid"), next(scores), strict=True))
        return found if task.protocol.judges else {"fid": found["fid"]}

    monkeypatch.setattr(UnconditionalTask, "evaluate", evaluate)
    scoring = (
        f"--metrics fid --feature_extractor resnet18 --extractor_size 32 --extractor_weights {reference[1]}"
    )
    flags = words(inputs[0], f"{inputs[1]} {scoring} --num_eval_imgs 16 --val_iter 1 {judges} --json")
    run = json.loads(cli("train", *flags, "--max_iter", 2).out)["run_dir"]
    cli("train", "--load_path", run, "--max_iter", 4)
    assert torch.load(f"{run}/Model/checkpoint_best.pth")["step"] == best_step


def test_a_run_resumes_exactly_and_its_generator_exports_without_the_backbone(cli, inputs, reference):
    shutil.copy(reference[1], "backbone.pth")
    flags = words(
        inputs[0],
        f"{PAIR} --share_fakes --n_critic 1 --optimizer muon --backbone_weights backbone.pth --json",
    )
    whole, halved = (json.loads(cli("train", *flags, "--max_iter", n).out)["run_dir"] for n in (4, 2))
    cli("train", "--load_path", halved, "--max_iter", 4)
    assert_identical(learned(latest(halved)), learned(latest(whole)))

    Path("backbone.pth").unlink()
    cli("export", "--load_path", whole, "--out", "G.pt2")
    generator = open_generator({"load_path": whole, "device": "cpu"}).generator
    given = generator.inputs(range(3), seed=0)
    torch.testing.assert_close(torch.export.load("G.pt2").module()(given.latent), generator(given))
