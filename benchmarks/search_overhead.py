"""Run `scripts/search.sh` and say where its time went. Flags go to the search, which must be a new one.

python -m benchmarks.search_overhead [flags]
"""

import csv
import subprocess
import sys
import time
from pathlib import Path

import optuna

_FOLDER = Path("logs", "timed")


def main() -> None:
    if _FOLDER.exists():
        sys.exit(f"Remove {_FOLDER} first: a search that is continued does only part of the work.")
    script = Path(__file__).parent.parent / "scripts" / "search.sh"
    started = time.time()
    # In one process, so that the parts add up to the wall time.
    own = ["--workers", "1", "--profile", "--exp_name", _FOLDER.name]
    subprocess.run(["bash", script, *sys.argv[1:], *own], check=True)
    elapsed = time.time() - started

    trials = optuna.load_study(study_name=None, storage=f"sqlite:///{_FOLDER}/study.db").trials
    spent = {
        part: sum(t.user_attrs.get("seconds", {}).get(part, 0) for t in trials) for part in ("train", "score")
    }
    for profile in _FOLDER.rglob("profile.csv"):
        for row in csv.DictReader(profile.read_text().splitlines()):
            if (part := row["section"].partition("/")[0]) in spent:
                spent[part] += float(row["seconds"])
    first = min(trial.datetime_start.timestamp() for trial in trials if trial.datetime_start)
    spent["start-up and reference statistics"] = first - started
    spent["everything else"] = elapsed - sum(spent.values())
    for part, seconds in [*spent.items(), ("all", elapsed)]:
        print(f"{seconds:7.1f} s {seconds / elapsed:6.1%}  {part}")


if __name__ == "__main__":
    main()
