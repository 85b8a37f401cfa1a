"""One trial: the engine's own loop, scored at each rung."""

import dataclasses
import time
from collections.abc import Callable, Iterator

from optuna.trial import Trial

from ganforge.config.genotype import Genotype
from ganforge.tasks.registry import build_task
from ganforge.training.engine import Engine
from ganforge.training.task import Inputs
from ganforge.world import World

from .budget import Budget
from .plan import SearchPlan
from .records import note


@dataclasses.dataclass(frozen=True)
class TrainAndScore:
    plan: SearchPlan
    budget: Budget
    world: World
    inputs: Inputs
    rungs: list[int]
    deadline: Callable[[], float]
    on_step: Callable[[int], None]

    def __call__(self, trial: Trial, genotype: Genotype) -> Iterator[tuple[int, float]]:
        note(trial, **self.budget.size(genotype)._asdict())
        spec = self.plan.trial_spec(genotype).replace(max_iter=self.rungs[-1])
        engine, deadline = Engine(build_task(spec, self.world, self.inputs)), self.deadline()
        for event in engine.run(score_at=self.rungs):
            self.on_step(event.step)
            late = time.time() > deadline and not event.about_to_score
            # A trial that is cut short is scored where it stands, so even the shortest search has a pick.
            if scores := event.scores or (late and engine.evaluate()):
                note(trial, seconds={part: engine.clock.total(part) for part in ("train", "score")})
                yield event.step, scores["fid"]
            if late:
                return
