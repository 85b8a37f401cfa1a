import pytest
import torch
from torch.nn import functional as F

from ganforge.errors import UserError
from ganforge.objectives import augment


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_translation_shifts_by_up_to_a_fifth_and_fills_with_zeros():
    image = torch.rand(1, 3, 10, 10) + 1
    padded = F.pad(image[0], (2, 2, 2, 2))
    shifts = torch.stack([padded[:, y : y + 10, x : x + 10] for y in range(5) for x in range(5)])
    matches = (augment.translation(image.expand(300, -1, -1, -1))[:, None] == shifts).flatten(2).all(2)
    assert matches.any(1).all(), "every result is one of the 25 shifts"
    assert matches.any(0).all(), "every shift occurs"


def test_color_draws_brightness_saturation_and_contrast_from_their_ranges():
    gray, tint = torch.tensor([-0.5, 0.5]).view(1, 1, 1, 2), torch.tensor([-0.1, 0, 0.1]).view(1, 3, 1, 1)
    found = augment.color((gray + tint).expand(2000, -1, -1, -1))
    brightness = found.mean((1, 2, 3))
    contrast = found[:, 1, 0, 1] - found[:, 1, 0, 0]
    saturation = (found[:, 2, 0, 0] - found[:, 1, 0, 0]) / 0.1 / contrast
    for values, limits in ((brightness, (-0.5, 0.5)), (saturation, (0, 2)), (contrast, (0.5, 1.5))):
        assert (values.min().item(), values.max().item()) == pytest.approx(limits, abs=0.01)


@pytest.mark.parametrize(
    ("name", "shortest", "longest"), [("cutout", 12, 24), ("erase_ratio", 9, 33), ("stl_erase_ratio", 20, 43)]
)
def test_erasing_zeroes_one_box_an_image_in_three_batches_of_ten(name, shortest, longest):
    holes = torch.stack([augment.Augmentation(name)(torch.ones(8, 1, 48, 48)) == 0 for _ in range(400)])
    hit = holes.flatten(1).any(1)
    assert hit.float().mean().item() == pytest.approx(0.3, abs=0.06)
    boxes = holes[hit].flatten(0, 2)
    heights, widths = boxes.any(2).sum(1), boxes.any(1).sum(1)
    assert torch.equal(boxes.sum((1, 2)), heights * widths)
    for sides in (heights, widths):
        assert (sides.min().item(), sides.max().item()) == pytest.approx((shortest, longest), abs=1)


def test_augmentations_run_in_the_listed_order():
    images = torch.ones(64, 3, 16, 16)
    assert (augment.Augmentation("color, Translation")(images) == 0).any()
    assert not (augment.Augmentation("translation,color")(images) == 0).any()


def test_augmentation_has_exact_first_and_second_derivatives():
    def repeatable(images):
        torch.manual_seed(1)
        return augment.Augmentation("translation,cutout,color,erase_ratio")(images).square()

    images = torch.rand(1, 3, 5, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(repeatable, images, fast_mode=True)
    assert torch.autograd.gradgradcheck(repeatable, images, fast_mode=True)


@pytest.mark.parametrize("policy", [None, "", "None"])
def test_no_policy_changes_nothing(policy):
    images = torch.rand(2, 3, 4, 4)
    assert augment.Augmentation(policy)(images) is images


def test_an_unknown_augmentation_is_refused_by_name():
    with pytest.raises(UserError, match=r"'colour'.*Did you mean color"):
        augment.Augmentation("translation,colour")


def test_mirror_flips_the_images_whose_coin_is_low():
    images = torch.tensor([1.0, 2.0]).expand(2, 1, 1, 2)
    assert augment.mirror(images, torch.tensor([True, False])).flatten().tolist() == [2, 1, 1, 2]


@pytest.mark.parametrize(("name", "tallest", "widest"), [("cutout", 10, 20), ("erase_ratio", 13, 27)])
def test_boxes_follow_both_sides_of_a_rectangle(name, tallest, widest):
    holes = torch.cat([augment.Augmentation(name)(torch.ones(40, 1, 20, 40)) == 0 for _ in range(40)])[:, 0]
    assert (holes.any(2).sum(1).max(), holes.any(1).sum(1).max()) == (tallest, widest)
    assert holes.any(0).all(), "any pixel may be erased"


def test_color_changes_opaque_pixels_alone():
    images = torch.rand(9, 4, 2, 2)
    images[:, :3, 0], images[:, 3, 0], images[:, 3, 1] = 0, -1, 1
    changed = augment.color(images) != images
    assert changed[:, :3, 1].all() and not changed[:, :, 0].any() and not changed[:, 3].any()
