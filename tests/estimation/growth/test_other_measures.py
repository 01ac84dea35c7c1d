from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from two_skills import PROBE, STATE, TIMES, simulate

import rtiplan as rp
from rtiplan.estimation.growth.joint import JointModel
from rtiplan.estimation.growth.joint_fit import JointPosterior
from rtiplan.estimation.growth.measure_norms import ANY_YEAR
from rtiplan.estimation.growth.timeline import Skill

ALSO = ["Probe", "State"]


def read(tests, spells, also=ALSO, until=np.inf):
    tests = tests[tests.time <= until]
    return rp.read_records(tests, spells[spells.start <= until], measure="Reading", also=also)


@pytest.fixture(scope="module")
def world():
    return simulate(4000, years=2)


@pytest.fixture(scope="module")
def records(world):
    return read(*world[:2])


@pytest.fixture(scope="module")
def effect(records):
    return rp.estimate_effect(records)


def test_the_forecast_is_that_of_a_dense_gaussian():
    """Two measures, with correlated offsets that drift and errors that share a sitting."""
    model = rp.GrowthModel(100, 30, 0.8, 0.7, 0.3, 0.2, 0.1, treat_eff=0.5)
    scales = {"A": (50.0, 9.0, 3.0, 4.0), "B": (400.0, -20.0, 12.0, 8.0)}
    norms = pd.DataFrame(scales, ["mean", "spread", "offset", "error"]).T.reset_index(
        names="measure"
    )
    norms = norms.merge(pd.DataFrame({"season": [0.0, 0.15, 0.3]}), how="cross")
    norms = norms.assign(grade="All", year=ANY_YEAR, students=np.inf, floor=-np.inf, ceiling=np.inf)
    start = np.array([[1, 0, 0, 0], [0, 1, 0.3, 0], [0, 0.3, 1, 0.5], [0, 0, 0.5, 1]])
    steps = np.array([[1, 0, 0], [0, 1, 0.4], [0, 0.4, 1]])
    drift, sitting = np.array([0.3, 0.6]), np.array([0.5, 0.6, -0.2])
    model = replace(
        model, others=JointModel(("A", "B"), (0, 0), norms, start, steps, drift, sitting)
    )
    time, kind = np.array([0, 0, 0.1, 0.2, 0.2, 0.25, 0.3]), np.array([0, 1, 1, 1, 2, 0, 2])
    scores = np.random.default_rng(0).normal(np.array([100, 50, 400])[kind], 9, (25, 7))
    tests = pd.DataFrame(
        {"student": np.arange(25).repeat(7), "time": np.tile(time, 25), "score": scores.ravel()}
    ).assign(measure=np.tile(np.array(["S", "A", "B"])[kind], 25))
    spells = pd.DataFrame({"student": range(25), "start": 0.0, "end": 0.5, "tier": 2})
    records = rp.read_records(tests, spells, measure="S", also=["A", "B"])
    found = model.forecast(records, 0.9, dose=0.2)

    at = np.append(time, 0.9)
    which, shared = np.append(kind, 0), np.minimum.outer(at, at)
    unit, own = model.obs_slope, 0.3 * np.sqrt(1 - 0.2**2)
    mean, spread, offset, error = np.array([(100, unit, 0, model.res_std), *scales.values()])[
        which
    ].T
    error[-1] = 0
    on_start = np.column_stack(
        [spread * (1 + 0.3 * 0.2 * at), spread * own * at, *(offset * (which == m) for m in (1, 2))]
    )
    on_steps = np.column_stack(
        [spread * np.sqrt(0.1), *(offset * drift[m - 1] * (which == m) for m in (1, 2))]
    )
    of_sitting = np.where(np.eye(8), 1, np.outer(*[sitting[which]] * 2) * (at[:, None] == at))
    covariance = on_start @ start @ on_start.T + on_steps @ steps @ on_steps.T * shared
    covariance += of_sitting * np.outer(error, error)
    mean = mean + (which == 0) * unit * 0.7 * at + spread * 0.5 * np.minimum(at, 0.5)
    weights = np.linalg.solve(covariance[:7, :7], covariance[:7, 7])
    std = np.sqrt(covariance[7, 7] - weights @ covariance[:7, 7])
    expected = mean[7] + (scores - mean[:7]) @ weights
    assert found["mean"].to_numpy() == pytest.approx(expected[found.student.astype(int)])
    assert (found.upper - found["mean"]).to_numpy() == pytest.approx(1.2815516 * std)


def test_a_fit_recovers_each_measures_scale(effect):
    norms = effect.model.others.norms.query("year == 1").groupby("measure")
    for name, truth in (("Probe", PROBE), ("State", STATE)):
        found = norms.get_group(name)
        assert found.spread.mean() == pytest.approx(truth["spread"], rel=0.07)
        assert found.offset.mean() == pytest.approx(truth["offset"], rel=0.2)
        assert found.error.mean() == pytest.approx(truth["error"], rel=0.15)
    probe = norms.get_group("Probe")
    line = PROBE["start"] + PROBE["growth"] * (1 + probe.season)
    assert probe["mean"].to_numpy() == pytest.approx(line, abs=3)
    assert (probe.floor == 0).all()
    joint = effect.model.others
    assert np.abs(joint.initial_correlation - np.eye(4)).max() < 0.3
    assert np.abs(np.triu(np.outer(joint.sitting, joint.sitting), 1)).max() < 0.15


def test_the_fits_gradient_is_its_slope(records, effect):
    few = np.where(np.arange(4000) < 400, np.arange(4000), -1)
    posterior = JointPosterior([Skill(effect.model.process, records, few)])
    rng = np.random.default_rng(0)
    point, step = posterior.start + rng.normal(0, 0.2, (2, len(posterior.start)))
    up, down = (posterior.log_density(point + each * step)[0] for each in (1e-6, -1e-6))
    assert posterior.log_density(point)[1] @ step == pytest.approx((up - down) / 2e-6, rel=1e-4)


def test_probes_of_the_seated_leave_the_effect_as_it_is(world, effect):
    alone = rp.estimate_effect(read(*world[:2], also=None))
    assert (alone.mean, alone.interval()) == (effect.mean, effect.interval())


def test_probes_improve_the_seateds_forecasts_and_the_ranges_hold(world, effect):
    tests, spells, truth = world
    seated = spells.student[np.isclose(spells.start, 1.1)].astype(str)
    true = 100 + 40 * 1.45 + 30 * truth[4, seated.astype(int), 0]
    errors = []
    for also, dose in ((None, 0.35), (ALSO, 0.1)):
        records = read(tests, spells, also, until=1.36)
        found = effect.model.forecast(records, 1.45, dose).set_index("student").loc[seated]
        errors.append(np.sqrt(np.mean((found["mean"] - true) ** 2)))
        assert 0.75 < np.mean((found.lower < true) & (true < found.upper)) < 0.86
    assert errors[1] < 0.8 * errors[0]


def test_the_state_test_can_be_forecast(world, effect):
    tests, spells, _ = world
    when, records = 1 + TIMES[-1] - 0.02, read(tests, spells, until=1.46)
    found = effect.model.forecast(records, when, measure="state")
    sat = tests[(tests.measure == "State") & (tests.time > 1)].score.to_numpy()[
        found.student.astype(int)
    ]
    assert np.mean((found.lower < sat) & (sat < found.upper)) == pytest.approx(0.8, abs=0.03)
    assert np.polyfit(found["mean"], sat, 1)[0] == pytest.approx(1, abs=0.08)
    assert effect.model.forecast(records, 1.5, measure="State")["mean"].isna().all()


def test_a_saved_fit_plans_the_same_and_one_without_them_fits_them(records, effect, tmp_path):
    rp.save(effect, tmp_path / "fit.npz")
    plans = [
        rp.plan(model, records, 200, 160, [1.8, 2.8]).roster
        for model in (effect, rp.load(tmp_path / "fit.npz"), replace(effect.model, others=None))
    ]
    for other in plans[1:]:
        pd.testing.assert_frame_equal(plans[0], other)


def test_the_smoother_ends_where_the_filter_does(records, effect):
    filtered, smoothed = effect.model.filter(records), effect.model.smooth(records)
    assert (smoothed.proficiency_std <= filtered.proficiency_std + 1e-9).all()
    last = records.table.time == records.table.time.max()
    assert smoothed.proficiency[last].to_numpy() == pytest.approx(filtered.proficiency[last])


def test_a_measure_of_nothing_changes_next_to_nothing():
    tests, spells, _ = simulate(300, seed=1)
    noise = tests.measure == "Probe"
    tests.loc[noise, "score"] = np.random.default_rng(0).normal(50, 10, noise.sum())
    model = rp.analyze(read(tests, spells, None), 10, 120).model
    alone, both = (model.forecast(read(tests, spells, also, 0.45), 0.8) for also in (None, "Probe"))
    assert np.abs(both["mean"] - alone["mean"]).mean() < 0.5
    assert ((both.upper - both.lower) / (alone.upper - alone.lower)).min() > 0.93


def test_the_effect_on_the_state_test_is_in_its_points(records):
    found = rp.estimate_effect(records, outcome="State")
    lower, upper = found.interval()
    assert 0 < lower < 12 / 30 * STATE["spread"] < upper
    assert found.by("programme")["mean"].item() == pytest.approx(found.mean, rel=0.02)
    assert not found.doubts


def test_a_bend_in_the_outcomes_scale_is_not_taken_for_an_effect():
    tests, spells, _ = simulate(3000, effect=0.0)
    state = (tests.score - 2400).where(tests.measure == "State")
    found = [
        rp.estimate_effect(
            read(tests.assign(score=tests.score + (bend * state**2).fillna(0)), spells),
            outcome="State",
        )
        for bend in (-0.0007, 0.0007)
    ]
    assert abs(found[0].mean - found[1].mean) < 0.4 * found[0].std


def test_a_test_that_only_the_seated_sit_cannot_be_the_outcome(records):
    with pytest.raises(rp.NotEstimableError, match="whole grades sit"):
        rp.estimate_effect(records, outcome="Probe")
    with pytest.raises(rp.RtiplanError, match="which are: Probe, State"):
        rp.estimate_effect(records, outcome="Maths")


def test_missing_the_outcome_on_one_side_of_the_cut_is_a_doubt(world):
    tests, spells, _ = world
    excused = (tests.measure == "State") & tests.student.isin(spells.student[::2])
    assert (
        "missed State more often"
        in rp.estimate_effect(read(tests[~excused], spells), outcome="State").doubts[0]
    )


def test_the_student_page_reads_the_rules_on_the_probes(world, effect, tmp_path):
    tests, spells, _ = world
    student = str(spells.student[np.isclose(spells.start, 1.1)].iloc[0])
    (alone,), (found,) = (
        rp.student_progress(effect, read(tests, spells, also, 1.44), 160, [student], 1.8)
        for also in (None, ALSO)
    )
    assert alone.four_point is alone.trend_line is rp.Progress.TOO_FEW
    (probes,) = found.other_measures
    assert rp.Progress.TOO_FEW not in (found.four_point, found.trend_line)
    assert found.four_point is rp.four_point_rule(probes.times, probes.scores, probes.goal)
    at_benchmark = PROBE["start"] + PROBE["growth"] * 1.8 + PROBE["spread"] * (160 - 172) / 30
    assert probes.goal.end_score == pytest.approx(at_benchmark, abs=4)
    (name,) = rp.write_student_pages(found, tmp_path)
    assert "Four-point rule, on Probe" in (tmp_path / name).read_text(encoding="utf-8")
