from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rtiplan as rp

MODEL = rp.GrowthModel(treat_eff=0.8)


def district(size=60, seed=0):
    scores = MODEL.simulate(size, [0, 0.33], rp.CutScore(), seed).scores
    return scores.assign(school=np.where(scores.student.astype(int) % 3, "Big", "Small"))


@pytest.mark.parametrize("seed", range(8))
def test_no_other_roster_has_a_smaller_expected_shortfall(seed):
    scores = MODEL.simulate(9, [0, 0.2, 0.4], rp.CutScore(), seed).scores
    records = rp.read_records(scores.sample(frac=0.7, random_state=seed))
    roster = rp.plan(MODEL, records, seats=3, benchmark=0.5, schedule=[0.4, 1.0]).roster

    def shortfalls(dose):
        forecast = MODEL.forecast(records, 1.0, dose, level=2 * stats.norm.cdf(1) - 1)
        return np.array(
            [
                stats.norm(mean, upper - mean).expect(lambda score: 0.5 - score, ub=0.5)
                for mean, upper in zip(forecast["mean"], forecast.upper, strict=True)
            ]
        )

    without = shortfalls(0)
    gain = without - shortfalls(0.6)
    best = max(gain[list(seated)].sum() for seated in combinations(range(len(gain)), 3))
    assert gain[roster.tier == 2].sum() == pytest.approx(best, abs=1e-7)
    assert roster.shortfall.to_numpy() == pytest.approx(without, abs=1e-7)


@pytest.mark.parametrize(
    ("seats", "filled"),
    [(0, [0, 0]), (7, [7, 7]), (30, [30, 20]), ({"big": 5, "Small": 2}, [5, 2])],
)
def test_each_schools_seats_are_filled_and_never_exceeded(seats, filled):
    roster = rp.plan(MODEL, rp.read_records(district()), seats, benchmark=0.1).roster
    assert (roster.tier == 2).groupby(roster.school).sum().tolist() == filled
    assert roster.tier.dtype.kind == "i"


def test_row_order_and_the_latest_tier_change_nothing():
    scores = district()
    changed = scores.assign(tier=scores.tier.where(scores.time == 0, 2)).sample(
        frac=1, random_state=0
    )
    rosters = [rp.plan(MODEL, rp.read_records(rows), 5, 0.1).roster for rows in (scores, changed)]
    pd.testing.assert_frame_equal(
        *(each.drop(columns=["present_tier", "change"]) for each in rosters)
    )


@pytest.mark.parametrize("benchmark", [-50, 0.1, 50])
@pytest.mark.parametrize("changes", [{}, {"treat_eff": -0.5}, {"treat_eff": 0}, {"treat_std": 2}])
def test_from_one_test_the_lowest_are_seated_whatever_the_evidence(changes, benchmark):
    scores = MODEL.simulate(40, [0]).scores.drop(columns="tier")
    result = rp.plan(replace(MODEL, **changes), rp.read_records(scores), 6, benchmark)
    assert set(result.roster.student[result.roster.tier == 2]) == set(
        scores.nsmallest(6, "score").student
    )
    assert any("go by need" in note for note in result.notes) == bool(changes)


def test_the_default_plan_is_for_the_latest_year_up_to_its_end():
    rows = [
        ("old", "2023-09-10"),
        ("old", "2024-05-10"),
        ("new", "2024-09-10"),
        ("new", "2025-01-10"),
    ]
    records = rp.read_records(pd.DataFrame(rows, columns=["student", "date"]).assign(score=0.5))
    result = rp.plan(MODEL, records, 1, 0.1)
    assert list(result.roster.student) == ["new"]
    assert [records.clock.spell(time) for time in result.schedule] == ["2025-01-10", "2025-05-11"]
    assert rp.plan(MODEL, records, 1, 0.1, ["2025-01-10", "2025-05-11"]).roster.equals(
        result.roster
    )
    assert rp.plan(MODEL, rp.read_records(district()), 1, 0.1).schedule == (0.33, 1.0)


def test_each_grade_is_held_to_its_own_benchmark():
    young = district(200).assign(grade="K", school="A")
    old = young.assign(grade=5, student="x" + young.student, score=young.score + 50)
    records = rp.read_records(pd.concat([young, old]))
    roster = rp.analyze(records, 20, {"k": 0.1, 5: 50.1}).plan.roster
    assert (roster.tier == 2).groupby(roster.grade).sum().tolist() == [10, 10]
    with pytest.raises(rp.RtiplanError, match=r"grade 5, 0\.1,"):
        rp.analyze(records, 20, 0.1)
    alike = rp.read_records(pd.concat([young, old.assign(score=young.score + 1)]))
    assert any("several grades" in note for note in rp.analyze(alike, 20, 0.1).plan.notes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seats": -1}, "seats must be"),
        ({"seats": 2.5}, "seats must be"),
        ({"seats": {"Big": 3}}, "no entry for school Small"),
        ({"benchmark": np.nan}, "finite"),
        ({"schedule": [0.33]}, "year's end"),
        ({"schedule": [0, 0.2, 1]}, "not after the latest test"),
        ({"schedule": [0.33, 1, 0.6]}, "must rise"),
        ({"objective": "mean"}, "no objective 'mean'"),
    ],
)
def test_impossible_requests_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        rp.plan(MODEL, rp.read_records(district()), **({"seats": 3, "benchmark": 0.1} | changes))
