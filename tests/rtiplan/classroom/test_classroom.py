import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import rtiplan as rp
from rtiplan.classroom.catalogue import ONE_SKILL, SCENARIOS


def make(**options):
    return gymnasium.make("rtiplan/Classroom-v0", **options)


def play(env, seed=0, action=None):
    """Return what each step of a year gave, the reset first."""
    env.action_space.seed(seed)
    observation, info = env.reset(seed=seed)
    steps = [(observation, 0.0, False, False, info)]
    while not steps[-1][2]:
        steps.append(env.step(env.action_space.sample() if action is None else action))
    return steps


@pytest.mark.parametrize(
    "options",
    [
        *({"scenario": name} for name in SCENARIOS),
        {"n_students": 1, "seats": 0},
        {"n_students": 3, "seats": 9, "tier3_seats": 9, "budget": 0},
        {"absence": 0.2, "reveal": True, "schedule": [0, 1], "reward": "gain"},
        {"fit": rp.GrowthModel(treat_std=0.1), "objective": "proficiency"},
    ],
    ids=str,
)
def test_gymnasiums_checker_passes_and_the_whole_year_is_in_the_space(options):
    env = make(**options).unwrapped
    check_env(env)
    steps = play(env)
    assert all(env.observation_space.contains(step[0]) for step in steps)
    assert len(steps) == len(env.scenario.decisions) + 1
    assert not any(step[3] for step in steps)
    with pytest.raises(ResetNeeded):
        env.step(env.action_space.sample())


@pytest.mark.parametrize("name", ONE_SKILL)
def test_seeds_reproduce_pickles_go_on_and_nothing_returned_changes(name):
    env, action = make(scenario=name, reveal=True), np.linspace(-1, 1, 25)
    kept = [env.reset(seed=3), env.step(action)]
    copies, twin = copy.deepcopy(kept), pickle.loads(pickle.dumps(env))
    assert data_equivalence(env.step(-action), twin.step(-action), exact=True)
    assert data_equivalence(env.reset(), twin.reset(), exact=True)
    assert data_equivalence(kept, copies, exact=True)
    for values in (*kept[1][0].values(), *kept[1][4].values()):
        values *= 0
    assert data_equivalence([env.reset(seed=3), env.step(action)], copies, exact=True)
    assert not data_equivalence(env.reset(seed=4), copies[0])


@pytest.mark.parametrize("name", ONE_SKILL)
def test_the_truth_is_hidden_and_no_action_changes_a_students_luck(name):
    assert all(step[4] == {} for step in play(make(scenario=name)))
    env = make(scenario=name, reveal=True)
    (one, *_, truth), (other, *_, other_truth) = (
        play(env, action=action)[-1] for action in (np.zeros(25), np.linspace(1, -1, 25))
    )
    never = ~other["seated"].any(axis=0)
    assert 20 <= never.sum() < 25
    assert (one["scores"] == other["scores"])[:, never].all()
    assert (one["observed"] == other["observed"])[env.unwrapped.scenario.screenings].all()
    assert (truth["slope"] == other_truth["slope"]).all()


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    priority=st.lists(st.sampled_from([-1, 0, 0.2, 0.5, 0.7, 1]), min_size=1, max_size=30),
    seats=st.integers(0, 20),
    tier3_seats=st.integers(0, 4),
    budget=st.integers(0, 40),
)
def test_seats_go_highest_first_while_seats_and_money_last(priority, seats, tier3_seats, budget):
    limits = {"seats": seats, "tier3_seats": tier3_seats, "budget": budget / 10}
    env = rp.ClassroomEnv(len(priority), schedule=[0, 0.1, 0.2, 0.3], **limits)
    for observation, *_ in play(env, action=np.array(priority, dtype=float))[1:]:
        expected, free = np.ones(len(priority)), {2: seats, 3: tier3_seats}
        for student in sorted(range(len(priority)), key=lambda each: -priority[each]):
            for tier, floor, cost in ((3, 0.5, 3), (2, 0, 1)):
                if priority[student] > floor and free[tier] and cost <= budget:
                    expected[student], free[tier], budget = tier, free[tier] - 1, budget - cost
                    break
        tiers = 1 + observation["seated"] + observation.get("tier3", 0)
        assert tiers[observation["step"] - 1].tolist() == expected.tolist()
        assert observation["budget"] == pytest.approx([budget / 10])
        if observation["step"] < 3:
            most = np.minimum([seats, tier3_seats], len(priority))
            assert (observation["seats"] == np.minimum(most, [budget, budget // 3])).all()


def test_without_a_budget_every_seat_can_be_filled_all_year():
    env = make(n_students=400, seats=64, tier3_seats=7, costs=(1234.5, 0.7), scenario="monitoring")
    assert (play(env, action=np.ones(400))[-1][0]["seated"].sum(axis=1) == 71).all()


def test_placements_can_be_given_directly():
    env = rp.ClassroomEnv(4, 2, tier3_seats=1, budget=0.75)
    env.reset(seed=0)
    observation = env.step(env.action_for([2, 1, 3, 2]))[0]
    assert (1 + observation["seated"] + observation["tier3"])[0].tolist() == [2, 1, 3, 2]
    for tiers, message in [
        ([2, 2, 2, 1], "Tier 2 has 2 seats, and this fills 3"),
        ([3, 3, 1, 1], "Tier 3 has 1 seats"),
        ([3, 1, 1, 1], "cost 0.3, and 0.25 is left"),
        ([0, 1, 0, 1], "a tier from 1 to 3"),
    ]:
        with pytest.raises(rp.RtiplanError, match=message):
            env.action_for(tiers)
    with pytest.raises(rp.RtiplanError, match="action_for"):
        env.step([1.0, 2.0, 1.0, 1.0])


@pytest.mark.parametrize(
    ("objective", "utility"),
    [
        ("shortfall", lambda score: -np.maximum(1 - score, 0)),
        ("proficiency", lambda score: score >= 1),
        (lambda score, benchmark: -((score - benchmark) ** 2), lambda score: -((score - 1) ** 2)),
    ],
)
def test_the_reward_is_the_objective_of_the_true_scores(objective, utility):
    options = {"scenario": "level_effect", "benchmark": 1.0, "objective": objective}
    steps = play(make(reveal=True, **options))
    assert [step[1] for step in steps[:-1]] == [0] * 9
    assert steps[-1][1] == pytest.approx(utility(steps[-1][4]["true_score"]).mean())
    without = play(make(**options), action=np.zeros(25))[-1][1]
    gains = [step[1] for step in play(make(reward="gain", **options))]
    assert sum(gains) == pytest.approx(steps[-1][1] - without)


def test_a_seat_adds_its_tiers_effect():
    env = make(scenario="three_tiers", n_students=3, schedule=[0, 0.5], reveal=True)
    left, seated = (play(env, action=np.array(each))[-1][4] for each in ([0, 0, 0], [0, 0.5, 1]))
    assert seated["proficiency"] - left["proficiency"] == pytest.approx([0, 0.125, 0.35])


def test_only_the_seated_are_monitored_and_a_placement_holds_until_the_next_review():
    steps = play(make(scenario="monitoring"))
    observed, seated = (steps[-1][0][name] for name in ("observed", "seated"))
    assert [step[0]["step"] for step in steps] == list(range(0, 37, 6))
    assert (seated == seated[::6].repeat(6, axis=0)).all()
    expected = np.vstack([seated[0], seated])
    expected[[0, 18, 36]] = 1
    assert (observed == expected).all()
    assert ((steps[-1][0]["scores"] != 0) == observed).all()
    screened = play(make(scenario="three_screenings"))[-1][0]["observed"]
    assert screened.sum(axis=1).tolist() == [25, 25, 25, 0]


def test_absences_and_rasch_logs_have_their_stated_chances():
    env = make(scenario="mastery_logs", n_students=4000, seats=2000, absence=0.15, reveal=True)
    observation, *_, truth = play(env, action=np.ones(4000))[-1]
    assert observation["observed"].mean() == pytest.approx(0.85, abs=4 * np.sqrt(0.1275 / 40000))
    assert (observation["worked"] == observation["seated"].repeat(8, axis=0)).all()
    assert not observation["mastered"][:, 2000:].any()
    chance = expit(truth["eta"] - env.unwrapped.scenario.difficulty.reshape(-1, 1))[:, :2000]
    surprise = observation["mastered"][:, :2000] - chance
    for weight in (chance > 0, chance < 0.3, chance > 0.7, observation["observed"][:1, :2000]):
        assert abs((weight * surprise).sum()) < 4 * np.sqrt((weight * chance * (1 - chance)).sum())


def test_a_small_group_shares_one_effect():
    env = make(scenario="small_groups", n_students=8, seats=8, reveal=True)
    left, seated = (play(env, action=np.full(8, each))[-1] for each in (0, 1))
    gain = seated[4]["proficiency"] - left[4]["proficiency"]
    assert (seated[0]["group"] == [1, 1, 1, 1, 2, 2, 2, 2]).all()
    assert gain == pytest.approx(gain[::4].repeat(4))
    assert gain[0] != pytest.approx(gain[4])


@pytest.mark.parametrize(
    "action",
    [np.zeros(3), np.zeros((1, 25)), np.full(25, np.nan), np.full(25, np.inf), ["a"] * 25, None],
)
def test_a_malformed_action_is_refused_and_the_year_goes_on(action):
    env = rp.ClassroomEnv()
    env.reset()
    with pytest.raises(rp.RtiplanError, match="25 finite numbers"):
        env.step(action)
    assert env.step(np.ones(25))[0]["step"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenario": "weekly"}, "There are: almond"),
        ({"seets": 3}, "no 'seets'"),
        ({"seats": 2.5}, "seats must be a whole number"),
        ({"schedule": [0, 0.5, 0.5]}, "rising times"),
        ({"schedule": [0, np.inf]}, "finite numbers"),
        ({"schedule": ["2024-09-01", "2025-05-01"]}, "finite numbers"),
        ({"decisions": [0, 9]}, "up to 8"),
        ({"screenings": [1, 2]}, "starting with 0"),
        ({"absence": 1}, "under 1"),
        ({"monitoring": "no"}, "True or False"),
        ({"budget": -1}, "0 or more"),
        ({"costs": (1, 0)}, "above zero"),
        ({"costs": {2: 1}, "tier3_seats": 1}, "each tier on offer"),
        ({"sections": 2, "difficulty": [0, 1, 2]}, "each of the 2 sections"),
        ({"model": "almond"}, "must be a GrowthModel"),
        ({"fit": "fit.npz"}, "fit from estimate_effect"),
        ({"fit": rp.GrowthModel(), "model": rp.GrowthModel()}, "not both"),
        ({"objective": "mean"}, "no objective"),
        ({"reward": "dense"}, "'final' or 'gain'"),
        ({"render_mode": "human"}, "'ansi' or 'rgb_array'"),
        ({"n_students": 10**9}, "at most 50,000,000"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(rp.RtiplanError, match=message):
        rp.ClassroomEnv(**options)


def test_changing_a_scenario_fills_in_its_defaults_again():
    changed = rp.Scenario().changed(model=rp.GrowthModel(obs_mean=100), schedule=[0, 0.4, 0.9])
    assert changed.benchmark == pytest.approx(rp.Scenario().benchmark + 100)
    assert changed.decision_times.tolist() == [0, 0.4, 0.9]
    larger = rp.make_scenario("three_tiers", seats=64)
    assert (larger.tier3_seats, larger.budget) == (16, pytest.approx(51.2))
    assert rp.make_scenario("three_tiers", budget=None).budget is None


def test_the_text_and_the_image_show_the_year_so_far():
    options = {"scenario": "three_tiers", "n_students": 3, "model": rp.GrowthModel(100, 30)}
    text, image = (make(render_mode=mode, **options) for mode in ("ansi", "rgb_array"))
    with pytest.raises(ResetNeeded):
        text.unwrapped.render()
    scores = text.reset(seed=0)[0]["scores"][0]
    image.reset(seed=0)
    first = image.render()
    for env in (text, image):
        env.step(np.array([0, 0.5, 1]))
    cells = [line.split()[1] for line in text.render().splitlines()[2:5]]
    assert cells == [f"{s:.1f}{mark}" for s, mark in zip(scores, ("", "*", "#"), strict=True)]
    assert "Budget left: 2.80" in text.render()
    assert first.shape == image.render().shape == (480, 750, 3)
    assert (first != image.render()).any()


def test_costs_are_given_by_tier_as_for_a_plan():
    assert make(costs={2: 5, 3: 8}, tier3_seats=1).unwrapped.scenario.costs == (5, 8)
    assert make(costs={2: 5}).unwrapped.scenario.costs[0] == 5
