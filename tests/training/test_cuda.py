import pytest
import torch

from ganforge.world import World
from tests.support import CHEAP_SCORES
from tests.training.helpers import MLP, TRANSFORMER, latest, records, trained

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("model", ["--d_spectral_norm --flip", f"{TRANSFORMER} --diff_aug cutout,color"])
def test_a_step_never_waits_for_the_gpu(tiny_images, model, precision):
    flags = f"{model} --loss wgangp --clip_grad 1 --precision {precision}"
    engine = trained(tiny_images, flags, World(torch.device("cuda", 0)))
    torch.cuda.set_sync_debug_mode("error")
    try:
        engine.advance()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert engine.collect_stats()["penalty"] > 0


def test_a_gpu_run_is_scored_and_resumes_on_a_cpu(train, resume):
    run = train(f"--device cuda --max_iter 2 {' '.join(CHEAP_SCORES)}")
    assert records(run)[-1]["fid"] > 0
    assert latest(resume(run, "--max_iter 3"))["step"] == 3


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_take_the_steps_of_one(train):
    flags = f"{MLP} --device cuda --precision fp32 --optimizer sgd --g_lr 0.1 --d_lr 0.1 --max_iter 3"
    one, two = (latest(train(f"{flags} --nproc {count}"))["gen_state_dict"] for count in (1, 2))
    torch.testing.assert_close(two, one, atol=1e-4, rtol=1e-3, check_device=False)
