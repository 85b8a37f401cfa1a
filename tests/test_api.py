import re

import pytest

import ganforge
from tests.support import ROOT


def test_the_manuals_examples_run(tiny_images):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.S)
    found = {}
    exec("\n".join(examples).replace('"photos"', repr(str(tiny_images))), found)
    assert found["run"]["step"] == 20
    assert found["scores"].keys() >= {"fid", "kid", "protocol"}
    assert found["images"].shape == (4, 3, 16, 16)
    assert all(name in "".join(examples) for name in ganforge.__all__)


def test_a_misspelt_keyword_is_an_error_with_a_suggestion():
    with pytest.raises(ganforge.UserError, match="Did you mean max_iter"):
        ganforge.train(max_itre=1)
