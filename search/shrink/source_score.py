"""Scores the source of a shrink as its cuts will be scored, so that they can be ranked beside it."""

import functools
from pathlib import Path
from typing import cast

from ganforge.metrics.flaws import score_and_check
from ganforge.metrics.generated import draw_from
from ganforge.metrics.judges import judgements
from ganforge.seeds import derive_seed
from ganforge.storage.results import Result
from ganforge.tasks.unconditional.task import ImageInputs

from ..jobs.job import Attempt, Job
from ..jobs.runner import Runner
from .plan import ShrinkPlan

SOURCE = "source"


def source_job(plan: ShrinkPlan) -> Job:
    spec = plan.spec.replace(log_dir=str(plan.folder / "models" / SOURCE))
    return Job(SOURCE, spec, work=functools.partial(_score, plan))


def _score(plan: ShrinkPlan, runner: Runner, job: Job, attempt: Attempt) -> None:
    source, inputs = plan.source, cast(ImageInputs, runner.inputs(job.spec))
    scorer = inputs.scorer
    assert scorer
    # The latents are those of a run's last score.
    seed = derive_seed(job.spec.run.random_seed, "report")
    draw = draw_from(source.generator, seed, scorer.classes.numbers if scorer.classes else None)
    scores, flaws = score_and_check(scorer, draw, inputs.images)
    own, judges = judgements(scorer.protocol, scores, source.spec)
    fields = vars(own) | vars(flaws) | source.result_fields()
    result = Result(name=SOURCE, judges=judges, evaluation=True, **fields)
    result.write(Path(job.folder, "result.json"))
    attempt.record.result = result.to_json()
