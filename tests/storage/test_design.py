"""What makes two runs seeds of one design."""

import json
from pathlib import Path

import pytest

from ganforge.cli.parser import parse
from ganforge.config.resolve import resolve
from ganforge.storage.design import design, without_effect
from ganforge.training import task
from tests.support import CHEAP_SCORES
from tests.training.helpers import MLP, words


def design_of(line):
    return design(resolve(parse("train", line.split()).flags))


def ignored(line):
    return without_effect(flags := parse("train", line.split()).flags, resolve(flags))


@pytest.fixture
def train(cli, tiny_images):
    def run(flags):
        return cli("train", *words(tiny_images, f"{' '.join(CHEAP_SCORES)} --max_iter 2 {flags} --json"))

    return run


def seeds_per_row(cli):
    (table,) = json.loads(cli("leaderboard", "--json").out)
    return sorted(row["seeds"] for row in table["rows"])


@pytest.mark.parametrize(
    ("base", "flag"),
    [
        *(("", flag) for flag in ("--wd 0.1", "--lr_gamma 0.5", "--phi 2", "--fade_in 3")),
        ("--ema 0.9", "--ema_kimg 9"),
        ("--gen_model sngan", "--d_block pooled"),
        ("--gen_model ViT_custom_rp", "--g_window_size 4"),
        ("--task cyclegan", "--latent_dim 3"),
        ("--task caption", "--loss lsgan"),
        ("-gen_bs 8", "--share_fakes"),
    ],
)
def test_a_setting_without_effect_is_named_and_changes_no_design(base, flag):
    assert design_of(f"{base} {flag}") == design_of(base)
    assert ignored(f"{base} {flag}") == [flag.split()[0][2:]]


@pytest.mark.parametrize(
    ("base", "flag"),
    [
        ("", "--g_lr 0.1"),
        ("--optimizer sgd", "--wd 0.1"),
        ("--loss r3gan", "--r1_gamma 10"),
        ("--loss wgangp", "--d_reg_interval 4"),
        ("--dis_model conv_dis", "--d_block pooled"),
        ("--task cyclegan", "--res_blocks 3"),
        *((MLP, flag) for flag in ("--g_depth 1,1", "--ministd", '--model_options {"a":1}')),
    ],
)
def test_a_setting_with_effect_makes_another_design(base, flag):
    assert design_of(f"{base} {flag}") != design_of(base)
    assert ignored(f"{base} {flag}") == []


@pytest.mark.parametrize(
    ("content", "base", "named"),
    [
        ({"model": {"gen_model": "dcgan", "gf_dim": 8}}, "", []),
        ({"model": {}, "recipe": {"g_lr": 0.1}}, "--gen_model dcgan", []),
        ({"model": {"res_blocks": 3}}, "--gen_model dcgan", ["arch"]),
    ],
)
def test_a_genotype_file_has_effect_if_any_of_its_settings_has(tmp_path, content, base, named):
    (path := tmp_path / "best_arch.json").write_text(json.dumps(content))
    assert (design_of(f"{base} --arch {path}") == design_of(base)) == bool(named)
    assert ignored(f"{base} --arch {path}") == named


def test_two_spellings_of_one_recipe_are_one_design():
    assert design_of("--lr_decay --seed 1 --diff_aug Color") == design_of(
        "--lr_policy linear --diff_aug color,"
    )


def test_a_changed_default_merges_no_designs(monkeypatch):
    before = design_of("")
    descriptor = resolve({}).task
    defaults = descriptor.defaults
    monkeypatch.setattr(descriptor, "defaults", lambda chosen: defaults(chosen) | {"g_lr": 0.5})
    assert design_of("") != before == design_of("--g_lr 0.0002")


def test_a_run_with_flags_that_dcgan_ignores_says_so_and_shares_its_row(train, cli):
    ignored = ["--res_blocks 3", "--g_depth 1,1", "--arch 1 0 1 1 1 0 0 1 1 1 0 1 0 3", "--r1_gamma 10"]
    assert "No effect" not in train("--gen_model dcgan").err
    for seed, flag in enumerate(ignored):
        assert f"No effect here: {flag.split()[0]}." in train(f"--gen_model dcgan --seed {seed} {flag}").err
    assert seeds_per_row(cli) == [5]


def test_runs_are_one_row_by_the_precision_that_auto_chose(train, cli, monkeypatch):
    train("--seed 1")
    train("--seed 2 --precision fp32")
    monkeypatch.setattr(task, "precision_on", lambda device, precision: "bf16")
    train("--seed 3")
    assert seeds_per_row(cli) == [1, 2]


def test_branches_of_one_checkpoint_are_not_seeds_of_their_parent_or_each_other(train, cli):
    parent = Path(json.loads(train("--save_iter 1 --keep_checkpoints 9").out)["run_dir"])
    for seed in (1, 2):
        train(f"--load_path {parent}/Model/checkpoint_00000001.pth --seed {seed}")
    assert seeds_per_row(cli) == [1, 1, 1]
