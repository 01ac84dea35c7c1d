"""Roll out, fit, recover the parameters, and rehearse on the twin."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env

import rtiplan as rp
from rtiplan.classroom.catalogue import ONE_SKILL

MODEL = rp.GrowthModel(obs_mean=100, obs_std=30, treat_eff=0.6)


def drawn_effects(fit):
    envs = rp.ClassroomVectorEnv(2000, n_students=1, fit=fit, reveal=True)
    return envs.reset(seed=0)[1]["treat_eff"]


def assert_recovers(fit, truth):
    for name, value in truth.items():
        draws = fit.draws[name]
        assert abs(draws.mean() - value) < 3.5 * draws.std(), name


@pytest.mark.parametrize("name", ONE_SKILL)
def test_every_scenarios_records_are_read_with_the_doses_that_were_given(name):
    env = rp.ClassroomEnv(100, 16, scenario=name)
    year = rp.rollout(env, rp.LowestFirstPolicy())
    table, seen = rp.read_records(year.scores).table, year.observation
    assert table.score.count() == seen["observed"].sum()
    assert table.window.max() + 1 == len(env.scenario.screenings)
    years = np.diff(env.schedule)[: 2 if name == "three_screenings" else None]
    given = (table.dose + table.dose3).groupby(table.student, observed=True).sum()
    assert given.to_numpy() == pytest.approx(years @ seen["seated"][: len(years)], abs=1e-6)
    assert ("group" in year.scores) == (name == "small_groups")


@pytest.mark.parametrize("name", ["absences", "monitoring"])
def test_fit_growth_recovers_the_model_and_its_twin_draws_from_the_posterior(name):
    env = rp.ClassroomEnv(1000, 200, MODEL, scenario=name)
    fit = rp.fit_growth(rp.read_records(rp.rollout(env, rp.CutScorePolicy()).scores))
    names = ("obs_mean", "obs_std", "obs_rel", "slope_mu", "slope_std", "var_innov", "treat_eff")
    assert_recovers(fit, {name: getattr(MODEL, name) for name in names})
    effects, posterior = drawn_effects(fit), fit.draws["treat_eff"]
    assert posterior.std() < 0.15
    assert effects.mean() == pytest.approx(posterior.mean(), abs=0.2 * posterior.std())
    assert effects.std() == pytest.approx(posterior.std(), rel=0.15)
    twin = rp.make_scenario(fit=fit)
    assert twin.model == fit.model
    assert len({model.obs_rel for model in twin.draws}) > 100


@pytest.mark.parametrize(
    ("policy", "identified"),
    [(rp.RandomPolicy(), True), (rp.RandomPolicy(once=True), True), (rp.OverridePolicy(), False)],
)
def test_the_audit_of_a_rollout_agrees_with_what_the_policy_reads(policy, identified):
    records = rp.read_records(rp.rollout(rp.ClassroomEnv(500, 100), policy).scores)
    assert rp.audit(records).verdict.identified == rp.identify(policy).identified == identified


def test_a_twin_grows_by_the_episodes_draw():
    env = rp.ClassroomEnv(2, 2, fit=rp.GrowthModel(treat_std=0.3), reveal=True)
    for seed in range(3):
        effect = env.reset(seed=seed)[1]["treat_eff"]
        students = rp.rollout(env, rp.LowestFirstPolicy(), seed).students
        gain = students.true_score - students.true_score_without
        assert gain.tolist() == pytest.approx([0.9 * effect * np.sqrt(0.85)] * 2)


def test_estimate_effect_recovers_the_effect_and_its_twin_is_like_the_school():
    year = rp.rollout(rp.ClassroomEnv(3000, 450, MODEL), rp.CutScorePolicy())
    records = rp.read_records(year.scores)
    effect = rp.estimate_effect(records)
    assert rp.audit(records).verdict.identified
    assert 0 < effect.interval()[0] < 0.6 * MODEL.obs_slope < effect.interval()[1]
    assert drawn_effects(effect).std() == pytest.approx(effect.draws["treat_eff"].std(), rel=0.15)
    for source in ({"model": effect.model}, {"fit": effect}):
        twin = rp.ClassroomEnv(3000, 450, benchmark=year.scenario.benchmark, **source)
        assert rp.rollout(twin, rp.CutScorePolicy()).reward == pytest.approx(year.reward, rel=0.25)
    check_env(gymnasium.make("rtiplan/Classroom-v0", fit=effect).unwrapped)


def test_a_twin_has_its_grades_windows():
    bent, times = rp.ScoreScale([0, 100, 300], [0, 100, 200]), [0, 0.35, 0.6]
    grades = {
        grade: rp.GrowthModel(mean, 30, treat_eff=0.6, scale=bent)
        .simulate(4000, times, rp.CutScore(), seed=grade)
        .scores.assign(grade=grade, student=lambda table, grade=grade: table.student + f"-{grade}")
        for grade, mean in ((2, 70), (3, 100))
    }
    grades[3].loc[grades[3].time == 0.35, "score"] -= 25  # a hard form
    effect = rp.estimate_effect(rp.read_records(pd.concat(grades.values())))
    for grade, scores in grades.items():
        twin = rp.ClassroomEnv(4000, 4000, fit=effect, grade=grade)
        assert twin.schedule == pytest.approx(times)
        real, rehearsed = (
            table.groupby(table.time.round(6)).score.agg(["mean", "std"]).to_numpy()
            for table in (scores, rp.rollout(twin, rp.CutScorePolicy()).scores)
        )
        assert rehearsed == pytest.approx(real, abs=4)
    with pytest.raises(rp.RtiplanError, match="it knows 2, 3"):
        rp.make_scenario(fit=effect, grade="K")


def test_scores_and_rewards_are_in_points_on_a_bent_scale():
    scale = rp.ScoreScale([0, 10, 100], [-1, 0, 1])
    straight, bent = (
        rp.rollout(rp.ClassroomEnv(model=model), rp.CutScorePolicy())
        for model in (rp.GrowthModel(), rp.GrowthModel(scale=scale))
    )
    assert bent.observation["scores"] == pytest.approx(
        scale.to_points(straight.observation["scores"])
    )
    short = scale.to_points(straight.truth["true_score"]) - bent.scenario.benchmark
    assert bent.reward == pytest.approx(np.minimum(short, 0).mean())


def test_fit_lps_recovers_who_responds_and_a_twin_takes_that_back():
    model = rp.GrowthModel(obs_mean=100, obs_std=30, treat_by_eta=-0.4)
    env = rp.ClassroomEnv(2000, 1000, model, scenario="mastery_logs", sections=2)
    students, responses = rp.rollout(env, rp.RandomPolicy(once=True)).trial()
    covariates = ["pretest", "readiness"]
    fit = rp.fit_lps(
        students, responses, outcome="posttest", treatment="treated", covariates=covariates
    )
    points = 0.9 * model.obs_slope
    assert_recovers(fit, {"a": 0, "b0": 0.25 * points, "b1": -0.4 * points})
    assert fit.draws["b1"].std() < 0.06 * points
    difficulty = fit.predictor.items.difficulty.sort_index()
    assert difficulty.to_numpy() == pytest.approx(env.scenario.difficulty.ravel(), abs=0.35)

    trial = rp.TrialEffect(fit, years=0.9, points=1, sections=3)
    twin = rp.make_scenario(fit=rp.GrowthModel(100, 30, treat_std=1), trial=trial)
    assert (twin.sections, twin.eta_std) == (3, pytest.approx(1, abs=0.1))
    for name, term in (("treat_eff", "b0"), ("treat_by_eta", "b1")):
        drawn, posterior = [getattr(each, name) for each in twin.draws], fit.draws[term] / points
        assert getattr(twin.model, name) == pytest.approx(posterior.mean())
        assert np.std(drawn) == pytest.approx(posterior.std(), rel=0.15)
    with pytest.raises(rp.RtiplanError, match="goes in trial="):
        rp.make_scenario(fit=fit)


@pytest.mark.parametrize(
    ("options", "policy", "message"),
    [
        ({"sections": 0}, rp.RandomPolicy(once=True), "needs logs"),
        ({}, rp.RandomPolicy(), "by lot, once"),
        ({"decisions": [0]}, rp.LowestFirstPolicy(), "by lot, once"),
        ({"budget": 1}, rp.RandomPolicy(once=True), "money to last"),
        ({"seats": 25}, rp.RandomPolicy(once=True), "both arms"),
    ],
)
def test_only_a_year_randomised_once_is_a_trial(options, policy, message):
    year = rp.rollout(rp.ClassroomEnv(scenario="mastery_logs", **options), policy)
    with pytest.raises(rp.RtiplanError, match=message):
        year.trial()
