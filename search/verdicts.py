"""Says what searching gained. Each pair of designs is tested once, by the score that chose the pick."""

import dataclasses
from collections.abc import Sequence

from ganforge.ranking.changes import NO_CHANGE, describe_change, describe_effect
from ganforge.ranking.table import Row
from ganforge.ranking.verdict import compare

from .handover import ScoredRun, by_all_judges
from .jobs.job import History
from .session import Session
from .story import score_label
from .tournament import DEFAULT, Standings

_NOISE = {True: "more than seed noise", False: "within seed noise", None: "too few seeds to tell from noise"}


def judge_pick(
    session: Session, standings: Standings, history: History, finals: Sequence[ScoredRun]
) -> tuple[list[str], list[str]]:
    """Return a line on the pick and one on each baseline, and then its verdict against every finalist."""
    plan, pick, entrants = session.plan, standings.pick, standings.entrants
    assert pick
    default = plan.trial_spec(session.default)
    changes = {each: describe_change(default, plan.trial_spec(each.genotype)) for each in entrants}
    start = next((each for each in entrants if changes[each] == NO_CHANGE), None)
    if pick is start:
        name = "the default" if pick.name == DEFAULT else pick.name
        gains = [f"The search's pick is {name}, its starting design: searching gained nothing."]
    else:
        gains = [f"The search's pick is {pick.name}: the starting design with {changes[pick]}."]
        gains += ["The starting design's trial had no score, so it had no final."] * (not start)

    by_all = by_all_judges(session, finals)
    rows = {
        each: _row(each.name, [run for run in finals if run.entry.entrant is each], by_all)
        for each in entrants
    }
    # The pick is the best of several on these very seeds, so its tests are corrected for that.
    tries = max(len(history.ranked) - 1 if plan.is_timed else 1, sum(not e.is_baseline for e in entrants))
    verdicts = []
    for rival in (each for each in entrants if each is not pick):
        own, theirs = rows[pick].mean("fid"), rows[rival].mean("fid")
        if own is None or theirs is None:
            brief = sentence = (
                f"unknown, because {(pick if own is None else rival).name} had no scored final."
            )
        else:
            verdict = compare(rows[pick], rows[rival], tries=tries)
            brief = f"{describe_effect(own, theirs, rival.name)} in equal finals; {_NOISE[verdict.distinct]}."
            sentence = verdict.sentence
        verdicts.append(f"Against {rival.name}: {sentence}")
        if (rival is start or rival.is_baseline) and not (
            rows[rival].disqualified or rows[pick].disqualified
        ):
            gains.append(f"Against {'the default' if rival is start else 'the baseline'}: {brief}")
    if verdicts:
        label = score_label(session.final_inputs.protocol, by_all)
        verdicts.insert(0, f"Each verdict is Welch's t-test at 5% on the finals' seeds, by {label}.")
    return gains, verdicts


def _row(name: str, runs: Sequence[ScoredRun], by_all: bool) -> Row:
    scored = (dataclasses.replace(run.result, scores={"fid": run.score(by_all)}) for run in runs)
    return Row(name, tuple(scored))
