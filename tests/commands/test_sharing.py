"""`export --format hub`, and loading what it writes from a folder or from a server."""

import hashlib
import http.server
import json
import re
import shlex
import shutil
import threading
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file

import ganforge
from ganforge.cli.main import main
from ganforge.protocol import Protocol
from ganforge.tasks.training_spec import training_spec
from tests.support import TINY

_MARKER = "from pathlib import Path\nPath({!r}).touch()\n"


@pytest.fixture(scope="module")
def _exported(conditional_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    assert main(["export", "--load_path", conditional_run, "--format", "hub", "--out", str(folder)]) == 0
    return folder


@pytest.fixture
def model(_exported):
    return Path(shutil.copytree(_exported, "model"))


def sampled(cli, source):
    cli("sample", "--load_path", source, "--num_images", 4, "--out", "x.npy")
    return np.load("x.npy")


def weights_of(run):
    return torch.load(Path(run, "Model/checkpoint.pth"), weights_only=True)


def edit_settings(folder, **settings):
    config = json.loads((folder / "config.json").read_text())
    config["settings"] |= settings
    (folder / "config.json").write_text(json.dumps(config))


def test_a_shared_folder_holds_the_averaged_weights_and_draws_the_runs_images(cli, conditional_run, model):
    expected = weights_of(conditional_run)["avg_gen_state_dict"]
    torch.testing.assert_close(load_file(model / "model.safetensors"), dict(expected), rtol=0, atol=0)
    for source in (model, model / "model.safetensors"):
        np.testing.assert_array_equal(sampled(cli, source), sampled(cli, conditional_run))
    assert ganforge.load_generator(model).class_names == ["a, [b]", "ship", "truck"]


def test_the_card_gives_the_runs_score_and_the_check_and_no_file_names_a_path(cli, conditional_run, model):
    card = huggingface_hub.ModelCard.load(model / "README.md")
    assert card.data.library_name == "ganforge"
    result = json.loads(Path(conditional_run, "result.json").read_text())
    assert f"| {result['scores']['fid']:.4g} | {Protocol(**result['protocol']).describe()} |" in card.text
    assert "| FD-pixels (n=32, 30 real), lower is better |" in card.text
    found = ganforge.evaluate(load_path=conditional_run, memorization=True, metrics="none")["memorization"]
    assert f"**Not flagged.**\n{found['copy_rate']:.1%} of 32 generated images" in card.text
    assert r"a, \[b\]; ship; truck" in card.text
    for path in model.iterdir():
        assert not re.search(rb"private_|pytest-", path.read_bytes()), path


def test_the_cards_commands_and_code_work(cli, conditional_run, labelled_photos, model):
    card = (model / "README.md").read_text(encoding="utf-8").replace("hf://OWNER/NAME", "model")
    sample, _, train = (shlex.split(line)[1:] for line in card.splitlines() if line.startswith("ganforge "))
    cli(*sample)
    exec(re.search(r"```python\n(.*?)```", card, re.S)[1], found := {})
    assert found["images"].shape == (4, 3, 16, 16)
    again = cli(*(labelled_photos if word == "IMAGES" else word for word in train), "--json")
    first, second = (
        weights_of(run)["gen_state_dict"] for run in (conditional_run, json.loads(again.out)["run_dir"])
    )
    torch.testing.assert_close(first, second)


def test_a_checkpoint_without_a_recorded_score_is_scored_and_one_without_its_data_says_so(
    cli, conditional_run
):
    shutil.copy(Path(conditional_run, "Model/checkpoint.pth"), "copy.pth")
    export = ["export", "--load_path", "copy.pth", "--format", "hub", "--out", "model"]
    cli(*export)
    assert f"| {ganforge.evaluate(load_path='copy.pth')['fid']:.4g} |" in Path("model/README.md").read_text(
        "utf-8"
    )
    assert "have moved or changed" in cli(*export, "--data_path", "nowhere").err
    card = Path("model/README.md").read_text("utf-8")
    assert "were not scored" in card and "Not run" in card


def test_the_check_for_copies_finds_images_that_moved_without_their_table_of_labels(cli, tiny_images):
    Path("labels.json").write_text(json.dumps([0, 1] * 50))
    cli("train", *TINY, "--data_path", tiny_images, "--labels", "labels.json", "--max_iter", 1)
    Path("labels.json").unlink()
    export = ["--format", "hub", "--out", "model", "--num_eval_imgs", 8, "--data_path"]
    cli("export", "--load_path", *Path("logs").iterdir(), *export, shutil.copy(tiny_images, "moved.npy"))
    assert "**Not flagged" in Path("model/README.md").read_text("utf-8")


def test_fine_tuning_a_shared_folder_keeps_the_method_that_trained_it(cli, tiny_images):
    method = "--loss wgangp --n_critic 2 --optimizer rmsprop --g_lr 0.0007 --max_iter 1"
    cli("train", *TINY, "--data_path", tiny_images, *method.split())
    (run,) = Path("logs").iterdir()
    cli("export", "--load_path", run, "--format", "hub", "--out", "model", "--num_eval_imgs", 8)
    shared, own = (
        training_spec({"config": "auto", "data_path": str(tiny_images), "init_from": str(source)})
        for source in ("model", run)
    )
    assert (shared.objective.loss, shared.steps.n_critic, shared.optimizer.g_lr) == ("wgangp", 2, 0.0007)
    assert (shared.objective, shared.optimizer) == (own.objective, own.optimizer)


def test_an_address_as_the_output_is_not_taken_for_a_folder(cli, conditional_run):
    refusal = cli("export", "--load_path", conditional_run, "--format", "hub", "--out", "hf://me/x", status=2)
    assert "hf upload" in refusal.err and not list(Path().iterdir())


def test_a_loaded_generator_with_classes_asks_for_its_label(model):
    generator, z, label = ganforge.load_generator(model), torch.ones(2, 8), torch.tensor([0, 2])
    with pytest.raises(ganforge.UserError, match=r"3 classes.*label="):
        generator(z)
    assert torch.equal(generator(z, label), generator(z, label=label))


def test_a_generator_whose_images_are_the_training_set_is_flagged_on_its_card(cli, styled_run, tiny_images):
    cli("sample", "--load_path", styled_run, "--num_images", 32, "--out", "own.npy")
    own = ((np.load("own.npy") + 1) * 127.5).round().clip(0, 255).astype(np.uint8)
    np.save("own.npy", own)
    still = {"g_lr": 1e-12, "max_iter": 1, "gen_bs": 4, "dis_bs": 4, "metrics": "none", "num_eval_imgs": 32}
    run = ganforge.train(init_from=styled_run, data_path="own.npy", **still)["run_dir"]
    said = cli("export", "--load_path", run, "--format", "hub", "--out", "model", "--held_out", tiny_images)
    assert "copies training images" in said.err
    card = Path("model/README.md").read_text("utf-8")
    assert "**Flagged" in card and "held-out real images" in card and "--init_from PARENT" in card
    assert "**This generator copies training images" in card
    scored = ["--load_path", run, "--metrics", "fid", "--feature_extractor", "pixels"]
    said = cli("eval", *scored, "--out", "scored").out
    assert "(n=32)" in said and "Disqualified: it copies training images" in said
    assert json.loads(Path("scored/result.json").read_text())["memorized"]


def test_a_model_that_went_on_under_another_recipe_has_no_parent(cli, styled_run):
    """This is how a search continues its pick."""
    run = shutil.copytree(styled_run, "first")
    on = ganforge.train(load_path=f"{run}/Model/checkpoint.pth", g_lr=0.001, max_iter=5)["run_dir"]
    assert weights_of(on)["origin"]
    cli("export", "--load_path", f"{on}/Model/checkpoint.pth", "--format", "hub", "--out", "model")
    card = Path("model/README.md").read_text("utf-8")
    assert "PARENT" not in card and "from scratch, in stages" in card


def test_a_generator_that_is_still_growing_is_shared_at_its_size(cli, tiny_images):
    growing = {"arch": "1 0 1 1 1 0 0 1 1 1 0 1 0 3", "grow_steps": (5, 9), "gf_dim": 4, "df_dim": 4}
    run = ganforge.train(data_path=tiny_images, max_iter=1, gen_bs=4, dis_bs=4, metrics="none", **growing)
    cli("export", "--load_path", run["run_dir"], "--format", "hub", "--out", "model", "--num_eval_imgs", 8)
    np.testing.assert_array_equal(images := sampled(cli, "model"), sampled(cli, run["run_dir"]))
    assert images.shape[-1] == 8


def test_an_edited_card_is_replaced_only_when_asked(cli, conditional_run, model):
    export = ["export", "--load_path", conditional_run, "--format", "hub", "--out"]
    (model / "README.md").write_text("My own words.")
    assert "README.md" in cli(*export, model, status=2).err
    assert (model / "README.md").read_text() == "My own words."
    assert "holds a run" in cli(*export, conditional_run, "--overwrite", status=2).err
    cli(*export, model, "--overwrite")
    assert "## Scores" in (model / "README.md").read_text("utf-8")


def test_a_users_own_networks_are_not_shared(cli, tiny_images):
    Path("secret.py").write_text("from models_search.dcgan import Discriminator, Generator\n")
    tiny = {
        "data_path": tiny_images,
        "img_size": 16,
        "gf_dim": 4,
        "df_dim": 4,
        "max_iter": 1,
        "metrics": "none",
    }
    run = ganforge.train(
        gen_model="dcgan", dis_model="secret.py", model_options={"notes": "/home/me"}, **tiny
    )
    export = ["export", "--load_path", run["run_dir"], "--format", "hub", "--out", "model"]
    assert "holds no code" in cli(*export, "--gen_model", "secret.py", status=2).err
    cli(*export)
    assert not Path("model/discriminator.safetensors").exists()
    assert not any(re.search(rb"secret|/home/me", path.read_bytes()) for path in Path("model").iterdir())
    np.testing.assert_array_equal(sampled(cli, "model"), sampled(cli, run["run_dir"]))


@pytest.mark.parametrize(
    "settings",
    [
        {"gen_model": "model/code.py"},
        {"dis_model": "model/code.py"},
        {"gen_model": "code"},
        {"arch": "model/genotype.json"},
        {"dis_arch": ["model/genotype.npy"]},
        {"backbone_weights": "weights.pth"},
        {"--data-path": "photos"},
        {"model_options": {"backbone_weights": "weights.pth"}},
    ],
    ids=str,
)
def test_a_config_that_names_a_file_is_refused(cli, model, labelled_photos, settings):
    (model / "code.py").write_text(_MARKER.format("ran"))
    edit_settings(model, **settings)
    for words in (
        ["sample", "--out", "x.png", "--load_path"],
        ["train", "--data_path", labelled_photos, "--init_from"],
    ):
        assert "may name no file" in cli(*words, model, status=2).err
    assert not Path("ran").exists()


def test_code_in_the_folder_does_not_stand_in_for_a_built_in_model(cli, model, monkeypatch):
    (model / "models_search").mkdir()
    (model / "models_search/conv_gen.py").write_text(_MARKER.format("ran"))
    monkeypatch.chdir(model)
    assert "another folder" in cli("sample", "--load_path", ".", "--out", "x.png", status=2).err
    assert not Path("ran").exists()


def test_damaged_weights_and_a_later_format_are_named(cli, model):
    sample, path = ["sample", "--load_path", model, "--out", "x.png"], model / "model.safetensors"
    path.write_bytes((whole := path.read_bytes())[:-1] + bytes([whole[-1] ^ 1]))
    assert "checksum" in cli(*sample, status=2).err
    torch.save({"weight": torch.zeros(1)}, path)
    assert "is not a safetensors file" in cli(*sample, status=2).err
    (model / "config.json").write_text('{"library": "ganforge", "format_version": 2}')
    assert "Upgrade ganforge" in cli(*sample, status=2).err


@pytest.fixture
def hub(model, monkeypatch):
    """Serves `model` on the loopback as hf://me/clothes. Yields the paths that were downloaded."""
    downloads, commit, folder = [], "c0ffee".ljust(40, "0"), model.resolve()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            named = re.fullmatch(rf"/me/clothes/resolve/(?:main|v1|{commit})/([\w.]+)", self.path)
            content = (folder / named[1]).read_bytes() if named else b""
            self.send_response(200 if named else 404)
            headers = {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": commit}
            for name, value in (headers if named else {"X-Error-Code": "RepoNotFound"}).items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            downloads.append(self.path.rpartition("/")[2])
            self.wfile.write(self.do_HEAD())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        # The client reads HF_ENDPOINT and its other variables once, when it is imported.
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(Path("hub_cache").resolve()),
            "HF_HUB_OFFLINE": False,
            **dict.fromkeys(("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_IMPLICIT_TOKEN"), True),
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        assert huggingface_hub.hf_hub_url("me/clothes", "config.json").startswith(endpoint)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield downloads
        server.shutdown()


def test_a_model_is_downloaded_once_and_then_sampled_loaded_and_trained_from(
    cli, hub, model, conditional_run, labelled_photos, monkeypatch
):
    np.testing.assert_array_equal(sampled(cli, "hf://me/clothes"), sampled(cli, conditional_run))
    assert ganforge.load_generator("hf://me/clothes@v1").class_names[2] == "truck"
    still = {"g_lr": 1e-12, "d_lr": 1e-12, "max_iter": 1, "gen_bs": 4, "dis_bs": 4, "metrics": "none"}
    run = ganforge.train(init_from="hf://me/clothes", data_path=labelled_photos, conditional=True, **still)
    for file, key in (("model", "gen_state_dict"), ("discriminator", "dis_state_dict")):
        shared, tuned = load_file(model / f"{file}.safetensors"), weights_of(run["run_dir"])[key]
        names = [name for name in shared if name.endswith(("weight", "weight_orig"))]
        assert names and all(torch.allclose(shared[name], tuned[name], atol=1e-6) for name in names)
    assert hub == ["config.json", "model.safetensors", "discriminator.safetensors"]
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    sampled(cli, "hf://me/clothes")


def test_a_wrong_address_or_a_config_that_names_code_downloads_no_weights(cli, hub, model):
    edit_settings(model, gen_model="code.py")
    for address, message in [
        ("hf://me", "Write hf://OWNER/NAME"),
        ("hf://me/missing", "Cannot download config.json of hf://me/missing"),
        ("hf://me/clothes", "may name no file"),
    ]:
        assert message in cli("sample", "--load_path", address, "--out", "x.png", status=2).err
    assert hub == ["config.json"]


@pytest.mark.parametrize("out", ["G.onnx", "G.pt2"])
def test_a_conditional_export_takes_labels_and_names_its_classes(cli, conditional_run, out):
    cli("export", "--load_path", conditional_run, "--out", out)
    z, label = torch.randn(3, 8, generator=torch.Generator().manual_seed(0)), torch.tensor([2, 0, 1])
    if out.endswith(".onnx"):
        session = onnxruntime.InferenceSession(out)
        images = session.run(["images"], {"z": z.numpy(), "label": label.numpy()})[0]
        names = session.get_modelmeta().custom_metadata_map["classes"]
    else:
        images = torch.export.load(out, extra_files=(files := {"classes.json": ""})).module()(z, label)
        names = files["classes.json"]
    generator = ganforge.load_generator(conditional_run)
    np.testing.assert_allclose(images, generator(z, label=label), atol=1e-4)
    assert json.loads(names) == generator.class_names
