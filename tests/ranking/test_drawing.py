"""Charts put points where they belong, and diagrams show the real wiring."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ganforge.config.model_files import with_sources
from ganforge.config.resolve import resolve
from ganforge.ranking.charts import Axis, front
from ganforge.ranking.page import diagrams
from ganforge.storage.design import architecture
from models_search.families.autogan import AUTOGAN
from models_search.families.dag import EAGAN_G


def texts(diagram):
    return [line for box in diagram.boxes for line in box.lines]


def arrows(diagram, style):
    return [path for path, kind in diagram.arrows if kind == style]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9))))
def test_the_front_is_the_points_that_nothing_dominates(points):
    undominated = {p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)}
    assert front(points) == sorted(undominated)


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=4))
def test_an_axis_holds_its_values_in_order_with_a_few_ticks(values):
    axis = Axis(values, 0, 100)
    places = [axis(value) for value in sorted(values)]
    assert places == sorted(places) and 0 < places[0] <= places[-1] < 100
    assert 2 <= len(axis.ticks()) <= 9


def test_a_wide_range_gets_a_log_axis():
    axis = Axis([1e3, 1e7], 0, 100)
    assert (50, "100k") in axis.ticks()


def test_an_autogan_genotype_shows_its_blocks_skips_and_shortcuts():
    arch = [0, 2, 2, 0, 1, 1, 0, 1, 0, 1, 0, 1, 0, 2]
    (generator,) = diagrams({"gen_model": "shared_gan", "arch": arch, "gf_dim": 24})
    assert "deconv ↑, conv 3×3, instance norm, ReLU" in texts(generator)
    assert "batch norm, ReLU, bilinear ↑, conv 3×3" in texts(generator)
    assert len(arrows(generator, "shortcut")) == 1
    (skip,) = arrows(generator, "skip")
    first_cell = generator.boxes[1]
    assert first_cell.y < float(skip.split()[1]) < first_cell.bottom


def test_a_fixed_model_is_drawn_from_its_published_genotype():
    (fixed,) = diagrams({"gen_model": "autogan_cifar10_a"})
    (searched,) = diagrams({"gen_model": "shared_gan", "arch": AUTOGAN["autogan_cifar10_a"]})
    assert (fixed.boxes, fixed.arrows) == (searched.boxes, searched.arrows)


def test_a_dag_shows_one_box_per_live_edge():
    generator, discriminator = diagrams({"gen_model": "dag_gan", "arch": EAGAN_G, "dis_model": "dag_gan"})
    assert [texts(generator).count(op) for op in ("conv 3×3", "conv 1×1", "dilated 3×3")] == [4, 1, 1]
    assert texts(discriminator).count("average ↓") == 2


def test_transformer_and_convolutional_stages_follow_their_settings():
    generator, discriminator = diagrams(
        {"gen_model": "ViT_custom_rp", "g_depth": "3,2", "gf_dim": 64, "bottom_width": 8}
        | {"dis_model": "conv_dis", "img_size": 16, "df_dim": 8, "d_extra_blocks": 1, "d_readout": "sum"}
    )
    assert {"stage 2: 16×16 tokens, 16 wide", "2 × (attention, MLP ×4)"} <= set(texts(generator))
    titles = [box.lines[0] for box in discriminator.boxes]
    assert titles[1:] == ["stage 1: 8×8×8", "stage 2: 4×4×16", "extra block 1 of 1", "score"]


@pytest.mark.parametrize("model", ["mine.py", "shared_gan"])
def test_an_unknown_model_or_genotype_gets_a_box_of_its_settings(model):
    (generator,) = diagrams({"gen_model": model, "arch": [7], "gf_dim": 5, "df_dim": 6})
    assert texts(generator) == [model, "arch [7]", "gf_dim 5"]


@pytest.mark.parametrize(
    ("source", "read"),
    [("args.gf_dim * args.depth", ["gf_dim 64"]), ("import models_search.dcgan", ["g_heads 2"])],
)
def test_a_users_model_is_described_by_its_options_and_the_settings_that_it_can_read(source, read):
    Path("mine.py").write_text(source)
    flags = {"gen_model": "mine.py", "dis_model": "conv_dis", "g_heads": 2, "model_options": {"depth": 3}}
    generator, _ = diagrams(architecture(resolve(with_sources(flags))))
    shown = set(texts(generator))
    assert {"depth 3", *read} <= shown and not any(line.startswith(("g_mlp", "dropout")) for line in shown)
    assert ("g_heads 2" in shown) is ("g_heads 2" in read)
