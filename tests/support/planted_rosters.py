"""Real scores, in which a district follows rtiplan's roster for three years."""

import io

import numpy as np
import pandas as pd

import rtiplan as rp
from rtiplan.estimation.fitting import fit_records
from rtiplan.reporting.outputs import roster_csv

SEATS = 0.2  # of each school's students


def follow_rosters(real, effect, lottery=0.0, departures=0.0, seed=0):
    """Return the planted scores and each year's roster.

    `real` has a score for each student and whole-number time. With `departures`, that share of the
    placements goes by the next real score, as a teacher who foresaw it would have it.
    """
    rng, scores, rosters = np.random.default_rng(seed), real.assign(tier=1), []
    scores["student"] = scores.student.astype(str)
    for time in sorted(scores.time.unique())[:-1]:
        now = scores.time == time
        records = rp.read_records(scores[scores.time <= time], rosters=rosters)
        seats = (scores.school[now].value_counts() * SEATS).round().astype(int)
        model, goal = fit_records(records).model, scores.score[now].quantile(0.4)
        seats = seats.rename(str).to_dict()
        plan = rp.plan(model, records, seats, goal, [time, time + 1], lottery=lottery, seed=seed)
        rosters.append(pd.read_csv(io.StringIO(roster_csv(plan)), dtype=str))
        tier = scores.student[now].map(plan.roster.set_index("student").tier)
        ahead = scores[scores.time == time + 1].set_index("student").score.rank(pct=True)
        foreseen = scores.student[now].map(ahead)
        departs = (rng.random(now.sum()) < departures) & foreseen.notna()
        scores.loc[now, "tier"] = tier.mask(departs, 1 + (foreseen < SEATS))
        seated = scores.student[now & (scores.tier == 2)]
        scores.loc[(scores.time == time + 1) & scores.student.isin(seated), "score"] += effect
        scores.loc[(scores.time > time + 1) & scores.student.isin(seated), "score"] += effect
    return scores, rosters


def star(shared, schools=None):
    """Return Tennessee STAR's reading scores, of all its schools or of some."""
    real = pd.read_csv(shared / "data/star_reading.csv")
    real = real[["student", "school", "grade", "time", "score"]].astype({"score": float})
    return real if schools is None else real[real.school.isin(schools)]
