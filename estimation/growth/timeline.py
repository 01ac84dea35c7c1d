"""Each student's tests of several skills and measures, in one order of time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import (
    Bools,
    Floats,
    Ints,
    ends,
    following,
    previous,
    running_sum,
    starts,
    sum_so_far,
)
from rtiplan.estimation.growth.process import GrowthProcess
from rtiplan.estimation.records import History, Records
from rtiplan.estimation.statespace.kalman import StateSpace

NO_TEST = -1
"""The source of a row that only marks the time at which a belief is wanted."""


class Skill(NamedTuple):
    """One skill's model and records, and how those stand to the other skills'."""

    process: GrowthProcess
    records: Records
    student: Ints  # each of its students' number on the timeline; -1 leaves one out
    start: float = 0.0  # of its clock, on the timeline's
    individual: Any = 0.0  # how far each of its students' effect lies above the average

    @classmethod
    def alone(cls, process: GrowthProcess, records: Records) -> "Skill":
        return cls(process, records, np.arange(len(records.table.student.cat.categories)))


class Timeline:
    """Rows in order of `student` and `time`.

    A row's `source` is 2k for the screener of skill k, and 2k + 1 for its other measures. `row`
    is its place in that source's table. With `until`, each student ends on a row at that time.
    `others` may mark, for each skill, which of its other tests to take.
    """

    def __init__(
        self,
        skills: Sequence[Skill],
        until: Floats | None = None,
        others: Sequence[Bools] | None = None,
    ) -> None:
        parts = []
        for index, (_, records, number, start, _) in enumerate(skills):
            student, time = number[records.column("student")], records.column("time") + start
            kept = (student >= 0) & (True if until is None else time <= until[student] + 1e-9)
            parts.append(_part(student, time, kept, 2 * index))
            if records.others:
                table = records.others.table
                student, time = number[table.student], table.time.to_numpy() + start
                kept = (student >= 0) & (True if others is None else others[index])
                parts.append(_part(student, time, kept, 2 * index + 1))
        if until is not None:
            parts.append(_part(np.arange(len(until)), until, np.isfinite(until), NO_TEST))
        student, time, source, row = map(np.concatenate, zip(*parts, strict=True))
        # A decision may be dated a few days before the last probe that it knows of.
        time = time if until is None else np.minimum(time, until[student])
        order = np.lexsort((time.round(7), student))
        self.student, self.source, self.row = student[order], source[order], row[order]
        self.time, self.first, self.skills = time[order], starts(self.student), skills

    def __len__(self) -> int:
        return len(self.time)

    def state_space(self, index: int) -> StateSpace:
        """Return a skill's own model on these rows, with its screener's scores alone."""
        process, records, number, start, individual = self.skills[index]
        own = np.full(max(number.max(), self.student.max()) + 1, -1)
        own[number[number >= 0]] = np.flatnonzero(number >= 0)
        known, student, time = own[self.student] >= 0, own[self.student].clip(0), self.time - start
        before = records.rows_before(student, time)
        since = time - records.column("time")[before]
        elapsed = running_sum(np.diff(time, prepend=0) * ~self.first, self.first)
        age = np.where(known, np.maximum(records.column("age")[before] + since, 0), elapsed)
        total, programme = _support_so_far(records, before, time)
        total *= known[:, None]
        score, tested = np.full(len(self), np.nan), self.source == 2 * index
        # A former screener's scores come in as another measure's, where there is this one's too.
        elsewhere = records.linked & ~records.only_linked[records.column("student")]
        unlinked = np.where(elsewhere & bool(records.others), np.nan, records.column("score"))
        score[tested], before[tested] = unlinked[self.row[tested]], self.row[tested]
        assert records.history.occasions
        history = History(
            self.first,
            age + running_sum(np.maximum(previous(age, self.first) - age, 0), self.first),
            score,
            np.maximum(total - previous(total, self.first), 0),
            records.history.occasions.take(before),
            programme=None if programme is None else programme[np.arange(len(self)) - ~self.first],
        )
        return process.state_space(history, individual[student] if np.ndim(individual) else 0.0)


def _part(student: Ints, time: Floats, kept: Bools, source: int) -> tuple[np.ndarray, ...]:
    rows = np.flatnonzero(kept)
    return student[rows], time[rows], np.full(len(rows), source), rows


def _support_so_far(
    records: Records, before: Ints, time: Floats
) -> tuple[Floats, pd.Categorical | None]:
    """Return the doses (rows, 2) up to each time, and the programme that then runs.

    A dose between two rows of the table is spread evenly over that time.
    """
    history, own_time = records.history, records.column("time")
    gap = (following(own_time, history.first) - own_time)[before]
    share = np.clip((time - own_time[before]) / np.where(gap > 0, gap, np.inf), 0, 1)
    total = running_sum(history.dose, history.first)[before]
    total += share[:, None] * np.roll(history.dose, -1, axis=0)[before]
    programme = records.table.programme.array[before] if "programme" in records.table else None
    late = np.flatnonzero(ends(history.first)[before] & (time >= own_time[before]))
    dose, spell = _since_last_test(records, before[late], time[late])
    total[late] += dose
    if programme is not None and records.spells is not None:
        programme[late[spell >= 0]] = records.spells.programme.array[spell[spell >= 0]]
    return total, programme


def _since_last_test(records: Records, last: Ints, time: Floats) -> tuple[Floats, Ints]:
    """Return the doses from students' `last` rows to these times, and their last spells or -1.

    Only this school year's support counts, and only up to the latest test of any measure.
    """
    calendar, student = records.calendar, records.column("student")[last]
    this_year = records.column("year")[last] >= calendar.year
    opens = np.where(this_year, records.column("time")[last], calendar.autumn(calendar.year))
    closes, tier = np.minimum(time, calendar.now), records.column("tier")[last]
    dose, latest = np.zeros((len(last), 2)), np.full(len(last), -1)
    by_tier = this_year & (tier > 1)
    if (spells := records.spells) is not None and len(spells):
        by_tier &= ~np.isin(student, spells.student)
        running = spells[(spells.tier > 1) & (spells.end > opens.min(initial=np.inf))]
        running = running.sort_values("start", kind="stable")
        turn = sum_so_far(np.ones(len(running), dtype=np.int64), running.student.to_numpy())
        for each in np.unique(turn):  # each student's first spell, then their second
            own = running[turn == each].reset_index(names="spell").set_index("student")
            own = own[["spell", "start", "end", "tier", "intensity"]].reindex(student)
            spell, start, end, level, intensity = own.to_numpy(dtype=float).T
            years = np.nan_to_num(np.minimum(end, closes) - np.maximum(start, opens)).clip(0)
            dose += np.nan_to_num(years * intensity)[:, None] * (level[:, None] == [2, 3])
            latest = np.where(end > opens, np.nan_to_num(spell), latest).astype(np.int64)
            opens = np.where(years > 0, np.minimum(end, closes), opens)  # overlaps count once
    dose += (by_tier * (closes - opens).clip(0))[:, None] * (tier[:, None] == [2, 3])
    return dose, latest
