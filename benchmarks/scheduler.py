"""Times what a search spends on each trial besides training and scoring it.

    python -m benchmarks.scheduler [--trials 1000] [FLAGS OF SEARCH...]

It runs the trials of a real search by count, with its SQLite file, locks, sampler, pruner and printed lines.
Each trial only reports made-up scores. The time for each tenth of them shows whether the cost grows.
"""

import argparse
import random
import tempfile
import time

from ganforge.cli.parser import parse
from ganforge.console import Bar
from ganforge.search.command import prepare
from ganforge.search.jobs.job import Attempt, Job
from ganforge.search.jobs.monitor import Monitor
from ganforge.search.jobs.scheduler import Scheduler


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    own, words = parser.parse_known_args()
    moments = []

    def report(job: Job, attempt: Attempt) -> None:
        moments.append(time.perf_counter())
        score = random.Random(job.key).uniform(1, 2)
        for step in job.budget.rungs:
            if not attempt.scored(int(step), {"fid": score / step}):
                attempt.record.state = "pruned"
                return

    with tempfile.TemporaryDirectory() as folder:
        fixed = {
            "n_trials": own.trials,
            "feature_extractor": "pixels",
            "log_dir": folder,
            "stats_dir": folder,
        }
        session = prepare(parse("search", words).flags | fixed)
        session.open()
        trials = session.tournament().before("finalists")
        monitor = Monitor(Bar("", 1, 0, None), session.ledger.history(), session.work_left, session.describe)
        started, cpu = time.perf_counter(), time.process_time()
        Scheduler(session.ledger, session.locks, report).run(trials, monitor)
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    tenth = max((len(moments) - 1) // 10, 1)
    each = [1000 * (moments[n + tenth] - moments[n]) / tenth for n in range(0, len(moments) - tenth, tenth)]
    print(
        f"{len(moments):,} trials, --space {session.plan.search.space}: {seconds:.1f} s, {cpu:.1f} s of CPU."
    )
    print("Milliseconds a trial, in each tenth:", *(f"{ms:.0f}" for ms in each))


if __name__ == "__main__":
    main()
