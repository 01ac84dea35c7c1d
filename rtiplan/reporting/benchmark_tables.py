"""The report's tables about the benchmark and the budget, coarsened as those of `summaries` are."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from rtiplan.budgeting import BEST, BudgetPlan
from rtiplan.estimation.calendar import in_grade_order
from rtiplan.estimation.errors import NotEstimableError
from rtiplan.estimation.privacy import (
    SMALLEST_CELL,
    hidden_rows,
    is_small,
    share_range,
    to_tens,
    two_figures,
)
from rtiplan.reporting.standing import Standing
from rtiplan.screener import ScreenerAccuracy

_MOST_YEARS, _MOST_YEARS_BY_SCHOOL = 5, 3


def _ranges(counts: pd.DataFrame) -> pd.Series:
    pairs = zip(counts.at_benchmark / counts.students, counts.students, strict=True)
    return pd.Series([share_range(*pair) for pair in pairs], counts.index, dtype=object)


def _or_none(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(object).where(table.notna(), None)


def by_year(standing: Standing, name_year: Callable[[int], str]) -> pd.DataFrame:
    """Return the district's share at the benchmark, as (years, seasons)."""
    counts = standing.table.groupby(["year", "season"], observed=True)[
        ["students", "at_benchmark"]
    ].sum()
    if (counts.students < SMALLEST_CELL).all():
        raise NotEstimableError("The students are too few to show.")
    return _or_none(_ranges(counts).unstack()).tail(_MOST_YEARS).rename(index=name_year)


def by_school(standing: Standing) -> pd.DataFrame:
    """Return each school's share, as (schools, years and seasons). A hidden one is "hidden"."""
    table = standing.table[standing.table.year > standing.table.year.max() - _MOST_YEARS_BY_SCHOOL]
    counts = table.set_index(["school", "year", "season"])
    students = counts.students.unstack(["year", "season"], fill_value=0).sort_index(axis=1)
    shares = _or_none(_ranges(counts).unstack(["year", "season"]).reindex_like(students))
    hidden = np.column_stack([hidden_rows(column.to_numpy()) for _, column in students.items()])
    return shares.mask(hidden & (students > 0), "hidden")


def need(budget: BudgetPlan) -> dict[str, pd.DataFrame]:
    """Return for each skill the students expected below the benchmark, as (schools, grades)."""
    tables = {}
    for skill, own in budget.need.groupby("skill", sort=False):
        students, below = (
            own.pivot_table(name, "school", "grade", "sum", 0)[in_grade_order(own.grade)]
            for name in ("students", "below")
        )
        hidden = np.column_stack([hidden_rows(column.to_numpy()) for _, column in students.items()])
        for table in (students, below):
            table["All grades"] = table.sum(axis=1)
            table.loc["All schools"] = table.sum()
        hidden = np.column_stack([hidden, hidden_rows(students["All grades"].to_numpy()[:-1])])
        hidden = np.vstack([hidden, is_small(students.iloc[-1].to_numpy())])
        shown = below.map(lambda count: to_tens(max(count, 1)).replace("fewer than", "under"))
        shown = shown.mask(hidden, "hidden").mask(students == 0, "")
        tables[str(skill)] = shown.iloc[-1:] if len(shown) == 2 else shown
    return tables


def rough(budget: BudgetPlan) -> BudgetPlan:
    """Round what each budget buys, and leave out those that buy a few children's seats."""
    table = budget.table[budget.table.seats >= SMALLEST_CELL]
    table = table.assign(gain=table.gain.map(two_figures))
    curve = table[["mix", "budget", "gain"]]
    start = pd.DataFrame({"mix": curve.mix.unique(), "budget": 0.0, "gain": 0.0})
    return replace(budget, table=table, curve=pd.concat([start, curve], ignore_index=True))


def best_mix(budget: BudgetPlan) -> pd.DataFrame:
    """Return the rows of the best mix, without the programmes that it never buys."""
    table = budget.table[budget.table.mix == BEST]
    unused = [name for name in table.filter(like="seats: ") if table[name].max() < 0.5]
    return table.drop(columns=unused).drop_duplicates("spent")


def accuracy(found: ScreenerAccuracy) -> pd.DataFrame:
    """Return the rows that allow for support, with each share as the 95% range in whole fives."""
    table = found.best.copy()
    for name in ("sensitivity", "specificity"):
        ends = zip(
            np.floor(20 * table[f"{name}_lower"]), np.ceil(20 * table[f"{name}_upper"]), strict=True
        )
        table[name] = [f"{5 * low:.0f}\N{EN DASH}{5 * high:.0f}%" for low, high in ends]
    return table
