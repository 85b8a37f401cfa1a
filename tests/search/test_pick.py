"""Which finalist is picked, and which model is handed over, from results that are written by hand."""

from pathlib import Path
from types import SimpleNamespace

from ganforge.config.genotype import Genotype
from ganforge.config.groups.search import SearchSettings
from ganforge.config.spec import Spec
from ganforge.search.handover import ScoredRun, best_model
from ganforge.search.jobs.job import History, Job
from ganforge.search.stages import Pick
from ganforge.search.tournament import Entrant, Entry, Standings
from ganforge.storage.study import JobRecord


def finalist(name, record, **more):
    entrant = Entrant(name, Genotype({}), **{"scores": [1.0]} | more)
    entrant.finals.append(Entry(entrant, Job(name, Spec()), record))
    return entrant


def pick(*entrants):
    Pick()(History({}), standings := Standings(list(entrants)))
    return standings.pick.name


def test_a_design_that_never_reached_a_score_is_not_picked_over_a_flawed_one():
    flawed = finalist("flawed", JobRecord(state="complete", result={"scores": {"fid": 9}, "collapsed": True}))
    assert pick(flawed, finalist("diverged", JobRecord(state="diverged"))) == "flawed"
    assert pick(flawed, finalist("untried", None, scores=[], is_baseline=True)) == "flawed"


def test_a_flattered_model_and_another_are_weighed_on_one_scale():
    def model(name, resnet, pixels, flattered_by):
        judges = {"pixels": SimpleNamespace(scores={"fid": pixels})}
        result = SimpleNamespace(
            name=name, scores={"fid": resnet}, judges=judges, flattered_by=flattered_by, disqualified=None
        )
        return ScoredRun(finalist(name, None).finals[0], result, Path(name), None)

    session = SimpleNamespace(
        plan=SimpleNamespace(search=SearchSettings(), is_timed=False), limits=SimpleNamespace(allows=bool)
    )
    models = [model("worse under both", 60, 4, "resnet18"), model("better", 50, 2, None)]
    assert best_model(session, models).result.name == "better"
