"""`train` does what its flags ask, or refuses before any work."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from ganforge.config.groups.training import RunSettings
from ganforge.config.resolve import resolve
from ganforge.errors import UserError
from ganforge.generator import GeneratorInterface
from ganforge.storage.checkpoint import FORMAT_VERSION, Checkpoint
from ganforge.tasks.training_spec import training_spec
from ganforge.tasks.unconditional.other_classes import load_for_classes
from models_search.registry import build_generator
from tests.training.helpers import MLP, contents, latest, words


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (41400, ["11h30m", "11H 30M", "11.5h", "11:30:00", "11 hours, 30 minutes", "690min", "41400"]),
        (86400, ["1d", "1 day", "24:00:00", "1-00:00", "23h59m60s"]),
        (90, ["90s", " 90 sec ", "1m30s", "0:01:30", "1.5m", ".025h"]),
    ],
)
def test_a_time_is_read_in_its_usual_spellings(seconds, spellings):
    assert {RunSettings(time_budget=text).budget_seconds for text in spellings} == {seconds}


@pytest.mark.parametrize("text", ["11:30", "1h30", "1-12", "30m1h", "1h1h", "1,5h", "5ms", "0h0m", "1:75:00"])
def test_a_time_that_is_ambiguous_or_none_is_refused(text):
    with pytest.raises(UserError, match=r"11h30m"):
        RunSettings(time_budget=text).budget_seconds  # noqa: B018


@pytest.mark.parametrize("earlier", ["", "bd"])
@pytest.mark.parametrize(
    "model", ["stylegan2", "r3gan", "conv_gen", "dcgan", "fastgan", "autogan_cifar10_a", "sngan"]
)
def test_a_generator_that_gains_classes_draws_what_it_drew(model, earlier):
    spec = resolve({"gen_model": model, "gf_dim": 8, "latent_dim": 8, "img_size": 32})
    old, new = (build_generator(spec.replace(n_classes=len(names))).eval() for names in (earlier, "abcd"))
    for parameter in old.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    source = Checkpoint(format_version=FORMAT_VERSION, classes=list(earlier))
    load_for_classes(new, old.state_dict(), "generator", source, "abcd", spec)

    def draw(network, classes):
        generator = GeneratorInterface(network, 8, torch.device("cpu"))
        return generator(generator.inputs(range(2), 0, classes))

    torch.testing.assert_close(
        draw(new, [1, 3]), draw(old, [0, 1] if earlier else None), atol=1e-4, rtol=1e-4
    )
    if model in ("stylegan2", "r3gan") and not earlier:
        draw(new, [1, 3]).square().sum().backward()
        first = new.l1 if model == "r3gan" else new.mapping[0]
        assert first.weight.grad[:, 8:].any(), "it can still learn the classes"


@pytest.mark.parametrize("conditional", [False, True])
def test_auto_chooses_the_widest_generator_within_its_limit(tiny_images, conditional):
    np.savez("set.npz", images=np.load(tiny_images), labels=np.arange(100) % 20)
    flags = {"config": "auto", "data_path": "set.npz", "max_iter": 2, "conditional": conditional}
    spec = training_spec(flags | {"max_params": 30_000}).replace(n_classes=20 * conditional)
    width = spec.networks.gf_dim
    fitting, wider = (
        sum(each.numel() for each in build_generator(one).parameters())
        for one in (spec, spec.replace(gf_dim=width + 1, latent_dim=8 * (width + 1)))
    )
    assert fitting <= 30_000 < wider
    assert training_spec(flags | {"max_macs": 1e6}).networks.gf_dim < training_spec(flags).networks.gf_dim
    with pytest.raises(UserError, match="over --max_params 10"):
        training_spec(flags | {"max_params": 10})


def test_a_generator_at_its_limit_trains_and_one_over_it_is_refused(cli, tiny_images):
    flags = words(tiny_images, f"{MLP} --max_iter 1 --json")
    run = json.loads(cli("train", *flags).out)["run_dir"]
    size = sum(each.numel() for each in latest(run)["gen_state_dict"].values())
    assert "No effect" not in cli("train", *flags, "--max_params", size).err
    assert f"{size:,} parameters" in cli("train", *flags, "--max_params", size - 1, status=2).err


def test_fakes_that_cannot_be_shared_are_refused_only_where_the_user_asked(cli, tiny_images, train):
    Path("mine.yaml").write_text("share_fakes: true")
    for flags in ("--share_fakes -gen_bs 16", "--config mine.yaml --g_accumulated_times 2"):
        assert "leave out --share_fakes" in cli("train", *words(tiny_images, flags), status=2).err
    assert not latest(train("--config demo --max_iter 1 -gen_bs 16"))["settings"]["share_fakes"]


SCORED = "--metrics fid --feature_extractor pixels --num_eval_imgs 8"


@pytest.mark.parametrize(
    "flags",
    [
        "--init_from RUN --img_size 32 --gf_dim 16",
        "--init_from RUN --gf_dim 16",
        f"--load_path RUN {SCORED}",
        f"{SCORED} --fid_stat missing.npz",
        f"{SCORED} --metrics class_fid",
        "--log_dir RUN/config.yaml/runs",
        "--world-size 2",
        "--nproc 2 -dis_bs 7",
    ],
)
def test_a_dry_run_is_refused_as_the_run_is(cli, tiny_images, train, flags):
    flags = flags.replace("RUN", str(train("--max_iter 2"))) if "RUN" in flags else flags
    command = ["train", *words(tiny_images, f"--max_iter 2 {flags}")]
    dry, real = (cli(*command, *more, status=2).err.splitlines()[-1] for more in (["--dry_run"], []))
    assert dry.split(": ")[:2] == real.split(": ")[:2]


def test_a_dry_run_changes_no_file(cli, tiny_images, train):
    run = train(f"--max_iter 2 {SCORED} --stats_dir first")
    before = contents(Path())
    flags = ["--load_path", run, "--max_iter", 5, "--stats_dir", "second", "--dry_run", "--json"]
    assert json.loads(cli("train", *flags).out)["steps"] == 3
    assert contents(Path()) == before
