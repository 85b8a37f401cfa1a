"""A class that is given in place of a model's file."""

import importlib
import linecache
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch

from ganforge.config.values import coerce
from ganforge.errors import UserError
from ganforge.import_paths import import_file
from ganforge.source import model_path
from tests.support import ROOT

IMPORTS = """
import dataclasses, functools, math, torch, numpy as np
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import spectral_norm
"""
HELPERS = """
@dataclasses.dataclass
class Sizes:
    width: int = 3

SIZES, GAIN, KERNEL, SHIFT = Sizes(5), 2.0, torch.tensor([1.0, 2, 3, 4, 5]), np.float32(0.5)
device, unused, dtype = torch.device("cpu"), open, torch.float32
Dense = functools.partial(nn.Linear, bias=False)
SQUASH = {"soft": lambda x: F.softsign(x), "hard": lambda x: x.clamp(-1, 1)}

@torch.no_grad()
def fill(layer):
    layer.weight.copy_(torch.linspace(-1, math.e, layer.weight.numel()).view_as(layer.weight))
    return layer

class Generator(nn.Module):
    def __init__(self, args=None):
        super(Generator, self).__init__()
        self.layer = fill(Dense(2, SIZES.width, device=device, dtype=dtype))

    def forward(self, z):
        return SQUASH["soft"](self.layer(z) * KERNEL * GAIN * self.scale + SHIFT)
"""
MODEL = "class Mine(Generator):\n    scale = 3\n"
Z = torch.tensor([[0.1, -0.2]])


@pytest.fixture
def run_cell(monkeypatch):
    """Runs a cell as IPython does, which keeps its text in `linecache` and in `_ih`."""
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
    main._ih = []

    def run(text):
        main._ih.append(text)
        file = f"<cell {len(main._ih)}>"
        monkeypatch.setitem(linecache.cache, file, (len(text), None, text.splitlines(True), file))
        exec(compile(text, file, "exec"), vars(main))
        return main

    for cell in (IMPORTS, HELPERS, MODEL):
        run(cell)
    return run


def file_of(model):
    return model_path(coerce({"gen_model": model})["gen_model"])


def rebuilt(model):
    return import_file(file_of(model)).Generator


def test_the_file_computes_what_the_class_does_and_holds_nothing_else(run_cell):
    mine = run_cell("secret = 'hunter2'").Mine
    assert rebuilt(mine) is not mine and torch.equal(rebuilt(mine)()(Z), mine()(Z))
    text = "".join(file.read_text() for file in file_of(mine).parent.glob("*.py"))
    assert "hunter2" not in text and "unused" not in text and "spectral_norm" not in text


@pytest.mark.parametrize(
    "edit", ["GAIN = 4.0", "SQUASH['soft'] = torch.tanh", MODEL.replace("3", "7"), "def fill(x): return x"]
)
def test_an_edit_to_anything_that_a_class_uses_makes_another_model(run_cell, edit):
    first = file_of(run_cell("").Mine)
    assert file_of(run_cell(f"{MODEL}other = 1  # Neither counts.").Mine) == first
    mine = run_cell(edit).Mine
    assert file_of(mine) != first
    outputs = [(torch.manual_seed(0), each()(Z))[1] for each in (mine, rebuilt(mine))]
    assert torch.equal(*outputs)


def test_a_class_that_a_function_made_keeps_that_calls_values(run_cell):
    make = run_cell(
        "def make(k):\n    class Made(Mine):\n        def forward(self, z):\n"
        "            return k * super().forward(z)\n    return Made"
    ).make
    assert torch.equal(rebuilt(make(4))()(Z), 2 * rebuilt(make(2))()(Z))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("Mine.scale = 9", "Mine is no longer what its source defines"),
        (HELPERS.replace("* GAIN", "+ GAIN"), "Mine is no longer what|two different things called Generator"),
        ("GAIN = nn.ReLU()", "`GAIN` holds a ReLU"),
        ("exec('class Mine(Generator):\\n def forward(self, z): pass')", "no source of Mine"),
        ("Mine = Mine()", "Give the class Mine itself"),
        ("class Mine: pass", "must be an nn.Module"),
    ],
)
def test_what_cannot_be_kept_whole_is_refused_by_name(run_cell, cell, message):
    with pytest.raises(UserError, match=message):
        file_of(run_cell(cell).Mine)


def test_the_users_modules_are_kept_too_and_one_edited_since_its_import_is_refused(run_cell, monkeypatch):
    Path("project/my_parts").mkdir(parents=True)
    Path("project/my_parts/__init__.py").write_text("from .gains import boost")
    (gains := Path("project/my_parts/gains.py")).write_text("def boost(x):\n    return 3 * x")
    monkeypatch.syspath_prepend("project")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    cell = "import my_parts\nclass Mine(nn.Module):\n    def forward(self, z): return my_parts.boost(z)"
    first = file_of(mine := run_cell(cell).Mine)

    gains.write_text("def boost(x):\n    return 50 * x")
    with pytest.raises(UserError, match=r"my_parts\.boost is not as"):
        file_of(mine)
    for name in ("my_parts.gains", "my_parts"):
        importlib.reload(sys.modules[name])
    second = file_of(mine)

    del sys.modules["my_parts"], sys.modules["my_parts.gains"]
    shutil.rmtree("project")
    assert [import_file(file).Generator()(1) for file in (first, second)] == [3, 50]


def test_a_script_and_python_dash_c_give_the_same_file(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    code = (
        "from ganforge.config.values import coerce\nN = 4\n"
        "class Mine:\n    generator = discriminator = None\n"
        "    def recipe(self, trial): return {'n_critic': N}\n"
        "print(coerce({'space': Mine})['space'])"
    )
    Path("script.py").write_text(code)
    (file,) = {
        subprocess.check_output([sys.executable, *how], text=True) for how in (["script.py"], ["-c", code])
    }
    assert import_file(model_path(file.strip())).Space().recipe(None) == {"n_critic": 4}
