"""A classroom with two correlated skills, a programme for each, and one seat for a child."""

import copy
import itertools

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import rtiplan as rp
from rtiplan.estimation.skills import fit_skills

OTHER = rp.GrowthModel(200, 10, obs_rel=0.7, slope_std=0.5, slope_corr=-0.3, treat_eff=0.5)
SECOND = rp.SecondSkill(model=OTHER, correlation=0.7)


def classroom(*arguments, **changes):
    return rp.ClassroomEnv(*arguments, scenario="two_skills", **{"second_skill": SECOND} | changes)


def test_the_skills_are_correlated_and_their_errors_are_not():
    env = classroom(20_000, 0, schedule=[0, 1], reveal=True)
    seen, start = env.reset(seed=0)
    end = env.step(np.zeros((2, 20_000)))[-1]
    wandering = end["proficiency"] - start["proficiency"] - start["slope"]
    pairs = start["proficiency"], wandering, seen["scores"][:, 0] - start["true_score"]
    assert [np.corrcoef(pair)[0, 1] for pair in pairs] == pytest.approx([0.7, 0.7, 0], abs=0.025)
    assert seen["scores"][:, 0].std(axis=1) == pytest.approx([1, 10], rel=0.025)


def test_a_programme_acts_on_its_own_skill_and_the_reward_averages_the_two():
    class OneEach:
        def act(self, observation, classroom):
            return classroom.action_for([[2, 1, 1], [1, 2, 1]])

    env = classroom(3, 1, benchmark=9, second_skill=rp.SecondSkill(model=OTHER, benchmark=900))
    year = rp.rollout(env, OneEach())
    gains = [each.students.eval("true_score - true_score_without") for each in year.skills.values()]
    in_sds = np.array(gains) / [[env.model.obs_slope], [OTHER.obs_slope]]
    assert in_sds == pytest.approx(0.9 * np.array([[0.25, 0, 0], [0, 0.5, 0]]))
    row = rp.evaluate(env, [OneEach()], 2).table.iloc[0]
    assert row.gain == pytest.approx(in_sds.mean() * env.model.obs_slope)
    assert (row.seat_years, row.reached) == pytest.approx((0.6, 0))
    assert year.reward == pytest.approx(year.students.utility.mean())
    paid_as_it_goes = rp.ClassroomEnv(scenario=env.scenario, reward="gain")
    assert rp.rollout(paid_as_it_goes, OneEach()).reward == pytest.approx(row.gain)


def test_seats_go_highest_first_and_one_to_a_child_while_money_lasts():
    env = classroom(4, 2, budget=0.55, second_skill=rp.SecondSkill(seats=1, cost=3))
    env.reset(seed=0)
    action = [[0.8, 0.2, 0.1, 0.5], [0.9, 0.7, -1, 0]]
    seen = env.step(action)[0]
    assert seen["seated"][:, 0].tolist() == [[0, 1, 0, 1], [1, 0, 0, 0]]
    assert seen["budget"] == pytest.approx(0.05) and not seen["seats"].any()
    env.reset(seed=0)
    for tiers, message in (
        ([[2, 1, 1, 1]] * 2, "one skill or"),
        ([[1] * 4, [2, 2, 1, 1]], "comprehension has 1"),
    ):
        with pytest.raises(rp.RtiplanError, match=message):
            env.action_for(tiers)
    with pytest.raises(rp.RtiplanError, match="a row for each skill"):
        env.step(np.ones(4))


def test_the_baseline_seats_the_lowest_and_teaches_their_weaker_skill():
    env = classroom(200, 10)
    seen = env.reset(seed=0)[0]
    standing = (seen["scores"][:, 0] - [[0], [200]]) / [[1], [10]]
    seated = env.step(rp.WeakerSkillPolicy().act(seen, env))[0]["seated"][:, 0]
    for skill in (0, 1):
        weaker_here = np.flatnonzero(standing.argmin(axis=0) == skill)
        lowest = weaker_here[standing[skill, weaker_here].argsort()[:10]]
        assert set(np.flatnonzero(seated[skill])) == set(lowest)


def test_the_beliefs_are_a_dense_gaussians():
    times, env = np.array([0, 0.3, 0.7]), classroom(6, 2, schedule=[0, 0.3, 0.7], absence=0.2)
    year, models = rp.rollout(env, rp.WeakerSkillPolicy()), [env.model, OTHER]
    seen, believed = year.observation, rp.beliefs(year.observation, env.scenario)
    # Each proficiency loads on its skill's first level, own slope and three steps of wandering.
    steps = np.tril(np.ones((3, 3))) * np.sqrt(0.1 * np.diff(times, prepend=0))
    roots = [
        np.column_stack(
            [
                1 + m.slope_std * m.slope_corr * times,
                m.slope_std * np.sqrt(1 - m.slope_corr**2) * times,
                steps,
            ]
        )
        for m in models
    ]
    prior = np.block([[a @ b.T * (1 if a is b else 0.7) for b in roots] for a in roots])
    noise = np.repeat([(m.res_std / m.obs_slope) ** 2 for m in models], 3)
    for student in range(6):
        doses = np.pad(seen["seated"][..., student] * np.diff(times), ((0, 0), (1, 0))).cumsum(
            axis=1
        )
        mean = (0.8 * times + doses * [[0.25], [0.5]]).ravel()
        scores = (seen["scores"][..., student] - [[0], [200]]) / [[m.obs_slope] for m in models]
        sat = seen["observed"][..., student].ravel() > 0
        weights = np.linalg.solve((prior + np.diag(noise))[sat][:, sat], prior[sat]).T
        expected = mean + weights @ (scores.ravel() - mean)[sat]
        std = np.sqrt((prior - weights @ prior[sat]).diagonal())
        assert believed["proficiency"][:, student] == pytest.approx(expected[[2, 5]])
        assert believed["proficiency_std"][:, student] == pytest.approx(std[[2, 5]])


def test_vector_beliefs_are_each_classrooms_own():
    envs = rp.VectorBeliefObservation(rp.ClassroomVectorEnv(2, scenario="two_skills"))
    one = rp.BeliefObservation(rp.ClassroomEnv(scenario="two_skills"))
    both, second = envs.reset(seed=0)[0], one.reset(seed=1)[0]
    assert envs.observation_space.contains(both) and one.observation_space.contains(second)
    assert data_equivalence(both["belief_chance"][1], second["belief_chance"])


def test_the_planner_finds_the_best_seats_of_a_tiny_year():
    env = classroom(
        5, 2, schedule=[0, 0.9], budget=2.7, second_skill=rp.SecondSkill(model=OTHER, cost=2)
    )
    seen = env.reset(seed=3)[0]

    def expected(seated):
        placed = copy.deepcopy(seen) | {"step": 1}
        placed["seated"][:, 0] = seated
        return -env.scenario.skill_weights @ rp.beliefs(placed, env.scenario)["shortfall"].sum(
            axis=1
        )

    options = (np.array(each) == [[1], [2]] for each in itertools.product(range(3), repeat=5))
    allowed = [each for each in options if each.sum(1).max() <= 2 and each.sum(1) @ [1, 2] <= 3]
    planned = rp.PlannerPolicy().act(seen, env)
    assert expected(planned) == pytest.approx(max(map(expected, allowed)))


def test_the_planner_beats_the_baseline_and_that_beats_a_lottery():
    policies = {
        "planner": rp.PlannerPolicy(),
        "weaker": rp.WeakerSkillPolicy(),
        "lot": rp.RandomPolicy(),
    }
    result = rp.evaluate(classroom(200, 16, schedule=[0, 0.3, 0.6, 0.9]), policies, 12)
    assert result.compare("planner", "weaker").lower > 0 < result.compare("weaker", "lot").lower


def test_a_years_records_give_the_correlation_back_and_the_planner_believes_that_fit():
    env = classroom(1500, 150, schedule=[0, 0.3, 0.6, 0.9])
    scores = rp.rollout(env, rp.WeakerSkillPolicy()).scores
    records = {name: rp.read_records(scores, measure=name) for name in env.scenario.skills}
    fit = fit_skills(records, {name: each.model for name, each in env.scenario.skills.items()})
    assert fit.correlation.iloc[0, 1] == pytest.approx(0.7, abs=0.06)
    small = classroom(100, 8, schedule=[0, 0.9])
    believing, knowing = rp.evaluate(
        small, {"fit": rp.PlannerPolicy(fit), "": rp.PlannerPolicy()}, 2
    ).table.gain
    assert believing == pytest.approx(knowing, rel=0.1)


def test_each_skill_is_rendered():
    env = classroom(render_mode="ansi")
    env.reset(seed=0)
    assert env.render().startswith("decoding: Time 0.00") and "comprehension: Time" in env.render()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: classroom(tier3_seats=1), "cannot also have Tier 3"),
        (lambda: classroom(fit=rp.GrowthModel()), "a fit's draws"),
        (lambda: classroom(second_skill=OTHER), "a SecondSkill"),
        (lambda: rp.SecondSkill(correlation=2), "from -1 to 1"),
        (lambda: rp.rollout(classroom(), rp.PlannerPolicy(OTHER)), "result of fit_skills"),
    ],
)
def test_what_two_skills_cannot_do_is_said(call, message):
    with pytest.raises(rp.RtiplanError, match=message):
        call()
