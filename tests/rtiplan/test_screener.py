import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score, roc_curve
from two_skills import simulate

import rtiplan as rp

BENCHMARKS = {"2": 80, "3": 100, "4": 115}


def test_it_agrees_with_scikit_learn_on_real_scores(shared):
    scores = pd.read_csv(shared / "data/easycbm.csv", dtype={"student": str}).query("valid == 1")
    found = rp.screener_accuracy(rp.read_records(scores), BENCHMARKS, sensitivity=0.85)
    rows = found.table.set_index(["grade", "season", "predictor"])
    assert len(rows) == 18 and not rows.allows_for_support.any()
    for (grade, season), own in found.students.groupby(["grade", "season"], observed=True):
        missed = own.outcome < BENCHMARKS[grade]
        for predictor, value in (("screener", own.score), ("forecast", own.forecast)):
            row = rows.loc[grade, season, predictor]
            assert row.auc == pytest.approx(roc_auc_score(missed, -value))
            assert row.sensitivity == pytest.approx(recall_score(missed, value < row.cut))
            assert row.specificity == pytest.approx(recall_score(~missed, value >= row.cut))
            false, true, _ = roc_curve(missed, -value, drop_intermediate=False)
            assert row.specificity_at_target == pytest.approx(1 - false[true >= 0.85][0])
            assert recall_score(missed, value < row.cut_for_target) == pytest.approx(
                true[true >= 0.85][0]
            )
    wide = scores.query("grade == 3").pivot_table("score", "student", "window")[[1, 4]].dropna()
    from_the_file = roc_auc_score(wide[4] < 100, -wide[1])
    assert rows.auc["3"].iloc[0] == pytest.approx(from_the_file, abs=0.01)
    assert (rows.auc.xs("forecast", level=2) - rows.auc.xs("screener", level=2)).mean() > 0


def test_the_intervals_are_as_wide_as_the_bootstraps():
    found = rp.screener_accuracy(
        rp.read_records(simulate(600, effect=0)[0], measure="Reading"), 120
    )
    row, own = found.table.iloc[0], found.students.query("season == 'Fall'")
    missed, score = (own.outcome < 120).to_numpy(), own.score.to_numpy()
    draws = [
        (roc_auc_score(missed[rows], -score[rows]), np.mean(score[rows][missed[rows]] < row.cut))
        for rows in np.random.default_rng(0).integers(600, size=(200, 600))
    ]
    widths = [row[f"{name}_upper"] - row[f"{name}_lower"] for name in ("auc", "sensitivity")]
    assert widths == pytest.approx(3.92 * np.std(draws, axis=0), rel=0.2)


@pytest.mark.parametrize(("outcome", "benchmark"), [(None, 112), ("State", 2360)])
def test_allowing_for_support_gives_back_the_accuracy_without_it(outcome, benchmark):
    def autumn(effect):
        tests, spells, _ = simulate(4000, effect=effect)
        tests = tests[tests.measure != "Probe"]
        records = rp.read_records(
            tests, spells if effect else None, measure="Reading", also=outcome
        )
        table = rp.screener_accuracy(
            records, benchmark, outcome=outcome, season_benchmarks={"BOY": 80}
        ).table
        assert (table.query("season == 'Fall' and predictor == 'screener'").cut == 80).all()
        return table.query("season == 'Fall' and predictor == 'screener'").auc.tolist()

    (without,), (as_seen, allowed) = autumn(0), autumn(45)
    assert as_seen < without - 0.03
    assert allowed == pytest.approx(without, abs=0.015)


def test_it_takes_a_spring():
    tests = simulate(200)[0].query("time < 0.5")
    with pytest.raises(rp.NotEstimableError, match="spring"):
        rp.screener_accuracy(rp.read_records(tests, measure="Reading"), 120)
