"""The share of students who were at the benchmark, and how the gaps have moved. Both are exact."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rtiplan.estimation.errors import NotEstimableError
from rtiplan.estimation.posterior import Z_95
from rtiplan.estimation.records import Records
from rtiplan.rosters.benchmarks import Benchmark
from rtiplan.seasons import SeasonBenchmarks, screenings_by_season

BELOW = "Points below the benchmark"
_FEWEST = 30  # on each side of a gap, so that no one child shows in its first decimal


class Standing(NamedTuple):
    """`table` has the `students` and those `at_benchmark`, by `school`, `year` and `season`."""

    table: pd.DataFrame
    derived: bool  # some earlier season's benchmark was worked out, and not given


class Gaps(NamedTuple):
    """`table` has each `gap` in SDs: its `first`, its `latest`, and the change's 95% range."""

    table: pd.DataFrame
    first: tuple[int, str]  # the year and the season
    latest: tuple[int, str]


def standing(
    records: Records, benchmark: Benchmark, season_benchmarks: SeasonBenchmarks | None
) -> Standing:
    """Count the scores at or above their season's benchmark. A grade that has none is left out."""
    tests = screenings_by_season(records, benchmark, season_benchmarks).dropna(subset="benchmark")
    if tests.empty:
        raise NotEstimableError(
            "The benchmark is for the spring, and the records hold no spring screening yet."
        )
    reached = (tests.score >= tests.benchmark).groupby(
        [tests.school, tests.year, tests.season], observed=True
    )
    table = reached.agg(students="size", at_benchmark="sum").reset_index()
    return Standing(table, tests.season.nunique() - 1 > len(season_benchmarks or {}))


def gaps(records: Records, benchmark: Benchmark) -> Gaps:
    """Compare the latest screening with the same season of the first year, or else with the first.

    Each is of all who sat it. A group chosen by its scores would seem to catch up in any case.
    """
    tests = screenings_by_season(records, benchmark)
    rounds = tests.groupby(["year", "season"], observed=True).size()
    rounds = rounds.index[2 * rounds > rounds.groupby("year").transform("max")]
    if len(rounds) < 2:
        raise NotEstimableError("It takes two screenings to see a change.")
    latest = rounds[-1]
    first = next((each for each in rounds[:-1] if each[1] == latest[1]), rounds[0])
    sides = [
        tests[(tests.year == year) & (tests.season == season)] for year, season in (first, latest)
    ]
    grades = set(sides[0].grade) & set(sides[1].grade)
    tests = pd.concat(sides, keys=[0, 1], names=["side"]).reset_index(level=0)
    tests = tests[tests.grade.isin(grades)]
    by_round = tests.groupby(["grade", "season"], observed=True).score
    std, own_mean = by_round.transform("std"), tests.groupby("window").score.transform("mean")

    found = {}
    if first[1] == latest[1]:
        found[BELOW] = _means(((tests.benchmark - tests.score) / std).clip(lower=0), tests.side)
    level = (tests.score - own_mean) / std
    for name, column in records.subgroups.items():
        if set(column.cat.categories) == {"Yes", "No"}:
            answer = column.to_numpy()[tests.student.cat.codes]
            members, others = (
                _means(level[answer == a], tests.side[answer == a]) for a in ("Yes", "No")
            )
            found[str(name)] = (others + members).assign(
                mean=others["mean"] - members["mean"],
                count=np.minimum(others["count"], members["count"]),
            )
    rows = []
    for name, each in found.items():
        if (students := each["count"].min()) >= _FEWEST:
            (before, after), reach = each["mean"], Z_95 * np.sqrt(each.variance.sum())
            change = after - before
            rows.append((name, students, before, after, change, change - reach, change + reach))
    if not rows:
        raise NotEstimableError(
            "It takes a second year of screenings, or subgroups such as English learners."
        )
    columns = ["gap", "students", "first", "latest", "change", "lower", "upper"]
    return Gaps(pd.DataFrame(rows, columns=columns), first, latest)


def _means(values: pd.Series, side: pd.Series) -> pd.DataFrame:
    """Return each side's mean and its variance, which students on both sides make too large."""
    summary = values.groupby(side).agg(["mean", "var", "count"]).reindex([0, 1], fill_value=0)
    return summary.assign(variance=summary["var"] / summary["count"])
