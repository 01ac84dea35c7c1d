"""The latest school year: who had support in it, and what its spring screening showed."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools, following
from rtiplan.estimation.calendar import grade_places
from rtiplan.estimation.clock import WEEK, Clock
from rtiplan.estimation.errors import NotEstimableError
from rtiplan.estimation.records import Records
from rtiplan.rosters.benchmarks import Benchmark, where_given

_NEAR = 6 * WEEK  # a test this close to a screening's usual date belongs to it


def year_name(year: int, clock: Clock) -> str:
    """Write a school year as a reader would."""
    if clock.origin is None:
        return f"year {year}"
    return str(year) if clock.year_start_month == 1 else f"{year}-{(year + 1) % 100:02}"


def supported_this_year(records: Records) -> Bools:
    """Mark the students who had Tier 2 or 3 in the latest school year, before its spring test."""
    calendar, first = records.calendar, records.history.first
    year, time, window = (records.column(name) for name in ("year", "time", "window"))
    placed = (records.column("tier") > 1) | (records.column("dose") + records.column("dose3") > 0)
    # A placement on the spring score follows the outcome, and is for the year to come.
    in_year = (year == calendar.year) & ~np.isin(window, calendar.spring_windows.index)
    # Without an autumn test, the year's first support is on record after last spring's.
    since_spring = (
        (year < calendar.year)
        & (time > calendar.spring(calendar.year - 1) - _NEAR)
        & (following(time, first) > calendar.autumn(calendar.year) + _NEAR)
    )
    supported = np.bincount(records.column("student"), placed & (in_year | since_spring)) > 0
    if (spells := records.spells) is not None:
        # A spell may lie before a student's first test, or after the last.
        opens, closes = calendar.autumn(calendar.year), calendar.spring(calendar.year) - WEEK
        during = (spells.tier > 1) & (spells.end > opens) & (spells.start < closes)
        supported[spells.student[during]] = True
    return supported


class SpringResults(NamedTuple):
    """The spring screening of the latest year. These counts are exact, so not for passing on."""

    table: pd.DataFrame  # by `grade` and whether `supported`: `students`, `at_benchmark`, `share`


def spring_results(records: Records, benchmark: Benchmark) -> SpringResults:
    """Count the scores at or above the benchmark. A grade that has none is left out."""
    spring = records.calendar.spring_windows
    rows = np.isin(records.column("window"), spring.index[spring.year == records.calendar.year])
    tests = records.table[rows].assign(
        supported=supported_this_year(records)[records.column("student")[rows]]
    )
    goal = where_given(benchmark, tests)
    tests = tests.assign(at_benchmark=tests.score >= goal)[~np.isnan(goal)]
    if tests.empty:
        raise NotEstimableError("No grade that sat the spring screening has a benchmark.")
    table = tests.groupby(["grade", "supported"], observed=True).at_benchmark.agg(
        students="size", at_benchmark="sum", share="mean"
    )
    return SpringResults(
        table.reset_index().sort_values(["grade", "supported"], key=grade_places, ignore_index=True)
    )
