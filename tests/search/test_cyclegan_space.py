import json
from pathlib import Path

import numpy as np

from ganforge.config.profiles import read_config
from ganforge.config.resolve import resolve
from ganforge.search.plan import make_plan


def test_the_demo_profile_gives_way_to_cyclegans_recipe_and_flags_to_neither():
    settings = make_plan({"task": "cyclegan", "data_path": "pair", "g_lr": 0.5}).spec
    standard = resolve({"task": "cyclegan"})
    for name in ("dataset", "channels", "loss", "dis_batch_size", "lr_decay", "d_spectral_norm", "arch"):
        assert settings.value(name) == standard.value(name)
    assert (settings.optimizer.g_lr, settings.steps.max_iter) == (0.5, read_config("demo")["max_iter"])


def test_a_search_keeps_to_its_budget_and_ranks_its_pick_against_the_standard_network(cli):
    Path("pair").mkdir()
    for seed, part in enumerate(("trainA", "trainB")):
        np.save(
            f"pair/{part}.npy", np.random.default_rng(seed).integers(256, size=(6, 16, 16, 3), dtype="u1")
        )
    budget = "--max_macs 3e6 --n_trials 3 --max_iter 2 --rungs 1 --finalists 1 --final_seeds 1"
    words = (
        f"search --json --task cyclegan --data_path pair --img_size 16 --feature_extractor pixels {budget}"
    )
    found = json.loads(cli(*words.split()).out)
    assert found["trials"]["failed"] == 0
    (table,) = json.loads(cli("leaderboard", "--json", found["run_dir"]).out)
    assert sorted(row["name"].split("-")[0] for row in table["rows"]) == ["ResNet", "default", "trial"]
    assert all(row["macs"] <= 3e6 for row in table["rows"])
    again = "train --task cyclegan --data_path pair --img_size 16 --max_iter 1 --metrics none"
    cli(*again.split(), "--arch", found["best_arch"])
