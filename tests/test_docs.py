"""The manual's commands and examples work as it gives them, and its links and names lead somewhere."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ganforge.cli.commands import COMMANDS
from ganforge.cli.parser import parse
from ganforge.config.groups.ignored import IgnoredSettings
from ganforge.config.option import names
from ganforge.metrics.combined import combined_fid
from ganforge.search.by_count.stages import ByCount
from ganforge.search.tournament import Tournament
from tests.support import ROOT

MANUAL = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
PAGES = [*MANUAL, "CHANGELOG.md", "fid_stat/README.md"]
_SHORT_RUN = "--max_iter 1 --img_size 16 --gf_dim 4 --df_dim 4 --feature_extractor pixels --num_eval_imgs 16"
# A later flag overrides an earlier one, so these shrink a command without hiding a mistake in it.
_SHRINK = {
    "train": _SHORT_RUN,
    "project": "--steps 2",
    # A search would use up any time that it is given.
    "search": f"{_SHORT_RUN} --time_budget None --n_trials 1 --finalists 1 --final_seeds 1",
}


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def commands_in(page):
    """Return the words after `ganforge` of each command in a page's shell blocks."""
    blocks = re.findall(r"```bash\n(.*?)```", read(page), re.S)
    lines = [shlex.split(line, comments=True) for line in "".join(blocks).replace("\\\n", "").splitlines()]
    return [words[1:] for words in lines if words and words[0].endswith("ganforge")]


def prose_of(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.S)


def anchors_of(page):
    """Return the anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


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


def test_the_example_of_a_users_model_trains(cli, tiny_images):
    Path("mlp.py").write_text(re.search(r"```python\n(.*?)```", read("docs/models.md"), re.S)[1])
    (words,) = (words for words in commands_in("docs/models.md") if "mlp.py" in words)
    cli(*words, *_SHORT_RUN.split(), "--dataset", "folder", "--data_path", tiny_images)
    assert list(Path("logs").glob("*/result.json"))


def test_the_example_of_a_stage_runs_between_a_searchs_trials_and_finals(cli, tiny_images, monkeypatch):
    example = {"__package__": "ganforge.search.stages"}
    exec(re.search(r"```python\n(# search/.*?)```", read("docs/architecture.md"), re.S)[1], example)
    usual, seen = ByCount.tournament, {}

    def look(history, standings):
        for entrant in standings.entrants:
            second = history.ended(f"second_seed_{entrant.genotype.key}").scores
            first = next(trial.score for trial in history.trials if trial.genotype == entrant.genotype)
            seen[entrant.name] = entrant.scores[-1], first, combined_fid(second)
        return ()

    def with_the_stage(self):
        trials, *later = usual(self).stages.items()
        stage = example["SecondSeed"](self.plan, self.rungs[-1])
        return Tournament(dict([trials, ("second seed", stage), ("look", look), *later]))

    monkeypatch.setattr(ByCount, "tournament", with_the_stage)
    cli("search", "--data_path", tiny_images, "--gen_model", "dcgan", *_SHRINK["search"].split())
    ((kept, first, second),) = seen.values()
    assert first != second and kept == max(first, second) < np.inf


def test_every_command_has_an_example_that_parses():
    commands = [words for page in MANUAL for words in commands_in(page)]
    for name, *flags in commands:
        parse(name, flags)
    assert {words[0] for words in commands} == set(COMMANDS)


def test_every_flag_that_the_text_names_is_explained_by_a_command(capsys):
    for name in COMMANDS:
        with pytest.raises(SystemExit):
            parse(name, ["--help-all"])
    explained = set(re.findall(r"--(\w+)", capsys.readouterr().out))
    explained |= set(names(IgnoredSettings))  # Upstream's flags without effect, which the help leaves out.
    pages = set(PAGES) - {"docs/architecture.md"}  # It names the flag of a family that its reader adds.
    spans = [span for page in pages for span in re.findall(r"`([^`]+)`", prose_of(page))]
    ours = [span for span in spans if span.startswith(("--", "ganforge "))]
    named = {flag.replace("-", "_") for span in ours for flag in re.findall(r"--([\w-]+)", span)}
    assert len(named) > 50 and named <= explained


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings_that_exist(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose_of(page)):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_links_every_page():
    assert all(f"]({page})" in read("README.md") for page in [*MANUAL[1:], "CHANGELOG.md"])
