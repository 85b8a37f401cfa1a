"""Writes `format_2.tar.xz`, a sample of every stored format that is newer than the first release.

    python tests/released/record_format_2.py OUT.tar.xz

Run it once, for the release that brings those formats. Later releases must open what it wrote.
"""

import contextlib
import io
import os
import shlex
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from ganforge.cli.main import main
from ganforge.data.sources import open_images

DATA = "--data_path images.npz --img_size 8 --feature_extractor pixels --num_eval_imgs 16"
NARROW = "--gf_dim 4 --df_dim 2 --latent_dim 8 -gen_bs 4 -dis_bs 4"
SMALL = f"{NARROW} --dis_model conv_dis"
# The tests run the last two again.
COMMANDS = {
    "train": f"train {DATA} {SMALL} --gen_model conv_gen --conditional --optimizer muon --max_iter 2",
    "search": f"search {DATA} {NARROW} --exp_name s --n_trials 2 --max_iter 2 --final_seeds 1",
    "compare": f"compare dcgan conv_gen {DATA} {SMALL} --exp_name c --max_iter 2 --seeds 1",
}


def run(line):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(shlex.split(line)) == 0
    return printed.getvalue()


def record():
    pixels = np.asarray(open_images("demo").pixels[:32, :, ::4, ::4])
    np.savez("images.npz", images=pixels, labels=np.arange(32) % 2)
    for name, line in COMMANDS.items():
        Path(f"{name}.txt").write_text(line)
        run(line)
    (folder,) = Path("logs").glob("conv_gen_*")
    run(f"sample --load_path {folder} --seeds 1,2 --classes 1 --out samples.npy")
    run(f"export --load_path {folder} --format hub --out shared")
    Path("board.json").write_text(run("leaderboard --json"))
    shutil.copytree(folder, "continued")
    run("train --load_path continued --max_iter 4")
    shutil.move("continued/Model/checkpoint.pth", "continued.pth")
    for unneeded in ("continued", "fid_stat", *Path("logs").rglob("Log"), *Path("logs").rglob("Samples")):
        shutil.rmtree(unneeded, ignore_errors=True)
    for page in Path("logs").rglob("*.html"):
        page.unlink()


if __name__ == "__main__":
    out = Path(sys.argv[1]).absolute()
    os.chdir(tempfile.mkdtemp())
    record()
    with tarfile.open(out, "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path)
