"""A family is one new file. This adds one to a copy of the families, and uses it through every door."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support import CHEAP_SCORES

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


def Generator(args):
    from torch import nn

    shape = (args.channels, args.img_size, args.img_size)
    middle = nn.Linear(args.toy_rank, args.channels * args.img_size**2)
    return nn.Sequential(nn.Linear(args.latent_dim, args.toy_rank), middle, nn.Tanh(), nn.Unflatten(1, shape))


class ToySpace(Space):
    def generator(self, trial):
        return {"gen_model": "toy", "toy_rank": choose(trial, "toy_rank", (3, 5))}

    def discriminator(self, trial):
        return {"df_dim": 4}


def draw(diagram, args):
    diagram.then(f"a bottleneck of {args.toy_rank}")


RECIPE = {"dis_model": "conv_dis", "loss": "lsgan"}
TOY = Model(Network(("toy_rank",), draw), recipe=RECIPE, space="toy", module=__name__)
FAMILY = Family({"toy": TOY}, options=(ToySettings,), spaces={"toy": ToySpace})
"""
# `import ganforge` reads the families, so the new folder joins theirs as their package is imported.
PROGRAM = """
import contextlib, importlib.machinery, json, sys

class Finder:
    def find_spec(name, path, target=None):
        if name == "models_search.families":
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            spec.submodule_search_locations.append("more")
            return spec

sys.meta_path.insert(0, Finder)
from ganforge.cli.main import main

with contextlib.suppress(SystemExit):
    main(["train", "--help-all"])
assert "torch" not in sys.modules
for words in json.loads(sys.argv[1]):
    assert main(words) == 0
"""


def test_one_file_adds_a_family_with_its_own_option_recipe_space_and_diagram(tiny_images):
    Path("more").mkdir()
    Path("more/toy.py").write_text(FAMILY)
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
