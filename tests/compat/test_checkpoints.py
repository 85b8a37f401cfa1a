import io
import json
import pickle
import zipfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ganforge.compat.optimizer_state import translate_optimizer_state
from ganforge.compat.weights import load_weights
from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.loading import read_checkpoint
from ganforge.storage.checkpoint import FORMAT_VERSION
from ganforge.storage.saves import find_checkpoint
from models_search.families.autogan import AUTOGAN
from models_search.families.dag import EAGAN_G
from models_search.registry import build_discriminator, build_generator
from tests.support import UPSTREAM_CHECKPOINTS

BUILD = {"generator": build_generator, "discriminator": build_discriminator}
WEIGHTS = {"l1.weight": torch.ones(2, 2)}


@pytest.fixture
def upstream(shared):
    """`upstream(name)` gives a fixture's path, the settings of its flags, and its recorded arrays."""

    def find(name):
        path = shared / "upstream" / "checkpoints" / f"{name}.pth"
        recorded = dict(np.load(path.with_suffix(".npz")))
        values = {}
        for flag, *words in map(str.split, str(recorded.pop("flags")).split("--")[1:]):
            numbers = [int(word) for word in words if word.isdigit()]
            if flag == "arch":
                values[flag] = tuple(numbers)
            else:
                values[flag] = True if words in ([], ["True"]) else (numbers or words)[0]
        return path, Spec(**values), {key: torch.from_numpy(value) for key, value in recorded.items()}

    return find


def output(settings, role, state, inputs):
    network = BUILD[role](settings).eval()
    load_weights(network, state, role)
    return network(inputs)


def assert_near(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", UPSTREAM_CHECKPOINTS)
def test_upstream_checkpoints_reproduce_their_images_and_scores(upstream, name):
    path, settings, recorded = upstream(name)
    checkpoint = read_checkpoint(path).to_stored()
    for role, state, inputs, expected in [
        ("generator", "gen_state_dict", "z", "gen_images"),
        ("generator", "avg_gen_state_dict", "z", "avg_gen_images"),
        ("discriminator", "dis_state_dict", "dis_input", "dis_scores"),
    ]:
        assert_near(output(settings, role, checkpoint[state], recorded[inputs]), recorded[expected])
    assert type(checkpoint["best_fid"]) is float


@pytest.mark.parametrize(
    ("name", "model"), [("autogan_cifar10_a", "shared_gan"), ("shared_gan_published", "autogan_cifar10_a")]
)
def test_a_fixed_model_and_the_supernet_load_each_other(upstream, name, model):
    path, settings, recorded = upstream(name)
    settings = settings.replace(gen_model=model, arch=AUTOGAN["autogan_cifar10_a"])
    state = read_checkpoint(path).networks["gen"]
    assert_near(output(settings, "generator", state, recorded["z"]), recorded["gen_images"])


def test_a_bare_supernet_loads_without_its_unused_branches(upstream):
    path, settings, recorded = upstream("shared_gan_post_deconv")
    torch.save(torch.load(path, weights_only=False)["gen_state_dict"], "bare.pth")
    (state,) = read_checkpoint("bare.pth").networks.values()
    assert_near(output(settings, "generator", state, recorded["z"]), recorded["gen_images"])


def test_any_generator_can_be_drawn_from_a_supernet_trained_in_every_branch(upstream):
    path, settings, _ = upstream("shared_gan_published")
    content = torch.load(path, weights_only=False)
    optimizer = content["gen_optimizer"]
    optimizer["state"] = {number: {"step": 1} for number in optimizer["param_groups"][0]["params"]}
    torch.save(content, "searched.pth")
    generator = build_generator(settings.replace(arch=(0,) * 14))
    load_weights(generator, read_checkpoint("searched.pth").networks["gen"], "generator")
    key = "cell2.post_conv1.conv.weight"
    assert torch.equal(generator.get_parameter(key), content["gen_state_dict"][key])


@pytest.mark.parametrize(
    ("name", "role", "flag", "change"),
    [
        ("autogan_cifar10_a", "generator", "gf_dim", 16),
        ("autogan_cifar10_a", "generator", "latent_dim", 9),
        ("autogan_cifar10_a", "generator", "channels", 1),
        ("autogan_cifar10_a", "generator", "bottom_width", {"bottom_width": 6, "img_size": 48}),
        ("autogan_cifar10_a", "generator", "gen_model", "autogan_cifar10_c"),
        ("autogan_cifar10_a", "generator", "g_spectral_norm", True),
        ("autogan_cifar10_a", "discriminator", "df_dim", 16),
        ("autogan_cifar10_a", "discriminator", "d_spectral_norm", False),
        ("autogan_cifar10_a", "discriminator", "dis_model", "conv_dis"),
        ("shared_gan_published", "generator", "arch", AUTOGAN["autogan_cifar10_b"]),
        ("shared_gan_published", "generator", "arch", (*AUTOGAN["autogan_cifar10_a"][:-1], 1)),
        ("transgan_ln", "generator", "gen_model", "dcgan"),
        ("transgan_ln", "generator", "gf_dim", 128),
        ("transgan_ln", "generator", "g_depth", "1,2,1"),
        ("transgan_ln", "generator", "g_heads", 2),
        ("transgan_ln", "generator", "g_mlp", 2),
        ("transgan_ln", "generator", "g_norm", "pn"),
        ("transgan_ln", "generator", "window_above", 8),
        ("transgan_pn", "discriminator", "d_norm", "ln"),
        ("transgan_ln", "discriminator", "d_depth", 2),
        ("transgan_ln", "discriminator", "df_dim", 32),
        ("transgan_ln", "discriminator", "patch_size", 4),
    ],
)
def test_settings_that_disagree_with_a_checkpoint_are_refused_by_flag(upstream, name, role, flag, change):
    path, settings, _ = upstream(name)
    network = BUILD[role](settings.replace(**(change if type(change) is dict else {flag: change})))
    with pytest.raises(UserError, match=rf"--{flag}\b"):
        load_weights(network, read_checkpoint(path).networks[role[:3]], role)


@pytest.mark.parametrize(
    ("model", "role", "flag", "value"),
    [
        ("conv_dis", "discriminator", "d_block", "pooled"),
        ("conv_dis", "discriminator", "d_block", "residual"),
        ("conv_dis", "discriminator", "d_extra_blocks", 1),
        ("conv_dis", "discriminator", "d_readout", "sum"),
        ("dcgan", "generator", "img_size", 64),
        ("dcgan", "generator", "latent_dim", 7),
        ("dag_gan", "generator", "arch", (*EAGAN_G[:-1], 4)),
        ("dag_gan", "discriminator", "dis_arch", (1,) * 21),
    ],
)
def test_our_own_models_name_the_flag_too(model, role, flag, value):
    settings = Spec(gen_model=model, dis_model=model, arch=EAGAN_G, gf_dim=4, df_dim=4)
    network = BUILD[role](settings.replace(**{flag: value}))
    with pytest.raises(UserError, match=rf"--{flag}\b"):
        load_weights(network, BUILD[role](settings).state_dict(), role)


@pytest.mark.parametrize("name", ["autogan_cifar10_a", "shared_gan_post_deconv", "transgan_ln"])
@pytest.mark.parametrize("role", BUILD)
def test_every_parameter_gets_its_own_optimizer_state(upstream, name, role):
    path, settings, _ = upstream(name)
    content = torch.load(path, weights_only=False)
    weights, optimizer = content[f"{role[:3]}_state_dict"], content[f"{role[:3]}_optimizer"]
    # Each moment is set to its own parameter's values, so one that lands elsewhere shows.
    buffers = ("running_", "num_batches", "weight_u", "weight_v", "_index")
    parameters = [value for key, value in weights.items() if not any(part in key for part in buffers)]
    for number, state in optimizer["state"].items():
        state.update(exp_avg=parameters[number], step=7)
    torch.save(content, "marked.pth")

    checkpoint, network = read_checkpoint("marked.pth").to_stored(), BUILD[role](settings)
    weights, optimizer = checkpoint[f"{role[:3]}_state_dict"], checkpoint[f"{role[:3]}_optimizer"]
    load_weights(network, weights, role)
    states = translate_optimizer_state(network, weights, optimizer)
    assert states.keys() == dict(network.named_parameters()).keys()
    for key, parameter in network.named_parameters():
        assert torch.equal(states[key]["exp_avg"], parameter)
        assert states[key]["step"].item() == 7


def test_another_networks_optimizer_state_is_refused(upstream):
    path, settings, _ = upstream("autogan_cifar10_a")
    checkpoint = read_checkpoint(path).to_stored()
    with pytest.raises(UserError, match="--init_from"):
        translate_optimizer_state(
            build_generator(settings), checkpoint["gen_state_dict"], checkpoint["dis_optimizer"]
        )


@pytest.mark.parametrize("name", ["checkpoint.pth", "checkpoint"])
def test_a_run_folder_stands_for_its_latest_checkpoint(name):
    path = Path("run/Model", name)
    path.parent.mkdir(parents=True)
    with pytest.raises(UserError, match="holds no Model/checkpoint"):
        find_checkpoint("run")
    with pytest.raises(UserError, match="no checkpoint at"):
        find_checkpoint(path)
    path.touch()
    assert find_checkpoint("run") == find_checkpoint("run/Model") == find_checkpoint(path) == path


def test_a_file_from_numpy_1_and_an_old_pytorch_opens():
    content = {"gen_state_dict": WEIGHTS, "best_fid": np.float64(12.5), "args": Namespace(root=Path("a"))}
    buffer = io.BytesIO()
    torch.save(content, buffer, _use_new_zipfile_serialization=False)
    Path("old.pth").write_bytes(buffer.getvalue().replace(b"numpy._core.", b"numpy.core."))
    assert b"numpy.core.multiarray" in Path("old.pth").read_bytes()
    assert read_checkpoint("old.pth").best_fid == 12.5


def test_an_averaged_generator_alone_serves_as_the_generator():
    torch.save({"avg_gen_state_dict": WEIGHTS}, "published.pth")
    torch.testing.assert_close(read_checkpoint("published.pth").networks["gen"], WEIGHTS)


def test_our_checkpoints_open_up_to_this_format_version():
    torch.save({"format_version": FORMAT_VERSION, "settings": {"gf_dim": 8, "fit": "pad"}}, "ours.pth")
    # A setting that it predates has the value that matches what was done then, not today's default.
    expected = {"gf_dim": 8, "fit": "pad", "split": "as_is", "ema_warmup_unit": "batch"}
    assert expected.items() <= read_checkpoint("ours.pth").settings.items()
    torch.save({"format_version": FORMAT_VERSION + 1, "settings": {}}, "newer.pth")
    with pytest.raises(UserError, match="Upgrade ganforge"):
        read_checkpoint("newer.pth")


def test_a_pickled_module_is_refused_by_name():
    torch.save({"gen_state_dict": WEIGHTS, "model": torch.nn.Linear(1, 1)}, "whole.pth")
    with pytest.raises(UserError, match=r"Linear, and loading that could run code"):
        read_checkpoint("whole.pth")


@pytest.mark.parametrize(
    "content",
    [
        {},
        [1, 2],
        torch.ones(2),
        {"encoder": WEIGHTS},
        {"dis_state_dict": WEIGHTS},
        {"gen_state_dict": "weights"},
        {"gen_state_dict": WEIGHTS, "best_fid": "good"},
        {"format_version": 1},
    ],
)
def test_other_pytorch_files_are_refused(content):
    torch.save(content, "other.pth")
    with pytest.raises(UserError, match=r"other\.pth"):
        read_checkpoint("other.pth")


def test_files_of_other_kinds_are_refused():
    Path("text").write_text(json.dumps({"epoch": 1}))
    Path("pickle").write_bytes(pickle.dumps({"epoch": 1}))
    with zipfile.ZipFile("zip", "w") as archive:
        archive.writestr("a.txt", "a")
    for name in ("text", "pickle", "zip"):
        with pytest.raises(UserError, match="not a PyTorch checkpoint"):
            read_checkpoint(name)


def test_a_file_cut_short_anywhere_is_reported_as_damaged():
    buffer = io.BytesIO()
    torch.save(WEIGHTS, buffer)

    @given(st.integers(0, buffer.tell() - 1))
    def check(length):
        Path("cut.pth").write_bytes(buffer.getvalue()[:length])
        with pytest.raises(UserError, match="damaged"):
            read_checkpoint("cut.pth")

    check()
