"""The walk-through's commands work as the page gives them."""

import re
import shlex
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import ROOT

_SHORT_RUN = "--max_iter 1 --img_size 8 --gf_dim 4 --df_dim 4 --extractor_size 16 --num_eval_imgs 16"
# A later flag overrides an earlier one, so these shrink a command without hiding a mistake in it.
_SHRINK = {
    "train": _SHORT_RUN,
    "search": f"{_SHORT_RUN} --n_trials 1 --finalists 1 --final_seeds 1",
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


def test_the_walkthrough_leads_from_a_folder_of_photos_to_samples(cli, tiny_images):
    Path("photos").mkdir()
    for number, pixels in enumerate(np.load(tiny_images)[:24]):
        Image.fromarray(pixels[0]).convert("RGB").resize((40, 30)).save(f"photos/{number}.jpg")

    for words in commands_in("docs/walkthrough.md"):
        cli(*map(expand, words), *_SHRINK.get(words[0], "").split())

    with Image.open("grid.png") as grid:
        assert grid.mode == "RGB"
    assert len(list(Path("samples").glob("*.png"))) == 200
    assert "first" in Path("board.html").read_text(encoding="utf-8")
    assert list(Path("logs").glob("second_*/result.json"))
