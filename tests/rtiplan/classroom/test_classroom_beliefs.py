import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import stats
from scipy.special import expit

import rtiplan as rp
from rtiplan.classroom.catalogue import ONE_SKILL


@pytest.mark.parametrize("name", ONE_SKILL)
def test_the_beliefs_are_calibrated_against_the_hidden_truth(name):
    size = 4000
    classroom = rp.ClassroomEnv(size, size // 2, scenario=name, reveal=True)
    env, policy = rp.BeliefObservation(classroom), rp.LowestFirstPolicy()
    observation, truth = env.reset(seed=0)
    for _ in range(2):
        observation, *_, truth = env.step(policy.act(observation, classroom))
    midway, ended = observation, False
    for state in ("proficiency", "slope", "eta"):
        error = (truth[state] - midway[f"belief_{state}"]) / midway[f"belief_{state}_std"]
        assert abs(error.mean()) < 4 / np.sqrt(size)
        assert error.std() == pytest.approx(1, abs=4 / np.sqrt(2 * size))
    while not ended:
        _, _, ended, _, truth = env.step(np.zeros(size))
    score, benchmark = truth["true_score"], classroom.scenario.benchmark
    outcomes = {"forecast": score, "chance": score >= benchmark}
    for belief, outcome in (outcomes | {"shortfall": np.maximum(benchmark - score, 0)}).items():
        error = outcome - midway[f"belief_{belief}"]
        assert abs(error.mean()) < 4 * error.std() / np.sqrt(size)


def test_the_belief_about_eta_matches_a_dense_gaussian_weighted_by_the_logs():
    model, times = rp.GrowthModel(treat_by_eta=-2.0), np.array([0, 0.3, 0.7])
    env = rp.ClassroomEnv(1, 1, model, times, sections=2, eta_std=1.5)
    observation = rp.rollout(env, rp.LowestFirstPolicy(), seed=2).observation
    # The joint normal of the three proficiencies and the slope, given eta.
    loadings = np.array([[1, 0], [1, 0.3], [1, 0.7], [0, 1]])
    joint = loadings @ [[1, 0.06], [0.06, 0.09]] @ loadings.T
    joint[:3, :3] += 0.1 * np.minimum.outer(times, times)
    tests = joint[:3, :3] + np.eye(3) * 0.15 / 0.85
    eta = np.linspace(-9, 9, 2001)[:, None]
    prior = loadings @ [0, 0.8] + (0.25 - 2 * eta) * np.append(times, 0)
    surprise = observation["scores"][:, 0] / model.obs_slope - prior[:, :3]
    chance = expit(eta - env.scenario.difficulty.ravel())
    weight = stats.norm.pdf(eta[:, 0], 0, 1.5) * stats.multivariate_normal(cov=tests).pdf(surprise)
    weight *= stats.bernoulli.pmf(observation["mastered"][:, 0], chance).prod(axis=1)
    gain = np.linalg.solve(tests, joint[:3])
    means = np.column_stack([prior + surprise @ gain, eta])[:, 2:]
    spread = np.cov(means.T, aweights=weight, ddof=0)
    spread[:2, :2] += (joint - joint[:, :3] @ gain)[2:, 2:]
    believed = rp.beliefs(observation, env.scenario)
    for index, state in enumerate(("proficiency", "slope", "eta")):
        assert believed[state] == pytest.approx(np.average(means[:, index], weights=weight))
        assert believed[f"{state}_std"] == pytest.approx(np.sqrt(spread[index, index]))
    assert believed["covariance"] == pytest.approx(spread[0, 1])


@pytest.mark.parametrize("name", ["absences", "monitoring", "three_tiers"])
def test_the_exported_records_filter_to_the_same_beliefs(name):
    env = rp.ClassroomEnv(scenario=name)
    year = rp.rollout(env, rp.RandomPolicy())
    filtered = env.model.filter(rp.read_records(year.scores)).groupby("student").last()
    believed = rp.beliefs(year.observation, env.scenario)
    for state in ("proficiency", "proficiency_std", "slope", "slope_std"):
        assert believed[state] == pytest.approx(filtered[state].to_numpy(), abs=1e-6)


def test_the_wrapper_passes_the_checker_and_may_believe_another_model():
    env = gymnasium.make("rtiplan/Classroom-v0", scenario="mastery_logs")
    with pytest.warns(UserWarning, match="different from the unwrapped"):
        check_env(rp.BeliefObservation(env))
    observation = rp.BeliefObservation(env, rp.GrowthModel(obs_rel=0.5)).reset(seed=0)[0]
    assert observation["belief_proficiency"] == pytest.approx(observation["scores"][0] * 0.5**0.5)
    with pytest.raises(rp.RtiplanError, match="before any wrapper"):
        rp.BeliefObservation(gymnasium.wrappers.FlattenObservation(env))


@pytest.mark.parametrize("name", ["absences", "mastery_logs"])
def test_beliefs_do_not_depend_on_how_classrooms_are_batched(name, monkeypatch):
    envs = rp.ClassroomVectorEnv(7, scenario=name)
    envs.reset(seed=0)
    envs.step(np.ones((7, 25)))
    envs.reset(options={"reset_mask": np.arange(7) < 3})
    observation, *_ = envs.step(np.ones((7, 25)))
    whole = rp.beliefs(observation, envs.scenario)
    monkeypatch.setattr("rtiplan.classroom.beliefs._BATCH", 150)
    for key, values in rp.beliefs(observation, envs.scenario).items():
        assert values == pytest.approx(whole[key])
