"""Writes `release_1.tar.xz`. It runs only against the first release, commit ce4182d:

    python tests/released/record_release_1.py OUT.tar.xz

The archive holds runs and searches that were stopped half way, and under `expected/`, what that
release made of them when it continued. It also holds every flag, and what some command lines meant.
"""

import contextlib
import dataclasses
import io
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import optuna
import torch

from ganforge.cli import parser
from ganforge.cli.commands import COMMANDS
from ganforge.cli.main import main
from ganforge.config.resolve import resolve
from ganforge.config.settings import Settings
from ganforge.data.sources import open_images
from ganforge.search.plan import make_plan
from ganforge.training.engine import Engine

MODEL = """from torch import nn


class Generator(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.shape = (args.channels, args.img_size, args.img_size)
        self.l1 = nn.Linear(args.latent_dim, getattr(args, "hidden", args.hid_size // 25))
        self.l2 = nn.Linear(self.l1.out_features, args.channels * args.img_size**2)

    def forward(self, z, epoch):
        return self.l2(self.l1(z).tanh()).tanh().unflatten(1, self.shape)


class Discriminator(nn.Module):
    def __init__(self, args):
        super().__init__()
        self.patches = nn.Conv2d(args.channels, 1, 4, 4)

    def forward(self, images):
        return self.patches(images).tanh().flatten(1)
"""
SPACE = """class Space:
    def __init__(self, settings):
        self.widths = settings.g_widths

    def generator(self, trial):
        if trial.suggest_categorical("family", ["dcgan", "mine"]) == "dcgan":
            return {"gen_model": "dcgan", "gf_dim": trial.suggest_categorical("gf_dim", self.widths)}
        return {"gen_model": "mine.py", "model_options": {"hidden": trial.suggest_int("hidden", 2, 5)}}

    def discriminator(self, trial):
        return {"dis_model": "conv_dis", "df_dim": trial.suggest_int("df_dim", 2, 4)}

    def baselines(self):
        return {"plain": {"gen_model": "dcgan", "dis_model": "dcgan", "gf_dim": 3}}
"""
SCORES = "--feature_extractor resnet18 --extractor_size 16 --num_eval_imgs 8"
SMALL = f"--device cpu --img_size 8 --latent_dim 4 -gen_bs 4 -dis_bs 4 {SCORES}"
TRAIN = f"train {SMALL} --dataset folder --data_path images.npy --gf_dim 2 --df_dim 2 --max_iter 4"
CELLS = "0 1 2 1 0 2 2 0 1 1 1 2 1 3"
DAG = "1 1 1 0 2 3 1 1 1 0 1 3 0 5 0 1 0 3 0 0 3"
RUNS = {
    "shared_gan": f"--arch {CELLS} --img_size 16 --grow_steps 1 2 -dis_bs 12 --d_spectral_norm --lr_decay",
    "autogan_a": "--gen_model autogan_cifar10_a --dis_model conv_dis --n_critic 5 --ema_warmup 0.3",
    "autogan_b": "--gen_model autogan_cifar10_b --dis_model conv_dis --d_block residual --loss r3gan",
    "autogan_c": "--gen_model autogan_cifar10_c --loss lsgan --share_fakes --optimizer rmsprop",
    "sngan": "--gen_model sngan --loss wgangp --optimizer sgd --g_lr 0.01 --accumulated_times 2",
    "dcgan": "--gen_model dcgan --img_size 16 --flip --diff_aug translation,color,cutout",
    "dag_gan": f"--arch {DAG}",
    "transgan": "--gen_model ViT_custom_rp --g_depth 1,1 --gf_dim 8 --df_dim 8 --g_heads 1 --d_heads 1 "
    "--d_depth 1 --patch_size 2 --loss wgangp-eps --dropout 0.1 --ema_warmup 0.1 --n_critic 2",
    "own_file": '--gen_model mine.py --model_options {"hidden":3} --loss wgangp-mode',
    "own_transformer": "--gen_model ViT_mine --loss r3gan --r1_gamma 3",
    "cyclegan": "--task cyclegan --data_path pairs --res_blocks 1 --patch_layers 1 --pool_size 3",
    "caption": "--task caption --captions captions.csv --likelihood_iter 1 --evaluator_iter 1 --max_words 3",
}
SEARCH = f"search {SMALL} --data_path images.npy --g_widths 2 4 --d_widths 2 4 --max_iter 3 --metrics fid"
SEARCH += " --n_trials 4 --finalists 1 --final_seeds 1 --workers 1 --val_iter 9 --save_iter 1"
# Each with the number of training steps after which it is stopped.
SEARCHES = {
    "default_space": ("", 5),
    "own_space": ("--space space.py", 5),
    "in_finals": ("--n_trials 1", 7),
}
TRAIN_LINES = [
    *(f"--config {name}" for name in "autogan transgan dcgan sngan wgan-gp demo cifar10 stl10".split()),
    *("", "--dataset mnist --img_size 48", "--task cyclegan", "--task caption", f"--arch {DAG}"),
    *("--gen_model ViT_custom_rp --g_depth 1,1", "--gen_model nets/ViT_x.py", "--gen_model conv_dis"),
    *("--gen_model ViT_custom_scale2_rp_noise", "--arch cells.npy --gen_model shared_gan"),
    *("--config demo --arch genotype.json --data_path x", "--config my.yaml --max_epoch 3"),
]
SEARCH_LINES = [
    *("", "--config cifar10", "--space dag", "--space transformer", "--task cyclegan --data_path x"),
    *("--gen_model dcgan --search_recipe --loss lsgan", "--gen_model ViT_custom_rp --gf_dim 64"),
    *("--arch genotype.json", "--arch genotype.json --hold discriminator", "--config my.yaml"),
    *("--dis_model sngan --max_epoch 2", "--feature_extractor inception --extractor_weights w"),
    *("--config cifar10 --task cyclegan --data_path x", "--hold generator", "--gen_model dag_gan"),
]


def run(line, stop_after=None):
    steps, advance = iter(range(stop_after or 10**9)), Engine.advance

    def counted(engine):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        advance(engine)

    with mock.patch.object(Engine, "advance", counted), contextlib.redirect_stdout(io.StringIO()) as out:
        assert main([*line.split(" "), "--json"]) == (130 if stop_after else 0), line
    return None if stop_after else json.loads(out.getvalue())


def write_inputs():
    pixels = open_images("demo", size=16, channels=3).pixels
    np.save("images.npy", pixels[:24])
    for folder in ("pairs", "models_search", "expected"):
        Path(folder).mkdir()
    np.save("pairs/trainA.npy", pixels[:12])
    np.save("pairs/trainB.npy", pixels[12:24])
    np.save("cells.npy", np.array(DAG.split(), int).reshape(3, 7))
    rows = [f"{row},{('a dark', 'a pale', 'one')[row % 3]} {('shoe', 'coat')[row % 2]}" for row in range(24)]
    Path("captions.csv").write_text("\n".join(["image,caption", *rows]))
    Path("mine.py").write_text(MODEL)
    Path("models_search/ViT_mine.py").write_text(MODEL)
    Path("space.py").write_text(SPACE)
    Path("my.yaml").write_text("max_iter: 7\ngf_dim: 12\nfinal_eval_imgs: 33\ndataset: demo\n")
    model = {"gen_model": "shared_gan", "arch": [*map(int, CELLS.split())], "gf_dim": 6, "dis_model": "dcgan"}
    Path("genotype.json").write_text(json.dumps({"model": model, "recipe": {"g_lr": 0.003}}))


def meanings():
    def searched(line):
        plan = make_plan(parser.parse("search", line.split()).given)
        genotype = plan.suggest(optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask())
        specs = {"trial": plan.trial_settings(genotype), "final": plan.final_settings(genotype)}
        return {name: dataclasses.asdict(spec) for name, spec in specs.items()} | {
            "genotype": plan.whole(genotype).to_json(),
            "key": genotype.key,
            "baselines": plan.space.baselines(),
        }

    trained = {line: resolve(parser.parse("train", line.split()).given) for line in TRAIN_LINES}
    return {
        "flags": {name: list(parser._build(name)[0]._option_string_actions) for name in COMMANDS},
        "defaults": dataclasses.asdict(Settings()),
        "train": {line: dataclasses.asdict(settings) for line, settings in trained.items()},
        "search": {line: searched(line) for line in SEARCH_LINES},
    }


def keep_outcome(folder, name):
    """The checkpoints and results under `folder`, by their place with its timestamps left out."""
    for result in Path(folder).rglob("result.json"):
        final = result.parent.parent.name if result.parent != Path(folder) else ""
        target = Path("expected", name, final)
        target.mkdir(parents=True, exist_ok=True)
        shutil.copy(result, target)
        shutil.copy(result.parent / "Model" / "checkpoint.pth", target)


def record():
    write_inputs()
    found = meanings() | {"runs": {}, "searches": {}}
    for name, flags in RUNS.items():
        line = found["runs"][name] = f"{TRAIN} {flags} --exp_name {name}"
        run(f"{line} --save_iter 1 --print_freq 1 --log_dir runs", stop_after=2)
    for name, (flags, steps) in SEARCHES.items():
        line = f"{SEARCH} {flags} --exp_name {name} --log_dir searches".replace("  ", " ")
        found["searches"][name] = {"line": line}
        run(line, stop_after=steps)
    for folder in ("runs", "searches"):
        shutil.copytree(folder, f"stopped_{folder}")

    for name in RUNS:
        (folder,) = Path("runs").glob(f"{name}_2*")
        keep_outcome(run(f"train --load_path {folder} --device cpu")["run_dir"], name)
    for name, search in found["searches"].items():
        summary = run(search["line"])
        keep_outcome(summary["run_dir"], name)
        study = optuna.load_study(study_name=name, storage=f"sqlite:///searches/{name}/study.db")
        search["trials"] = [[t.state.name, t.params, t.user_attrs.get("scores")] for t in study.trials]
        search["best_arch"] = json.loads(Path(summary["best_arch"]).read_text())
    for folder in ("runs", "searches"):
        shutil.rmtree(folder)
        Path(f"stopped_{folder}").rename(folder)
    Path("expected/facts.json").write_text(json.dumps(found))


if __name__ == "__main__":
    torch.set_num_threads(1)
    out = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record()
        unwanted = ("fid_stat", "__pycache__", "tfevents", ".lock", ".png")
        with tarfile.open(out, "w:xz") as archive:
            for name in sorted(os.listdir()):  # noqa: PTH208
                archive.add(name, filter=lambda m: None if any(part in m.name for part in unwanted) else m)
