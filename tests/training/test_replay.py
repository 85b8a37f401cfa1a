"""Replaying steps, with a stand-in for CUDA that, like it, runs no Python and keeps every address."""

import contextlib

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ganforge.training import costs, replay
from ganforge.training.checkpoint import capture
from ganforge.training.tracing import Trace
from tests.training.helpers import MLP, TRANSFORMER, assert_identical, engine_for, latest, learned


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if not (operator.is_view or torch.Tag.inplace_view in operator.tags or operator.namespace != "aten"):
            self.calls.append((operator, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs, result))))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, old in self.calls:
            new = operator(*args, **(kwargs or {}))
            for place, value in zip(tree_leaves(old), tree_leaves(new), strict=True):
                if torch.is_tensor(place) and place.data_ptr() != value.data_ptr():
                    place.copy_(value)


class Tapes:
    large = False

    def __init__(self, device):
        self.aside = contextlib.nullcontext

    def record(self, work):
        with Tape() as tape:
            work()
        return tape.replay

    def are_large(self):
        return self.large


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    monkeypatch.setitem(replay.RECORDERS, "cpu", Tapes)


def after(engine, steps, replaying=True):
    """Return all that the steps learned and reported."""
    if not replaying:
        engine.replayer.failure = "turned off"
    for _ in range(steps):
        engine.advance()
    stats = engine.collect_stats() | {"images_per_second": 0}
    moments = {name: state["state"] for name, state in capture(engine).optimizers.items()}
    modules = [*engine.task.networks.values(), *engine.task.averaged.values(), *engine.task.stateful.values()]
    return stats, moments, [module.state_dict() for module in modules]


MOVING = "--max_iter 9 --lr_policy linear --lr_decay_start 0.1 --ema_warmup 0.1 -gen_bs 2 -dis_bs 2"


@pytest.mark.parametrize(
    "flags",
    [
        "--config auto --gen_model conv_gen --dis_model projected --feature_memory 0 --optimizer muon --flip",
        "--dis_model autogan_cifar10_a --d_spectral_norm --n_critic 2 --clip_grad 1",
        f"{TRANSFORMER} --loss wgangp-eps --diff_aug translation,color,cutout",
    ],
    ids=["auto", "autogan", "transgan"],
)
def test_steps_have_the_same_operators_shapes_numbers_and_addresses(tiny_images, flags):
    ours, ordinary = (engine_for(tiny_images, f"{flags} {MOVING}") for _ in range(2))
    assert_identical(after(ours, 3), after(ordinary, 3, replaying=False))
    assert (ours.replayer.failure, ours.replayer.replayed) == (None, 1)


def test_labels_lazy_penalties_and_schedules_reach_a_replay(tiny_images, tmp_path):
    np.save(labels := tmp_path / "labels.npy", np.arange(100) % 3)
    flags = (
        f"--gen_model dcgan --dis_model dcgan --labels {labels} --loss r3gan --d_reg_interval 2 --n_critic 2 "
        f'--augment ada --augment_ops color --schedule {{"g_lr":{{"to":0.01}}}} {MOVING} -gen_bs 4'
    )
    ours, ordinary = (engine_for(tiny_images, flags) for _ in range(2))
    assert_identical(after(ours, 9), after(ordinary, 9, replaying=False))
    assert ours.replayer.replayed == 5, "all but the first, and one of each of three kinds"


def test_numbers_in_tensors_give_the_steps_of_plain_numbers(tiny_images, declared):
    ours, plain = (engine_for(tiny_images, f"{declared} {MOVING} --cuda_graph {on}") for on in (True, False))
    torch.testing.assert_close(after(ours, 6), after(plain, 6))
    assert ours.replayer.replayed == 4 and plain.replayer is None


def test_a_replayed_run_resumes_exactly_and_frees_large_graphs_to_score(train, resume, declared, monkeypatch):
    monkeypatch.setattr(Tapes, "large", True)
    whole = latest(train(f"{declared} --flip --ema_warmup 0.1 --max_iter 8"))
    halves = resume(train(f"{declared} --flip --ema_warmup 0.1 --max_iter 4 --val_iter 2"), "--max_iter 8")
    assert_identical(learned(latest(halves)), learned(whole))
    assert whole["gen_optimizer"]["param_groups"][0]["lr"] == whole["settings"]["g_lr"]


def test_a_steps_estimated_time_leaves_out_recording(tiny_images, declared, monkeypatch):
    engine = engine_for(tiny_images, f"{declared} --regularizers r1 --d_reg_interval 4")
    # A step takes a second, and a hundred more unless it is replayed.
    monkeypatch.setattr("ganforge.clock.now", lambda: 101 * engine.step - 100 * engine.replayer.replayed)
    assert costs.step_seconds(engine) == 1


def refusing(self, work):
    work()
    raise RuntimeError("operation not permitted when stream is capturing")


def forgetful(self, work):
    with Tape() as tape:
        work()
    del tape.calls[-1 - len(tape.calls) // 2 :]
    return tape.replay


@pytest.mark.parametrize(
    ("record", "factor", "reason"),
    [
        (refusing, lambda x, now: 1, "not permitted"),
        (forgetful, lambda x, now: 1, "differ in the weights of gen"),
        (Tapes.record, lambda x, now: 1 if now.step < 5 else 0.5, "differ, first in aten.mul"),
        (Tapes.record, lambda x, now: 1 + 0 * x.sum().item(), "reads a tensor's values"),
        (Tapes.record, lambda x, now: torch.tensor(1.0), "from Python's numbers"),
    ],
)
def test_a_failed_check_is_told_and_changes_nothing(
    tiny_images, declared, monkeypatch, caplog, record, factor, reason
):
    monkeypatch.setattr(Tapes, "record", record)
    ours, ordinary = engines = [engine_for(tiny_images, f"{declared} {MOVING}") for _ in range(2)]
    for each in engines:
        each.task.networks["gen"].register_forward_hook(
            lambda _, __, x, now=each._context: x * factor(x, now)
        )
    assert_identical(after(ours, 4), after(ordinary, 4, replaying=False))
    assert not ours.replayer.replayed
    assert caplog.text.count("without a CUDA graph") == 1 and reason in caplog.text


def test_a_trace_tells_apart_tensors_that_differ_only_in_their_address():
    first, second = torch.ones(2), torch.ones(2)
    traces = [Trace(first.device) for _ in range(3)]
    for trace, tensor in zip(traces, (first, first, second), strict=True):
        with trace:
            (tensor + 1).sin()
    assert traces[0].difference(traces[1]) is None
    assert "aten.add" in traces[0].difference(traces[2])


@pytest.mark.parametrize(
    "flags", [MLP, "--precision fp16", "--optimizer sgd", '--schedule {"beta2":{"to":0.5}}', "--profile"]
)
def test_runs_that_a_replay_would_change_take_ordinary_steps(tiny_images, flags):
    assert engine_for(tiny_images, flags).replayer is None
