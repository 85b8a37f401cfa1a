"""Writes `design_names.json`. It runs only against the release that brought format 2, commit 090c7ba:

    python tests/released/record_design_names.py OUT.json

A result joins a leaderboard's row by its design's name, so later releases must give the same names.
"""

import contextlib
import io
import json
import shlex
import sys
import tarfile
import tempfile
from pathlib import Path

from ganforge.cli.main import main
from ganforge.cli.parser import parse
from ganforge.config.resolve import resolve

HERE = Path(__file__).resolve().parent
MODELS = [
    *("shared_gan", "autogan_cifar10_a", "autogan_cifar10_b", "autogan_cifar10_c", "dcgan", "sngan"),
    *("conv_gen", "fastgan", "r3gan", "stylegan2", "ViT_custom_rp", "ViT_custom_scale2_rp_noise"),
]
CHANGES = [
    *("--conditional", "--n_classes 10", "--conditional --balance_classes", "--flip", "--channels 1"),
    *("--img_size 64", "--fit pad", "--max_iter 50000", "--max_epoch 3", "--time_budget 10m"),
    *("--n_critic 5", "--n_critic 5 --ema_warmup_unit batch", "--ema_warmup 0.05", "--ema 0.9"),
    *(f"--loss {name}" for name in ("standard", "lsgan", "wgangp", "wgangp-eps", "r3gan")),
    *(f"--optimizer {name}" for name in ("sgd", "adamw --wd 0.1", "rmsprop", "muon")),
    *("--lr_decay", "--lr_policy linear", "--lr_policy step --lr_gamma 0.5", "--clip_grad 5"),
    *("--augment ada", "--augment ada --ada_target 0.5", "--augment_p 0.3", "--diff_aug translation,color"),
    *("--regularizers r1 --d_reg_interval 16", "--regularizers path_length --g_reg_interval 4"),
    *("--dis_model projected", "--dis_model conv_dis --d_block residual", "--gf_dim 24 --latent_dim 16"),
    *("--schedule '{g_lr: {0: 0.001, 100: 0.0001}}'", "--schedule '{augment_p: {0: 0, 100: 0.5}}'"),
]
# Settings alone, without the facts of a run.
LINES = [
    *(f"--gen_model {name}" for name in MODELS),
    *(f"--gen_model dcgan {change}" for change in CHANGES),
    *(f"--config {name}" for name in ("autogan", "transgan", "dcgan", "sngan", "wgan-gp", "demo", "stl10")),
    *("--arch 0 1 2 1 0 2 2 0 1 1 1 2 1 3", "--arch 1 1 1 0 2 3 1 1 1 0 1 3 0 5 0 1 0 3 0 0 3"),
    *("--gen_model stylegan2 --style_mixing 0.5", "--gen_model ViT_custom_rp --g_depth 1,1 --d_heads 2"),
    *("--task cyclegan", "--task cyclegan --res_blocks 3 --cycle_weight 5", "--task caption --rollouts 2"),
    *("--gen_model ViT_mine", "--gen_model mine.py", "--gen_model mine.py --dis_model dcgan"),
    *(f"--gen_model mine.py {change}" for change in ("--hid_size 50", "--gf_dim 8", "--conditional")),
    "--gen_model mine.py --model_options '{hidden: 3}'",
]
SMALL = "--data_path images.npy --img_size 8 --latent_dim 4 -gen_bs 4 -dis_bs 4 --max_iter 1 --metrics none"
# Whole runs, whose names also hold their data, length and first weights. A new run of a user's model file is
# not among them: its name now holds the code too, so that an edited file cannot join the row of the old one.
RUNS = [
    f"{SMALL} --gen_model dcgan --gf_dim 2 --df_dim 2 --conditional --labels labels.txt",
    f"{SMALL} --init_from expected/autogan_c/checkpoint.pth",
]


def unpack():
    with tarfile.open(HERE / "release_1.tar.xz") as archive:
        archive.extractall(filter="data")
    Path("labels.txt").write_text("0\n1\n" * 12)


def words(line):
    """The default warm-up has changed since. That trains otherwise, so it rightly names another design."""
    is_left_to_default = "--ema_warmup " not in line and "--load_path" not in line
    return shlex.split(line) + ["--ema_warmup", "0"] * is_left_to_default


def resolved(line):
    return resolve(parse("train", words(line)).flags)


def trained(line):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["train", *words(line), "--device", "cpu", "--json"]) == 0
    return json.loads(Path(json.loads(printed.getvalue())["run_dir"], "result.json").read_text())["design"]


if __name__ == "__main__":
    from ganforge.config.design import design

    out = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        unpack()
        names = {
            "settings": {line: design(resolved(line)) for line in LINES},
            "runs": {line: trained(line) for line in RUNS},
            "continued": {run.name[:-20]: trained(f"--load_path {run}") for run in Path("runs").iterdir()},
        }
    out.write_text(json.dumps(names, indent=2, sort_keys=True) + "\n")
