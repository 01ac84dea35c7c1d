"""Who is on a roster, and in which grade."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools, Ints, ends, latest
from rtiplan.estimation.clock import WEEK
from rtiplan.estimation.records import History, Records
from rtiplan.rosters.present import present_support

_STRAY = 0.2  # a grade under this share of the one below it is a few students who sit elsewhere


class Enrolment(NamedTuple):
    """The students of the latest school year who will still be there at the plan's end."""

    history: History
    students: pd.DataFrame  # each one's latest row
    facts: dict[str, np.ndarray]  # the roster's columns that come straight from the records
    tested_this_year: Bools  # for each of the records' students
    weeks_since_any_test: np.ndarray  # of any measure, up to the latest test on record
    leavers: int  # those in their school's top grade
    left: Ints  # the records' numbers of those who are no longer enrolled


def enrolment_of(records: Records, start: float, end: float) -> Enrolment:
    """Return the students to plan for, from the time `start` to `end`."""
    history, table, time = records.history, records.table, records.column("time")
    student, (now, year) = history.student, records.latest_test
    tested_this_year = np.bincount(student, table.year >= year) > 0
    other_test, still_there = (
        np.full(len(tested_this_year), -np.inf),
        np.zeros_like(tested_this_year),
    )
    if records.others:
        others = records.others.table
        other_test[others.student] = others.time
        still_there[others.student[others.year >= year]] = True
    if records.enrolment is not None:
        still_there |= records.enrolment.notna()
    if (unscreened := still_there & ~tested_this_year).any():
        # Last year's screenings serve, if they show which grade the student is in now.
        tested_this_year[unscreened] = pd.notna(
            records.horizon(records.last_rows[unscreened], end).grade
        )
    # Rows for tests that are still to come say nothing yet.
    in_plan = tested_this_year[student] & (history.first | (time <= now))
    last = np.flatnonzero(in_plan)[ends(history.first[in_plan])]
    withdrawn = _withdrawn(table.iloc[last])
    if records.enrolment is not None:
        school = records.enrolment[student[last]]
        withdrawn = pd.isna(school)
        table = table.assign(school=table.school.array.copy())
        table.iloc[last[~withdrawn], table.columns.get_loc("school")] = school[~withdrawn]
    left = student[last[withdrawn]]
    leaves = _leaves_school(records, table.iloc[last], end) | withdrawn
    in_plan &= np.isin(student, student[last[leaves]], invert=True, kind="table")
    last = last[~leaves]
    students = table.iloc[last]
    if "classroom" in table:
        known = table.classroom.notna() & (table.year >= records.calendar.year_of(start))
        rows = latest(known.to_numpy() | history.first)[last]
        students = students.assign(classroom=table.classroom.where(known).array[rows])
    tested = latest(~np.isnan(history.score) | history.first)[last]
    score, weeks = history.score[tested], np.maximum(start - time[tested], 0) / WEEK
    facts = {name: students[name].to_numpy(dtype=object) for name in ("student", "school")}
    facts |= {"latest_score": score, "weeks_since_test": np.where(np.isnan(score), np.nan, weeks)}
    present = present_support(records, students)
    facts |= {f"present_{name}": values.to_numpy() for name, values in present.items()}
    idle = (
        now - np.maximum(np.where(np.isnan(score), now, time[tested]), other_test[student[last]])
    ) / WEEK
    leavers = int((leaves & ~withdrawn).sum())
    return Enrolment(history.only(in_plan), students, facts, tested_this_year, idle, leavers, left)


def _withdrawn(students: pd.DataFrame) -> Bools:
    """Mark those who the export says are no longer enrolled.

    If that is most of them, it was made after the year had closed, and says nothing of who returns.
    """
    marked = students.get("withdrawn", pd.Series(False, students.index)).to_numpy()
    return marked & (marked.mean() < 0.5)


def _leaves_school(records: Records, students: pd.DataFrame, end: float) -> Bools:
    """Mark those who by `end` are in a grade that their school does not have.

    If that is everybody, the records are of one grade, and say nothing of where the school ends.
    """
    horizon = records.horizon(students, end)
    if not horizon.school_years.any():
        return np.zeros(len(students), dtype=bool)
    school, grade = (students[name].to_numpy(dtype=object) for name in ("school", "grade"))
    size = pd.Series(1, [school, grade]).groupby(level=[0, 1]).sum()
    now, then = (
        size.reindex(pd.MultiIndex.from_arrays([school, each]), fill_value=0).to_numpy()
        for each in (grade, horizon.grade)
    )
    leaves = pd.notna(horizon.grade) & (then < _STRAY * now)
    return leaves & ~leaves.all()
