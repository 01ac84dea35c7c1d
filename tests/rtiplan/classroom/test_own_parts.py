"""A classroom with a researcher's own dynamics, observation or effect."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import rtiplan as rp

MODEL = rp.GrowthModel(100, 30, treat_by_level=0.1, tier3_eff=0.7, retained=0.5, group_std=0.1)
AS_THE_MODEL = {
    "dynamics": lambda s, years, noise: s.slope * years + np.sqrt(0.1 * years) * noise,
    "observation": lambda s, noise: s.true_score + MODEL.res_std * noise,
    "effect": lambda s: np.where(s.tier == 3, 0.7, 0.25) + 0.1 * s.level,
}


def matthew(students, years, noise):
    return 0.5 * students.proficiency * years


@pytest.mark.parametrize("names", [*([name] for name in AS_THE_MODEL), list(AS_THE_MODEL)])
def test_the_models_own_equations_as_parts_change_nothing(names):
    plain = rp.make_scenario(model=MODEL, tier3_seats=2, schedule=[0.1, 0.3, 0.4, 0.9])
    own = plain.changed(**{name: AS_THE_MODEL[name] for name in names})
    envs = (rp.ClassroomEnv(scenario=each, reward="gain") for each in (plain, own))
    built_in, rewritten = (rp.rollout(env, rp.OverridePolicy(share=0.4), 3) for env in envs)
    assert rewritten.reward == pytest.approx(built_in.reward)
    for name, values in (built_in.truth | built_in.observation).items():
        assert (rewritten.truth | rewritten.observation)[name] == pytest.approx(values), name


def test_a_gain_compounds_where_growth_depends_on_proficiency():
    env = rp.ClassroomEnv(3, 3, dynamics=matthew, reward="gain", objective=lambda score, _: score)
    year = rp.rollout(env, rp.LowestFirstPolicy())
    students, unit = year.students, env.model.obs_slope
    assert students.true_score_without.tolist() == pytest.approx(
        unit * students.proficiency * 1.05**9
    )
    assert year.reward == pytest.approx(unit * 0.025 * sum(1.05**power for power in range(9)))
    assert rp.rollout(env, rp.NoSupportPolicy()).reward == 0


def test_it_is_a_gymnasium_environment_alone_and_in_a_vector():
    parts = AS_THE_MODEL | {"dynamics": matthew, "schedule": [0, 0.4, 0.8], "reward": "gain"}
    check_env(gymnasium.make("rtiplan/Classroom-v0", **parts).unwrapped)
    both = [gymnasium.make_vec("rtiplan/Classroom-v0", 3, mode, **parts) for mode in (None, "sync")]
    assert data_equivalence(*(envs.reset(seed=0) for envs in both))
    for action in np.random.default_rng(0).uniform(-1, 1, (5, 3, 25)):
        assert data_equivalence(*(envs.step(action) for envs in both))


def test_the_filter_and_the_planner_say_what_they_cannot_use():
    env = rp.ClassroomEnv(dynamics=matthew)
    observation, believing = env.reset(seed=0)[0], rp.OneStepPolicy(env.model)
    for call in (
        lambda: rp.beliefs(observation, env.scenario),
        lambda: rp.BeliefObservation(env),
        lambda: rp.rollout(env, rp.PlannerPolicy()),
    ):
        with pytest.raises(rp.RtiplanError, match="cannot use this classroom's own dynamics"):
            call()
    with pytest.raises(rp.RtiplanError, match="bound does not hold"):
        believing.bound(observation, env)
    assert rp.evaluate(rp.BeliefObservation(env, env.model), [believing], 2).table.gain.item() > 0


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"effect": 0.3}, r"effect is a function, effect\(students\)"),
        ({"dynamics": lambda students: 0}, r"dynamics\(students, years, noise\).*Yours raised"),
        ({"observation": lambda students, noise: noise * np.nan}, "a finite number"),
        ({"effect": lambda students: np.ones(3)}, "for each student"),
    ],
)
def test_a_bad_part_is_named(part, message):
    with pytest.raises(rp.RtiplanError, match=message):
        rp.rollout(rp.ClassroomEnv(**part), rp.LowestFirstPolicy())


@pytest.mark.parametrize("name", AS_THE_MODEL)
def test_a_part_that_draws_its_own_numbers_is_refused(name):
    rng = np.random.default_rng(0)
    env = rp.ClassroomEnv(**{name: lambda students, *_: rng.normal(size=students.level.shape)})
    with pytest.raises(rp.RtiplanError, match="two answers"):
        rp.rollout(env, rp.LowestFirstPolicy())
