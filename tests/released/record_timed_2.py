"""Writes `timed_2.tar.xz`: a search by time in format 2, stopped as its second final begins.

    python tests/released/record_timed_2.py OUT.tar.xz

It was run once, with the release that has that format.
"""

import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from ganforge.cli.main import main
from ganforge.data.sources import open_images
from ganforge.search.runner import Runner

COMMAND = (
    "search --data_path images.npy --img_size 8 --feature_extractor pixels --num_eval_imgs 16 --exp_name s "
    "--space autogan --g_widths 2 4 --d_widths 2 4 --latent_dim 4 -gen_bs 4 -dis_bs 4 --workers 1 "
    "--time_budget 200s --max_iter 2 --n_trials 3 --final_seeds 1"
)


def stopping(runner, job, goes_on, run=Runner.__call__):
    if list(Path().rglob("result.json")):
        raise KeyboardInterrupt
    return run(runner, job, goes_on)


if __name__ == "__main__":
    out = Path(sys.argv[1]).absolute()
    os.chdir(tempfile.mkdtemp())
    np.save("images.npy", open_images("demo").pixels[:32, :, ::4, ::4])
    Path("search.txt").write_text(COMMAND)
    Runner.__call__ = stopping
    assert main(COMMAND.split()) == 130
    for unneeded in ("fid_stat", *Path("logs").rglob("Log"), *Path("logs").rglob("Samples")):
        shutil.rmtree(unneeded, ignore_errors=True)
    with tarfile.open(out, "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path)
