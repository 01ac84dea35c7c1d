"""The seats that are settled before any ranking: locks, exclusions, stays and the floor."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools, Floats, Ints, ends, running_sum
from rtiplan.estimation.errors import RtiplanError
from rtiplan.estimation.reading.sheet import tidy
from rtiplan.estimation.values import finite_score
from rtiplan.planning.problem import Commitments, Problem, Year
from rtiplan.planning.solver.assignment import admit
from rtiplan.planning.solver.constraints import MONEY_ROUNDING, Capacity, Headroom
from rtiplan.rosters.benchmarks import Benchmark
from rtiplan.rosters.cautions import floor_notes
from rtiplan.rosters.limits import by_grade
from rtiplan.rosters.schedule import SAME_SCREENING
from rtiplan.rosters.situation import Situation

_WHOLE_GAP = 0.9  # the share of a gap that a dose fills if it ran throughout, give or take dates


class Ground(IntEnum):
    """Why a student's tier is not the planner's to choose."""

    NONE = 0
    LOCKED = 1
    EXCLUDED = 2
    STAY = 3
    FLOOR = 4
    TIER3 = 5  # which the plan does not review
    LOTTERY = 6


_OWED = {
    Ground.LOCKED: "locked",
    Ground.STAY: "in their minimum stay",
    Ground.FLOOR: "below the floor",
}


def fixed_tiers(
    locked: Iterable[Any] | Mapping[Any, int], excluded: Iterable[Any], students: pd.Series
) -> Ints:
    """Return the tier that each student is fixed in all year, or 0."""
    if isinstance(locked, pd.Series) and _holds_tiers(locked):
        locked = locked.to_dict()
    tiers = np.zeros(len(students), dtype=np.int64)
    rows = rows_of(locked, students, "locked")
    wanted = list(locked.values()) if isinstance(locked, Mapping) else [2] * len(rows)
    if any(tier not in (1, 2, 3) for tier in wanted):
        raise RtiplanError("locked gives each student a tier: 1, 2 or 3.")
    if (rows < 0).any():
        raise RtiplanError(
            f"Entry {(rows < 0).argmax() + 1} of locked is a student with no test this year, or "
            "one who leaves before the plan's end."
        )
    tiers[rows] = wanted
    rows = rows_of(excluded, students, "excluded")
    rows = rows[rows >= 0]
    if both := len(set(rows[tiers[rows] > 1])):
        raise RtiplanError(f"Students who are both locked in a seat and excluded: {both:,}.")
    tiers[rows] = 1
    return tiers


def _holds_tiers(locked: pd.Series) -> bool:
    """Tell tiers by student from a column of IDs."""
    by_id = locked.index.name == "student" or locked.index.inferred_type == "string"
    return by_id and pd.api.types.is_numeric_dtype(locked)


def rows_of(ids: Iterable[Any], students: pd.Series, name: str) -> Ints:
    """Find students on the roster. One who is only in the records of earlier years gives -1."""
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise RtiplanError(f"{name} takes a list of student IDs.")
    if not (listed := [tidy(each) for each in ids]):
        return np.empty(0, dtype=np.int64)
    codes = students.cat.categories.get_indexer(listed)
    if (codes < 0).any():
        raise RtiplanError(
            f"Entry {(codes < 0).argmax() + 1} of {name} is not a student in the records "
            f"({(codes < 0).sum():,} in all). IDs are text: 007 is not 7."
        )
    return pd.Index(students.cat.codes).get_indexer(codes)


def outside_the_plan(fixed: Ints, present: Ints, assigns_tier3: bool) -> Bools:
    """Mark those who have Tier 3 whatever the plan. One that does not assign it cannot end it."""
    return ((fixed == 3) | ((fixed == 0) & (present == 3))) & (not assigns_tier3)


def below_floor(
    floor: Benchmark | None, situation: Situation, ground: Ints
) -> tuple[Bools, list[str]]:
    """Mark those whom the floor alone guarantees a seat, and count any whom it cannot."""
    if floor is None:
        return np.zeros(len(ground), dtype=bool), []
    lowest = by_grade(floor, situation.students, "floor", finite_score)
    below = situation.facts["latest_score"] < lowest
    return below & (ground == Ground.NONE), floor_notes(below & (ground == Ground.EXCLUDED))


def spells_to_keep(situation: Situation, stay: float) -> tuple[Ints, Floats] | None:
    """Return the action that each student has had up to now, and for how many years in a row.

    None says that no stay is owed, as there is no minimum or a summer comes first.
    """
    summers = situation.records.calendar.summers(situation.year.times[0])
    if not stay or any(end > start for start, end in summers):
        return None
    history, wait = situation.outlook.history, situation.outlook.wait
    latest_tier = situation.students.tier.to_numpy()
    dose = history.dose.sum(axis=1)
    action = np.where(dose > 0, history.dose.argmax(axis=1) + 1, 0)
    served = running_sum(dose, history.first | (action != np.roll(action, 1)))
    last = ends(history.first)
    # A dose that fills only part of the last gap may be of a spell that has ended.
    going_on = (dose >= _WHOLE_GAP * history.gap)[last] | (latest_tier > 1)
    action, served = action[last] * going_on, served[last]
    # The latest tier is only a proposal, unless it has stood since an earlier screening.
    began = (wait > SAME_SCREENING) & (latest_tier > 1) & (latest_tier != action + 1)
    return np.where(began, latest_tier - 1, action), served * ~began + wait


def commitments_of(
    fixed: Ints, spells: tuple[Ints, Floats] | None, stay: float, year: Year, actions: int
) -> tuple[Commitments, Ints]:
    """Return what locks, exclusions and stays require, and each student's `Ground`."""
    action = held = np.zeros(len(fixed), dtype=np.int64)
    if spells:
        had, years_served = spells
        action = had * (had < actions)
        held = year.periods_in(0, stay - years_served) * (action > 0)
    ground = np.select(
        [fixed == 1, fixed > 1, held > 0], [Ground.EXCLUDED, Ground.LOCKED, Ground.STAY]
    )
    action, held = np.where(fixed, fixed - 1, action), np.where(fixed, len(year.lengths), held)
    allowed = (held[:, None] == 0) | (np.arange(actions) == action[:, None])
    return Commitments(action, held, allowed, stay), ground


def with_floor(
    commitments: Commitments, below: Bools, score: Floats, capacities: tuple[Capacity, ...]
) -> Commitments:
    """Guarantee a seat to those `below`. Where Tier 2 is full, the lowest of them need Tier 3."""
    allowed = commitments.allowed.copy()
    allowed[below, 0] = False
    if allowed.shape[1] == 3:
        held, ones = (commitments.held > 0) & (commitments.action == 1), np.ones(len(score))
        limits = [
            Headroom(capacity.cell, ones, capacity.seats[:, 0] - np.bincount(capacity.cell, held))
            for capacity in capacities
            if capacity.action == 1
        ]
        order = np.flatnonzero(below)[np.argsort(-score[below], kind="stable")]
        allowed[np.setdiff1d(order, admit(order, limits)), 1] = False
    return commitments._replace(allowed=allowed)


def check_guarantees(problem: Problem, ground: Ints) -> None:
    """Name the limit that the guaranteed seats would break, if there is one."""
    action = problem.commitments.allowed.argmax(axis=1)
    if not action.any():
        return
    kept = problem.duration[np.arange(problem.size), action]

    def causes(students: Bools) -> str:
        counts = {words: (students & (ground == cause)).sum() for cause, words in _OWED.items()}
        return ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)

    for capacity in problem.capacities:
        for period, seats in enumerate(capacity.seats.T):
            owed = capacity.taken(action, kept, period)
            if owed[cell := (owed - seats).argmax()] > seats[cell]:
                seated = (capacity.cell == cell) & (action == capacity.action) & (kept > period)
                raise RtiplanError(
                    f"The limit of {seats[cell]:,.0f} in Tier {capacity.action + 1} for "
                    f"{capacity.names[cell]}{f' in period {period + 1}' if period else ''} is less "
                    f"than the {owed[cell]:,.0f} who must have a seat: "
                    f"{causes(seated)}."
                    f"{' Tier 2 is full too.' * _spilled(problem, ground, capacity)}"
                )
    if budget := problem.budget:
        owed = budget.total(problem.constraints.cost(action, kept))
        if owed[cell := (owed - budget.money).argmax()] > budget.money[cell] * (1 + MONEY_ROUNDING):
            raise RtiplanError(
                f"The budget of {budget.money[cell]:,.2f} for {budget.names[cell]} is less than "
                f"the {owed[cell]:,.2f} that guaranteed seats cost: "
                f"{causes(budget.cell == cell)}."
            )


def _spilled(problem: Problem, ground: Ints, capacity: Capacity) -> bool:
    return capacity.action == 2 and not problem.commitments.allowed[ground == Ground.FLOOR, 1].all()
