import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import ganforge
from ganforge.data.cache import temporary_folder
from tests.support import ROOT

CHEAP = {"feature_extractor": "resnet18", "extractor_size": 32, "metrics": "fid"}


def test_the_manuals_examples_run(tiny_images):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.S)
    found = {}
    exec("\n".join(examples).replace('"photos"', repr(str(tiny_images))), found)
    assert found["run"]["step"] == 20
    assert found["scores"].keys() >= {"fid", "kid", "protocol"}
    assert "conv_gen" in found["plan"]
    assert found["images"].shape == (4, 3, 16, 16)
    assert all(name in "".join(examples) for name in ganforge.__all__)


def test_a_dry_run_returns_its_plan_and_makes_no_run(tiny_images):
    tiny = {"gen_model": "dcgan", "gf_dim": 4, "df_dim": 4, "img_size": 16, "gen_bs": 4, "dis_bs": 4}
    plan = ganforge.train(data_path=tiny_images, max_iter=7, metrics="none", dry_run=True, **tiny)
    assert type(plan) is dict and plan["steps"] == 7 and "7 steps" in plan["plan"]
    assert not Path("logs").exists()


def test_a_misspelt_keyword_is_an_error_with_a_suggestion():
    with pytest.raises(ganforge.UserError, match="Did you mean max_iter"):
        ganforge.train(max_itre=1)


def test_arrays_and_tensors_score_as_their_files_do_and_leave_nothing_behind(tiny_images):
    pixels = np.load(tiny_images)
    np.save("fake.npy", pixels[:20])
    np.save("real.npy", pixels[20:40])
    expected = ganforge.evaluate(generated="fake.npy", reference="real.npy", **CHEAP)
    floats = torch.tensor(pixels[:20] / 255, requires_grad=True)
    for given in (
        {"generated": pixels[:20, 0], "reference": torch.from_numpy(pixels[20:40])},
        {"generated": floats, "reference": list(pixels[20:40]), "value_range": (0, 1)},
    ):
        assert ganforge.evaluate(**given, **CHEAP) == expected
    assert not list(temporary_folder().glob("*/generated.npy"))
    # An array's file is gone, so no command could repeat its evaluation.
    commands = [json.loads(file.read_text()).get("command") for file in Path("logs").glob("*/result.json")]
    assert len(commands) == 3 and ["fake.npy" in each for each in commands if each] == [True]


@pytest.mark.parametrize(
    ("images", "message"),
    [(np.zeros((4, 5)), r"generated has shape \(4, 5\)"), ({}, "not this dict"), ("", "it is empty")],
)
def test_what_is_no_set_of_images_is_refused_by_its_keyword(images, message):
    with pytest.raises(ganforge.UserError, match=message):
        ganforge.evaluate(generated=images, reference="demo", **CHEAP)


def test_a_run_on_an_array_resumes_and_its_raw_samples_score_as_its_pictures(cli, tiny_images):
    tiny = {"gen_model": "dcgan", "gf_dim": 4, "df_dim": 4, "img_size": 16, "gen_bs": 4, "dis_bs": 4}
    run = ganforge.train(data_path=torch.tensor(np.load(tiny_images)), max_iter=1, metrics="none", **tiny)
    assert ganforge.train(load_path=run["run_dir"], max_iter=2)["run_dir"] == run["run_dir"]
    for out in ("raw.npy", "pictures"):
        cli("sample", "--load_path", run["run_dir"], "--num_images", 8, "--out", out)
    raw, pictures = (
        ganforge.evaluate(generated=out, reference=tiny_images, img_size=16, channels=3, **CHEAP)
        for out in ("raw.npy", "pictures")
    )
    assert raw == pictures
