"""A file that is made to be shared names no folder of the machine that made it."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import ganforge
from tests.support import ROOT

# Switching autocast makes PyTorch trace a graph within the graph.
_OWN_MODEL = """
import torch

class Generator(torch.nn.Module):
    def __init__(self, args):
        super().__init__()
        self.layer = torch.nn.Linear(args.latent_dim, 3 * 16 * 16)

    def forward(self, z):
        with torch.autocast("cpu", enabled=False):
            return self.layer(z).tanh().view(-1, 3, 16, 16)
"""


def assert_names_no_folder(file, *more):
    parts = [file.read_bytes()]
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            parts += map(archive.read, archive.namelist())
    libraries = Path(torch.__file__).parent.parent
    for folder in (Path.cwd(), f"{Path.home()}/", ROOT, libraries, "site-packages", *more):
        # NumPy stores text as UTF-32.
        for encoding in ("utf-8", "utf-32-le"):
            assert not any(str(folder).encode(encoding) in part for part in parts), (file, folder)


@pytest.mark.parametrize("out", ["G.onnx", "G.pt2"])
def test_an_exported_network_names_no_folder_and_replaces_only_its_like(cli, tiny_images, out):
    (model := Path("mine.py").resolve()).write_text(_OWN_MODEL)
    tiny = {"img_size": 16, "channels": 3, "df_dim": 4, "latent_dim": 4, "max_iter": 1, "metrics": "none"}
    run = ganforge.train(gen_model=model, dis_model="conv_dis", data_path=tiny_images, **tiny)["run_dir"]
    Path(out).write_text("Another tool's network.")
    export = ["export", "--load_path", run, "--out", out]
    assert "--overwrite" in cli(*export, status=2).err
    cli(*export, "--overwrite")
    cli(*export)
    assert_names_no_folder(Path(out), tiny_images.parent)


def test_no_other_output_names_a_folder(cli, conditional_run, labelled_photos):
    run, out = ["--load_path", conditional_run], Path("out").resolve()
    cli("export", *run, "--format", "hub", "--out", out / "model")
    for name in ("folder", "x.png", "x.npy", "x.gif", "x.webp", "x.mp4"):
        cli("sample", *run, "--seeds", "1,2", "--interpolate", 1, "--out", out / name)
    cli("project", *run, "--input", labelled_photos / "ship/1.png", "--steps", 1, "--out", out / "found")
    for number, images in enumerate((labelled_photos, labelled_photos / "*/*.png")):
        cli("stats", "--reference", images, "--feature_extractor", "pixels", "--out", out / f"{number}.npz")
        assert json.loads(np.load(out / f"{number}.npz")["provenance"].item())["count"] == 30
    for file in filter(Path.is_file, out.rglob("*")):
        assert_names_no_folder(file, labelled_photos, Path(conditional_run).parent)
