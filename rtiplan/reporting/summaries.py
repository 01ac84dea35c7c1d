"""The report's tables. Each figure is coarsened here, by `privacy`, before any page sees it.

A share is a `ShareRange`, a count or a score is text, and what may not be shown is None.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from rtiplan.auditing.tables import Audit
from rtiplan.estimation.arrays import previous, starts
from rtiplan.estimation.calendar import in_grade_order
from rtiplan.estimation.errors import NotEstimableError
from rtiplan.estimation.privacy import (
    SMALLEST_CELL,
    Groupings,
    ShareRange,
    hidden_rows,
    is_small,
    rounded_score,
    score_step,
    share_range,
    to_tens,
    two_figures,
)
from rtiplan.estimation.records import Records
from rtiplan.reporting.evidence import MoreSeats
from rtiplan.reporting.present_rule import AgainstRule
from rtiplan.reporting.years import SpringResults, supported_this_year

_ALL = "All grades"
_FEWEST_BESIDE_A_CUT = 3  # on each side, or the cut would mark one child's score
_BIN_EDGES = np.array([-8, -5, -3, -2, -1, 0, 1, 2, 3, 5, 8])  # in steps of about a quarter SD


def _ranges(shares: Iterable[float], students: Iterable[float]) -> list[ShareRange | None]:
    return [share_range(*row) for row in zip(shares, students, strict=True)]


def schools(audit: Audit, std: float) -> pd.DataFrame:
    """Return each school's rule, latest cuts, share seated and exception rate, over all years."""
    table = audit.schools.set_index("school")
    students = audit.placements.groupby("school", observed=False).student.nunique()
    students = students.reindex(table.index, fill_value=0).to_numpy()
    hidden = hidden_rows(students)
    students = np.where(hidden, 0, students)
    cuts = audit.cuts.dropna(subset="cut").drop_duplicates(["school", "grade"], keep="last")
    fewer_side = np.minimum(cuts.seated, cuts.placements - cuts.seated)
    cuts = cuts[(cuts.placements >= SMALLEST_CELL) & (fewer_side >= _FEWEST_BESIDE_A_CUT)]
    latest = cuts.set_index(["school", "grade"]).cut.to_dict()
    grades = in_grade_order(cuts.grade)
    return pd.DataFrame(
        {
            "hidden": hidden,
            "rule": table.rule,
            "placed": table.placements > 0,
            "cuts": [
                {g: rounded_score(latest[name, g], std, 2) for g in grades if (name, g) in latest}
                for name in table.index
            ],
            "cuts_time": cuts.groupby("school", observed=True).time.max().reindex(table.index),
            "seated": _ranges(table.seated / table.placements, students),
            "keeps_to_rule": table.exceptions == 0,
            "exception_rate": _ranges(table.exception_rate, students),
        }
    ).reset_index()


class Bin(NamedTuple):
    """The share seated among the placements between two distances from the cut, in points."""

    start: float
    end: float
    seated: ShareRange


def seating_by_distance(audit: Audit, std: float) -> list[Bin]:
    """Return the share seated around the cut. The bins are fixed, so no edge is a child's score."""
    placements, edges = audit.placements, score_step(std / 4) * _BIN_EDGES
    bins = []
    for start, end in pairwise(edges.tolist()):
        inside = placements[placements.distance.between(start, end, inclusive="right")]
        if seated := share_range(inside.seated.mean(), inside.student.nunique()):
            bins.append(Bin(start, end, seated))
    return bins if bins and bins[0].start < 0 < bins[-1].end else []


def movement(records: Records) -> pd.DataFrame:
    """Return the `students` in a tier after one screening, and its shares after the next.

    Tiers 2 and 3 are joined if either has few students.
    """
    window, tier = records.column("window"), records.column("tier")
    # A last screening of the year that seats nobody is no sign that everybody has caught up.
    seating = (np.bincount(window + 1, tier > 1) > 0)[window + 1]
    rows = records.screened & (tier > 0) & seating
    student, tier = records.column("student")[rows], tier[rows]
    first = starts(student)
    if first.all():
        raise NotEstimableError("No student has two placements on record.")
    moves = pd.DataFrame({"student": student, "before": previous(tier, first), "after": tier})
    choices = [["Tier 1", "Tier 2", "Tier 3"], ["Tier 1", "Tier 2 or 3"]]
    for names in choices if tier.max() == 3 else [["Tier 1", "Tier 2"]]:
        before, after = (moves[side][~first].clip(upper=len(names)) for side in ("before", "after"))
        students = moves.student[~first].groupby(before).nunique()
        if not is_small(students.to_numpy()).any():
            shares = {
                name: _ranges((after == level).groupby(before).mean(), students)
                for level, name in enumerate(names, 1)
            }
            index = [names[level - 1] for level in students.index]
            return pd.DataFrame({"students": list(map(to_tens, students)), **shares}, index)
    raise NotEstimableError("The students in a tier are too few to show.")


def subgroups(records: Records, roster: pd.DataFrame) -> dict[str, pd.DataFrame | None]:
    """Return need and support in each group of the roster. None is a table that is withheld."""
    students = records.table.student.cat.categories
    roster = roster[roster.student.isin(students)].drop_duplicates("student")
    student = students.get_indexer(roster.student)
    facts = pd.DataFrame(
        {
            "supported": supported_this_year(records)[student],
            "below": 1 - roster.chance.to_numpy(),
            "planned": roster.tier.to_numpy() > 1,
        }
    )
    labels = {str(name): column.array[student] for name, column in records.subgroups.items()}
    if roster.grade.nunique() > 1:
        labels = {"Grade": pd.Categorical(roster.grade, in_grade_order(roster.grade))} | labels
    # Other sections describe the schools, and their seats are no secret.
    published = Groupings(pd.factorize(roster.school, sort=True)[0])
    return {name: _by_group(facts, groups, published) for name, groups in labels.items()}


def _by_group(
    facts: pd.DataFrame, groups: pd.Categorical, published: Groupings
) -> pd.DataFrame | None:
    names = [*groups.categories, "Not recorded", "All other groups"]
    group = np.where(groups.codes < 0, len(groups.categories), groups.codes).astype(np.int64)
    if (pooled := published.admit(group)) is None:
        return None
    # Small groups lose their names too, as a rare label can itself point to a child.
    rows = facts.groupby(np.where(pooled[group], len(names) - 1, group))
    students = rows.size()
    return pd.DataFrame(
        {
            "group": [names[row] for row in students.index],
            "students": list(map(to_tens, students)),
            **{name: _ranges(shares, students) for name, shares in rows.mean().items()},
        }
    )


def options(rule: AgainstRule) -> pd.DataFrame:
    """Return the share `reaching` the benchmark and the shortfall `closed` under each option."""
    table, students = rule.table.set_index("option"), rule.schools.students.sum()
    closed = table.shortfall["none"] - table.shortfall
    reaching = [share_range(share, students) for share in table.reaching]
    return pd.DataFrame({"reaching": reaching, "closed": closed.map(two_figures)}, table.index)


def plan_by_school(rule: AgainstRule) -> pd.DataFrame:
    """Return each school's need, and the shortfall that its seats close if they are not few."""
    table = rule.schools
    hidden = hidden_rows(table.students.to_numpy())
    few_seats = hidden_rows(table.seats.to_numpy(), already=hidden)
    return pd.DataFrame(
        {
            "school": table.school,
            "hidden": hidden,
            "students": table.students.map(to_tens),
            "below": _ranges(table.below, table.students),
            **table[["closed_by_rule", "closed_by_plan"]]
            .map(two_figures)
            .mask(pd.Series(few_seats), axis=0),
        }
    )


def more_seats(seats: MoreSeats, roster: pd.DataFrame) -> MoreSeats:
    """Round the value of more seats, and hide the schools where it would be a few children's."""
    waiting = (roster.waitlist > 0).groupby(roster.school)
    # A school that covers for a small one elsewhere does so here too, or it would be told apart.
    shown = (waiting.sum() >= SMALLEST_CELL) & ~hidden_rows(waiting.size().to_numpy())
    gain = seats.table.gain.map(two_figures).where(seats.table.school.map(shown))
    table = seats.table.assign(gain=gain)
    table = table.sort_values(["gain", "school"], ascending=[False, True], ignore_index=True)
    steps = map(two_figures, np.diff(seats.curve.gain, prepend=0))
    return MoreSeats(table, seats.curve.assign(gain=np.cumsum(list(steps))))


def spring(results: SpringResults) -> pd.DataFrame:
    """Return the share at the benchmark: `overall`, and among the `supported` and the `others`.

    It has a row for each grade, if there are several, and a last for all of them.
    """
    table = results.table.astype({"grade": str}).set_index(["grade", "supported"])
    students, reached = (
        table[name]
        .unstack(fill_value=0)
        .reindex(in_grade_order(table.index.levels[0]), columns=[True, False], fill_value=0)
        .set_axis(["supported", "others"], axis=1)
        for name in ("students", "at_benchmark")
    )
    hidden = hidden_rows(students.sum(axis=1).to_numpy())
    unsplit = hidden_rows(*students.to_numpy().T, already=hidden)
    for counts in (students, reached):
        counts.loc[_ALL] = counts.sum()
        counts["overall"] = counts.sum(axis=1)
    shown = students.copy()
    shown.loc[np.append(hidden, False)] = 0
    shown.loc[np.append(unsplit, is_small(students.loc[_ALL]).any()), ["supported", "others"]] = 0
    shares = {name: _ranges(reached[name] / students[name], shown[name]) for name in students}
    tested = students.overall.map(to_tens).where(shown.overall > 0, None)
    rows = pd.DataFrame({"students": tested, "had_support": students.supported > 0, **shares})
    return rows.iloc[-1:] if len(rows) == 2 else rows


def screenings(records: Records, std: float) -> pd.DataFrame:
    """Return each screening window's dates, number of tests and average score."""
    table = records.table[records.screened].astype({"grade": str}).groupby(["grade", "window"])
    windows = table.agg(
        opens=("time", "min"),
        closes=("time", "max"),
        tests=("score", "size"),
        average=("score", "mean"),
    )
    windows = windows.loc[in_grade_order(windows.index.levels[0])]
    average = [
        rounded_score(row.average, std, row.tests) if row.tests >= SMALLEST_CELL else None
        for row in windows.itertuples()
    ]
    return windows.assign(tests=windows.tests.map(to_tens), average=average).reset_index()
