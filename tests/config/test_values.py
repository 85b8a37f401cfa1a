import math
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ganforge.cli.parser import parse
from ganforge.config.spec import FIELDS
from ganforge.config.values import coerce
from ganforge.errors import UserError


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("g_lr", "1e-4", 1e-4),
        ("max_iter", "5e4", 50000),
        ("max_iter", "None", None),
        ("img_size", " 48 × 32", "48x32"),
        ("img_size", "32X32", 32),
        ("random_seed", "9007199254740993", 9007199254740993),
        ("d_spectral_norm", "YES", True),
        ("d_spectral_norm", "f", False),
        ("init_type", "False", "false"),
        ("g_depth", [5, 4, 2], "5,4,2"),
        ("g_widths", "[16, 32]", (16, 32)),
        ("arch", "my arch.json", "my arch.json"),
        ("model_options", "{rate: 1e-3, name: x}", {"rate": 1e-3, "name": "x"}),
    ],
)
def test_values_take_their_declared_type(name, typed, value):
    assert coerce({name: typed}) == {name: value}


@pytest.mark.parametrize(
    ("name", "typed", "message"),
    [
        ("g_lr", "0,001", "expected a number"),
        ("g_lr", "nan", "expected a number"),
        ("n_critic", "2.5", "whole number"),
        ("n_critic", "0", "at least 1"),
        *(("img_size", typed, "WIDTHxHEIGHT") for typed in ("48x", "48x32x3", "48,32", (48, 32), "4.5x8")),
        *(("img_size", typed, "each side must be") for typed in ("48x2", "-48x32", "9000x32")),
        ("beta1", "1", "below 1"),
        ("loss", "hing", "Did you mean hinge"),
        ("g_widths", "wide", "whole numbers"),
        ("model_options", "[1]", "mapping"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, typed, message):
    with pytest.raises(UserError, match=f"--{name} cannot be .*{message}"):
        coerce({name: typed})


@given(
    st.sampled_from(sorted(FIELDS)), st.text() | st.floats() | st.integers() | st.lists(st.text(), max_size=3)
)
def test_any_input_is_either_refused_or_gives_a_stable_finite_value(name, typed):
    try:
        values = coerce({name: typed})
    except UserError:
        return
    assert coerce(values) == values
    assert not any(isinstance(value, float) and not math.isfinite(value) for value in values.values())


@pytest.mark.parametrize(
    "line",
    [
        *(f"train --{name} ''" for name in ("load_path", "init_from", "data_path", "log_dir", "fid_stat")),
        *(f"train --{name} a/{'x' * 300}" for name in ("load_path", "data_path", "arch", "config")),
        *("train --arch ''", "train --config ''", "sample --out ''", "eval --generated ' '"),
        f"eval --reference {'é' * 150}",
        *(
            "train --gf_dim 1e30",
            "train --gf_dim 100000",
            "train --img_size 1000000",
            "search --rungs 100000",
        ),
        *("train --init_gain 1e300", "train --g_lr 1e300", "train --gen_batch_size 1e30"),
        *("search --g_widths 8 100000", "train --value_range 1 0", "train --model_options '{1: 2}'"),
        "train --model_options '{a: !!set {b}}'",
    ],
    ids=lambda line: line[:40],
)
def test_a_value_that_nothing_could_use_is_refused_by_its_flag(line):
    command, *words = shlex.split(line)
    with pytest.raises(UserError, match=f"^{words[0]} cannot be"):
        parse(command, words)


def test_a_file_that_was_stored_as_empty_text_is_unset():
    assert coerce({"fid_stat": ""}, "checkpoint.pth") == {"fid_stat": None}


def test_a_pattern_that_the_shell_expanded_is_explained(tmp_path):
    (tmp_path / "b.png").touch()
    with pytest.raises(UserError, match="put it in quotes"):
        parse("eval", ["--generated", "a.png", "b.png"])
