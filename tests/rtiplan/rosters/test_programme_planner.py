from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from two_skills import simulate

import rtiplan as rp
from rtiplan.estimation.clock import SCHOOL_YEAR
from rtiplan.estimation.growth.programmes import ProgrammeEffects

BENCHMARKS = {"reading": 125, "maths": 209}
READING = rp.GrowthModel(100, 32, 0.86, 1.33, 0.2, 0, 0.1, treat_eff=0.5, treat_std=0.1)
MATHS = rp.GrowthModel(200, 10.8, 0.86, 1.5, 0.2, 0, 0.1, treat_eff=0.4, treat_std=0.1)
APART = ProgrammeEffects(("A", "B"), (6.0, -6.0), (6.0, -6.0), (0.0, 0.0), (False, False))


def school(size, seed=0, schools=1):
    tests = (
        simulate(size, seed)[0].query("time < 0.11").assign(school=lambda t: t.student % schools)
    )
    tests = tests.assign(grade=tests.student // schools % 2 + 1)
    return {name.lower(): rp.read_records(tests, measure=name) for name in ("Reading", "Maths")}


@pytest.fixture(scope="module")
def skills():
    return rp.fit_skills(
        school(500), {"reading": replace(READING, programmes=APART), "maths": MATHS}
    )


def offered(**seats):
    kinds = {"A": ("reading", 1500), "B": ("reading", 500), "M": ("maths", 900)}
    return [
        rp.Programme(name, seats.get(name), cost, skill) for name, (skill, cost) in kinds.items()
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_tiny_classrooms_plan_is_the_best_of_all(skills, seed):
    money = np.random.default_rng(seed).uniform(1500, 4500)
    plan = rp.plan_programmes(
        skills, school(7, seed), offered(A=2, B=3, M=2), BENCHMARKS, 0.8, budget=money
    )
    gain = np.column_stack([np.zeros(7), plan.options])
    choices = np.array(list(product(range(4), repeat=7)))
    counts = (choices[..., None] == [1, 2, 3]).sum(axis=1)
    fits = (counts <= [2, 3, 2]).all(axis=1) & (
        counts @ [1500, 500, 900] * 0.7 / SCHOOL_YEAR <= money
    )
    best = gain[np.arange(7), choices[fits]].sum(axis=1).max()
    assert plan.gain == pytest.approx(best, rel=1e-3)
    assert best <= plan.bound < 1.01 * best


@pytest.mark.parametrize("seed", range(3))
def test_every_limit_holds_and_the_bound_is_near(skills, seed):
    records, money = school(600, seed, schools=3), 60_000 + 20_000 * seed
    options = {"budget": money, "seats": 45, "group_size": (3, 5), "lottery": 0.1 * seed}
    options |= {"locked": {"5": "B", "6": 2}, "excluded": ["8"]}
    plan = rp.plan_programmes(
        skills, records, offered(A=15, M={"0": 20, "1": 10}), BENCHMARKS, 0.8, **options
    )
    roster = plan.roster.set_index("student")
    seats = pd.crosstab(roster.school, roster.programme).reindex(columns=list("ABM"), fill_value=0)
    assert roster.index.is_unique
    assert (
        (seats.A <= 15).all() and (seats.M <= [20, 10, 0]).all() and (seats.sum(axis=1) <= 45).all()
    )
    assert plan.cost <= money * (1 + 1e-9)
    assert (roster.programme["5"], roster.tier["6"], roster.tier["8"]) == ("B", 2, 1)
    groups = roster[roster.tier == 2].groupby(["school", "group"])
    assert groups.size().between(3, 5).all()
    assert (groups[["grade", "programme"]].nunique() == 1).all(axis=None)
    assert plan.gap < 0.03


def test_the_interior_point_method_gives_what_the_simplex_does(skills, monkeypatch):
    def plan(**options):
        programmes, records = offered(A=20, M=20), school(900, schools=3)
        return rp.plan_programmes(skills, records, programmes, BENCHMARKS, 0.8, **options)

    large = plan(budget=90_000)
    with pytest.raises(rp.RtiplanError, match="do not fit"):
        plan(budget=100, locked=["5"])
    monkeypatch.setattr("rtiplan.planning.solver.choice._SIMPLEX_UP_TO", np.inf)
    assert (large.gain, large.bound) == pytest.approx([plan(budget=90_000).bound] * 2, rel=0.01)


def test_a_child_has_one_seat_unless_more_are_allowed(skills):
    records, programmes = school(100), offered(A=30, B=30, M=30)
    one, two = (
        rp.plan_programmes(skills, records, programmes, BENCHMARKS, 0.8, seats_each=n)
        for n in (1, 2)
    )
    assert one.roster.student.is_unique
    assert two.gain > one.gain
    assert two.roster.student.value_counts().max() == 2
    assert not two.roster.duplicated(["student", "skill"]).any()


def test_a_programme_is_preferred_only_on_evidence():
    records = school(500)
    programmes = [
        rp.Programme("R", cost=1000, skill="reading"),
        rp.Programme("M", cost=1000, skill="maths"),
    ]

    def planned(std):
        fits = {
            "reading": replace(READING, treat_eff=0.9, treat_std=std),
            "maths": replace(MATHS, treat_std=std),
        }
        skills = rp.fit_skills(records, fits)
        return rp.plan_programmes(skills, records, programmes, BENCHMARKS, 0.8, budget=80_000)

    vague, sure = planned(0.2), planned(0.05)
    assert vague.programmes["rank"].tolist() == [1, 1]
    assert vague.programmes.seats.min() > 25
    assert sure.programmes["rank"].tolist() == [1, 2]
    assert sure.programmes.seats["M"] == 0


def test_without_evidence_the_neediest_are_seated():
    records = school(200)["reading"]
    programmes = [rp.Programme("A", 10), rp.Programme("B", 20)]
    plan = rp.plan_programmes(replace(READING, treat_std=0.5), records, programmes, 125, 0.8)
    assert plan.by_need
    assert set(plan.roster.nlargest(30, "shortfall").tier) == {2}
    assert plan.bound >= plan.gain


def test_a_tier_3_that_no_evidence_values_is_not_emptied_to_save_money():
    model = replace(READING, tier3_eff=0.1, tier3_std=0.5)
    programmes = [rp.Programme("A", cost=500), rp.Programme("Intensive", 4, 4000, tier=3)]
    plan = rp.plan_programmes(model, school(200)["reading"], programmes, 125, 0.8, budget=30_000)
    assert plan.roster.nlargest(4, "shortfall").tier.tolist() == [3] * 4


def test_one_programme_gives_the_plan_of_tiers():
    records = school(300, schools=2)["reading"]
    by_tier = rp.plan(READING, records, 25, 125, [0.1, 0.8], floor=45)
    by_programme = rp.plan_programmes(READING, records, [rp.Programme("A", 25)], 125, 0.8, floor=45)
    columns = ["student", "tier", "priority", "forecast_with_seat", "gain", "change"]
    needy = by_tier.roster.priority < 60
    pd.testing.assert_frame_equal(
        by_programme.roster[columns][needy], by_tier.roster[columns][needy]
    )


@pytest.mark.parametrize(
    ("programmes", "options", "words"),
    [
        ([rp.Programme("A", skill="reading")], {}, "Nothing limits A"),
        ([rp.Programme("A", 5)], {}, "the skill that it acts on: reading or maths"),
        ([rp.Programme("A", 5, skill="reading")], {"budget": 10}, "A has none"),
        ([rp.Programme("A", {"Elm": 5}, skill="maths")], {}, "which is no school"),
        (offered(A=1, B=0, M=0), {"locked": ["1", "2"]}, "do not fit"),
        (offered(A=1, B=1, M=1), {"locked": {"1": "Z"}}, "programmes: A, B, M"),
    ],
)
def test_what_cannot_be_planned_is_named(skills, programmes, options, words):
    with pytest.raises(rp.RtiplanError, match=words):
        rp.plan_programmes(skills, school(30), programmes, BENCHMARKS, 0.8, **options)


def test_a_cheap_programme_that_may_do_nothing_gets_only_what_is_left():
    doubtful = ProgrammeEffects(("A", "B"), (6.0, -12.0), (6.0, -12.0), (0.0, 9.0), (False, True))
    model, records = replace(READING, programmes=doubtful), school(200)["reading"]
    programmes = [rp.Programme("A", 20, 1500), rp.Programme("B", 200, 50)]
    plan = rp.plan_programmes(model, records, programmes, 125, 0.8, budget=32_000)
    assert plan.programmes.shown.tolist() == [True, False]
    assert plan.programmes.seats["A"] == 20


def test_a_lock_keeps_a_second_seat_and_a_tier_alone_goes_to_the_weaker_skill(skills):
    records, programmes = school(100), offered(A=30, B=30, M=30)

    def seats(**options):
        plan = rp.plan_programmes(skills, records, programmes, BENCHMARKS, 0.8, **options)
        return plan.roster.groupby("student").programme.agg(lambda names: set(names.dropna()))

    free = seats(seats_each=2)
    both = free[free == {"A", "M"}].index[0]
    assert seats(seats_each=2, locked={both: "M"})[both] == {"A", "M"}
    roster = rp.plan_programmes(skills, records, programmes, BENCHMARKS, 0.8).roster
    reader = roster[(roster["forecast: Reading"] < 125) & (roster["forecast: Maths"] > 215)]
    student = reader.student.iloc[-1]
    assert seats(locked=[student], budget=5000)[student] <= {"A", "B"}
