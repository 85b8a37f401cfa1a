"""Settles what a search starts from: its first design, and the scoring that its budget affords."""

from collections.abc import Callable

import torch

from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.genotype import Genotype
from ganforge.config.option import Values
from ganforge.config.resolve import FINAL_SETTINGS
from ganforge.data.sources import open_dataset
from ganforge.metrics.affordable import DINO_56, RESNET_32, RESNET_64
from ganforge.metrics.feature_leakage import leaked_backbone
from ganforge.tasks import auto
from ganforge.training.costs import extractor_seconds

from .jobs.database import serves_hosts
from .jobs.runner import Runner
from .jobs.team import FEWEST_IMAGES, Team
from .limits import SizeLimits
from .plan import DESIGN_SETTINGS, SearchPlan
from .spaces.auto import NAME as AUTO

# The share of the budget that scoring may take, and about how often trials and finals are scored.
_SCORING_SHARE, _TRIAL_SCORINGS, _FINAL_SCORINGS = 0.2, 16, 10
# The images that score a trial, and those that score anything when time is short.
_TRIAL_IMAGES, _FEWEST_IMAGES = 600, 400
_SCORING_SETTINGS = {*FINAL_SETTINGS, *FINAL_SETTINGS.values()} - {"max_iter", "final_iter"}


def starting_values(plan: SearchPlan, runner: Runner, replan: Callable[[Values], SearchPlan]) -> Values:
    """Return the settings that the data and the budget decide, which the study then keeps for every host."""
    values: Values = {}
    if plan.spec.run.task != DEFAULT_TASK:
        return values
    # No design may be chosen on a flattered score alone.
    extractor = plan.spec.scoring.feature_extractor
    if extractor != "pixels" and (plan.search.space == AUTO or leaked_backbone(plan.spec, extractor)):
        values["judges"] = "pixels"
    if not (plan.is_timed or plan.search.space == AUTO):
        return values
    images = open_dataset(plan.spec.data)
    if plan.is_timed:
        values |= _scoring(plan, len(images), runner.world.device)
    if plan.search.space == AUTO:
        # Its batch gives each rank of the model that trains on enough images.
        parts = FEWEST_IMAGES * team_of(plan, runner).size if plan.is_timed else None
        chosen = auto.choose(plan.spec.replace(nproc=parts), images, runner.world.device)
        values |= {name: value for name, value in chosen.items() if name in {*DESIGN_SETTINGS, "precision"}}
        sized = runner.inputs(plan.spec.replace(metrics="none")).sized
        designs = list(auto.ever_narrower(values))
        fitting = (each for each in designs if SizeLimits(replan(each), sized).allows(Genotype({})))
        # If none fits, another of the space's families still may.
        return next(fitting, designs[-1])
    return values


def team_of(plan: SearchPlan, runner: Runner) -> Team:
    """Return every device that this launch has: those of all a launcher's nodes, if they share the study."""
    team = Team.launched(plan.spec.machine, runner.devices)
    return team if runner.may_spawn and serves_hosts(plan.search.storage) else team.alone


def _scoring(plan: SearchPlan, real_images: int, device: torch.device) -> Values:
    """Return the best scoring that the budget affords. One that the user chose only gains a judge."""
    if not plan.has_demo_scoring or plan.pinned & _SCORING_SETTINGS:
        return {"judges": "pixels"} if plan.spec.scoring.feature_extractor != "pixels" else {}
    allowed = _SCORING_SHARE * (plan.spec.run.budget_seconds or 0)
    trials = RESNET_32.settings()
    speed = RESNET_32.operations / extractor_seconds(plan.spec.replace(**trials, judges=None).scoring, device)
    # The cheapest network is needed for any choice at all. More than that may take only half the share.
    choices = (
        (RESNET_64, _TRIAL_IMAGES, allowed / 2),
        (RESNET_32._replace(images=_FEWEST_IMAGES), _FEWEST_IMAGES, allowed),
    )
    for finals, per_trial, most in choices:
        for_trials, for_finals = real_images + _TRIAL_SCORINGS * per_trial, _FINAL_SCORINGS * finals.images
        seconds = RESNET_32.seconds(for_trials, speed)
        seconds += finals.seconds(for_finals + real_images * (finals.size != RESNET_32.size), speed)
        if seconds <= most:
            # It is the one judge here that sees shapes and that no discriminator has trained against.
            with_dino = (
                DINO_56.is_installed
                and seconds + DINO_56.seconds(for_trials + for_finals, speed) <= allowed / 2
            )
            counts = {
                "num_eval_imgs": per_trial,
                "final_extractor_size": finals.size,
                "final_eval_imgs": finals.images,
            }
            return trials | counts | {"judges": "dinov2@56,pixels" if with_dino else "pixels"}
    pixels: Values = dict.fromkeys(("feature_extractor", "final_extractor"), "pixels")
    pixels |= dict.fromkeys(("num_eval_imgs", "final_eval_imgs"), _FEWEST_IMAGES)
    return pixels | dict.fromkeys(("extractor_size", "final_extractor_size", "judges"))
