import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn import functional as F

from ganforge.config.spec import Spec
from ganforge.errors import UserError
from models_search.families.autogan import autogan_cells
from models_search.families.dag import EAGAN_D, EAGAN_G, dag_discriminator_rows, dag_generator_rows
from models_search.registry import build_discriminator, build_generator

SMALL = {"gf_dim": 2, "df_dim": 2, "img_size": 16, "bottom_width": 2}
DAG = SMALL | {"gen_model": "dag_gan", "dis_model": "dag_gan"}
EDGES = [st.just(0) | st.integers(0, 6)] * 5


def three(rows):
    return st.tuples(rows, rows, rows).map(lambda cells: sum(cells, ()))


G_ROWS = st.tuples(st.integers(0, 2), st.integers(0, 2), *EDGES).filter(lambda r: any(r[2:4]) and any(r[4:]))
DOWNS = st.just((-1, -1)) | st.tuples(st.integers(0, 5), st.integers(0, 5))
D_ROWS = st.tuples(st.tuples(*EDGES), DOWNS).map(lambda parts: parts[0] + parts[1])


def assert_every_parameter_is_used(network, inputs, shape):
    output = network(inputs)
    assert output.shape == shape
    output.square().sum().backward()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []


@given(st.tuples(*(st.integers(0, count - 1) for count in (2, 3, 3, 2, 2, 3, 3, 2, 2, 2, 3, 3, 2, 4))))
def test_any_autogan_genotype_builds_with_no_unused_branch(arch):
    generator = build_generator(Spec(arch=arch, latent_dim=3, **SMALL))
    assert_every_parameter_is_used(generator, torch.randn(2, 3), (2, 3, 16, 16))


@given(three(G_ROWS), st.integers(1, 8))
def test_any_dag_generator_builds_with_no_dead_parameters(arch, latent_dim):
    generator = build_generator(Spec(arch=arch, latent_dim=latent_dim, **DAG))
    assert_every_parameter_is_used(generator, torch.randn(2, latent_dim), (2, 3, 16, 16))


@given(three(D_ROWS), st.sampled_from([12, 16]))
def test_any_dag_discriminator_builds_with_no_dead_parameters(arch, size):
    try:
        discriminator = build_discriminator(Spec(dis_arch=arch, **DAG))
    except UserError as error:
        assume("no path" not in str(error))
        raise
    assert_every_parameter_is_used(discriminator, torch.randn(2, 3, size, size), (2, 1))


def test_a_dag_generator_cell_follows_its_equations():
    cell = build_generator(Spec(arch=(0, 1, 1, 3, 5, 1, 2) * 3, **DAG)).cell2
    x, skip = torch.randn(2, 2, 2, 4, 4)

    def conv(layer, x, **options):
        return F.conv2d(x, layer.weight, layer.bias, **options)

    n0 = conv(cell.up0[-1], F.interpolate(x, scale_factor=2).relu())
    n1 = conv(cell.up1[-1], F.interpolate(x, scale_factor=2, mode="bilinear").relu())
    n2 = n0 + conv(cell.c1[-1], n1.relu(), padding=1) + conv(cell.skip0, F.interpolate(skip, scale_factor=2))
    out = conv(cell.c2[-1], n0.relu(), padding=2, dilation=2) + n1 + conv(cell.c4[-1], n2.relu())
    torch.testing.assert_close(cell({"x": x, "skip0": skip})["out"], out)


def test_a_dag_discriminator_cell_follows_its_equations():
    cell = build_discriminator(Spec(dis_arch=(3, 1, 2, 4, 6, 0, 1) * 3, **DAG)).cell1
    x = torch.randn(2, 2, 8, 8)
    n1 = cell.c0(x)
    out = F.avg_pool2d(x + cell.c2(n1), 2) + F.max_pool2d(cell.c3(n1) + cell.c4(x), 2)
    torch.testing.assert_close(cell({"x": x})["out"], out)


@pytest.mark.parametrize(
    ("check", "arch", "message"),
    [
        (autogan_cells, (0,) * 13, "14 integers.*it has 13"),
        (autogan_cells, (0,) * 8 + (2,) + (0,) * 5, "position 9, cell 2's skip, which takes 0 to 1"),
        (dag_generator_rows, None, "--arch with 21 integers"),
        (dag_generator_rows, (3, *EAGAN_G[1:]), "cell 1's up0"),
        (dag_generator_rows, (0, 0, 0, 0, *EAGAN_G[4:]), "cell 1's n2 with no input"),
        (dag_generator_rows, (*EAGAN_G[:-3], 0, 0, 0), "cell 3's output with no input"),
        (dag_discriminator_rows, (0, 0, 3, 3, 0, *EAGAN_D[5:]), "--dis_arch has no path through cell 1"),
        (dag_discriminator_rows, (*EAGAN_D[:-1], 0), "only one branch of cell 3"),
    ],
)
def test_invalid_genotypes_are_refused_by_name(check, arch, message):
    with pytest.raises(UserError, match=message):
        check(arch)
