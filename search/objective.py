"""One trial: the engine's own loop, scored at each rung."""

import dataclasses
import time
from collections.abc import Callable, Iterator

from optuna.trial import Trial

from ganforge.config.genotype import Genotype
from ganforge.tasks.registry import build_task
from ganforge.training.devices import release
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
        release(self.world.device, spec.machine.compile)
        engine, deadline = Engine(build_task(spec, self.world, self.inputs)), self.deadline()
        compiling = 0.0
        for event in engine.run(score_at=self.rungs):
            if spec.machine.compile and event.step == 1:
                compiling = engine.clock.total("train")
            self.on_step(event.step)
            late = time.time() > deadline and not event.about_to_score
            # A trial that is cut short is scored where it stands, so even the shortest search has a pick.
            if scores := event.scores or (late and engine.evaluate()):
                train, score = engine.clock.total("train") - compiling, engine.clock.total("score")
                note(trial, seconds={"train": train, "score": score})
                yield event.step, scores["fid"]
            if late:
                return
