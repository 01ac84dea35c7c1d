from dataclasses import replace

import numpy as np
import pytest

import rtiplan as rp
from rtiplan.demo import simulate_district


@pytest.fixture(scope="module")
def june():
    files, settings, _ = simulate_district(month="june")
    records = rp.read_records(files["demo_scores.csv"], files["demo_interventions.csv"])
    return rp.estimate_effect(records), records, settings["benchmark"]


@pytest.fixture(scope="module")
def budget(june):
    return rp.plan_budget(*june)


def test_the_need_has_every_school_and_grade_with_the_incoming_kindergarten(june, budget):
    need = budget.need
    assert need.grade[:5].tolist() == list("K1234") and len(need) == 40
    assert need.incoming.equals(need.grade == "K")
    assert need.students.between(55, 66).all()
    roster = rp.plan(*june[:2], 0, june[2]).roster
    assert need.below[~need.incoming].sum() == pytest.approx((1 - roster.chance).sum())
    # The simulation puts the benchmark half an SD under the mean, which support has not raised.
    assert need.below[need.incoming].sum() / need.students[need.incoming].sum() == pytest.approx(
        0.31, abs=0.06
    )


def test_each_level_buys_what_a_plan_with_that_budget_would(june):
    programmes = [rp.Programme("Fluency Club"), rp.Programme("Leveled Readers", grades=["3", "4"])]
    table = rp.plan_budget(*june, programmes, [40_000, 120_000]).table.query(
        "mix == 'The best mix'"
    )
    for row in table.itertuples():
        plan = rp.plan_programmes(*june[:2], programmes, june[2], budget=row.budget)
        assert (row.gain, row.seats) == pytest.approx(
            (plan.gain, plan.programmes.seats.sum()), rel=0.01
        )


def test_the_best_mix_is_concave_and_beats_every_other(budget):
    gains = budget.curve.pivot_table("gain", "budget", "mix")
    best = gains["The best mix"]
    assert (gains.max(axis=1) <= best * 1.002).all()
    assert (np.diff(best) >= 0).all() and (np.diff(best, 2) < 1e-6).all()
    assert best.iloc[20] > 1.1 * gains["Today's programmes"].iloc[20]
    assert len(budget.plot().axes[0].get_legend().texts) == 5


def test_without_evidence_it_gives_the_need_alone(june):
    model = replace(june[0].model, treat_std=5.0, verdict=None)
    found = rp.plan_budget(model, *june[1:])
    assert found.table.empty and len(found.need) == 40
