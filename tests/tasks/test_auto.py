"""What `--config auto` chooses."""

import numpy as np
import pytest

from ganforge.errors import UserError
from ganforge.search.plan import make_plan
from ganforge.tasks.launch import training_spec


def chosen(tmp_path, lopsided=False, **flags):
    pixels = np.random.default_rng(0).integers(0, 256, (200, 32, 32, 3), dtype=np.uint8)
    if lopsided:
        pixels[:, :, :16] //= 4
    np.save(path := tmp_path / f"images{lopsided}.npy", pixels)
    return training_spec({"config": "auto", "data_path": str(path), "img_size": 32, "device": "cpu"} | flags)


def test_images_that_face_one_way_are_not_mirrored(tmp_path):
    assert chosen(tmp_path).data.flip
    assert not chosen(tmp_path, lopsided=True).data.flip


def test_the_budget_is_ten_minutes_unless_a_flag_sets_the_length(tmp_path):
    assert chosen(tmp_path).run.budget_seconds == 600
    assert chosen(tmp_path, time_budget="30s").run.budget_seconds == 30
    assert not chosen(tmp_path, max_iter=10).run.budget_seconds


@pytest.mark.parametrize("flags", [{"config": "auto"}, {"time_budget": "1m"}])
def test_a_search_refuses_what_only_training_takes(flags):
    with pytest.raises(UserError, match="`ganforge train`"):
        make_plan(flags)
