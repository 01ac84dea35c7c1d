"""A twin's draws, its intervals, and the placements that its records say nothing of."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rtiplan as rp

TIMES = [0, 0.3, 0.6, 0.9]
CLASS = {"n_students": 100, "seats": 16, "schedule": TIMES}
TRUTH = rp.GrowthModel(100, 30, treat_eff=0.4, treat_by_level=0.15)
POLICIES = {"lowest": rp.LowestFirstPolicy(), "random": rp.RandomPolicy()}


def district(seed):
    return rp.read_records(TRUTH.simulate(4000, TIMES, rp.CutScore(), seed).scores)


@pytest.fixture(scope="module")
def effect():
    return rp.estimate_effect(district(2))


@pytest.fixture(scope="module")
def twin(effect):
    return rp.make_scenario(fit=effect, **CLASS)


def effects_at(twin, level):
    parts = [model.process.effect for model in twin.draws]
    return np.array([each.mean[0] + each.curve(np.array(level)) for each in parts])


def test_the_intervals_are_the_quantiles_of_each_draws_own_gain():
    # The gain rises with the effect, so its quantiles are the gains at the effect's.
    model = rp.GrowthModel(treat_eff=0.3, treat_std=0.1)
    found = rp.evaluate(rp.make_scenario(fit=model, **CLASS), POLICIES, 100, level=0.9).table
    for end, value in zip(("lower", "upper"), stats.norm.interval(0.9, 0.3, 0.1), strict=True):
        known = rp.make_scenario(model=rp.GrowthModel(treat_eff=value), **CLASS)
        gains = rp.evaluate(known, POLICIES, 100).table.gain
        assert (abs(found[end] - gains) < 0.1 * found.gain).all()


def test_the_twin_holds_the_true_ratio_that_its_mean_has_backwards(twin):
    policies = POLICIES | {"one-step": rp.OneStepPolicy(TRUTH)}
    found = rp.evaluate(twin, policies, 60).compare("one-step", "lowest")
    assert found.ratio < 1 < 1.12 < found.ratio_upper  # benchmarks/twin_coverage.py has the truth


def test_a_few_episodes_give_no_narrower_interval(twin):
    few, many = (rp.evaluate(twin, POLICIES, episodes).table for episodes in (3, 60))
    assert (few.upper - few.lower > 0.8 * (many.upper - many.lower)).all()


def test_every_part_of_the_effect_is_drawn(effect, twin):
    unit = np.sqrt(effect.model.obs_rel)
    seated, higher = (effects_at(twin, (effect.levels.seated + sds) * unit) for sds in (0, 0.5))
    assert (seated.mean(), seated.std()) == pytest.approx((effect.mean, effect.std), rel=0.1)
    assert np.std(higher - seated) == pytest.approx(effect.by_level.std / 2, rel=0.15)
    retained = [model.retained for model in twin.draws]
    assert np.std(retained) == pytest.approx(effect.retained.std, rel=0.15)
    # Nobody was seated up here, or in Tier 3, so those are less sure still.
    assert np.std(effects_at(twin, 2.0) - effects_at(twin, 1.0)) > effect.by_level.std
    assert np.std([model.tier3_eff - model.treat_eff for model in twin.draws]) > 0.4


def test_a_fits_model_alone_gives_a_twin_with_the_same_doubts(effect, twin):
    alone = rp.make_scenario(fit=effect.model)
    for level in (-2.2, -1.4, -0.7):
        assert effects_at(alone, level).std() == pytest.approx(
            effects_at(twin, level).std(), rel=0.15
        )
    retained = [model.retained for model in alone.draws]
    assert np.std(retained) == pytest.approx(effect.retained.std, rel=0.15)


def test_a_fit_with_one_effect_for_all_does_not_vouch_for_the_unseated():
    scores = TRUTH.simulate(600, TIMES, rp.CutScore()).scores
    twin = rp.make_scenario(fit=rp.fit_growth(rp.read_records(scores)), **CLASS)
    result = rp.evaluate(twin, POLICIES, 50)
    assert np.std(effects_at(twin, 0.5) - effects_at(twin, -1.5)) > 0.2 * 30
    assert result.table.extrapolated["random"] > 0.7


def test_the_share_extrapolated_is_that_above_the_records_cut(twin):
    policies = POLICIES | {"cut": rp.CutScorePolicy(), "none": rp.NoSupportPolicy()}
    share = rp.evaluate(twin, policies, 30).table.extrapolated
    assert share["random"] == pytest.approx(0.84, abs=0.04)
    assert share["cut"] < 0.02 < share["lowest"] < 0.2 and np.isnan(share["none"])
    only_tier3 = twin.changed(seats=0, tier3_seats=4)
    assert rp.evaluate(only_tier3, POLICIES, 2).table.extrapolated.tolist() == [1, 1]
    assert "extrapolated" not in rp.evaluate(twin.changed(model=TRUTH), POLICIES, 2).table


def test_a_fit_from_an_earlier_release_goes_by_its_cut():
    effect = rp.load(Path(__file__).parents[1] / "fits/0.4.0/Effect.npz")
    assert rp.make_scenario(fit=effect).seated_ranges[0].highest == effect.levels.cut
    assert effect.levels.bands == ()


def test_a_saved_twin_plays_the_same_years(twin, tmp_path):
    small = replace(twin, draws=twin.draws[:20])
    rp.save(small, tmp_path / "twin.npz")
    again = rp.load(tmp_path / "twin.npz")
    assert rp.evaluate(again, POLICIES, 5).table.equals(rp.evaluate(small, POLICIES, 5).table)


@pytest.mark.parametrize("scenario", ["level_effect", "peaked_effect"])
def test_a_lottery_tells_the_effect_at_every_level_that_it_covered(scenario, tmp_path):
    env = rp.ClassroomEnv(16000, 8000, scenario=scenario, schedule=TIMES)
    fit = rp.estimate_effect(rp.read_records(rp.rollout(env, rp.RandomPolicy(once=True)).scores))
    rp.save(fit, tmp_path / "fit.npz")
    twin, true = rp.make_scenario(fit=rp.load(tmp_path / "fit.npz")), env.model.process.effect
    for level in (-1.7, 0.0, 1.7):
        drawn, truth = effects_at(twin, level), true.mean[0] + true.curve(np.array(level))
        assert abs(drawn.mean() - truth) < 3 * drawn.std() < 0.2


def test_a_grade_or_a_programme_vouches_only_for_where_it_seated():
    scores = TRUTH.simulate(2400, TIMES[:3], rp.CutScore()).scores
    grade = scores.student.astype(int) % 3 + 1
    dates = pd.to_datetime(["2023-09-10", "2024-01-10", "2024-05-10"])
    scores = scores.assign(grade=grade, date=np.tile(dates, 2400))
    seats = scores[(scores.tier == 2) & (grade < 3) & (scores.date < dates[2])]
    spells = seats[["student", "tier"]].assign(
        start=seats.date,
        end=seats.date + pd.Timedelta(days=120),
        programme=seats.grade.map({1: "Phonics", 2: "Fluency"}),
    )
    fit = rp.estimate_effect(rp.read_records(scores[["student", "grade", "date", "score"]], spells))

    def share(**chosen):
        twin = rp.make_scenario(fit=fit, n_students=100, seats=8, **chosen)
        return rp.evaluate(twin, [rp.LowestFirstPolicy()], 3).table.extrapolated.iloc[0]

    assert share(grade=3) == share(grade=2, programme="Phonics") == 1
    assert max(share(grade=2), share(grade=1, programme="phonics")) < 0.2


def test_a_benchmark_on_another_scale_is_refused(twin):
    with pytest.raises(rp.RtiplanError, match="440, is far from its scores"):
        twin.changed(benchmark=440)
