"""The parts of `benchmarks.gpu_check`. Each returns its figures, and fails by raising or by `failed`."""

import dataclasses
import functools
import os
import platform
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from filelock import FileLock
from torch import nn

import ganforge
from benchmarks import timing, training
from benchmarks.gpu_check import Setup
from ganforge.console import show_messages
from ganforge.data.sources import open_images
from ganforge.files import atomic_write
from ganforge.training.devices import free_memory, prepare_for_training

Figures = dict[str, Any]
_TESTS = Path(__file__).resolve().parents[1] / "tests"
_CUDA_TESTS = str(_TESTS / "training" / "test_cuda.py")
_CIFAR10_SECONDS = 480
_TINY = {"img_size": 16, "latent_dim": 8, "gen_batch_size": 4, "dis_batch_size": 4}


def _random_weights(setup: Setup, extractor: str) -> Path:
    """Write an extractor's weights file, scaled so that its features neither vanish nor overflow."""
    with FileLock(setup.scratch / f"{extractor}.lock"):
        if (path := setup.scratch / f"{extractor}.pth").is_file():
            return path
        torch.manual_seed(0)
        network = (
            torchvision.models.resnet18()
            if extractor == "resnet18"
            else torchvision.models.Inception3(num_classes=1008, aux_logits=False, init_weights=False)
        )
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        with atomic_write(path) as file:
            torch.save(network.state_dict(), file)
    return path


def machine(setup: Setup) -> Figures:
    device = torch.device(setup.device)
    found = {"machine": timing.machine(device), "python": platform.python_version()}
    found["summary"] = found["machine"]
    if setup.small:
        return found
    setup.wait_until_alone()
    peaks = {"conv_gflops": timing.conv_peak(device), "matmul_gflops": timing.matmul_peak(device)}
    return found | {"gpus": torch.cuda.device_count(), "cuda": torch.version.cuda} | peaks


class _Tally:
    """Counts a pytest run's outcomes, and keeps the end of each failure."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.failures: dict[str, str] = {}
        self.seconds: dict[str, float] = {}

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.counts[report.outcome] += 1
        if report.when == "call":
            self.seconds[report.nodeid.partition("::")[2]] = round(report.duration, 1)
            print(f" {report.duration:.1f} s", end="", flush=True)
        if report.failed:
            self.failures[report.nodeid] = report.longreprtext[-2500:]
            # A run that is cut off never prints its summary.
            print(self.failures[report.nodeid], flush=True)


def _pytest(setup: Setup, name: str, *words: str) -> Figures:
    import pytest

    os.environ["GANFORGE_TEST_RESNET18"] = str(_random_weights(setup, "resnet18"))
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    if setup.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    tally = _Tally()
    options = ["-v", "--tb=short", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    options += [f"--basetemp={setup.scratch / name}"]
    status = pytest.main([*options, *words], plugins=[tally])
    failed = status != 0 or (setup.device != "cpu" and not tally.counts["passed"])
    summary = ", ".join(f"{count} {outcome}" for outcome, count in tally.counts.items())
    return vars(tally) | {"summary": summary, "failed": failed}


def graph_tests(setup: Setup) -> Figures:
    return _pytest(setup, "graph_tests", _CUDA_TESTS, "-k", "graph")


def tests(setup: Setup) -> Figures:
    files = [_CUDA_TESTS, str(_TESTS / "data" / "test_batches.py")]
    return _pytest(setup, "tests", *files, "-k", "cuda and not (graph or built_in or compiled)")


def model_tests(setup: Setup) -> Figures:
    return _pytest(setup, "model_tests", _CUDA_TESTS, "-k", "built_in")


def compile_tests(setup: Setup) -> Figures:
    return _pytest(setup, "compile_tests", _CUDA_TESTS, "-k", "compiled and not transformer")


def compile_transformer(setup: Setup) -> Figures:
    return _pytest(setup, "compile_transformer", _CUDA_TESTS, "-k", "compiled_transformer")


def _run_settings(setup: Setup, name: str) -> dict[str, Any]:
    show_messages()
    folder = setup.scratch / name
    common = {"config": "demo", "device": setup.device, "log_dir": folder, "stats_dir": folder / "stats"}
    common["extractor_weights"] = _random_weights(setup, "resnet18")
    if not setup.small:
        return common
    folder.mkdir()
    np.save(few := folder / "few.npy", open_images("demo").pixels[:32])
    return common | _TINY | {"dataset": "folder", "data_path": few, "extractor_size": 16, "num_eval_imgs": 16}


def search(setup: Setup) -> Figures:
    size: dict[str, Any] = {"n_trials": 6, "max_iter": 90, "final_iter": 150, "workers": 2}
    if setup.small:
        size = {"n_trials": 2, "max_iter": 2, "final_iter": 2, "rungs": 1}
        size |= {"final_extractor_size": 16, "final_eval_imgs": 16}
    size |= {"finalists": 1, "final_seeds": 1, "backbone_weights": _random_weights(setup, "resnet18")}
    summary = ganforge.run_search(**_run_settings(setup, "search"), **size)
    trials = summary["trials"]
    return {"trials": trials, "failed": trials["complete"] + trials["pruned"] != size["n_trials"]}


def resume(setup: Setup) -> Figures:
    """Train in one go and in two. A GPU's kernels are not deterministic, so only a CPU must agree exactly."""
    steps = 2 if setup.small else 100
    settings: dict[str, Any] = _run_settings(setup, "resume") | {"lr_decay": False}
    settings |= {"gf_dim": 4, "df_dim": 4} if setup.small else {}
    whole = ganforge.train(**settings, exp_name="whole", max_iter=steps)
    half = ganforge.train(**settings, exp_name="halves", max_iter=steps // 2)
    resumed = ganforge.train(**settings, load_path=half["run_dir"], max_iter=steps)
    one, two = (
        torch.load(Path(run["run_dir"], "Model", "checkpoint.pth"), weights_only=True)["gen_state_dict"]
        for run in (whole, resumed)
    )
    difference = max((one[key] - two[key]).abs().max().item() for key in one)
    continued = (resumed["run_dir"], resumed["step"]) == (half["run_dir"], steps)
    failed = not continued or (setup.device == "cpu" and difference > 0)
    return {"step": resumed["step"], "largest_weight_difference": difference, "failed": failed}


def _warmed_up(side: timing.Side, calls: int, device: torch.device) -> tuple[timing.Work, float | None]:
    """Set a side up and call it. Return its work, and the most MiB of a GPU that it has added so far."""
    if device.type != "cuda":
        return side(), None
    free_memory(device)
    torch.cuda.reset_peak_memory_stats()
    before, work = torch.cuda.memory_reserved(), side()
    for _ in range(calls):
        work()
    # A graph's memory counts as reserved, but no longer as allocated.
    peak = (torch.cuda.max_memory_reserved() - before) / 2**20
    free_memory(device)
    return work, peak


def _compare(sides: list[timing.Side], images: int, setup: Setup) -> tuple[Figures, list[Any]]:
    """Time ours and the peer in this process, so under the same TF32 and cuDNN switches. Return both too."""
    device, calls = torch.device(setup.device), 1 if setup.small else training.WARM_UP_STEPS
    # The peer goes first. Ours records on a stream of its own, so it pays for its own cuBLAS workspace too.
    (peer, peer_mib), (ours, mib) = (_warmed_up(side, calls, device) for side in reversed(sides))
    setup.wait_until_alone()
    found = timing.compare(
        lambda: [ours() for _ in range(calls)],
        lambda: [peer() for _ in range(calls)],
        device,
        rounds=1 if setup.small else 5,
    )
    rate, peer_rate = images * calls / found.ours, images * calls / found.peer
    memory = f", in {mib:,.0f} MiB against {peer_mib:,.0f}" if mib and peer_mib else ""
    return {
        **{"images_per_second": rate, "peer_images_per_second": peer_rate},
        **{"peak_mib": mib, "peer_peak_mib": peer_mib, "timings": dataclasses.asdict(found)},
        "summary": f"{rate:,.0f} images/s against {peer_rate:,.0f}: {found}{memory}.",
    }, [ours, peer]


def _train(setup: Setup, work: str) -> Figures:
    changes: Figures = {"backbone_weights": str(_random_weights(setup, "resnet18"))} if work == "auto" else {}
    if setup.small:
        changes |= {"gen_batch_size": 2, "dis_batch_size": 2, "n_critic": 1, "df_dim": 16, "gf_dim": 8}
        changes |= {"gf_dim": 64, "g_depth": "1,1,1", "img_size": 16} if work == "transgan" else {}
        changes |= {"img_size": 32} if work == "auto" else {}
    spec, device = training.spec_of(work, **changes), torch.device(setup.device)
    prepare_for_training(device)
    sides: list[timing.Side] = [
        functools.partial(side, spec, device) for side in (training.ours, training.peer)
    ]
    figures, (advance, _) = _compare(sides, spec.steps.n_critic * spec.steps.dis_batch_size, setup)
    if not (replayer := advance.__self__.replayer):
        return figures
    figures["summary"] += f" No CUDA graph: {replayer.failure}" if replayer.failure else ""
    return figures | {"replayed_steps": replayer.replayed, "failed": not replayer.replayed}


train_auto, train_autogan, train_transgan = (
    functools.partial(_train, work=work) for work in ("auto", "autogan", "transgan")
)


def inception(setup: Setup) -> Figures:
    from benchmarks import inception

    count, weights = 1 if setup.small else 64, _random_weights(setup, "inception")
    sides: list[timing.Side] = [
        functools.partial(side, weights, count, torch.device(setup.device))
        for side in (inception.ours, inception.peer)
    ]
    figures, works = _compare(sides, count, setup)
    mine, theirs = (work() for work in works)
    error = ((mine - theirs).norm() / theirs.norm()).item()
    return figures | {"relative_error": error, "failed": not error < 1e-3}


def _cifar10(setup: Setup, config: str) -> Figures:
    """Train without scoring, so that all of the time is training's, and score afterwards."""
    show_messages()
    folder, data = setup.scratch / config, {"dataset": "cifar10", "data_path": setup.cifar10}
    recipe: Figures = {"time_budget": _CIFAR10_SECONDS, "img_size": 32}
    scoring: Figures = {"feature_extractor": "inception", "extractor_size": 299, "num_eval_imgs": 50_000}
    if setup.small:  # The folder then holds any images.
        data["dataset"], recipe = "folder", _TINY | {"max_iter": 1, "gf_dim": 8, "df_dim": 8}
        scoring = {"feature_extractor": "pixels", "num_eval_imgs": 16}
    recipe |= data | {"metrics": "none", "device": setup.device, "log_dir": folder}
    ganforge.train(config, dry_run=True, **recipe)  # Any download comes before the clock starts.
    run = ganforge.train(config, **recipe)
    found = ganforge.evaluate(
        load_path=run["run_dir"],
        **scoring,
        metrics="fid",
        device=setup.device,
        stats_dir=setup.scratch / "stats",
    )
    return found | {"step": run["step"], "summary": f"FID {found['fid']:.2f} after {run['step']:,} steps."}


cifar10_auto = functools.partial(_cifar10, config="auto")
cifar10_stylegan2_ada = functools.partial(_cifar10, config="stylegan2-ada-cifar10")
