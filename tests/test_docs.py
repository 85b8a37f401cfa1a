"""The walk-through's commands work as the page gives them."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ganforge.cli.parser import parse
from tests.support import ROOT

_SHORT_RUN = "--max_iter 1 --img_size 16 --gf_dim 4 --df_dim 4 --feature_extractor pixels --num_eval_imgs 16"
# A later flag overrides an earlier one, so these shrink a command without hiding a mistake in it.
_SHRINK = {
    "train": _SHORT_RUN,
    "project": "--steps 2",
    # A search would use up any time that it is given.
    "search": f"{_SHORT_RUN} --time_budget None --n_trials 1 --finalists 1 --final_seeds 1",
}


def commands_in(page):
    """Return the words after `ganforge` of each command in a page's shell blocks."""
    blocks = re.findall(r"```bash\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    lines = [shlex.split(line, comments=True) for line in "".join(blocks).replace("\\\n", "").splitlines()]
    return [words[1:] for words in lines if words[:1] == ["ganforge"]]


def expand(word):
    """Expand a pattern as a shell would. Each on the page stands for one path."""
    if "*" not in word:
        return word
    (path,) = Path().glob(word)
    return path


def test_the_walkthrough_leads_from_labelled_folders_to_a_shared_model(cli, tiny_images):
    for number, pixels in enumerate(np.load(tiny_images)[:24]):
        (folder := Path("photos", ("ship", "truck")[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[0]).convert("RGB").resize((40, 30)).save(folder / f"{number}.jpg")

    for words in commands_in("docs/walkthrough.md"):
        cli(*map(expand, words), *_SHRINK.get(words[0], "").split())

    assert len(list(Path("trucks").glob("*_truck.png"))) == 20
    assert "first" in Path("board.html").read_text(encoding="utf-8")
    assert "ship; truck" in Path("model/README.md").read_text(encoding="utf-8")
    assert Path("theirs.png").read_bytes() == Path("seeds.png").read_bytes()
    assert all(Path(name).is_file() for name in ("loop.gif", "nearest/comparison.png", "better.png"))
    assert list(Path("logs").glob("tuned_*/result.json"))


@pytest.mark.parametrize("page", ["docs/sampling.md", "docs/sharing.md"])
def test_a_pages_commands_have_only_flags_that_exist(page):
    commands = commands_in(page)
    assert commands and all(parse(words[0], words[1:]).flags for words in commands)
