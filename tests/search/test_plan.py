from pathlib import Path

import optuna
import pytest

from ganforge.cli.parser import parse
from ganforge.errors import UserError
from ganforge.search.plan import make_plan
from ganforge.storage.study import StudyRecord


def plan_of(line):
    return make_plan(parse("search", line.split()).flags)


def proposal(plan):
    return plan.suggest(optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask())


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", ("resnet18", 64, 1000, None)),
        ("--extractor_size 48 --num_eval_imgs 7", ("resnet18", 48, 7, None)),
        ("--extractor_size 48 --final_extractor_size 96", ("resnet18", 96, 1000, None)),
        ("--feature_extractor inception --extractor_weights w", ("inception", None, 1000, "w")),
        (
            "--final_extractor inception --extractor_size 48 --extractor_weights w",
            ("inception", None, 1000, None),
        ),
        ("--config cifar10", ("inception", None, 50000, None)),
        ("--config cifar10 --feature_extractor resnet18", ("resnet18", 112, 50000, None)),
        ("--config my.yaml --num_eval_imgs 7", ("inception", None, 33, None)),
    ],
)
def test_finals_follow_the_command_line_unless_set_and_else_the_profile(flags, expected):
    Path("my.yaml").write_text("final_eval_imgs: 33")
    plan = plan_of(flags)
    final = plan.final_spec(proposal(plan))
    assert (
        final.scoring.feature_extractor,
        final.scoring.extractor_size,
        final.scoring.num_eval_imgs,
        final.scoring.extractor_weights,
    ) == expected


def test_a_users_images_get_the_demo_budget_but_not_its_data():
    settings = plan_of("--data_path photos").spec
    assert (settings.data.dataset, settings.data.channels, settings.run.exp_name) == (
        "folder",
        3,
        "search_photos",
    )
    assert (settings.run.time_budget, settings.scoring.feature_extractor) == ("10m", "resnet18")


@pytest.mark.parametrize(
    ("flags", "space", "budget"),
    [
        *[
            (flags, "auto", "10m")
            for flags in ("", "--config demo", "--config auto", "--dis_model projected")
        ],
        *[(flags, "auto", None) for flags in ("--n_trials 3", "--timeout 9", "--final_iter 9", "--rungs 1")],
        *[(flags, "autogan", None) for flags in ("--g_widths 8", "--dis_model conv_dis", "--config stl10")],
        ("--gen_model dag_gan", "dag", None),
        ("--space dag --time_budget 1h", "dag", "1h"),
        ("--n_trials 3 --time_budget 1h", "auto", "1h"),
    ],
)
def test_the_flags_decide_the_space_and_whether_time_or_trials_are_counted(flags, space, budget):
    plan = plan_of(flags)
    assert (plan.search.space, plan.spec.run.time_budget) == (space, budget)


def test_a_study_goes_on_in_its_own_space_and_by_its_own_count():
    for space in ("auto", "autogan"):
        plan = make_plan({}, StudyRecord(identity={"--space": space}))
        assert (plan.search.space, plan.is_timed, plan.spec.steps.max_iter) == (space, False, 450)


def test_a_search_is_named_after_the_path_as_typed():
    Path("target").mkdir()
    Path("photos").symlink_to("target")
    for path in ("photos", "photos/", "photos/*_B.png"):
        assert plan_of(f"--data_path {path}").folder == Path("logs/search_photos")


def test_a_users_space_may_search_the_recipe():
    Path("mine.py").write_text(
        "class Space:\n"
        "    def __init__(self, settings): ...\n"
        "    generator = discriminator = lambda self, trial: {}\n"
        "    def recipe(self, trial): return {'beta1': trial.suggest_float('beta1', 0.3, 0.4)}\n"
    )
    plan = plan_of("--space mine.py")
    assert 0.3 <= plan.trial_spec(proposal(plan)).optimizer.beta1 <= 0.4


def test_flags_pin_what_would_be_searched():
    plan = plan_of("--gf_dim 40 --search_recipe --loss lsgan --dis_model sngan")
    genotype = proposal(plan)
    settings = plan.trial_spec(genotype)
    assert (settings.networks.gf_dim, settings.objective.loss, settings.networks.dis_model) == (
        40,
        "lsgan",
        "sngan",
    )
    assert "df_dim" not in genotype.model
    assert plan.whole(genotype).model["dis_model"] == "sngan"


def test_a_held_generator_is_kept_in_the_genotype_file():
    plan = plan_of("--gen_model dcgan")
    genotype = proposal(plan)
    assert "arch" not in genotype.model
    assert plan.whole(genotype).model["gen_model"] == "dcgan"


def test_autogans_own_search_command_is_understood(shared):
    text = (shared / "upstream/flags.md").read_text()
    plan = plan_of(text.partition("python search.py ")[2].splitlines()[0])
    settings = plan.trial_spec(proposal(plan))
    assert (
        settings.data.dataset,
        settings.networks.gf_dim,
        settings.networks.df_dim,
        settings.networks.dis_model,
    ) == (
        "cifar10",
        128,
        64,
        "shared_gan",
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--space dga", "Did you mean dag"),
        ("--space empty.py", "must define a class Space"),
        ("--metrics none", "must include fid"),
        ("--conditional --metrics class_fid", "must include fid"),
        ("--gen_model dcgan --dis_model sngan", "nothing to search"),
        ("--time_budget 1h --final_iter 9", "--final_iter is for a search that counts steps"),
        ("--time_budget soon", "such as 90s"),
        ("--load_path x", "its --exp_name"),
        ("--task cyclegan --space dag", "does not suit"),
    ],
)
def test_what_a_search_cannot_do_is_refused_by_name(flags, message):
    Path("empty.py").write_text("")
    with pytest.raises(UserError, match=message):
        plan_of(flags)


def test_a_genotype_file_holds_its_generator_and_leaves_the_discriminator_free():
    plan = plan_of("--space autogan")
    plan.whole(proposal(plan)).write(Path("best.json"))
    assert proposal(plan_of("--arch best.json")).model.keys() >= {"dis_model", "df_dim"}
    assert proposal(plan_of("--arch best.json --hold discriminator")).model.keys() == {
        "gen_model",
        "arch",
        "gf_dim",
    }


def test_a_file_of_settings_holds_a_network_as_flags_do():
    Path("my.yaml").write_text("gen_model: dcgan\ngf_dim: 8")
    plan = plan_of("--config my.yaml")
    settings = plan.trial_spec(proposal(plan))
    assert (settings.networks.gen_model, settings.networks.gf_dim) == ("dcgan", 8)


def test_a_held_network_takes_the_profiles_largest_width():
    assert plan_of("--config cifar10 --hold generator").spec.networks.gf_dim == 256


def test_with_both_networks_named_only_the_recipe_is_searched():
    genotype = proposal(plan_of("--gen_model dcgan --dis_model sngan --search_recipe"))
    assert (genotype.model, genotype.recipe.keys()) == ({}, {"g_lr", "d_lr", "loss", "n_critic", "diff_aug"})
