"""A family is one new folder. This adds one to a copy of the source, and uses it through every door."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import CHEAP_SCORES, ROOT

FAMILY = """
from dataclasses import dataclass

from ganforge.config.descriptors import Family, Model, Network
from ganforge.config.option import Group, option
from ganforge.config.space import Space, choose


@dataclass(frozen=True)
class ToySettings(Group):
    "The toy networks"

    role = "networks"
    toy_rank: int = option(2, "rank of the toy generator", least=1)


class ToySpace(Space):
    def generator(self, trial):
        return {"gen_model": "toy", "toy_rank": choose(trial, "toy_rank", (3, 5))}

    def discriminator(self, trial):
        return {"df_dim": 4}


def draw(diagram, args):
    diagram.then(f"a bottleneck of {args.toy_rank}")


RECIPE = {"dis_model": "conv_dis", "loss": "lsgan"}
TOY = Model(Network(("toy_rank",), draw), recipe=RECIPE, space="toy")
FAMILY = Family({"toy": TOY}, options=(ToySettings,), spaces={"toy": ToySpace})
"""
NETWORKS = """
from torch import nn


def Generator(args):
    shape = (args.channels, args.img_size, args.img_size)
    middle = nn.Linear(args.toy_rank, args.channels * args.img_size**2)
    return nn.Sequential(nn.Linear(args.latent_dim, args.toy_rank), middle, nn.Tanh(), nn.Unflatten(1, shape))
"""
PROGRAM = """
import contextlib, json, sys
from ganforge.cli.main import main

with contextlib.suppress(SystemExit):
    main(["train", "--help-all"])
assert "torch" not in sys.modules
for words in json.loads(sys.argv[1]):
    assert main(words) == 0
"""


def test_one_folder_adds_a_family_with_its_own_option_recipe_space_and_diagram(tiny_images):
    for package in ("ganforge", "models_search", "search"):
        shutil.copytree(ROOT / package, package)
    (folder := Path("models_search/families/toy")).mkdir()
    (folder / "__init__.py").write_text(FAMILY)
    (folder / "toy.py").write_text(NETWORKS)
    common = ["--dataset", "folder", "--data_path", str(tiny_images), "--img_size", "8", *CHEAP_SCORES]
    commands = [
        "train --gen_model toy --toy_rank 7 --max_iter 1 --gf_dim 3",
        "search --gen_model toy --max_iter 2 --n_trials 2 --finalists 1 --final_seeds 1 --exp_name s",
    ]
    words = json.dumps([[*command.split(), *common] for command in commands])
    done = subprocess.run([sys.executable, "-c", PROGRAM, words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "rank of the toy generator (default: 2)" in done.stdout
    assert "No effect here: --gf_dim." in done.stderr

    (config,) = Path("logs").glob("toy_*/config.yaml")
    assert {"toy_rank: 7", "loss: lsgan", "dis_model: conv_dis"} <= set(config.read_text().splitlines())
    rank = json.loads(Path("logs/s/best_arch.json").read_text())["model"]["toy_rank"]
    assert rank in (3, 5) and f"a bottleneck of {rank}" in Path("logs/s/leaderboard.html").read_text()
