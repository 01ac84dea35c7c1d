import gymnasium
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rtiplan as rp

POLICIES = {
    "none": rp.NoSupportPolicy(),
    "random": rp.RandomPolicy(),
    "cut": rp.CutScorePolicy(),
    "lowest": rp.LowestFirstPolicy(),
}


@pytest.fixture(scope="module")
def result():
    subgroups = {"$behind^$": rp.Subgroup(0.2, -0.5), "nobody": lambda s: s.proficiency > 9}
    return rp.evaluate("almond", POLICIES, 100, subgroups=subgroups)


def test_the_intervals_are_the_paired_t_tests(result):
    rewards = result.rewards
    assert result.table.utility.tolist() == pytest.approx(rewards.mean().tolist())
    over_none = stats.ttest_rel(rewards.cut, rewards.none).confidence_interval()
    assert result.table.loc["cut", ["lower", "upper"]].tolist() == pytest.approx(over_none)
    assert (result.table.loc["none", ["gain", "lower", "upper", "cost"]] == 0).all()
    assert result.table.ahead["random"] == (rewards.random > rewards.none).mean()
    compared = result.compare("lowest", "cut")
    over_cut = stats.ttest_rel(rewards.lowest, rewards.cut).confidence_interval()
    assert [compared.lower, compared.upper] == pytest.approx(over_cut)
    again = rp.evaluate("almond", POLICIES, 100, baseline="cut")
    assert again.table.loc["lowest", ["lower", "upper"]].tolist() == pytest.approx(over_cut)
    # Fieller's limits are the ratios that a t test just rejects.
    gains = rewards.sub(rewards.none, axis=0)
    for ratio in (compared.ratio_lower, compared.ratio_upper):
        assert stats.ttest_1samp(gains.lowest - ratio * gains.cut, 0).pvalue == pytest.approx(0.05)
    assert np.isnan(result.compare("cut", "none").ratio)


def test_the_subgroups_are_those_of_the_replayed_episodes(result):
    env = rp.ClassroomEnv()
    students = pd.concat(rp.rollout(env, POLICIES["cut"], seed).students for seed in result.seeds)
    lowest = students[students.proficiency < stats.norm.ppf(0.1)]
    row = result.subgroups.loc["lowest tenth", "cut"]
    assert row.gain == pytest.approx((lowest.utility - lowest.utility_without).mean())
    assert row.reached == pytest.approx((lowest.true_score >= env.scenario.benchmark).mean())
    assert row.lower > result.table.upper["cut"]
    assert result.subgroups.loc["nobody"].isna().all(axis=None)


def test_a_linear_objective_has_the_gain_that_arithmetic_gives():
    scenario = rp.make_scenario("three_tiers", budget=None, objective=lambda score, _: score)
    row = rp.evaluate(scenario, [rp.RandomPolicy()], 3).table.loc["RandomPolicy(once=False)"]
    assert row.gain == pytest.approx(0.9 * (4 * 0.25 + 0.7) * np.sqrt(0.85) / 25)
    assert (row.seat_years, row.cost) == pytest.approx((0.9 * 5 / 25, 0.9 * 7 / 25))


def test_a_subgroups_interval_covers_the_known_gain():
    # Random seats and a linear objective give every kind of student the same gain on average.
    scenario = rp.Scenario(seats=10, schedule=[0, 1], objective=lambda score, _: score)
    tables = (rp.evaluate(scenario, [rp.RandomPolicy()], 20, seed).subgroups for seed in range(60))
    rows, truth = pd.concat(tables), 0.25 * np.sqrt(0.85) * 10 / 25
    assert ((rows.lower < truth) & (truth < rows.upper)).mean() == pytest.approx(0.95, abs=0.05)


def test_a_subgroup_has_its_share_and_gap():
    students = pd.DataFrame({"proficiency": np.random.default_rng(0).standard_normal(100_000)})
    means = students.proficiency.groupby(rp.Subgroup(0.2, -0.5)(students)).agg(["mean", "size"])
    assert means["mean"].diff()[True] == pytest.approx(-0.5, abs=0.03)
    assert means["size"][True] == pytest.approx(20_000, abs=500)


def test_seeds_share_no_episodes_and_the_workers_change_nothing(result):
    assert not set(result.seeds) & set(rp.evaluate("almond", POLICIES["none"], 100, 1).seeds)
    env = gymnasium.make("rtiplan/Classroom-v0", reward="gain")
    env.reset(seed=0)
    assert rp.evaluate(env, POLICIES, 100, workers=2).table.equals(result.table)
    assert env.step(np.ones(25))[0]["step"] == 1


def test_a_twin_shows_how_often_support_does_harm():
    twin = rp.make_scenario(fit=rp.GrowthModel(treat_eff=0.25, treat_std=0.25))
    result = rp.evaluate(twin, [rp.LowestFirstPolicy()], 400)
    assert result.table.ahead.item() == pytest.approx(stats.norm.cdf(1), abs=0.06)
    assert result.table.lower.item() < 0
    assert "what the fit leaves unknown" in repr(result)


def test_the_plot_draws_each_table(result, tmp_path):
    figure = result.plot()
    figure.savefig(tmp_path / "plot.png")
    assert [axes.get_title() for axes in figure.axes][:2] == ["all students", "lowest tenth"]
    assert figure.axes[0].lines[1].get_xdata().tolist() == result.table.gain.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 1}, "2 or more"),
        ({"episodes": 10**9}, "at most 20,000,000"),
        ({"env": gymnasium.wrappers.FlattenObservation(rp.ClassroomEnv())}, "has reshaped"),
        ({"policies": []}, "one or more policies"),
        ({"policies": [rp.CutScorePolicy]}, "an object with act"),
        ({"policies": [rp.CutScorePolicy()] * 2}, "print alike"),
        ({"baseline": "best"}, "one of the policies"),
        ({"level": 95}, "between 0 and 1"),
        ({"subgroups": {"all": rp.Subgroup(0.5)}}, "already"),
        ({"subgroups": {"low": lambda students: students.slope}}, "True or False"),
        ({"env": gymnasium.make("CartPole-v1")}, "takes one classroom"),
        ({"env": gymnasium.make("rtiplan/Classroom-v0", max_episode_steps=2)}, "ended the year"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(rp.RtiplanError, match=message):
        rp.evaluate(**{"env": "almond", "policies": POLICIES, "episodes": 2} | options)


def test_a_wrapper_with_a_memory_treats_equal_policies_alike():
    class ByFirstNumbers:
        def act(self, observation, classroom):
            return np.tanh(observation[-classroom.n_students - 50 : -50] - observation[30:55])

    wrappers = gymnasium.wrappers
    env = wrappers.NormalizeObservation(wrappers.FlattenObservation(rp.ClassroomEnv()))
    rewards = rp.evaluate(env, {"one": ByFirstNumbers(), "other": ByFirstNumbers()}, 12).rewards
    assert rewards.one.equals(rewards.other.rename("one"))


def test_wrappers_that_would_change_what_a_baseline_means_are_refused():
    wrappers = gymnasium.wrappers
    plain = rp.rollout(rp.ClassroomEnv(), rp.CutScorePolicy()).reward
    assert rp.rollout(wrappers.ClipAction(rp.ClassroomEnv()), rp.CutScorePolicy()).reward == plain
    rescaled = wrappers.RescaleAction(rp.ClassroomEnv(), np.float32(0), np.float32(1))
    with pytest.raises(rp.RtiplanError, match="action space"):
        rp.rollout(rescaled, rp.CutScorePolicy())
    with pytest.raises(rp.RtiplanError, match="before any wrapper"):
        rp.BeliefObservation(wrappers.FrameStackObservation(rp.ClassroomEnv(), 2))


class SeatCost(gymnasium.Wrapper):
    """Charges for each seat, and pays a constant that no policy earns."""

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        seats = observation["seated"][observation["step"] - 1].sum()
        return observation, reward + 1 - 0.01 * seats, *rest


@pytest.mark.parametrize("reward", ["final", "gain"])
def test_a_wrappers_reward_counts_as_it_does_in_a_rollout(reward):
    env = SeatCost(rp.ClassroomEnv(reward=reward))
    plain, charged = (rp.evaluate(each, POLICIES, 4) for each in (env.unwrapped, env))
    replayed = [rp.rollout(env, POLICIES["cut"], seed).reward for seed in charged.seeds]
    assert charged.rewards.cut.tolist() == pytest.approx(replayed)
    seats = plain.table.seat_years * 25 / 0.1
    assert charged.table.gain.tolist() == pytest.approx((plain.table.gain - 0.01 * seats).tolist())
    assert charged.subgroups.equals(plain.subgroups)
    assert "the wrapper's reward" in repr(charged) and "wrapper" not in repr(plain)


def test_a_year_without_support_is_found_through_a_rescaled_action():
    class Everyone:
        def act(self, observation, classroom):
            return np.full(25, 3, np.float32)

    wrappers, ends = gymnasium.wrappers, np.float32([1, 3])
    env = wrappers.TransformReward(
        wrappers.RescaleAction(rp.ClassroomEnv(), *ends), lambda r: 2 * r
    )
    doubled, plain = (
        rp.evaluate(each, [Everyone()], 3).table.gain.item() for each in (env, env.env)
    )
    assert doubled == pytest.approx(2 * plain)


class ByScore:
    def __init__(self, action):
        self.action = action

    def act(self, observation, classroom):
        return self.action(observation["scores"][observation["step"]], classroom)


def test_minus_the_score_is_not_passed_over_in_silence():
    env = rp.ClassroomEnv(model=rp.GrowthModel(100, 30), tier3_seats=1)
    with pytest.raises(rp.RtiplanError, match="action_by_rank"):
        rp.evaluate(env, [ByScore(lambda score, _: -score)], 2)
    with pytest.raises(rp.RtiplanError, match="action_by_rank"):  # though it fills the seats
        rp.rollout(env, ByScore(lambda score, _: np.linspace(-2, 1, len(score))))
    with pytest.warns(UserWarning, match="seated nobody"):
        rp.rollout(env, ByScore(lambda score, _: -score / 1000))
    with pytest.warns(UserWarning, match="action_by_rank"):
        env.step(-env.reset(seed=0)[0]["scores"][0])
    policies = {
        "scaled": ByScore(lambda score, _: -score / 1000),
        "ranked": ByScore(lambda score, classroom: classroom.action_by_rank(-score)),
    }
    result = rp.evaluate(env, policies | POLICIES, 3)
    assert result.rewards.ranked.tolist() == result.rewards.lowest.tolist()
    assert [note.split(".")[0] for note in result.notes] == ["scaled seats almost nobody"]
