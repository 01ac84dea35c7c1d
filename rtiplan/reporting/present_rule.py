"""The plan beside the same seats, given in each school to the lowest latest screenings."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.privacy import SMALLEST_CELL
from rtiplan.estimation.records import Records


class AgainstRule(NamedTuple):
    """The comparison, exact and so not for passing on."""

    table: pd.DataFrame  # by `option` (none, rule, plan): `shortfall` left and share `reaching`
    schools: pd.DataFrame  # `students`, `seats`, share `below`, `closed_by_rule`, `closed_by_plan`
    by_rule: pd.Series  # whom the rule seats, in the roster's order
    changed: int  # seats that go to another student
    unserved: int  # students without a seat who will more likely than not miss the benchmark


def standings(records: Records) -> Floats:
    """Return each student's percentile rank at their latest screening, among those who sat it.

    Scores rise through the year, so one from the autumn cannot be ranked among winter's. A student
    with no screening has their latest score ranked in their grade's nearest; with no score, NaN.
    """
    tests = records.table[["time", "score", "year", "window"]].assign(
        student=records.column("student"), grade=records.column("grade")
    )
    tests = tests[tests.score.notna()]
    screenings = tests[tests.window >= 0]
    size = screenings.groupby("window").score.transform("size")
    # A few latecomers are no standard for each other.
    largest = size.groupby([screenings.grade, screenings.year]).transform("max")
    screenings = screenings[size >= np.minimum(largest, SMALLEST_CELL)]
    latest = screenings.drop_duplicates("student", keep="last")
    others = tests[~tests.student.isin(latest.student)].drop_duplicates("student", keep="last")
    windows = screenings.groupby(["grade", "window"], as_index=False).time.median()
    others = pd.merge_asof(
        others.drop(columns="window").sort_values("time"),
        windows.sort_values("time"),
        on="time",
        by="grade",
        direction="nearest",
    )
    standing = np.full(len(records.table.student.cat.categories), np.nan)
    scores = screenings.groupby("window").score
    for window, own in pd.concat([latest, others]).groupby("window"):
        peers = np.sort(scores.get_group(window))
        below, through = (np.searchsorted(peers, own.score, side) for side in ("left", "right"))
        standing[own.student] = (below + through) / (2 * len(peers))
    return standing


def against_rule(records: Records, roster: pd.DataFrame) -> AgainstRule:
    """Compare the plan with a cut that fills as many seats, at one percentile in each grade."""
    planned = roster.tier == 2
    student = records.table.student.cat.categories.get_indexer(roster.student)
    standing = pd.Series(standings(records)[student], roster.index)
    # Tier 3 is the same under both.
    queue = (
        standing.fillna(np.inf).where(roster.tier < 3).groupby(roster.school).rank(method="first")
    )
    by_rule = queue <= planned.groupby(roster.school).transform("sum")
    seated = {"none": planned & False, "rule": by_rule, "plan": planned}
    shortfall, reaching = (
        pd.DataFrame(
            {
                option: roster[f"{name}_with_seat"].where(rows, roster[name])
                for option, rows in seated.items()
            }
        )
        for name in ("shortfall", "chance")
    )
    table = pd.DataFrame({"shortfall": shortfall.sum(), "reaching": reaching.mean()})
    students = pd.DataFrame(
        {
            "students": 1,
            "seats": planned,
            "below": 1 - roster.chance,
            "closed_by_rule": shortfall["none"] - shortfall["rule"],
            "closed_by_plan": shortfall["none"] - shortfall["plan"],
        }
    )
    schools = students.groupby(roster.school).sum()
    return AgainstRule(
        table.reset_index(names="option"),
        schools.assign(below=schools.below / schools.students).reset_index(),
        by_rule,
        int((planned & ~by_rule).sum()),
        int(((roster.tier == 1) & (roster.chance < 0.5)).sum()),
    )
