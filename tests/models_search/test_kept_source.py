"""A run keeps the source of a user's model, and runs a stranger's only when asked."""

import hashlib
import json
import multiprocessing
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from ganforge.config.genotype import Genotype, read_genotype
from ganforge.config.model_files import holding_sources, source_digests, with_sources
from ganforge.config.resolve import resolve
from ganforge.config.spec import Spec
from ganforge.storage.checkpoint import Checkpoint
from ganforge.tasks import training_spec
from models_search.registry import build_generator
from tests.forks import Fork
from tests.models_search.test_users_models import write
from tests.training.helpers import assert_identical, latest, learned

MODEL = """
import os
from torch import nn
from parts.scale import GAIN

class Generator(nn.Module):
    def __init__(self, args):
        super().__init__()
        os.makedirs("ran", exist_ok=True)
        self.layer = nn.Linear(args.latent_dim, 64)

    def forward(self, z):
        import late
        return (GAIN * self.layer(z) + late.SHIFT).tanh().view(-1, 1, 8, 8)

def Discriminator(args):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 1))
"""
PROJECT = {"mine.py": MODEL, "parts/scale.py": "GAIN = 2", "late.py": "SHIFT = 0.1"}
EDITS = {"mine.py": MODEL.replace("GAIN *", "-"), "parts/scale.py": "GAIN = 5", "late.py": "SHIFT = -1"}
FLAGS = "--img_size 8 --channels 1 --latent_dim 4 --metrics none --ema 0 -gen_bs 4 -dis_bs 4 --json"
Z = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)


@pytest.fixture(autouse=True)
def _project(_scratch_cwd, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("GANFORGE_CACHE", str(tmp_path / "cache"))
    Path("project").mkdir()
    monkeypatch.chdir("project")
    write(PROJECT)


@pytest.fixture
def train(cli, tiny_images):
    def run(flags="--gen_model mine.py --max_iter 1"):
        summary = json.loads(cli("train", "--data_path", tiny_images, *f"{FLAGS} {flags}".split()).out)
        return Path(summary["run_dir"]).resolve()

    return run


@pytest.fixture
def sample(cli, tmp_path_factory):
    def run(path, *flags, status=0):
        folder = tmp_path_factory.mktemp("sampled")
        np.save(folder / "z.npy", Z)
        files = ["--load_path", path, "--latents", folder / "z.npy", "--out", folder / "x.npy"]
        said = cli("sample", *files, *flags, status=status).err
        return said if status else np.load(folder / "x.npy").reshape(2, 64)

    return run


@pytest.fixture
def become_a_stranger(tmp_path):
    def forget():
        shutil.rmtree(tmp_path / "cache")
        Path("ran").rmdir()

    return forget


def expected(run, gain=2):
    weights = latest(run)["avg_gen_state_dict"]
    return pytest.approx(
        np.tanh(gain * (Z @ weights["layer.weight"].numpy().T + weights["layer.bias"].numpy()) + 0.1),
        abs=1e-5,
    )


def edit_checkpoint(run, **entries):
    content = latest(run)
    for path in run.glob("Model/*.pth"):
        torch.save(content | entries | {"settings": content["settings"] | entries.get("settings", {})}, path)


def test_a_run_samples_the_same_after_its_files_are_edited_deleted_and_left_behind(
    train, sample, monkeypatch
):
    run = train()
    write(EDITS)
    assert sample(run) == expected(run)
    assert sample(run, "--gen_model", "./mine.py") == expected(run)
    monkeypatch.chdir("..")
    run = run.rename("renamed")
    shutil.rmtree("project")
    assert sample(run) == expected(run)


def test_the_same_command_resumes_with_the_kept_source(train):
    whole = train("--gen_model mine.py --max_iter 3 --exp_name whole")
    flags = "--gen_model mine.py --resume auto --exp_name parts --max_iter"
    run = train(f"{flags} 1")
    write(EDITS)
    assert train(f"{flags} 3") == run
    assert_identical(learned(latest(run)), learned(latest(whole)))
    assert latest(run)["design"] == latest(whole)["design"]


def test_designs_differ_by_any_of_their_files_and_not_by_seed(train):
    designs = [latest(train(f"--gen_model mine.py --max_iter 1 --seed {seed}"))["design"] for seed in (1, 2)]
    for name, text in EDITS.items():
        write({name: text})
        designs.append(latest(train())["design"])
    assert designs[0] == designs[1] and len(set(designs)) == 4


def test_fine_tuning_takes_the_kept_source_unless_the_file_is_named(train, sample):
    parent = train()
    write({"parts/scale.py": "GAIN = 5"})
    kept, edited = (
        train(f"--init_from {parent} --max_iter 1 {more}") for more in ("", "--gen_model mine.py")
    )
    assert sample(kept) == expected(kept) and sample(edited) == expected(edited, gain=5)


def test_a_strangers_source_runs_only_when_asked(train, sample, cli, become_a_stranger):
    run = train()
    become_a_stranger()
    edit_checkpoint(run, settings={"trust_source": True})
    assert "--trust_source" in sample(run, status=2)
    data = ["--data_path", latest(run)["settings"]["data_path"], "--metrics", "none"]
    for words in (
        ["train", *data, "--max_iter", 2, "--load_path"],
        ["train", *data, "--dry_run", "--init_from"],
        ["export", "--out", "g.pt2", "--load_path"],
    ):
        assert "--trust_source" in cli(*words, run, status=2).err
    assert not Path("ran").exists()
    assert sample(run, "--trust_source") == expected(run)


def test_naming_a_file_runs_that_file_and_not_the_strangers(train, sample, become_a_stranger):
    run = train()
    become_a_stranger()
    write({"parts/scale.py": "GAIN = 5"})
    assert sample(run, "--gen_model", "mine.py") == expected(run, gain=5)
    assert "--trust_source" in sample(run, status=2)


def test_a_checkpoint_without_source_runs_only_a_file_of_the_users_project(train, sample, become_a_stranger):
    run = train()
    become_a_stranger()
    edit_checkpoint(run, sources=None)
    assert "--trust_source" in sample(run, status=2)
    edit_checkpoint(run, named_by_source=False)
    assert "--trust_source" in sample(shutil.copy(run / "Model/checkpoint.pth", "parts"), status=2)
    shutil.copytree(".", "../copy")
    theirs = Path(shutil.move("../copy", "download"), "logs", run.name)
    for name in ("download/mine.py", str(Path("download/mine.py").resolve()), "../download/mine"):
        Path("models_search").mkdir(exist_ok=True)
        edit_checkpoint(theirs, sources=None, settings={"gen_model": name})
        assert "--trust_source" in sample(theirs, status=2)
    torch.save({"gen_state_dict": latest(run)["gen_state_dict"], "gen_model": "mine.py"}, "upstream.pth")
    assert "--trust_source" in sample("upstream.pth", status=2)
    Path("chore.py").write_text("import os\nos.mkdir('ran')")
    for sources, name in ((None, "chore.py"), ({}, "mine.py")):
        edit_checkpoint(run, sources=sources, settings={"gen_model": name})
        assert "--trust_source" in sample(run, status=2)
    assert not Path("ran").exists()
    edit_checkpoint(run, sources=None)
    assert sample(run) == expected(run)


def test_a_run_that_began_without_its_source_keeps_its_design_name(train):
    run = train()
    edit_checkpoint(run, sources=None, named_by_source=False)
    names = []
    for text in ("GAIN = 2", "GAIN = 5"):
        write({"parts/scale.py": text})
        copy = shutil.copytree(run, f"logs/{len(names)}")
        names.append(latest(train(f"--load_path {copy} --max_iter 2"))["design"])
    assert names[0] == names[1] and latest(copy)["sources"]


def test_a_later_file_does_not_stand_in_for_a_runs_built_in_model(train, sample):
    run = train("--gen_model dcgan --gf_dim 2 --df_dim 2 --max_iter 1")
    before = sample(run)
    write({"models_search/dcgan.py": MODEL})
    assert (sample(run) == before).all() and not Path("ran").exists()


def test_a_genotype_carries_its_source_and_no_absolute_path(cli, monkeypatch, tmp_path, become_a_stranger):
    values = with_sources({"gen_model": str(Path("mine.py").resolve()), "latent_dim": 4})
    build_generator(Spec(**values))
    Genotype.from_settings(values, "a search").write(path := tmp_path / "sent" / "design.json")
    assert str(tmp_path) not in path.read_text()
    monkeypatch.chdir("..")
    shutil.rmtree("project")
    assert build_generator(resolve({"arch": str(path)}))(torch.tensor(Z)).shape == (2, 1, 8, 8)
    become_a_stranger()
    train = ["train", "--arch", path, "--dataset", "demo", "--metrics", "none", "--dry_run"]
    assert "--trust_source" in cli(*train, status=2).err
    assert not Path("ran").exists()


def test_a_genotype_names_no_folder_yet_finds_its_files_where_it_was_made(monkeypatch, tmp_path):
    options = {"tables": [str(tmp_path / "a/t.npy"), "~/b/t.npy"], "mode": "up/down", "depth": 3}
    write({"r18.pth": ""})
    for weights in (str(tmp_path / "r18.pth"), "r18.pth"):
        values = {"backbone_weights": weights, "model_options": options}
        Genotype.from_settings(values, "a search").write(path := tmp_path / "made" / "best_arch.json")
        assert str(tmp_path) not in path.read_text() and read_genotype(path).values == values
    sent = Path(shutil.copy(path, tmp_path))
    assert read_genotype(sent).values["model_options"] == options | {"tables": ["t.npy", "t.npy"]}
    monkeypatch.chdir("..")
    assert read_genotype(path).values["backbone_weights"] == str(tmp_path / "project/r18.pth")
    path.write_text(path.read_text().replace("r18.pth", "other.pth"))
    assert read_genotype(path).values["backbone_weights"] == "other.pth"


def send_digests(pipe):
    pipe.send(source_digests(Spec(gen_model="mine.py")))


def test_an_edit_does_not_reach_a_command_under_way_or_its_workers():
    spec, (here, there) = Spec(gen_model="mine.py"), multiprocessing.Pipe()
    with holding_sources():
        before = source_digests(spec)
        write(EDITS)
        (worker := Fork(target=send_digests, args=[there])).start()
        assert source_digests(spec) == here.recv() == before
        worker.join()
    assert source_digests(spec) != before


def test_a_lone_files_digest_is_its_sha256():
    Path("alone.py").write_bytes(code := b"# coding: latin-1\r\nimport torch  # caf\xe9\r\n")
    assert source_digests(Spec(gen_model="alone.py")) == [hashlib.sha256(code).hexdigest()]


@pytest.mark.parametrize(
    ("file", "imports"),
    [
        ("nets/sizes.py", "from .sizes import N"),
        ("nets/sizes.py", "import importlib\nN = importlib.import_module('sizes').N"),
        ("common/sizes.py", "import common.sizes\nN = common.sizes.N"),
        ("nets/deep/sizes.py", "from deep import N"),
        ("lib/sizes.py", "import sys\nsys.path.append('lib')\nfrom sizes import N"),
        ("models_search/sizes.py", "from models_search import growth, sizes\nN = sizes.N"),
    ],
)
def test_a_neighbour_is_kept_however_it_is_imported(file, imports):
    model = f"{imports}\nfrom torch import nn\ndef Generator(args): return nn.Linear(args.latent_dim, N)"
    write({"nets/net.py": model, "nets/deep/__init__.py": "from .sizes import N", file: "N = 3"})
    kept = Spec(**with_sources({"gen_model": "nets/net.py"}))
    write({file: "N = 7"})
    assert [build_generator(spec).out_features for spec in (Spec(gen_model="nets/net.py"), kept)] == [7, 3]


def test_a_model_still_finds_the_data_beside_its_file():
    model = "from pathlib import Path\nN = int(Path(__file__).with_name('n.txt').read_text())\n"
    write({"a/n.txt": "6", "a/net.py": f"{model}from torch import nn\nGenerator = lambda: nn.Linear(128, N)"})
    assert build_generator(Spec(gen_model="a/net.py")).out_features == 6


def test_a_model_from_the_hub_is_pinned_to_the_commit_that_was_read(monkeypatch):
    commit = "0123456789" * 4
    read = Checkpoint(Path("snapshots", commit, "model.safetensors"), format_version=2, sources={})
    monkeypatch.setattr(training_spec, "read_checkpoint", lambda address: read)
    for address in ("hf://me/clothes", "hf://me/clothes@main"):
        assert (
            training_spec.training_spec({"init_from": address}).run.init_from == f"hf://me/clothes@{commit}"
        )


def test_a_search_holds_its_source_and_hands_it_on(cli, sample, tiny_images, monkeypatch):
    # The model edits its own neighbour as soon as it is built, so the search is under way by then.
    edit = "os.path.isdir('parts') and Path('parts/scale.py').write_text('GAIN = 5')"
    write({"mine.py": "from pathlib import Path" + MODEL.replace('os.makedirs("ran", exist_ok=True)', edit)})
    scored = FLAGS.replace("--metrics none", "--feature_extractor pixels --num_eval_imgs 16 --max_iter 1")
    common = ["--data_path", tiny_images, *scored.split()]
    counts = "--n_trials 1 --finalists 1 --final_seeds 1 --workers 1 --space autogan --d_widths 2"
    search = ["search", *common, "--gen_model", "mine.py", *counts.split()]
    summary = json.loads(cli(*search).out)
    assert Path("parts/scale.py").read_text() == "GAIN = 5"
    (run,) = Path(summary["run_dir"]).glob("finals/trial-0*/trial-0*")
    assert sample(run) == expected(run)
    assert "source" in cli(*search, status=2).err

    genotype = Path(summary["best_arch"]).resolve()
    monkeypatch.chdir("..")
    cli("compare", genotype, *common, "--seeds", 1)
    (checkpoint,) = Path("logs").rglob("checkpoint.pth")
    assert sample(checkpoint) == expected(checkpoint.parents[1])
