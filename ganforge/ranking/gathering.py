"""Finding result files, and grouping them into tables."""

import dataclasses
import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ganforge.console import log
from ganforge.data.finding.folders import walk_files
from ganforge.errors import UserError
from ganforge.ranking.table import Row, Table, protocol_of, rank_key
from ganforge.storage.results import SCORE_SIGNS, Result
from ganforge.storage.unranked import FILE_NAME as UNRANKED
from ganforge.storage.unranked import Unranked, read_unranked


def gather(dirs: Sequence[Path]) -> list[Table]:
    """One table per protocol, from every `result.json` and `unranked.json` under `dirs`.

    The largest come first, but those that only judges fill come after all others.
    """
    by_protocol: dict[str, list[Result]] = defaultdict(list)
    unranked: dict[str, list[Unranked]] = defaultdict(list)
    # Each protocol that scored a run first, and those of that run's judges.
    judges: dict[str, set[str]] = defaultdict(set)
    unread = 0
    for path in result_files(dirs):
        try:
            results, others = ([], read_unranked(path)) if path.name == UNRANKED else (_read(path), [])
        except UserError as error:
            log.warning(f"Skipped a result. {error}")
            unread += 1
            continue
        for other in others:
            unranked[_key(other)].append(other)
        keyed = {_key(result): result for result in results}
        for key, result in keyed.items():
            by_protocol[key].append(result)
        if keys := list(keyed):
            judges[keys[0]].update(keys[1:])
    notices: set[str] = set()
    tables = {key: _table(results, unranked[key], notices) for key, results in by_protocol.items()}
    for notice in sorted(notices):
        log.info(notice)
    return [
        dataclasses.replace(
            tables[key],
            judges=tuple(tables[judge] for judge in sorted(judges.get(key, ()))),
            only_judged=key not in judges,
            unread=unread,
        )
        for key in sorted(tables, key=lambda key: (key not in judges, -len(tables[key].rows), key))
    ]


def _key(scored: Result | Unranked) -> str:
    return json.dumps(scored.protocol, sort_keys=True)


def result_files(dirs: Sequence[Path]) -> list[Path]:
    """List each file once. A file may stand in place of a folder."""
    found = set()
    for place in dirs:
        if place.is_file():
            found.add(place)
        elif place.is_dir():
            names = walk_files(place, skip=lambda name: name in (".git", ".venv", "lost+found"))
            found |= {place / name for name in names if name.rpartition("/")[2] in ("result.json", UNRANKED)}
        else:
            raise UserError(f"{place} does not exist. Name a folder that holds runs or searches.")
    return sorted({path.resolve() for path in found if path.is_file()})


def _read(path: Path) -> list[Result]:
    """The result with absolute paths, then as each judge saw it. Nothing if the run computed no score."""
    result = Result.read(path)
    if not SCORE_SIGNS.keys() & result.scores.keys():
        log.info(f"{path} is from a run that computed no scores (--metrics none), so it is not ranked.")
        return []
    checkpoint, samples = (
        name and os.path.normpath(path.parent / name) for name in (result.checkpoint, result.samples)
    )
    own = dataclasses.replace(result, checkpoint=checkpoint, samples=samples, judges={})
    judged = [dataclasses.replace(own, **vars(judge)) for judge in result.judges.values()]
    return [
        dataclasses.replace(each, protocol=protocol_of(each, path).to_dict())
        for each in (own, *judged)
        if SCORE_SIGNS.keys() & each.scores.keys()
    ]


def _as_one(repeats: list[Result], notices: set[str]) -> Result:
    """One seed's results, oldest first, as one. Repeating a run or an evaluation must not improve a row.

    The newest run's result stands, else the newest evaluation's. Others of its step add the metrics
    that it lacks, and those of another step join the `notices`.
    """
    main = ([result for result in repeats if not result.evaluation] or repeats)[-1]
    scores: dict[str, float] = {}
    for result in repeats:
        if result.evaluation and result.step == main.step:
            scores |= result.scores
        elif result.evaluation:
            notices.add(
                f"{result.name} is ranked at step {main.step}, so its eval at {result.step} is left out."
            )
    return dataclasses.replace(
        main,
        scores=scores | main.scores,
        memorized=any(result.memorized for result in repeats),
        collapsed=any(result.collapsed for result in repeats if result.step == main.step),
    )


def _seeds(runs: list[Result]) -> list[Result]:
    """Those that have the metric which ranks their row, best first."""
    metric = next(metric for metric in SCORE_SIGNS if any(metric in run.scores for run in runs))
    return sorted((run for run in runs if metric in run.scores), key=lambda run: rank_key([run]))


def _table(results: list[Result], unranked: list[Unranked], notices: set[str]) -> Table:
    designs: dict[str, dict[int | None, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in sorted(results, key=lambda result: result.finished_at):
        designs[result.design][result.seed].append(result)
    groups = [_seeds([_as_one(repeats, notices) for repeats in seeds.values()]) for seeds in designs.values()]
    groups.sort(key=lambda runs: (rank_key(runs), runs[0].design))

    lost = {each.design: each.note for each in unranked if each.kind == "lost"}
    rows, uses = [], Counter[str]()
    for runs in groups:
        name = min(run.name for run in runs)
        uses[name] += 1
        rows.append(
            Row(
                name if uses[name] == 1 else f"{name} ({uses[name]})",
                tuple(runs),
                lost.get(runs[0].design, ""),
            )
        )
    # Comparisons on the same images have the same floor.
    apart = {(each.kind == "floor", each.name, each.note): each for each in unranked if each.design is None}
    protocol = protocol_of(results[0], results[0].name)
    return Table(protocol, tuple(rows), tuple(apart[key] for key in sorted(apart)))
