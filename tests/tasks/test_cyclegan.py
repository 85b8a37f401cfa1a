import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from ganforge.config.resolve import resolve
from ganforge.data.batches import Batches
from ganforge.metrics.generated import quantize
from ganforge.tasks.cyclegan.phases import Pool
from ganforge.tasks.registry import build_task
from ganforge.training.engine import Engine
from ganforge.world import World

SMALL = {"task": "cyclegan", "data_path": "pair", "img_size": 16, "gf_dim": 4, "df_dim": 4, "res_blocks": 1}
SMALL |= {"patch_layers": 2, "metrics": "none", "max_iter": 2}
# Adam would magnify rounding errors in the biases that a norm cancels, so comparisons use plain steps.
PLAIN = {"optimizer": "sgd", "beta1": 0.0, "g_lr": 0.001, "d_lr": 0.002, "lr_policy": "constant"}
SCORED = {"metrics": "fid,kid", "feature_extractor": "resnet18", "extractor_size": 32}


def write_domains(root="pair", side=16, **counts):
    for part, count in (counts or {"trainA": 8, "trainB": 8}).items():
        Path(root, part).mkdir(parents=True, exist_ok=True)
        images = np.random.default_rng(list(part.encode())).integers(256, size=(count, side, side, 3))
        for number, image in enumerate(images.astype(np.uint8)):
            Image.fromarray(image).save(Path(root, part, f"{number}.png"))


def engine_for(**values):
    return Engine(build_task(resolve(SMALL | values), World()))


def flags(values):
    return [word for name, value in values.items() for word in (f"--{name}", value)]


def train(cli, **values):
    return Path(json.loads(cli("train", "--json", *flags(values)).out)["run_dir"])


def checkpoint_of(run):
    return torch.load(run / "Model" / "checkpoint.pth")


def weights(checkpoint):
    return {key: value for key, value in checkpoint.items() if key.endswith("_state_dict")}


@pytest.mark.parametrize(("cycle_loss", "power"), [("l1", 1), ("mse", 2)])
def test_steps_and_averages_are_those_of_the_papers_objective(cycle_loss, power):
    write_domains(trainA=1, trainB=1)
    engine = engine_for(**PLAIN, cycle_loss=cycle_loss, flip=False, ema=0.75, ema_warmup=0.0)
    task, networks = engine.task, copy.deepcopy(engine.task.networks)
    g, f, d_a, d_b = (networks[name] for name in ("gen_AtoB", "gen_BtoA", "dis_A", "dis_B"))
    inputs = task.load_inputs(task.spec, World())
    a, b = (Batches(inputs.domains[letter].train, 1, seed=0)[0].images for letter in "AB")
    average = copy.deepcopy(g.state_dict())

    def descend(loss, parameters, rate):
        for parameter, slope in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
            parameter.data -= rate * slope

    def gap(x, y, power=2):
        return (x - y).abs().pow(power).mean()

    for _ in range(2):
        fake_b, fake_a = g(a), f(b)
        loss = gap(d_b(fake_b), 1) + gap(d_a(fake_a), 1)
        loss += 10 * (gap(f(fake_b), a, power) + gap(g(fake_a), b, power))
        loss += 5 * (gap(g(b), b, power) + gap(f(a), a, power))
        descend(loss, [*g.parameters(), *f.parameters()], 0.001)
        for judge, real, fake in ((d_a, a, fake_a), (d_b, b, fake_b)):
            descend((gap(judge(real), 1) + gap(judge(fake.detach()), 0)) / 2, [*judge.parameters()], 0.002)
        average = {key: 0.75 * average[key] + 0.25 * value for key, value in g.state_dict().items()}
        engine.advance()

    for name, network in networks.items():
        torch.testing.assert_close(task.networks[name].state_dict(), network.state_dict())
    torch.testing.assert_close(task.averaged["gen_AtoB"].state_dict(), average)


def test_accumulating_two_batches_equals_one_of_twice_the_size():
    write_domains()
    whole = engine_for(**PLAIN, flip=False, gen_batch_size=2, dis_batch_size=2)
    halves = engine_for(**PLAIN, flip=False, accumulated_times=2, g_accumulated_times=2)
    for engine in (whole, halves):
        list(engine.run())
    for name, network in whole.task.networks.items():
        torch.testing.assert_close(halves.task.networks[name].state_dict(), network.state_dict())
    torch.testing.assert_close(halves.task.rank_state(), whole.task.rank_state())


def test_every_discriminator_pass_gets_new_fakes():
    write_domains()
    engine = engine_for(n_critic=2, accumulated_times=2, gen_batch_size=3)
    engine.advance()
    pool = torch.stack(engine.task.rank_state()["pool_A"])
    assert len(pool.unique(dim=0)) == len(pool) == 3 + 1 + 1 + 1
    assert not pool.requires_grad


def test_a_full_pool_shows_old_fakes_half_the_time_and_loses_none():
    torch.manual_seed(0)
    pool, fakes = Pool(5), torch.arange(2000.0).view(-1, 1, 1, 1)
    shown = torch.cat([pool.exchange(batch) for batch in fakes.split(4)])
    assert torch.equal(shown[:5], fakes[:5])
    assert (shown <= fakes).all()
    assert (shown < fakes).float().mean() == pytest.approx(0.5, abs=0.04)
    assert set(torch.cat([shown, torch.stack(pool.images)]).flatten().tolist()) == set(range(2000))


def test_resuming_during_the_decay_is_exact(cli):
    write_domains(trainA=5, trainB=3)
    recipe = SMALL | {"max_iter": 8, "pool_size": 2, "dropout": 0.5, "d_spectral_norm": True}
    whole = train(cli, **recipe, save_iter=5, keep_checkpoints=2)
    midway = next(path for path in (whole / "Model").glob("*5.pth"))
    resumed, expected = checkpoint_of(train(cli, load_path=midway, log_dir="again")), checkpoint_of(whole)
    assert len(weights(expected)) == 6
    torch.testing.assert_close(weights(resumed), weights(expected), rtol=0, atol=0)
    torch.testing.assert_close(resumed["rank_states"], expected["rank_states"], rtol=0, atol=0)


def test_init_from_takes_the_networks_and_nothing_else(cli):
    write_domains()
    first = train(cli, **SMALL, upsampling="nearest")
    still = {"g_lr": 0, "d_lr": 0, "max_iter": 1, "metrics": "none", "log_dir": "again"}
    second = checkpoint_of(train(cli, init_from=first, data_path="pair", **still))
    for name in ("gen_AtoB", "gen_BtoA", "dis_A", "dis_B"):
        torch.testing.assert_close(second[f"{name}_state_dict"], checkpoint_of(first)[f"{name}_state_dict"])
    assert (second["step"], len(second["rank_states"][0]["pool_A"])) == (1, 1)


def test_two_ranks_match_one_and_keep_a_pool_each(cli):
    write_domains()
    recipe = SMALL | PLAIN | {"gen_batch_size": 2, "dis_batch_size": 2, "n_critic": 2}
    one, two = (checkpoint_of(train(cli, **recipe, nproc=n, exp_name=f"on{n}")) for n in (1, 2))
    torch.testing.assert_close(weights(two), weights(one))
    for rank in (0, 1):
        mine = one["rank_states"][0]["pool_B"][rank::2]
        torch.testing.assert_close(two["rank_states"][rank]["pool_B"], mine, rtol=0, atol=1e-4)


def test_mixed_precision_stays_near_fp32_on_random_200_pixel_batches():
    write_domains(side=200, trainA=2, trainB=2)
    shape = {"img_size": 200, "patch_layers": 3, "gf_dim": 2, "gen_batch_size": 2, "dis_batch_size": 2}
    losses = {}
    for precision in ("fp32", "bf16", "fp16"):
        engine = engine_for(**shape, precision=precision, print_freq=1, max_iter=3)
        steps = [event.stats for event in engine.run() if event.stats]
        losses[precision] = [stats[name] for stats in steps for name in ("loss/gen", "loss/dis")]
    for precision in ("bf16", "fp16"):
        assert losses[precision] != losses["fp32"]
        assert losses[precision] == pytest.approx(losses["fp32"], rel=0.1)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_flat_images_train_a_deep_generator_with_finite_gradients(precision):
    for part, colour in (("trainA", "black"), ("trainB", (200, 30, 90))):
        Path("pair", part).mkdir(parents=True)
        Image.new("RGB", (16, 16), colour).save(Path("pair", part, "flat.png"))
    engine = engine_for(res_blocks=9, precision=precision, max_iter=4)
    stats = next(event.stats for event in engine.run() if event.stats)
    assert np.isfinite([stats["loss/gen"], stats["loss/dis"], stats["grad_norm/gen"]]).all()


def test_scores_are_those_of_eval_on_each_directions_translations(cli):
    write_domains(trainA=2, trainB=2, testA=5, testB=7)
    run = train(cli, **SMALL | SCORED | {"channels": 1, "channels_b": 3})
    result = json.loads((run / "result.json").read_text())
    scores = result["scores"]
    for way, source, target, channels in (("AtoB", "testA", "testB", 3), ("BtoA", "testB", "testA", 1)):
        cli("translate", "--load_path", run, "--input", f"pair/{source}", "--out", way, "--direction", way)
        sets = {"generated": way, "reference": f"pair/{target}", "channels": channels}
        found = json.loads(cli("eval", "--json", *flags(SCORED | sets)).out)
        for metric in ("fid", "kid"):
            assert scores[f"{metric}_{way}"] == pytest.approx(found[metric], rel=0.01)
    for metric in ("fid", "kid"):
        assert scores[metric] == pytest.approx((scores[f"{metric}_AtoB"] + scores[f"{metric}_BtoA"]) / 2)
    assert (result["protocol"]["num_reference"], result["protocol"]["num_generated"]) == (12, 12)
    assert (run / "Model" / "checkpoint_best.pth").is_file()


def test_the_protocol_follows_both_domains_and_falls_back_on_the_training_images():
    references = []
    for counts in ({"trainA": 3, "trainB": 4}, {"testA": 5}, {"testB": 6}):
        write_domains(**counts)
        protocol = engine_for(**SCORED).task.protocol
        references.append((protocol.num_reference, protocol.reference))
    assert [count for count, _ in references] == [3 + 4, 5 + 4, 5 + 6]
    assert len({fingerprint for _, fingerprint in references}) == 3


def test_a_grid_shows_real_translated_and_reconstructed_images():
    write_domains(trainA=1, trainB=1)
    task = engine_for().task
    real = torch.from_numpy(np.array(Image.open("pair/trainB/0.png"))).permute(2, 0, 1)
    translated = quantize(task.averaged["gen_BtoA"](real[None].contiguous() / 127.5 - 1))
    back = quantize(task.averaged["gen_AtoB"](translated / 127.5 - 1))
    picture = task.samples()["BtoA"]
    for row, expected in enumerate((real, translated[0], back[0])):
        assert torch.equal(picture[:, 2 + 18 * row : 18 + 18 * row, 2:18], expected)


def test_a_zip_and_other_spellings_are_the_same_data():
    write_domains(trainA=3, trainB=4, testA=2)
    expected = engine_for().task.fingerprint
    assert engine_for(data_path=shutil.make_archive("set", "zip", ".", "pair")).task.fingerprint == expected
    Path("pair/trainA").rename("pair/Train_A")
    shutil.make_archive("pair/trainB", "zip", "pair/trainB")
    assert engine_for().task.fingerprint == expected
    shutil.rmtree("pair/trainB")
    assert engine_for().task.fingerprint == expected


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ({"data_path": "pair/trainA"}, "has no trainA"),
        ({"data_path": "nowhere"}, "does not exist"),
        ({"dataset": "demo"}, "--dataset demo"),
        ({"loss": "wgangp"}, "--loss wgangp"),
        ({"gen_model": "dcgan"}, "--gen_model"),
        ({"patch_layers": 3}, "--patch_layers 3"),
        ({"gf_dim": 30000}, "Lower --gf_dim 30000"),
        ({"df_dim": 30000}, "Lower --df_dim 30000"),
        ({"res_blocks": 10**9}, "--res_blocks"),
        ({"channels_b": 2}, "--channels_b"),
        (SCORED | {"fid_stat": "one.npz"}, "--fid_stat"),
    ],
)
def test_a_mistake_is_named_before_a_run_folder_is_made(cli, mistake, named):
    write_domains()
    assert named in cli("train", *flags(SMALL | mistake), status=2).err
    assert not Path("logs").exists()
