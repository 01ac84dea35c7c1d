import io

import pandas as pd
import pytest
from planted_rosters import follow_rosters, star

import rtiplan as rp
from rtiplan.reporting.outputs import roster_csv

EFFECT = 12
MODEL = rp.GrowthModel(obs_mean=100, obs_std=30, treat_eff=0.5, treat_std=0.1)


@pytest.fixture(scope="module")
def followed(shared):
    return follow_rosters(star(shared), EFFECT, lottery=0.3)


def test_three_years_of_following_the_roster_are_identified(followed):
    scores, rosters = followed
    assert not rp.audit(rp.read_records(scores)).verdict.identified
    records = rp.read_records(scores, rosters=rosters[::-1])
    audit, effect = rp.audit(records), rp.estimate_effect(records)
    assert audit.verdict.identified and audit.exception_rate == 0
    assert set(audit.placements.rule) == {"roster", "roster and lottery"}
    lower, upper = effect.at_cut.interval()
    assert 0 < lower < EFFECT < upper
    assert effect.verdict_stands


def test_only_departures_are_exceptions_and_they_do_not_bias_the_estimate(shared):
    scores, rosters = follow_rosters(star(shared), EFFECT, departures=0.15)
    records = rp.read_records(scores, rosters=rosters)
    given = scores.dropna().set_index(["time", "student"]).tier
    planned = pd.concat(
        [each.set_index("student").tier.astype(int) for each in rosters],
        keys=sorted(set(scores.time))[:-1],
    )
    audit, effect = rp.audit(records), rp.estimate_effect(records)
    assert len(audit.exceptions) == ((given - planned.reindex(given.index)).abs() > 0).sum()
    assert "keep to the roster" in audit.verdict.explanation
    lower, upper = effect.at_cut.interval()
    assert effect.route == "rule" and lower < EFFECT < upper


def one_period(**options):
    scores = MODEL.simulate(400, [0, 0.3, 0.6]).scores
    plan = rp.plan(MODEL, rp.read_records(scores[scores.time < 0.5]), 80, 115, **options)
    tier = scores.student.map(plan.roster.set_index("student").tier)
    roster = pd.read_csv(io.StringIO(roster_csv(plan)), dtype=str)
    return scores.assign(tier=tier.where(scores.time == 0.3, 1)), roster, plan


def test_a_teams_lock_is_a_departure_and_a_guarantee_is_not():
    line = one_period()[2].roster.sort_values("priority").student.tolist()
    scores, roster, _ = one_period(
        locked=[line[0], line[-1]], excluded=[line[1], line[-2]], floor=75
    )
    assert roster.reason.str.startswith("Guaranteed").any()
    audit = rp.audit(rp.read_records(scores, rosters=roster))
    assert set(audit.exceptions.student) == {line[-1], line[1]}


def test_tiers_that_were_typed_over_do_not_pass_for_the_rosters():
    scores, roster, _ = one_period()
    student = roster.student.iloc[-1]
    roster.loc[roster.student == student, "tier"] = "2"
    scores.loc[(scores.student == student) & (scores.time == 0.3), "tier"] = 2
    assert rp.audit(rp.read_records(scores, rosters=roster)).exceptions.student.tolist() == [
        student
    ]


def test_a_roster_of_other_scores_is_refused():
    scores, roster, _ = one_period()
    with pytest.raises(rp.RecordsError, match="not those of the records"):
        rp.read_records(scores.assign(score=scores.score + 1), rosters=roster)
    with pytest.raises(rp.RecordsError, match="the reason is empty"):
        rp.read_records(scores, rosters=roster.assign(reason=""))
    with pytest.raises(rp.RecordsError, match="Give the whole roster"):
        rp.read_records(scores, rosters=roster[roster.tier == "2"])
