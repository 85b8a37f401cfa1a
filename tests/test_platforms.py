"""Other machines, as far as Linux on a CPU can stand in for them."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import weakref
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from benchmarks.training import spec_of
from ganforge.config.groups.training import MachineSettings
from ganforge.errors import UserError
from ganforge.metrics.isolation import isolated
from ganforge.search.jobs.runner import Runner
from ganforge.tasks.registry import build_task
from ganforge.training.devices import free_memory, pick_device, prepare_for_training
from ganforge.world import World
from tests.support import CHEAP_SCORES, ROOT, TINY
from tests.training.helpers import settings_for

UNIX_ONLY = [
    *(f"signal.{name}" for name in "pthread_sigmask SIGPIPE SIG_BLOCK SIG_UNBLOCK SIG_SETMASK".split()),
    *"socket.if_nameindex os.killpg os.setsid os.sched_getaffinity".split(),
]
WITHOUT_UNIX = f"import os, signal, socket\ndel {', '.join(UNIX_ONLY)}\n"
SEARCH = (
    "search --img_size 8 --g_widths 4 --d_widths 4 -gen_bs 4 -dis_bs 4 --max_iter 1 --metrics fid --json "
    "--feature_extractor pixels --num_eval_imgs 8 --n_trials 1 --finalists 1 --final_seeds 1"
).split()


@pytest.fixture
def without_unix(monkeypatch, fresh_interpreters):
    """Removes the Unix-only calls from this process and from those that it starts."""
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(WITHOUT_UNIX)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()))
    monkeypatch.setattr("multiprocessing.resource_tracker._HAVE_SIGMASK", False)
    for name in UNIX_ONLY:
        monkeypatch.delattr(name)


def test_two_ranks_train_without_unix_calls_in_a_temporary_folder_with_a_space_and_an_accent(
    cli, tiny_images, without_unix, monkeypatch
):
    (scratch := Path("Jos\u00e9 M #1").resolve()).mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr("tempfile.tempdir", None)
    assert tempfile.gettempdir() == str(scratch)
    flags = [
        "--data_path",
        tiny_images,
        *"--max_iter 1 --nproc 2 --device cpu --dist_timeout 90 --json".split(),
    ]
    assert json.loads(cli("train", *TINY, *flags).out)["step"] == 1


def test_a_search_needs_no_unix_calls(cli, tiny_images, without_unix):
    assert json.loads(cli(*SEARCH, "--data_path", tiny_images).out)["trials"]["complete"] == 1


def test_a_closed_pipe_needs_no_sigpipe():
    code = WITHOUT_UNIX + "from ganforge.cli.main import main\nraise SystemExit(main(['--help']))"
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-u", "-c", code], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.fixture
def gpu(monkeypatch):
    """`gpu(capability, built_for)` makes PyTorch report such a GPU."""

    def pretend(capability, built_for):
        answers = {"is_available": True, "device_count": 1, "get_device_name": "card", "set_device": None}
        answers |= {"get_device_capability": capability, "get_arch_list": built_for.split()}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return pretend


@pytest.mark.parametrize(
    ("capability", "built_for", "advice"),
    [
        ((7, 0), "sm_75 sm_80 sm_90 sm_120 compute_120", "an older CUDA"),
        ((12, 0), "sm_50 sm_70 sm_90", "a newer CUDA"),
        ((8, 9), "sm_75 sm_86 sm_90", None),
        ((12, 0), "sm_75 sm_90a compute_90", None),
        ((9, 4), "gfx90a gfx942", None),
    ],
)
def test_a_gpu_without_kernels_gets_a_message(gpu, caplog, capability, built_for, advice):
    gpu(capability, built_for)
    assert pick_device(MachineSettings()).type == ("cpu" if advice else "cuda")
    if advice:
        assert advice in caplog.text
        with pytest.raises(UserError, match=f"no kernels for the card.*{advice}"):
            pick_device(MachineSettings(device="cuda"))


def test_mps_is_taken_when_asked_for_and_present(monkeypatch):
    settings = MachineSettings(device="mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(UserError, match="Apple silicon"):
        pick_device(settings)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert pick_device(settings) == torch.device("mps")
    with pytest.raises(UserError, match="--nproc"):
        pick_device(settings, slot=1)


@pytest.fixture
def cuda(gpu, monkeypatch):
    """A pretended GPU. PyTorch's switches are put back afterwards."""
    gpu((9, 0), "sm_90")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    precision = torch.get_float32_matmul_precision()
    yield torch.device("cuda", 0)
    torch.set_float32_matmul_precision(precision)


def test_the_getters_that_the_compiler_calls_say_that_training_uses_tf32_and_scoring_does_not(cuda):
    def switches():
        backends = torch.backends
        return (
            torch.get_float32_matmul_precision(),
            backends.cuda.matmul.allow_tf32,
            backends.cudnn.allow_tf32,
        )

    prepare_for_training(cuda)
    assert switches() == ("high", True, True)
    with isolated(torch.device("cpu")):
        assert switches() == ("highest", False, False)
    assert switches() == ("high", True, True)


def test_only_a_long_run_waits_for_cudnns_tuner(cuda):
    for steps, tuned in ((50_000, True), (450, False), (10**9, False)):
        prepare_for_training(cuda, steps)
        assert torch.backends.cudnn.benchmark == tuned
    prepare_for_training(cuda, build_task(spec_of("autogan", gf_dim=8, df_dim=8), World()).total_steps)
    assert not torch.backends.cudnn.benchmark, "gpu_check times a few steps"


@pytest.mark.parametrize(
    ("package", "broken"), [("sqlalchemy", "1.4.54"), ("deepspeed", "0.19.4"), ("onnxscript", "0.5.7")]
)
def test_no_version_that_is_known_to_break_can_be_installed(package, broken):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    declared = map(
        Requirement,
        [*(ROOT / "requirements.txt").read_text().splitlines(), *extras["deepspeed"], *extras["onnx"]],
    )
    assert [broken in each.specifier for each in declared if each.name == package] == [False]


def test_an_intel_mac_is_told_why_nothing_installs():
    shutil.copytree(ROOT / "scripts", "scripts")
    Path("requirements.txt").touch(), Path("pyproject.toml").touch()
    (python := Path(".venv/bin/python")).parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\necho Darwin x86_64\n[ "$2" != "import torch" ]\n')
    python.chmod(0o755)
    done = subprocess.run(["bash", "scripts/setup.sh"], capture_output=True, text=True)
    assert done.returncode == 2 and "no wheel past 2.2 for an Intel Mac" in done.stderr


def test_each_trial_is_compiled_however_many_came_before():
    graphs = []

    def count(graph, _inputs):
        graphs.append(graph)
        return graph

    with torch._dynamo.config.patch(recompile_limit=1):
        for width in (1, 2, 3):
            free_memory(torch.device("cpu"), compiled=True)
            torch.compile(lambda x: x + 1, backend=count, dynamic=False)(torch.ones(width))
    assert len(graphs) == 3


def test_a_compiled_search_resets_the_compiler_before_each_job(cli, tiny_images, monkeypatch):
    calls = []
    monkeypatch.setattr(torch.compiler, "reset", lambda: calls.append("reset"))
    monkeypatch.setattr(torch.nn.Module, "compile", lambda _: calls.append("compile"))
    cli(*SEARCH, "--data_path", tiny_images, "--compile")
    assert calls[-9:] == ["reset", "compile", "compile"] * 3, "a trial, its final, and the baseline's"


def test_a_search_that_only_watches_its_workers_lets_go_of_its_extractors(tiny_images):
    runner = Runner(MachineSettings(device="cpu"))
    inputs = runner.inputs(settings_for(tiny_images, " ".join(CHEAP_SCORES)))
    network = weakref.ref(inputs.scorer.extractor.network)
    del inputs
    runner.world = World(torch.device("cuda", 0))
    runner.stand_by()
    assert network() is None


def test_srun_is_told_the_jobs_cpus():
    Path("srun").write_text('#!/bin/sh\necho "$SRUN_CPUS_PER_TASK"\n')
    Path("srun").chmod(0o755)
    job = {"PATH": f"{Path.cwd()}:{os.environ['PATH']}", "GANFORGE_STORAGE": "x", "SLURM_CPUS_PER_TASK": "8"}
    assert subprocess.check_output(["bash", ROOT / "scripts/search.slurm"], env=job) == b"8\n"


def test_a_checkout_imports_without_an_editable_install():
    # -S leaves out the .pth file that such an install relies on.
    environment = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}
    command = [sys.executable, "-S", "-m", "ganforge", "search", "--help"]
    assert b"--n_trials" in subprocess.check_output(command, cwd=ROOT, env=environment)
