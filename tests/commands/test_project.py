import json
import shlex
from pathlib import Path

import numpy as np
from PIL import Image


def pictures(folder):
    return np.array([Image.open(path) for path in sorted(Path(folder).glob("0*.png"))], dtype=float)


def test_a_generators_own_images_are_found_again_with_their_classes(cli, conditional_run):
    run = ["--load_path", conditional_run]
    cli("sample", *run, "--seed", 99, "--num_images", 3, "--classes", "truck,a, [b],ship", "--out", "photos")
    errors = []
    for steps in (1, 60):
        said = cli("project", *run, "--input", "photos", "--out", "found", "--steps", steps).out
        errors.append(np.sqrt(np.square(pictures("found") - pictures("photos")).mean((1, 2, 3))))
    assert (errors[1] < errors[0] / 4).all()
    index = json.loads(Path("found/projections.json").read_text())
    assert [(row["photo"], row["class"]) for row in index] == [
        ("000000_2_truck.png", "truck"),
        ("000001_0_a-b.png", "a, [b]"),
        ("000002_1_ship.png", "ship"),
    ]
    np.testing.assert_allclose([row["error"] for row in index], errors[1], atol=0.01)
    cli(*shlex.split(said.partition("again: ganforge ")[2]), "--out", "again")
    np.testing.assert_allclose(pictures("again"), pictures("found"), atol=1)


def test_one_photo_of_any_size_projects_and_its_latent_draws_the_same_picture(cli, styled_run):
    Image.new("RGB", (50, 30), "teal").save("photo.jpg")
    cli("project", "--load_path", styled_run, "--input", "photo.jpg", "--out", "found", "--steps", 2)
    cli("sample", "--load_path", styled_run, "--latents", "found/latents.npy", "--out", "again")
    assert pictures("found").shape == (1, 16, 16, 3)
    np.testing.assert_allclose(pictures("again"), pictures("found"), atol=1)


def test_neither_the_photos_nor_a_users_latents_are_replaced(cli, styled_run):
    for folder in ("photos", "mine"):
        Path(folder).mkdir()
    Image.new("RGB", (16, 16), "teal").save("photos/000000.png")
    np.save("mine/latents.npy", np.arange(3))
    project = ["project", "--load_path", styled_run, "--input", "photos", "--out"]
    assert "among the images" in cli(*project, "photos", "--overwrite", status=2).err
    assert "latents.npy" in cli(*project, "mine", status=2).err
    assert np.load("mine/latents.npy").tolist() == [0, 1, 2]
