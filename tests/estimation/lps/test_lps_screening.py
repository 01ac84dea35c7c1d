"""Groups in any order, reversed items, codes for no value, and unused categories."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from lps_trials import short_chains
from scipy.special import expit

import rtiplan as rp
from rtiplan.estimation.lps.item_rest import reversed_items
from rtiplan.estimation.lps.items import Graded
from rtiplan.estimation.lps.missing_codes import coded_cells, coded_responses
from rtiplan.estimation.lps.study import LpsSettings, read_study
from rtiplan.estimation.lps.trial import prepare

STUDENTS, RESPONSES, _ = rp.simulate_mastery_trial(6, 12, 12, seed=2)
THRESHOLDS = np.array([2.0, 0.7, -0.7, -2.0])


def trial_of(students=STUDENTS, responses=RESPONSES, **options):
    options = {"outcome": "posttest", "treatment": "treated"} | options
    return prepare(read_study(students, responses, "student", LpsSettings(**options)))


def study_of(responses, **options):
    return read_study(None, responses, "student", LpsSettings(**options))


def scale(kind, students=400, items=10, seed=0):
    """Return eta, and wide responses: 0 or 1, 1 to 5, or continuous."""
    rng = np.random.default_rng(seed)
    eta = 1.3 * rng.normal(size=students)
    latent = eta[:, None] + rng.logistic(size=(students, items))
    values = {
        "binary": latent > np.linspace(-1.5, 1, items),
        "graded": 1 + (latent[..., None] + THRESHOLDS > 0).sum(axis=-1),
        "continuous": latent,
    }
    return eta, pd.DataFrame(values[kind], dtype=float).add_prefix("q")


def reverse(wide, items):
    return wide.assign(**{q: wide[q].min() + wide[q].max() - wide[q] for q in items})


def long(wide):
    return wide.reset_index(names="student").melt("student", var_name="item", value_name="response")


def arrays(wide):
    student, item = np.indices(wide.shape).reshape(2, -1)
    return student, item, wide.to_numpy().ravel()


def sizes(trial):
    return [(name, group.max() + 1) for name, group in trial.groups.items()]


# Groups


@pytest.mark.parametrize("groups", list(permutations(["classroom", "teacher", "school"])))
def test_three_levels_of_reused_labels_nest_in_any_order(groups):
    students = STUDENTS.assign(teacher=STUDENTS["teacher"] % 3, classroom=STUDENTS.index % 2)
    trial = trial_of(students, groups=groups)
    assert sizes(trial) == [("classroom", 72), ("teacher", 36), ("school", 12)]


@pytest.mark.parametrize("groups", list(permutations("uvw")))
def test_the_design_shows_the_nesting_where_the_names_do_not(groups):
    levels = {"w": STUDENTS["teacher"] % 3, "u": STUDENTS["school"], "v": STUDENTS["block"] // 2}
    trial = trial_of(STUDENTS.assign(**levels), groups=groups)
    assert sizes(trial) == [("w", 36), ("u", 12), ("v", 3)]


def test_schools_with_one_teacher_do_not_nest_in_teacher_1():
    number = (STUDENTS["teacher"] % 3) * (STUDENTS["school"] < 2)
    trial = trial_of(STUDENTS.assign(a=STUDENTS["school"], b=number), groups=("a", "b"))
    assert sizes(trial) == [("b", 16), ("a", 12)]


def test_teachers_numbered_within_schools_give_the_groups_of_unique_labels():
    reused = STUDENTS.assign(teacher=STUDENTS["teacher"] % 3)
    for options in ({"block": "block"}, {"outcome": None, "treatment": None}):
        expected = trial_of(groups=("teacher", "school"), **options)
        found = trial_of(reused, groups=("school", "teacher"), **options)
        assert sizes(found) == sizes(expected) == [("teacher", 36), ("school", 12)]
        teachers = [pd.Series(t.groups["teacher"], t.ids) for t in (found, expected)]
        assert teachers[0].groupby(teachers[1]).nunique().eq(1).all()


def test_schools_numbered_within_blocks_are_told_apart_or_refused():
    shuffled = STUDENTS.assign(school=(STUDENTS["school"] + STUDENTS["block"]) % 2)
    trial = trial_of(shuffled, groups=("school", "teacher"), block="block")
    assert sizes(trial) == [("teacher", 36), ("school", 12)] and trial.blocks_nest
    with pytest.raises(rp.RecordsError, match="same 2 labels of 'school' recur"):
        trial_of(STUDENTS.assign(school=STUDENTS["treated"]), groups=("school",), block="block")
    assert sizes(trial_of(groups=("school",), block="sex")) == [("school", 12)]


@pytest.mark.parametrize("step", [1, -1])
def test_crossed_groups_keep_the_level_that_was_randomised_or_are_refused(step):
    rng = np.random.default_rng(0)
    students = STUDENTS.assign(rater=rng.integers(0, 4, 432), town=rng.integers(0, 5, 432))
    assert sizes(trial_of(students, groups=("rater", "school")[::step]))[1] == ("school", 12)
    with pytest.raises(rp.RecordsError, match="'rater' and 'town' cross"):
        trial_of(students, groups=("rater", "town")[::step])
    travelling = 2 * rng.integers(0, 6, 432) + STUDENTS["treated"]
    with pytest.raises(rp.RecordsError, match="each teacher lies in one arm"):
        trial_of(STUDENTS.assign(teacher=travelling), groups=("teacher", "school")[::step])


# Reversed items


@pytest.mark.parametrize("kind", ["binary", "graded", "continuous"])
@pytest.mark.parametrize("form", [lambda wide: wide, long], ids=["wide", "long"])
def test_reversed_items_are_found(kind, form):
    wide = scale(kind)[1]
    assert study_of(form(wide)).reversed_items == ()
    backwards = ("q0", "q1", "q4", "q9")
    assert study_of(form(reverse(wide, backwards))).reversed_items == backwards
    with pytest.raises(rp.RecordsError, match=r"half of the items run against.*'q0'"):
        study_of(form(reverse(wide, [*backwards, "q5"])))


@pytest.mark.parametrize("kind", ["graded", "continuous"])
@short_chains(150, 60)
def test_a_reversed_item_gets_a_negative_slope_and_eta_is_unchanged(kind):
    wide = scale(kind, 250, 6)[1]
    clean, fit = (rp.fit_measurement(table) for table in (wide, reverse(wide, ["q0", "q1"])))
    assert np.corrcoef(clean.eta["eta"], fit.eta["eta"])[0, 1] > 0.995
    assert (fit.items["slope"] < 0).tolist() == [True] * 2 + [False] * 4
    assert "On 'q0', 'q1' a higher response" in fit.notes[-1]


@short_chains(30, 3)  # equal at any length
def test_reversed_binary_items_give_the_clean_fit_and_its_predictions(tmp_path):
    students, responses, _ = rp.simulate_mastery_trial(8, 40, 20, seed=5)
    value = responses["response"]
    spoilt = responses.assign(response=value.mask(responses["item"].isin([2, 5]), 1 - value))
    clean, fit = (
        rp.fit_lps(students, log, covariates=["pretest"], groups=["school"])
        for log in (responses, spoilt)
    )
    assert np.array_equal(clean.draws["b1"], fit.draws["b1"])
    assert fit.items.query("reversed").index.tolist() == ["2", "5"]
    assert "scored in reverse: '2', '5'" in fit.notes[-1]
    for saved in (fit, fit.predictor):
        rp.save(saved, tmp_path / "fit.npz")
        assert rp.load(tmp_path / "fit.npz").predict(spoilt).equals(clean.predict(responses))
    for model in ("3pl", "share"):
        logs = [trial_of(students, log, measurement=model).log for log in (responses, spoilt)]
        assert np.array_equal(logs[0].share, logs[1].share)


def test_sound_items_are_left_alone_in_small_sparse_and_adaptive_logs():
    for seed in range(30):
        log = rp.simulate_mastery_trial(3, 8, 10 + seed, seed=seed).responses
        columns = (log["student"], log["item"] - 1, log["response"])
        assert not reversed_items(*(column.to_numpy() for column in columns))[0].any()
    # A staircase: a harder item follows a right answer, and an easier one a wrong answer.
    rng, rows = np.random.default_rng(0), []
    eta, level = rng.normal(size=2000), np.full(2000, 8)
    for _ in range(8):
        right = rng.random(2000) < expit(eta - (level - 8))
        rows.append(pd.DataFrame({"student": range(2000), "item": level, "response": right}))
        level = level + 2 * right - 1
    assert study_of(pd.concat(rows)).reversed_items == ()


# Codes for no value


@pytest.mark.parametrize(
    ("kind", "code"),
    [(kind, code) for kind in ("binary", "graded") for code in (-99, -9, -1, 8, 9, 99, 999)]
    + [("binary", 2), ("graded", 0), ("graded", 6)]
    + [("continuous", code) for code in (-99999, -99, 99, 999.9)],
)
def test_a_code_among_the_responses_is_refused_or_emptied(kind, code):
    wide = scale(kind)[1]
    holes = np.random.default_rng(1).random(wide.shape) < 0.08
    with pytest.raises(rp.RecordsError, match=f"'q0'.* holds {code}, first in row"):
        study_of(wide.mask(holes, code))
    emptied = prepare(study_of(long(wide.mask(holes, code)), missing_codes="empty"))
    assert np.array_equal(emptied.log.y, prepare(study_of(long(wide.mask(holes)))).log.y)
    assert emptied.set_aside["responses"].sum() == holes.sum() and str(code) in emptied.notes[0]


@pytest.mark.parametrize("column", ["posttest", "pretest"])
@pytest.mark.parametrize("code", [-9, -99, 99, 999])
def test_a_code_in_the_outcome_or_a_covariate_is_refused_emptied_or_kept(column, code):
    holes = STUDENTS.index % 40 == 3
    coded, blank = (
        STUDENTS.assign(**{column: STUDENTS[column].mask(holes, v)}) for v in (code, np.nan)
    )
    with pytest.raises(rp.RecordsError, match=f"'{column}' holds {code}, first in row 4"):
        trial_of(coded, covariates=("pretest",))
    assert trial_of(coded, covariates=("pretest",), missing_codes="keep").size == 432
    if code == -9:
        found, expected = (
            trial_of(table, covariates=("pretest",), missing_codes="empty")
            for table in (coded, blank)
        )
        assert np.array_equal(found.outcome.recorded, expected.outcome.recorded)
        assert np.array_equal(found.x, expected.x)


def test_codes_are_found_beside_or_inside_a_column_of_any_scale():
    rng = np.random.default_rng(0)
    for values, codes in [
        (rng.integers(0, 2, 500), [9]),
        (rng.integers(1, 6, 500), [8, 8, 9]),
        (rng.integers(0, 41, 500), [-9]),
        (rng.integers(0, 41, 500), [98, 99, 999]),
        (rng.normal(500, 40, 500).round(), [0] * 5),
        (rng.normal(900, 100, 500).round() // 2 * 2, [999] * 40),
        (rng.normal(0, 20, 500), [-9] * 20),
        (rng.normal(0, 20, 500), [9] * 20),
    ]:
        assert coded_cells(np.r_[values, codes, np.nan]).tolist() == [0] * 500 + [1] * len(
            codes
        ) + [0]


def test_real_values_that_resemble_codes_are_seldom_taken_for_them():
    rng, alarms = np.random.default_rng(0), 0
    for size in (30, 100, 400, 2000) * 10:
        columns = [
            rng.normal(50, 25, size).round().clip(1, 99),
            rng.normal(30, 30, size).round().clip(0),
            rng.normal(0, 3, size).round(),
            rng.normal(100, 15, size).round(),
            rng.poisson(2.5, size),
            rng.geometric(0.4, size) - 1,
            rng.lognormal(3, 0.6, size).round(),
            rng.choice([3, 4, 8], size),
            rng.choice([0, 3, 6, 9], size),
            rng.choice([-1, 0, 1], size),
            rng.integers(1, 10, size),
        ]
        alarms += sum(coded_cells(column.astype(float)).any() for column in columns)
    assert alarms <= 2  # of 440, at a nominal rate of 0.1%
    for seed in range(5):
        wide = scale("graded", seed=seed)[1]
        floored, ceilinged = (wide - 3).clip(0), wide.clip(1, 3)
        for shifted in (
            floored,
            ceilinged,
            wide - 1,
            wide - 3,
            wide.clip(2, 4) - 3,
            reverse(wide, ["q0", "q1"]) + 4,
        ):
            assert not coded_responses(*arrays(shifted)).any()


def test_the_public_data_hold_no_codes_and_no_reversed_items(shared):
    data = shared / "data"
    for name in ("lsat6", "science"):
        assert study_of(data / f"{name}.csv").reversed_items == ()
    for file in sorted(data.rglob("*.csv")):
        table = pd.read_csv(file) if file.parent.name != "exports" else pd.DataFrame()
        for _, part in table.groupby("measure") if "measure" in table else [("", table)]:
            for name in part.columns.intersection(["score", "pretest", "stdscore", "Y", "Anger"]):
                assert not coded_cells(part[name].to_numpy(float)).any(), (file.name, name)


def test_controls_may_have_codes_in_place_of_a_log():
    controls = STUDENTS.query("treated == 0")[["student"]].assign(item=1, response=-99)
    trial = trial_of(responses=pd.concat([RESPONSES, controls]))
    assert np.array_equal(trial.log.y, trial_of().log.y)


def test_a_code_in_a_new_students_indicator_is_refused():
    items, parameters = pd.DataFrame(index=["a"]), np.array([[1.0, 0, 0]])
    zero, coding = np.zeros(1), np.array([[50.0, 10]])
    predictor = rp.EffectPredictor(zero, zero, zero, 1, 1, "continuous", items, parameters, coding)
    log = pd.DataFrame({"student": [1], "item": "a", "response": 70})
    assert predictor.predict(log)["eta"][0] == pytest.approx(1, abs=1e-3)
    with pytest.raises(rp.RecordsError, match="holds -99, far from"):
        predictor.predict(log.assign(response=-99))


# Unused categories


@short_chains(150, 60)
def test_a_threshold_keeps_its_column_when_an_item_leaves_a_category_unused():
    wide = scale("graded", 600, 5)[1]
    wide = wide.assign(q0=wide["q0"].clip(2), q1=wide["q1"].replace(3, 2), q2=wide["q2"].clip(1, 4))
    fit = rp.fit_measurement(wide)
    expected = np.tile(THRESHOLDS, (5, 1))
    expected[0, 0] = expected[2, 3] = np.nan
    expected[1, 1] = THRESHOLDS[2]
    found, std = (fit.items.filter(regex=rf"threshold_\d{end}$").to_numpy() for end in ("", "_std"))
    assert fit.categories == (1, 2, 3, 4, 5) and np.array_equal(np.isnan(found), np.isnan(expected))
    assert np.nanmax(np.abs(found - expected) / std) < 3.5
    assert fit.posterior["thresholds"].shape[-2:] == (5, 4)


def test_the_scale_includes_a_category_that_no_item_used():
    model, coding = Graded(), np.array([[1, 2, 4, 5], [2, 4, np.nan, np.nan]])
    items = np.array([[1, 3.0, 1, -1], [1, 0.5, np.nan, np.nan]])
    expected = [[3, 1, 1, -1], [np.nan, 0.5, 0.5, np.nan]]
    assert np.array_equal(model.thresholds(items, coding), expected, equal_nan=True)
    encoded = model.encode(np.array([1, 5, 9.0]), np.ones(3, int), coding)
    assert np.array_equal(encoded, [0, 1, np.nan], equal_nan=True)
