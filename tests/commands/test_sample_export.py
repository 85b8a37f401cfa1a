import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from tests.commands.test_local_paths import assert_names_no_folder
from tests.support import TINY, UPSTREAM_CHECKPOINTS


@pytest.fixture
def run(cli, tiny_images):
    flags = ["--data_path", tiny_images, "--max_iter", 2, "--g_spectral_norm", "true", "--json"]
    return json.loads(cli("train", *TINY, *flags).out)["run_dir"]


def upstream(shared, name):
    """The flags that open an upstream checkpoint, with its latents saved as z.npy, and its stored images."""
    stored = np.load(shared / f"upstream/checkpoints/{name}.npz")
    np.save("z.npy", stored["z"])
    flags = " ".join(np.atleast_1d(stored["flags"])).split()
    return ["--load_path", shared / f"upstream/checkpoints/{name}.pth", *flags], stored["avg_gen_images"]


@pytest.mark.parametrize("name", UPSTREAM_CHECKPOINTS)
def test_upstream_checkpoints_sample_their_stored_images(cli, shared, name):
    flags, expected = upstream(shared, name)
    cli("sample", *flags, "--latents", "z.npy", "--out", "x.npy", "--eval_batch_size", 3)
    np.testing.assert_allclose(np.load("x.npy"), expected, atol=1e-4)


def test_the_three_outputs_hold_the_same_images(cli, run):
    for out in ("x.npy", "x.png", "folder"):
        cli("sample", "--load_path", run, "--num_images", 4, "--out", out)
    expected = np.rint((np.load("x.npy") + 1) * 127.5).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(
        [np.array(Image.open(p)) for p in sorted(Path("folder").iterdir())], expected, atol=1
    )
    np.testing.assert_allclose(np.array(Image.open("x.png"))[20:36, 20:36], expected[3], atol=1)


def test_mistakes_are_named_and_write_nothing(cli, run):
    np.save("z.npy", np.zeros((2, 5)))
    for flags, message in [
        (["--latents", "z.npy", "--out", "x.npy"], "takes N×8"),
        (["--out", "x.jpg"], "must be a .png"),
        (["--out", "x.png", "--num_images", 10**6], "at most 4,096"),
        (["--out", "x.png", "--gf_dim", 16], "--gf_dim"),
    ]:
        assert message in cli("sample", "--load_path", run, *flags, status=2).err
    assert not list(Path().glob("x.*"))


def run_export(path, z):
    if path.endswith(".onnx"):
        return onnxruntime.InferenceSession(path).run(["images"], {"z": z})[0]
    return torch.export.load(path).module()(torch.from_numpy(z)).numpy()


@pytest.mark.parametrize(
    ("name", "out", "precision"),
    [("shared_gan_bilinear_skips", "G.onnx", "fp16"), ("transgan_pn", "G.pt2", "fp32")],
)
def test_an_export_gives_upstreams_images_at_any_batch_size(cli, shared, name, out, precision):
    flags, expected = upstream(shared, name)
    facts = json.loads(cli("export", *flags, "--out", out, "--precision", precision, "--json").out)
    assert_names_no_folder(Path(out), shared)
    for count in (1, len(expected)):
        images = run_export(out, np.load("z.npy")[:count])
        assert images.dtype == np.float32
        np.testing.assert_allclose(images, expected[:count], atol=0.02 if precision == "fp16" else 1e-4)
    assert (facts["precision"], facts["bytes"]) == (precision, Path(out).stat().st_size)
    assert facts["latency_ms"] > 0
    if out.endswith(".onnx"):
        session, weights = onnxruntime.InferenceSession(out), onnx.load(out).graph.initializer
        assert [each.shape[0] for each in (*session.get_inputs(), *session.get_outputs())] == ["batch"] * 2
        assert {each.data_type for each in weights if len(each.dims) == 4} == {onnx.TensorProto.FLOAT16}


def test_fp16_is_refused_where_it_would_change_the_images(cli, run):
    stored = torch.load(f"{run}/Model/checkpoint.pth")
    stored["avg_gen_state_dict"]["l1.bias"] += 1e5  # This is past the largest fp16 number.
    torch.save(stored, "large.pth")
    for flags, message in [
        (["--load_path", "large.pth", "--out", "G.onnx"], "In fp16 this generator's images change by"),
        (["--load_path", run, "--out", "G", "--format", "hub"], "takes no --precision fp16"),
    ]:
        assert message in cli("export", *flags, "--precision", "fp16", status=2).err
    assert not list(Path().glob("G*"))


def test_an_export_has_spectral_norm_folded_away(cli, run):
    said = cli("export", "--load_path", run, "--out", "G.pt2", "--precision", "fp16").out
    assert f"In fp16 the generator takes {Path('G.pt2').stat().st_size / 1e3:.0f} kB" in said
    names = torch.export.load("G.pt2").state_dict
    assert names["network.l1.weight"].dtype == torch.float16
    assert not [name for name in names if name.endswith(("_orig", "_u", "_v"))]
