from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from ganforge.commands import translate
from ganforge.commands.translate import output_names


class Block(nn.Module):
    def __init__(self, width, norm, dropout):
        super().__init__()
        first, second = ([nn.ReflectionPad2d(1), nn.Conv2d(width, width, 3), norm(width)] for _ in range(2))
        self.conv_block = nn.Sequential(*first, nn.ReLU(), *[nn.Dropout()] * dropout, *second)

    def forward(self, x):
        return x + self.conv_block(x)


def foreign(path, inputs=3, outputs=3, blocks=2, dropout=False, norm=nn.InstanceNorm2d):
    """A generator in the common layout, from stock layers, saved at `path`."""
    torch.manual_seed(sum(path.encode()))
    layers = [nn.ReflectionPad2d(3), nn.Conv2d(inputs, 2, 7), norm(2), nn.ReLU()]
    for width in (2, 4):
        layers += [nn.Conv2d(width, 2 * width, 3, 2, 1), norm(2 * width), nn.ReLU()]
    layers += [Block(8, norm, dropout) for _ in range(blocks)]
    for width in (4, 2):
        layers += [nn.ConvTranspose2d(2 * width, width, 3, 2, 1, 1), norm(width), nn.ReLU()]
    network = nn.Sequential(*layers, nn.ReflectionPad2d(3), nn.Conv2d(2, outputs, 7), nn.Tanh())
    torch.save(network.state_dict(prefix="model."), path)
    return network.eval()


def picture(path, size=(24, 16), mode="RGB"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(list(path.encode())).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    Image.fromarray(noise).convert(mode).save(path)


def pixels(path):
    return torch.from_numpy(np.atleast_3d(np.array(Image.open(path)))).permute(2, 0, 1)[None] / 127.5 - 1


def assert_translates(network, source, output):
    torch.testing.assert_close(pixels(output), network(pixels(source)), rtol=0, atol=1.1 / 255)


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def run(cli):
    def command(load_path, *more, source="in", out="out", status=0):
        return cli(
            "translate", "--load_path", load_path, "--input", source, "--out", out, *more, status=status
        )

    picture("in/a.png")
    return command


@pytest.mark.parametrize("shape", [{"blocks": 9}, {"blocks": 6, "dropout": True}, {"outputs": 1}])
def test_a_lone_generators_shape_follows_from_its_keys(run, shape):
    network = foreign("latest_net_G.pth", **shape)
    run(".")
    assert_translates(network, "in/a.png", "out/a.png")


def test_an_old_files_running_statistics_and_prefixes_are_dropped(run):
    network = foreign("zebra.pth")
    old = torch.load("zebra.pth") | {
        "model.2.running_mean": torch.ones(2),
        "model.2.running_var": torch.ones(2),
    }
    torch.save({f"module.{key}": tensor for key, tensor in old.items()}, "zebra.pth")
    run("zebra.pth")
    assert_translates(network, "in/a.png", "out/a.png")


@pytest.mark.parametrize(
    ("words", "first"),
    [
        (["."], "A"),
        ([".", "--direction", "BtoA"], "B"),
        (["latest_net_G_B.pth"], "B"),
        (["latest_net_G_B.pth", "--direction", "AtoB"], "A"),
    ],
)
def test_either_direction_works_without_renaming_files(run, words, first):
    networks = {letter: foreign(f"latest_net_G_{letter}.pth") for letter in "AB"}
    run(*words, "--reconstruct")
    assert_translates(networks.pop(first), "in/a.png", "out/a.png")
    assert_translates(*networks.values(), "out/a.png", "out/a_reconstructed.png")


def test_our_checkpoint_takes_one_channel_to_three_at_any_size(cli, run):
    picture("pair/trainA/0.png", mode="L")
    picture("pair/trainB/0.png")
    shape = "--channels 1 --channels_b 3 --gf_dim 2 --df_dim 2 --res_blocks 1 --g_spectral_norm true"
    cli(*f"train --task cyclegan --data_path pair --img_size 24 --max_iter 1 --metrics none {shape}".split())
    picture("in/deep/large.jpg", (894, 1300))
    Image.new("RGB", (5, 3), "teal").save("in/flat.png")
    (trained,) = Path("logs").iterdir()
    assert "3 images" in run(trained, "--reconstruct").out
    for name, size in (("deep/large", (894, 1300)), ("flat", (5, 3))):
        there, back = Image.open(f"out/{name}.png"), Image.open(f"out/{name}_reconstructed.png")
        assert (there.size, there.mode, back.size, back.mode) == (size, "RGB", size, "L")


def test_files_that_differ_only_in_their_extension_each_get_a_translation(run):
    network = foreign("G.pth")
    picture("in/a.jpg")
    picture("in/sub/a.bmp")
    run("G.pth")
    assert files_in("out") == {"a.jpg.png", "a.png.png", "sub/a.png"}
    assert_translates(network, "in/a.jpg", "out/a.jpg.png")


_PART = st.lists(st.sampled_from(["a", "A", ".png", ".jpg", "_2", "_back"]), min_size=1, max_size=3).map(
    "".join
)


@given(st.lists(st.lists(_PART, min_size=1, max_size=2).map(lambda parts: Path(*parts)), unique=True))
def test_output_names_never_collide_with_each_other_or_with_folders(names):
    found = output_names(names, ["", "_back"])
    folded = [str(path).lower() for pair in found for path in pair]
    assert len(set(folded)) == 2 * len(names)
    assert not set(folded) & {str(name.parent).lower() for name in names}
    assert [pair[0].parent for pair in found] == [name.parent for name in names]
    assert [pair[:1] for pair in found] == output_names(names, [""])


@pytest.mark.parametrize(
    ("source", "out"), [("in", "in"), ("in", "in/new"), ("in", "link"), ("in/a.png", "in"), ("linked", "in")]
)
def test_inputs_are_never_overwritten(run, source, out):
    foreign("G.pth")
    Path("link").symlink_to("in")
    Path("linked").mkdir()
    Path("linked/a.png").symlink_to("../in/a.png")
    before = Path("in/a.png").read_bytes()
    assert "--out" in run("G.pth", source=source, out=out, status=2).err
    assert (files_in("in"), Path("in/a.png").read_bytes()) == ({"a.png"}, before)


def test_a_bad_or_huge_image_stops_the_work_before_it_starts_or_is_skipped(run, monkeypatch):
    foreign("G.pth")
    monkeypatch.setattr(translate, "_MAX_FEATURES", 2000)
    picture("in/huge.png", (40, 40))
    assert "limit of 1,000 pixels" in run("G.pth", status=2).err
    Path("in/cut.png").write_bytes(Path("in/a.png").read_bytes()[:200])
    assert "cut.png" in run("G.pth", status=2).err
    assert not Path("out").exists()
    run("G.pth", "--skip_bad_images")
    assert files_in("out") == {"a.png"}


def test_generators_that_cannot_do_what_is_asked_are_refused(run):
    foreign("batch.pth", norm=nn.BatchNorm2d)
    assert "batch norm" in run("batch.pth", status=2).err
    torch.save(nn.Linear(2, 2).state_dict(), "other.pth")
    assert "not a CycleGAN generator" in run("other.pth", status=2).err
    foreign("latest_net_G.pth")
    assert "one way only" in run(".", "--reconstruct", status=2).err
    foreign("latest_net_G_A.pth")
    assert "latest_net_G_B.pth" in run(".", "--direction", "BtoA", status=2).err
    assert not Path("out").exists()


def test_a_users_image_in_the_output_folder_is_replaced_only_when_asked(run):
    network = foreign("G.pth")
    Path("out").mkdir()
    Image.new("RGB", (4, 4)).save("out/a.png")
    assert "--overwrite" in run("G.pth", status=2).err
    assert Image.open("out/a.png").size == (4, 4)
    run("G.pth", "--overwrite")
    run("G.pth")
    assert_translates(network, "in/a.png", "out/a.png")
    assert "must be a folder" in run("G.pth", out="x.mp4", status=2).err


def test_two_generators_translations_are_never_mixed(run):
    foreign("G.pth")
    picture("more/z.png")
    run("G.pth"), run("G.pth", source="more")
    assert {"a.png", "z.png"} <= files_in("out")
    torch.save({key: 0.5 * each for key, each in torch.load("G.pth", weights_only=True).items()}, "G.pth")
    assert "another model" in run("G.pth", source="more", status=2).err
    run("G.pth", "--overwrite", source="more")
    assert files_in("out") == {"z.png"}


def test_a_pattern_chooses_the_images(run):
    foreign("G.pth")
    picture("in/deep/1_real_A.png"), picture("in/deep/1_fake_B.png")
    run("G.pth", source="in/**/*_real_A.png")
    assert files_in("out") == {"deep/1_real_A.png"}


@pytest.mark.parametrize(
    ("flags", "stored", "shown"),
    [
        ("--background red", np.zeros((8, 8, 4), "u1"), "red"),
        ("--value_range 0 4095", np.full((8, 8), 4095, "u2"), "white"),
        ("--value_range 0 1", np.ones((8, 8), "u1"), "white"),
    ],
)
def test_images_are_read_as_training_read_them(cli, run, flags, stored, shown):
    picture("pair/trainA/0.png"), picture("pair/trainB/0.png")
    tiny = "--img_size 8 --gf_dim 2 --df_dim 2 --res_blocks 1 --patch_layers 1 --input_skip --metrics none"
    cli(*f"train --task cyclegan --data_path pair --max_iter 1 {tiny} {flags}".split())
    Image.fromarray(stored).save("stored.png")
    Image.new("RGB", (8, 8), shown).save("shown.png")
    for name in ("stored.png", "shown.png"):
        run(next(Path("logs").iterdir()), source=name)
    assert torch.equal(pixels("out/stored.png"), pixels("out/shown.png"))
