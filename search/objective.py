"""One trial: the engine's own loop, scored at each rung."""

import dataclasses
import time
from collections.abc import Callable, Iterator

from optuna.trial import Trial

from ganforge.config.genotype import Genotype
from ganforge.tasks.registry import build_task
from ganforge.team import Team
from ganforge.training.engine import Engine
from ganforge.training.task import Inputs

from .budget import Budget
from .plan import SearchPlan


@dataclasses.dataclass(frozen=True)
class TrainAndScore:
    plan: SearchPlan
    budget: Budget
    team: Team
    inputs: Inputs
    rungs: list[int]
    deadline: Callable[[], float]
    on_step: Callable[[int], None]

    def __call__(self, trial: Trial, genotype: Genotype) -> Iterator[tuple[int, float]]:
        for name, value in self.budget.size(genotype)._asdict().items():
            trial.set_user_attr(name, value)
        settings = dataclasses.replace(self.plan.trial_settings(genotype), max_iter=self.rungs[-1])
        engine, deadline = Engine(build_task(settings, self.team, self.inputs)), self.deadline()
        for news in engine.run(score_at=self.rungs):
            self.on_step(news.step)
            late = time.time() > deadline and not news.about_to_score
            # A trial that is cut short is scored where it stands, so even the shortest search has a pick.
            if scores := news.scores or (late and engine.evaluate()):
                trial.set_user_attr(
                    "seconds", {part: engine.clock.total(part) for part in ("train", "score")}
                )
                yield news.step, scores["fid"]
            if late:
                return
