"""The API's results in a notebook."""

import base64
import io
import json
import pickle
import re
import sys
from types import SimpleNamespace

import nbformat
import yaml
from nbclient import NotebookClient
from PIL import Image

import ganforge
from ganforge.notebook import displayed
from tests.support import ROOT

# This runs after the notebook's own settings, and shrinks its run.
_BRIEFLY = """settings |= dict(max_iter=2, img_size=16, gf_dim=4, df_dim=4, dis_model="conv_dis",
    feature_extractor="pixels", judges="none", num_eval_imgs=100)
seeds = 1"""


def test_the_example_notebook_runs_and_shows_tables_and_pictures(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", as_version=4)
    (settings,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    settings.source += f"\n{_BRIEFLY}"
    NotebookClient(notebook, timeout=600, startup_timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    results = (each.data for each in outputs if each.output_type == "execute_result")
    run, scores, generator, own, drawn, compared = results

    assert "clothes" in run["text/html"] and "FD-pixels" in run["text/html"]
    assert "class FD-pixels" in scores["text/html"] and "sneaker" in scores["text/html"].lower()
    assert scores["text/plain"].startswith("{'fid': ")
    for shown in (run, generator):
        png = base64.b64decode(re.search('base64,([^"]+)', shown["text/html"])[1])
        assert Image.open(io.BytesIO(png)).height == 10 * (16 + 2) + 2
    assert "image/png" in own and "<img" in drawn["text/html"]
    assert "Samples of Mlp" in compared["text/html"]
    # The kernel that defined the class has gone.
    rows = {row["name"]: row for row in ganforge.leaderboard("logs/compare_demo")[0]["rows"]}
    assert ganforge.sample(rows["Mlp"]["checkpoint"], num_images=2)["images"].shape == (2, 1, 16, 16)


def test_a_result_stays_the_dict_that_it_was_and_its_text_stays_text(monkeypatch):
    plain = {"run_dir": "logs/<b>gone", "trials": {"complete": 2}}
    assert displayed(plain) is plain
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=object))
    result = displayed(plain)
    assert result == json.loads(json.dumps(result)) == yaml.safe_load(yaml.safe_dump(result)) == plain
    assert type(pickle.loads(pickle.dumps(result))) is dict
    assert "logs/&lt;b&gt;gone" in result._repr_html_() and "trials: complete" in result._repr_html_()
