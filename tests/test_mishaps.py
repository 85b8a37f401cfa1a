"""Real commands that are killed, suspended and damaged at seeded moments. The benchmark runs many more."""

import signal
from pathlib import Path

import pytest

from benchmarks import mishaps

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs POSIX signals")


@pytest.mark.parametrize("kind", ["train", "search", "compare"])
def test_kills_suspensions_and_damage_change_no_bit_of_the_result(kind, tiny_images):
    alone = mishaps.Trial(kind, tiny_images, Path("alone").absolute()).finish()
    story, ending = mishaps.run_trial(
        kind, 0, tiny_images, Path("struck").absolute(), alone, ["SIGKILL", "suspend", "damage"]
    )
    assert len(story) == 3 and ending.weights == alone.weights


def test_a_run_that_falls_back_from_a_whole_checkpoint_is_caught(tiny_images):
    trial = mishaps.Trial("train", tiny_images, Path("run").absolute())
    trial.words += ["--max_iter", "2"]
    trial.finish()
    trial.words.remove("--resume")
    trial.words.remove("auto")
    with pytest.raises(mishaps.Lost, match="began again"):
        trial.finish()
