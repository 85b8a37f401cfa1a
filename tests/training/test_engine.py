"""Precision, and what a CPU can show about the CUDA path."""

import dataclasses

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ganforge.errors import Diverged
from ganforge.tasks.registry import build_task
from ganforge.tasks.unconditional import task as unconditional
from ganforge.training import devices
from ganforge.training.engine import Engine
from ganforge.training.phase import Context
from ganforge.world import World
from tests.training.helpers import (
    MLP,
    TRANSFORMER,
    assert_identical,
    engine_for,
    settings_for,
    trained,
    weights,
)

RECIPES = [
    "--d_spectral_norm --n_critic 2 --flip --clip_grad 1 --accumulated_times 2 --loss r3gan",
    f"{TRANSFORMER} --loss wgangp-mode --diff_aug translation,cutout,color,erase_ratio --ema_warmup 0.1",
]


class Recorder(TorchDispatchMode):
    """Notes each operator, and the shapes of the CPU tensors that it makes."""

    def __init__(self):
        super().__init__()
        self.operators, self.on_cpu = set(), set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.operators.add(operator.overloadpacket.__name__)
        self.on_cpu |= {tuple(t.shape) for t in tree_leaves(result) if torch.is_tensor(t) and t.is_cpu}
        return result


@pytest.mark.parametrize("flags", RECIPES)
def test_a_step_makes_no_tensor_off_its_device(tiny_images, flags, monkeypatch):
    # The meta device has no values to read, and no fused Adam, whose stand-in counts steps on the CPU.
    settings = settings_for(tiny_images, f"{flags} --optimizer sgd")
    monkeypatch.setattr(unconditional, "check_shapes", lambda *_: None)
    engine = Engine(build_task(settings, World(torch.device("meta"))))
    with Recorder() as seen:
        engine.advance()
    assert "convolution_backward" in seen.operators
    assert seen.on_cpu <= {(8, 3, 16, 16)}, "only the batch that is being sent"


def test_nothing_reads_a_value_between_logs(tiny_images):
    engine = engine_for(tiny_images, f"{MLP} --loss r3gan --accumulated_times 2 --max_iter 4 --print_freq 3")
    event = engine.run()
    with Recorder() as between_logs:
        next(event), next(event)
    with Recorder() as at_a_log:
        next(event)
    waiting = {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "masked_select", "equal"}
    assert not between_logs.operators & waiting
    assert at_a_log.operators & waiting


def changes(images, flags):
    start, engine = weights(engine_for(images, flags)), trained(images, flags)
    found = weights(engine)
    return engine, {n: torch.cat([(found[n][k] - start[n][k]).flatten() for k in start[n]]) for n in start}


@pytest.mark.parametrize("loss", ["wgangp", "r3gan"])
@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_half_precision_takes_the_steps_of_fp32(tiny_images, loss, precision, dtype):
    flags = f"{MLP} --optimizer sgd --g_lr 0.01 --d_lr 0.01 --n_critic 2 --accumulated_times 2 --loss {loss}"
    _, expected = changes(tiny_images, flags)
    engine, found = changes(tiny_images, f"{flags} --precision {precision}")
    for name in expected:
        assert (found[name] - expected[name]).norm() < 0.05 * expected[name].norm()
    types = set()
    engine.task.networks["dis"].register_forward_hook(lambda _, __, scores: types.add(scores.dtype))
    engine.advance()
    assert types == {dtype}


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("flags", RECIPES)
def test_built_in_networks_keep_their_losses_in_half_precision(tiny_images, flags, precision):
    flags += " -gen_bs 2 -dis_bs 2"
    expected = trained(tiny_images, flags, steps=1).collect_stats()
    found = trained(tiny_images, f"{flags} --precision {precision}", steps=1).collect_stats()
    assert found["loss/dis"] == pytest.approx(expected["loss/dis"], rel=0.05)


@pytest.mark.parametrize(("has_it", "expected"), [(True, "bf16"), (False, "fp32")])
def test_native_precision_is_named_as_what_the_cpu_gives(tiny_images, monkeypatch, has_it, expected):
    monkeypatch.setattr(devices, "_cpu_has_bf16", lambda: has_it)
    native, named, auto = (
        engine_for(tiny_images, f"{MLP} --precision {each}").task for each in ("native", expected, "auto")
    )
    assert native.identity() == named.identity() and auto.precision == "fp32"


def test_an_fp16_overflow_skips_a_step_and_lowers_only_that_phases_scale(tiny_images):
    engine = trained(tiny_images, f"{MLP} --precision fp16 --n_critic 2", steps=1)
    scalers = {name: stepper.scaler for name, stepper in engine.steppers.items()}
    scalers["dis"].update(2.0**40)
    before, generator_scale = weights(engine), scalers["gen"].get_scale()
    engine.advance()
    assert_identical(weights(engine)["dis"], before["dis"])
    assert not torch.equal(weights(engine)["gen"]["l1.weight"], before["gen"]["l1.weight"])
    assert (scalers["dis"].get_scale(), scalers["gen"].get_scale()) == (2.0**38, generator_scale)
    assert engine.collect_stats()["grad_norm/dis"] > 0


def test_fp16_does_not_skip_steps_for_ever(tiny_images, monkeypatch):
    monkeypatch.setenv("MLP_FAULT", "nan@1")
    with pytest.raises(Diverged):
        list(engine_for(tiny_images, f"{MLP} --precision fp16 --max_iter 20").run())


def test_a_penalty_keeps_gradients_too_small_for_fp16():
    images = torch.ones(2, 1, requires_grad=True)
    context = Context(World(), torch.Generator(), scaler=torch.amp.GradScaler("cpu", 2.0**12))
    assert context.gradient(images.half() * 1e-4 * 1e-4, images)[0].item() == pytest.approx(1e-8, rel=0.01)
    assert dataclasses.replace(context, scaler=None).gradient(images.half() * 1e-4 * 1e-4, images)[0] == 0


def test_scoring_and_saving_do_not_disturb_training(tiny_images):
    flags = "--d_spectral_norm --g_spectral_norm --diff_aug color --max_iter 3"
    plain, watched = engine_for(tiny_images, flags), engine_for(tiny_images, flags)
    list(plain.run())
    assert [event.step for event in watched.run(score_at=[1, 2]) if event.scores is not None] == [1, 2, 3]
    assert_identical(watched.task.averaged["gen"].state_dict(), plain.task.averaged["gen"].state_dict())


def losses_of(images, flags):
    engine = engine_for(images, f"{flags} --max_iter 4 --print_freq 1")
    return [event.stats[key] for event in engine.run() if event.stats for key in ("loss/dis", "loss/gen")]


@pytest.fixture
def _fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


@pytest.mark.usefixtures("_fresh_compiler")
def test_compiled_networks_give_the_same_losses(tiny_images):
    flags = f"{MLP} --loss wgangp --g_lr 0.01 --d_lr 0.01"
    # Both passes are traced as for Inductor, whose slow building of kernels is left to the GPU tests.
    counter = CompileCounterWithBackend("aot_eager")
    with torch.compiler.set_stance(force_backend=counter):
        found = losses_of(tiny_images, f"{flags} --compile")
    assert counter.frame_count
    assert found == pytest.approx(losses_of(tiny_images, flags), rel=1e-4)


@pytest.mark.usefixtures("_fresh_compiler")
def test_built_in_networks_compile_in_the_first_step_and_never_again(tiny_images):
    flags, counter = "--d_spectral_norm --share_fakes", CompileCounterWithBackend("eager")
    with torch.compiler.set_stance(force_backend=counter):
        engine = trained(tiny_images, f"{flags} --compile", steps=1)
        graphs = counter.frame_count
        engine.advance(), engine.advance()
    assert counter.frame_count == graphs > 0
    expected = trained(tiny_images, flags).collect_stats()["loss/dis"]
    assert engine.collect_stats()["loss/dis"] == pytest.approx(expected, rel=1e-4)
