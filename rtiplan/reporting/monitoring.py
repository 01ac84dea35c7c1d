"""A student's scores on one measure, against a goal line in that measure's own points."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Floats, Ints, group_ids, group_rows
from rtiplan.estimation.clock import WEEK
from rtiplan.estimation.growth.joint import JointModel
from rtiplan.estimation.growth.measure_norms import ANY_YEAR
from rtiplan.estimation.records import Records
from rtiplan.progress_rules import (
    GoalLine,
    Progress,
    four_point_rule,
    scored_after,
    trend_line,
    trend_line_rule,
)

_BASELINE = 3  # scores, whose median starts the goal line
_BREAK = 8 * WEEK  # without a probe, after which monitoring starts afresh


@dataclass(frozen=True, eq=False, repr=False)
class Monitoring:
    """This school year's `times` and `scores` on a `measure`. `goal` is None where it has none."""

    measure: str | None
    times: Floats
    scores: Floats
    goal: GoalLine | None

    def __repr__(self) -> str:
        return f"Monitoring({self.measure}: {len(self.scores)} scores, {self.four_point})"

    @cached_property
    def monitored(self) -> tuple[Floats, Floats]:
        """The times and scores after the start of the goal line."""
        return scored_after(self.times, self.scores, self.goal.start_time if self.goal else np.inf)

    @cached_property
    def four_point(self) -> Progress:
        """The four-point rule's verdict."""
        return four_point_rule(*self.monitored, self.goal) if self.goal else Progress.TOO_FEW

    @cached_property
    def trend_line(self) -> Progress:
        """The trend-line rule's verdict."""
        return trend_line_rule(*self.monitored, self.goal) if self.goal else Progress.TOO_FEW

    @cached_property
    def trend(self) -> tuple[float, float] | None:
        """The trend line's intercept and slope, once the rule has enough scores."""
        return None if self.trend_line is Progress.TOO_FEW else trend_line(*self.monitored)


def other_measures_of(
    records: Records,
    joint: JointModel,
    students: Ints,
    grades: Sequence[str],
    goal_level: Floats,
    year: int,
    end: float,
) -> list[tuple[Monitoring, ...]]:
    """Return each student's series of a school year. `goal_level` is the benchmark's, in SDs."""
    assert records.others
    tests = records.others.table
    tests = tests[(tests.year >= year) & tests.student.isin(students)]
    found: list[list[Monitoring]] = [[] for _ in students]
    if tests.empty:
        return list(map(tuple, found))
    owner, measure = pd.Index(students).get_indexer(tests.student), tests.measure.array
    times, scores = tests.time.to_numpy(), tests.score.to_numpy()
    at_end = _norms_at(joint, year, end - records.clock.year_start(year))
    for rows in group_rows(group_ids(owner, measure.codes)):
        student, name, goal = owner[rows[0]], measure[rows[0]], None
        run = rows[np.max(np.flatnonzero(np.diff(times[rows]) > _BREAK) + 1, initial=0) :]
        if len(run) >= _BASELINE and (norms := at_end.get((name, grades[student]))):
            mean, spread, floor, ceiling = norms
            target = float(np.clip(mean + spread * goal_level[student], floor, ceiling))
            start, baseline = times[run[_BASELINE // 2]], float(np.median(scores[run[:_BASELINE]]))
            if start < end and np.isfinite(target) and spread > 0:
                goal = GoalLine(start, min(baseline, target), end, target)
        found[student].append(Monitoring(name, times[rows], scores[rows], goal))
    return list(map(tuple, found))


def _norms_at(
    joint: JointModel, year: int, season: float
) -> dict[tuple[str, str], tuple[float, ...]]:
    """Return each measure's mean, spread and bounds by grade. Growth goes on past its knots."""
    found: dict[tuple[str, str], tuple[float, ...]] = {}
    for key, norms in joint.norms.groupby(["measure", "grade"]):
        norms = norms[norms.year == (year if year in norms.year.to_numpy() else ANY_YEAR)]
        knots, means = norms.season.to_numpy(), norms["mean"].to_numpy()
        if len(knots) > 1:
            rate = (means[-1] - means[0]) / (knots[-1] - knots[0])
            mean = np.interp(season, knots, means) + rate * max(season - knots[-1], 0)
            spread = np.interp(season, knots, norms.spread)
            found[key] = mean, spread, norms.floor.iloc[0], norms.ceiling.iloc[0]
    return found
