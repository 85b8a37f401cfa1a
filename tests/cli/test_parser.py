import re
import subprocess
import sys

import pytest

from ganforge.cli.commands import COMMANDS
from ganforge.cli.parser import parse
from ganforge.compat.flags import AUTOGAN, TRANSGAN
from ganforge.config.spec import FIELDS


def given(line, command="train"):
    return parse(command, line.split()).flags


def test_hyphens_underscores_and_short_forms_are_one_flag_and_the_last_wins():
    found = given("--gen-batch-size 1 -gen_bs 2 --random_seed=3 --seed 4 --dist_url a-b --lr_decay --rank -1")
    assert found == {"gen_batch_size": 2, "random_seed": 4, "dist_url": "a-b", "lr_decay": True, "rank": -1}


def test_upstream_flags_can_be_abbreviated_as_in_either_tool():
    # --lo is ambiguous in TransGAN and --lr with our own flags, but both work in AutoGAN.
    assert given("--lo x --lr --multi --d_head 2") == {
        "load_path": "x",
        "lr_decay": True,
        "multiprocessing_distributed": True,
        "d_heads": 2,
    }


def test_no_flag_of_ours_takes_over_an_upstream_abbreviation():
    ours = {
        *FIELDS,
        "config",
        *(option for command in COMMANDS.values() for option in command.options),
    } - TRANSGAN
    assert [(mine, theirs) for mine in ours for theirs in TRANSGAN if theirs.startswith(mine)] == []


def test_the_lists_and_defaults_are_those_of_the_upstream_parsers(shared):
    table = re.findall(
        r"^\| (?:-\w+, )?--([\w-]+) \| .+? \| (.+?) \| (.+?) \|$",
        (shared / "upstream/flags.md").read_text(),
        re.M,
    )
    rows = {flag.replace("-", "_"): defaults for flag, *defaults in table}
    assert set(rows) == TRANSGAN
    assert {flag for flag, (autogan, _) in rows.items() if autogan != "(absent)"} == AUTOGAN
    # --ema comes from the model family, and the address is loopback.
    for flag in TRANSGAN - {"seed", "ema", "dist_url"}:
        theirs = next(default for default in rows[flag] if default != "(absent)").strip("'")
        assert given(f"--{flag} {theirs}")[flag] == FIELDS[flag].default, flag


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --g_rl 1", "Unknown flag --g_rl. Did you mean --g_lr?"),
        ("search --n_tri 1", "Unknown flag --n_tri. Did you mean --n_trials?"),
        ("train --max 1", "--max is ambiguous"),
        ("train --channels 2", "use 1 for gray, 3 for RGB or 4 for RGBA"),
        ("train --exp_name ../x", "cannot name a folder"),
        ("train --config dmeo", "Did you mean demo?"),
        ("train --max_iter", "expected one argument"),
        ("sample", "--out"),
        ("trian", "Did you mean train?"),
    ],
)
def test_a_mistake_exits_2_with_one_message(cli, words, message):
    result = cli(*words.split(), status=2)
    assert message in result.err
    assert (result.out, result.err.count("\n")) == ("", 1)


def test_upstreams_inert_flags_get_one_notice(caplog):
    given("--ctrl_lr 0.1 --topk 3", "search")
    assert caplog.messages == ["No effect here: --ctrl_lr, --topk."]


def help_of(line, capfd):
    with pytest.raises(SystemExit):
        parse(line.split()[0], line.split()[1:])
    return " ".join(capfd.readouterr().out.split())


def test_help_shows_the_common_flags_and_help_all_the_rest(capfd):
    common, everything = help_of("train --help", capfd), help_of("train --help-all", capfd)
    assert "--g_lr" in common and "--res_blocks" not in common and len(common) < len(everything) / 3
    assert all(flag in everything for flag in ("--g_lr", "--res_blocks", "--d_block", "--zero_stage"))
    assert "--ctrl_lr" not in everything and "--n_trials" not in everything


@pytest.mark.parametrize(
    ("line", "default"),
    [
        ("train --help", "inception"),
        ("search --help", "resnet18"),
        ("train --config demo -h", "resnet18"),
        ("eval --help", "the checkpoint's, else inception"),
    ],
)
def test_help_gives_the_defaults_that_the_command_will_use(capfd, line, default):
    assert f"features are compared (default: {default})" in help_of(line, capfd)


def test_help_under_config_auto_shows_the_ordinary_defaults_and_says_that_auto_chooses(capfd):
    ordinary, auto = help_of("train --help", capfd), help_of("train --help --config auto", capfd)
    assert "or auto, which chooses" in ordinary
    assert "--config auto chooses its own" in auto.removeprefix(ordinary) and auto.startswith(ordinary)


def test_a_suggestion_is_one_of_the_commands_own_flags(cli):
    assert "Did you mean --n_trials" in cli("search", "--n_trails", 1, status=2).err
    assert "--n_trials" not in cli("sample", "--n_trails", 1, status=2).err


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_imports_no_heavy_library(command):
    words = [sys.executable, "-X", "importtime", "-m", "ganforge", *command.split(), "--help"]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "usage: ganforge" in result.stdout
    assert not re.search(r"\| +(torch|optuna|numpy)$", result.stderr, re.M)


def test_no_message_repeats_a_password(cli, tmp_path):
    url = "postgresql://me:swordfish@127.0.0.1/studies"
    (tmp_path / "my.yaml").write_text(f"storage: {url}: oops")
    for words in (["search", url], ["search", "--config", "my.yaml"]):
        assert "swordfish" not in cli(*words, status=2).err
