"""Cuts are checked against cases whose answer is known."""

import pytest
import torch

from ganforge.config.catalog import models
from ganforge.config.resolve import resolve
from ganforge.errors import UserError
from ganforge.generator import GeneratorInterface
from ganforge.storage.design import design
from models_search.layers.cutting import Cutter
from models_search.registry import build_generator

GENERATORS = {
    "conv_gen": {"stage_upsampling": "shuffle,nearest", "stage_blocks": (1, 0)},
    "conv_gen relu": {"stage_upsampling": "transposed,shuffle", "stage_activation": "relu"},
    "conv_gen plain": {"stage_upsampling": "bilinear", "stage_norm": "none"},
    "dcgan": {},
    "stylegan2": {},
    "sngan": {},
    "autogan_cifar10_a": {},
    # Transposed convolutions on every path, and each kind of block and norm.
    "shared_gan": {"arch": (0, 1, 2, 1, 1, 2, 2, 1, 1, 0, 0, 2, 1, 3)},
}


class Teacher:
    """Holds a generator whose every weight and statistic is random, so that no misplaced slice can hide."""

    def __init__(self, name, classes=0, **more):
        flags = {"gen_model": name.split()[0], "img_size": 16, "gf_dim": 6, "latent_dim": 8}
        self.spec = resolve(flags | GENERATORS[name] | more).replace(n_classes=classes)
        self.described = models()[flags["gen_model"]].generator.widths
        self.widths = self.described.are(self.spec.args())
        torch.manual_seed(0)
        self.network = build_generator(self.spec).eval().requires_grad_(False)
        for key, tensor in self.network.state_dict().items():
            if key.endswith("running_var"):
                tensor.uniform_(0.5, 1.5)
            elif tensor.is_floating_point():
                tensor += 0.1 * torch.randn_like(tensor)

    def draw(self, network, seed=0):
        generator = GeneratorInterface(network, 8)
        return generator(generator.inputs(range(48), seed))

    def cut(self, widths):
        student = build_generator(self.spec.replace(**{self.described.setting: tuple(widths)})).eval()
        Cutter(self.network, self.draw).cut_into(student)
        return student

    def error(self, widths):
        """Return how far a cut's images are from the teacher's, on latents that it was not fitted to."""
        wanted = self.draw(self.network, seed=1)
        missed = self.draw(self.cut(widths), seed=1).detach() - wanted
        return float(missed.norm() / (wanted - wanted.mean(0)).norm())


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("name", GENERATORS)
def test_a_cut_to_the_same_or_larger_widths_draws_the_teachers_images(name, classes):
    teacher = Teacher(name, classes)
    assert teacher.error(teacher.widths) < 1e-3
    assert teacher.error([width + 1 + 4 * n for n, width in enumerate(teacher.widths)]) < 1e-3
    assert teacher.error([2] * len(teacher.widths)) > 0.05


@pytest.mark.parametrize(("norm", "classes"), [("group", 0), ("modulated", 0), ("modulated", 3)])
def test_a_norm_over_channels_is_widened_exactly_by_a_whole_factor(norm, classes):
    teacher = Teacher("conv_gen", classes, stage_norm=norm)
    assert teacher.error([2 * width for width in teacher.widths]) < 1e-3


@pytest.mark.parametrize("fate", ["dead", "unread", "copied"])
def test_channels_that_add_nothing_are_removed_at_no_loss(fate):
    teacher = Teacher("dcgan")
    (_, _, writer), (norm, _, reader) = teacher.network.stages
    spare, others = [0, 3], [4, 1]
    if fate == "dead":
        norm.bias[spare] = -100
    elif fate == "unread":
        reader.weight[spare] = 0
    else:
        # Ten times as large, so ranking by size alone would keep both of a pair.
        writer.weight[:, spare] = writer.weight[:, others]
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            tensor[spare] = tensor[others]
        norm.weight[spare] *= 10
        norm.bias[spare] *= 10
    assert teacher.error([12, 4]) < 0.002
    assert teacher.error([12, 3]) > 0.01


def test_a_cut_leaves_the_teacher_as_it_was():
    teacher = Teacher("conv_gen", classes=3)
    before = {key: tensor.clone() for key, tensor in teacher.network.state_dict().items()}
    teacher.cut([3, 9])
    torch.testing.assert_close(teacher.network.state_dict(), before, rtol=0, atol=0)


def test_added_channels_learn_apart_from_those_that_they_repeat():
    teacher = Teacher("dcgan")
    student = teacher.cut([12, 12])
    optimizer = torch.optim.SGD(student.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        teacher.draw(student).square().mean().backward()
        optimizer.step()
    assert len(student.stages[0][2].weight.detach().transpose(0, 1).flatten(1).unique(dim=0)) == 12


@pytest.mark.parametrize("model", ["dcgan", "stylegan2", "sngan"])
def test_widths_take_the_place_of_gf_dim_in_a_design(model):
    spec = resolve({"gen_model": model, "img_size": 16})
    widths = tuple(models()[model].generator.widths.are(spec.args()))
    given = spec.replace(gen_widths=widths)
    assert design(given) == design(given.replace(gf_dim=5))
    assert design(given) != design(spec.replace(gen_widths=(5, *widths[1:])))
    with pytest.raises(UserError, match=f"--gen_widths has 1 entries.* takes {len(widths)}"):
        build_generator(spec.replace(gen_widths=(5,)))
