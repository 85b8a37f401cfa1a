import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ganforge.config.spec import FIELDS
from ganforge.config.values import coerce
from ganforge.errors import UserError


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("g_lr", "1e-4", 1e-4),
        ("max_iter", "5e4", 50000),
        ("max_iter", "None", None),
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
