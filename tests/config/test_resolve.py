import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from ganforge.cli.parser import parse
from ganforge.config.genotype import Genotype
from ganforge.config.profiles import profile_names, read_config
from ganforge.config.record import command_line, restored, stored
from ganforge.config.resolve import resolve
from ganforge.errors import UserError
from models_search.families.autogan import AUTOGAN
from models_search.families.dag import EAGAN_D, EAGAN_G

ARCH = AUTOGAN["autogan_cifar10_a"]
YAML = "# résumé\ng_lr: 1e-4\nexp_name: 007\nd-norm: none\ng_depth: 3,2,1\nmax_iter:\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_yaml_reads_the_same_however_it_was_saved(encoding, newline):
    Path("my.yaml").write_bytes(YAML.replace("\n", newline).encode(encoding))
    expected = {"g_lr": 1e-4, "exp_name": "007", "d_norm": "none", "g_depth": "3,2,1", "max_iter": None}
    assert read_config("my.yaml") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g_rl: 1", "Unknown setting 'g_rl' in my.yaml. Did you mean g_lr"),
        ("g_lr: 1\ng_lr: 2", "twice, again on line 2"),
        ("", "holds no settings"),
        ("g_lr:", "has no value"),
        ("- 1", "name: value"),
        ("g_lr: [", "not valid YAML"),
        ("model_options: {a: &a [1], b: [*a, *a]}", "aliases"),
        ("model_options: !!python/object/apply:os.getcwd []", "not valid YAML"),
        pytest.param("#" * 2**21, "over the limit", id="huge"),
    ],
)
def test_bad_yaml_is_refused_with_its_cause(text, message):
    Path("my.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        resolve({"config": "my.yaml"})


def test_each_layer_overrides_the_weaker_ones():
    Genotype(
        {"gen_model": "dcgan", "gf_dim": 1, "df_dim": 1}, {"beta2": 0.1, "g_lr": 0.1, "d_lr": 0.1}
    ).write(Path("g.json"))
    Path("my.yaml").write_text("d_lr: 0.3\ngf_dim: 3\ngen_model: sngan")
    checkpoint = {"g_lr": 0.2, "d_lr": 0.2, "gf_dim": 2}
    found = resolve({"arch": "g.json", "config": "my.yaml", "gf_dim": 4}, checkpoint)
    assert (
        found.optimizer.wd,
        found.optimizer.beta1,
        found.optimizer.beta2,
        found.optimizer.g_lr,
        found.optimizer.d_lr,
        found.networks.gf_dim,
    ) == (
        0,
        0.5,
        0.1,
        0.2,
        0.3,
        4,
    )
    assert (found.networks.gen_model, found.networks.dis_model, found.networks.df_dim) == (
        "dcgan",
        "dcgan",
        1,
    )


def test_a_flag_displaces_the_weaker_settings_that_would_override_it():
    earlier = {
        "max_iter": 9,
        "val_iter": 3,
        "lr_decay": True,
        "feature_extractor": "resnet18",
        "extractor_size": 32,
    }
    flags = {"max_epoch": 2, "val_freq": 1, "lr_policy": "step", "feature_extractor": "inception"}
    found = resolve(flags, earlier)
    assert (
        found.steps.max_iter,
        found.run.val_iter,
        found.optimizer.lr_decay,
        found.scoring.extractor_size,
    ) == (None, None, False, None)


def test_sizes_and_channels_follow_the_data_and_the_family():
    assert (resolve({"dataset": "mnist"}).data.channels, resolve({"img_size": 48}).networks.bottom_width) == (
        1,
        6,
    )
    transformer = resolve({"gen_model": "ViT_custom_rp", "img_size": 48})
    assert (transformer.networks.bottom_width, transformer.data.flip, transformer.optimizer.clip_grad) == (
        12,
        True,
        5,
    )


def test_training_with_a_search_profile_is_full_size():
    found = resolve({"config": "cifar10"})
    assert (found.steps.max_iter, found.scoring.feature_extractor, found.scoring.extractor_size) == (
        50000,
        "inception",
        None,
    )


@pytest.mark.parametrize("profile", profile_names())
def test_settings_survive_a_checkpoint_and_a_command_line(profile):
    settings = resolve(
        {"config": profile, "exp_name": "-it's $HOME; `x`", "model_options": {"a b": [1, "2"]}}
    )
    resumed = resolve({}, restored(stored(settings), Path(), Path("checkpoint")))
    retyped = resolve(parse("train", shlex.split(command_line(settings))[2:]).flags)
    assert stored(resumed) == stored(retyped) == stored(settings)


def test_tabs_and_no_break_spaces_are_spaces_except_inside_quotes():
    text = "g_lr:\t0.1\nd_lr:\u00a00.2\nexp_name:\t\"a\tb\u00a0c\"\nmodel_options:\n\tx: '1\t2'\n  y: 3\n"
    Path("my.yaml").write_bytes(text.encode())
    options = {"x": "1\t2", "y": 3}
    assert read_config("my.yaml") == {
        "g_lr": 0.1,
        "d_lr": 0.2,
        "exp_name": "a\tb\u00a0c",
        "model_options": options,
    }


def test_published_npy_genotypes_choose_their_model():
    np.save("g.npy", np.reshape(EAGAN_G, (3, 7)))
    np.save("d.npy", np.reshape(EAGAN_D, (3, 7)).astype(float))
    found = resolve({"arch": "g.npy", "dis_arch": "d.npy"})
    assert (
        found.networks.gen_model,
        found.networks.arch,
        found.networks.dis_model,
        found.networks.dis_arch,
    ) == (
        "dag_gan",
        EAGAN_G,
        "dag_gan",
        EAGAN_D,
    )


def test_a_genotype_of_format_1_opens_when_saved_on_windows():
    content = {"format_version": 1, "model": {"arch": ARCH, "gf_dim": 24}, "recipe": {"g_lr": "1e-4"}}
    text = json.dumps(content, indent=2).replace("\n", "\r\n")
    Path("g.json").write_bytes(text.encode("utf-16"))
    found = resolve({"arch": "g.json"})
    assert (found.networks.arch, found.networks.gf_dim, found.optimizer.g_lr) == (ARCH, 24, 1e-4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"format_version": 2, "model": {}}, "Upgrade ganforge"),
        ({"model": {"log_dir": "elsewhere"}}, "neither the networks nor the recipe"),
        ({"model": {}, "recipes": {}}, "Did you mean recipe"),
        ({"model": {"arch": "g.json"}}, "list of integers"),
        ("text", "not a genotype"),
    ],
)
def test_a_bad_genotype_is_refused_with_its_cause(content, message):
    Path("g.json").write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        resolve({"arch": "g.json"})


@pytest.mark.parametrize("array", [np.zeros((3, 6)), np.full((3, 7), 0.5), np.full((3, 7), None)])
def test_only_a_plain_3x7_array_is_an_npy_genotype(array):
    np.save("g.npy", array)
    with pytest.raises(UserError, match=r"g\.npy"):
        resolve({"arch": "g.npy"})


@pytest.mark.parametrize(
    ("line", "dataset"),
    [
        *(
            (f"--data_path {path}", "folder")
            for path in ("photos", "pets", "hub", "pets/*/*.JPG", "typo.zip")
        ),
        ("--data_path downloads/cifar-10-batches-py", "folder"),
        *((f"--data_path {path}", "folder") for path in ("empty", "absent", "logs", "notes")),
        ("--data_path downloads", "cifar10"),
        ("--data_path absent --dataset cifar10", "cifar10"),
        ("--config cifar10 --data_path absent", "cifar10"),
        ("--data_path photos --dataset cifar10", "cifar10"),
        ("--config photos.yaml", "folder"),
        ("--config photos.yaml --dataset mnist", "mnist"),
        ("--config stl10 --data_path photos", "folder"),
        ("--config stl10 --data_path pets", "stl10"),
    ],
)
def test_images_at_the_data_path_are_the_data(line, dataset):
    files = "photos/a.png pets/cat/a.JPG hub/data/a.parquet downloads/cifar-10-batches-py/data_batch_1"
    files += (
        " downloads/plot.png logs/run/metrics.jsonl logs/run/Samples/a.png notes/a.txt notes/.cache/a.png"
    )
    for file in map(Path, files.split()):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    Path("empty").mkdir()
    Path("photos.yaml").write_text("data_path: photos")
    spec = resolve(parse("train", line.split()).flags)
    assert spec.data.dataset == dataset
    assert resolve(parse("train", shlex.split(command_line(spec))[2:]).flags).data == spec.data


def test_a_range_survives_a_checkpoint_and_a_command_line():
    spec = resolve(parse("train", ["--value_range", "-1", "0.5"]).flags)
    resumed = resolve({}, restored(stored(spec), Path(), Path("checkpoint")))
    retyped = resolve(parse("train", shlex.split(command_line(spec))[2:]).flags)
    assert spec.data.value_range == resumed.data.value_range == retyped.data.value_range == (-1, 0.5)
