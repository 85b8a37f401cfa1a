"""The same command again, after a search's files were damaged."""

import errno
import fcntl
import json
from pathlib import Path

import optuna
import pytest

from ganforge.errors import UserError
from ganforge.search.jobs.database import open_storage


def truncate(path):
    path.write_bytes(path.read_bytes()[:100])


def test_a_damaged_final_is_redone_with_the_same_score(cli, tiny_search):
    search = [*tiny_search, "--n_trials", 1, "--storage", "db.sqlite3"]
    cli(*search)
    study = optuna.load_study(study_name="s", storage="sqlite:///db.sqlite3")
    finals = Path("logs/s/finals")

    def scores():
        return {path.parts[3]: json.loads(path.read_text())["scores"] for path in finals.rglob("result.json")}

    expected = scores()
    truncate(next(finals.glob("trial-*/*/result.json")))
    truncate(next(finals.glob("AutoGAN*/*/Model/checkpoint.pth")))
    # As if the baseline's process had died before it could report.
    study.set_user_attr(
        next(key for key in study.user_attrs if key.startswith("job:AutoGAN")), {"attempts": 1}
    )
    assert "checkpoint_best.pth, of step 3, replaces it" in cli(*search).err
    assert scores() == expected and len(expected) == 2
    assert len(study.trials) == 1


def test_a_damaged_study_is_named_with_a_way_out():
    storage, _ = open_storage(None, Path(), "s")
    optuna.create_study(storage=storage).set_user_attr("note", "recognisable")
    storage.engine.dispose()
    whole = Path("study.db").read_bytes()
    for content in (b"text" * 999, whole[: len(whole) // 2], whole.replace(b"recognisable", bytes(12))):
        Path("study.db").write_bytes(content)
        with pytest.raises(UserError, match=r"study\.db is damaged.*move it away"):
            open_storage(None, Path(), "s")
        assert Path("study.db").read_bytes() == content
    Path("study.db").rename("damaged.db")
    assert optuna.get_all_study_names(open_storage(None, Path(), "s")[0]) == []


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_disk_without_locks_is_refused_for_a_study(monkeypatch, code):
    def unsupported(*_):
        raise OSError(code, "No locks")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.raises(UserError, match=r"cannot lock files.*--storage"):
        open_storage(None, Path("cluster"), "s")
    assert not Path("cluster/study.db").exists()
