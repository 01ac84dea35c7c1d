"""The screenings by season, and the score that is on track for the benchmark in each."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from rtiplan.estimation.clock import WEEK
from rtiplan.estimation.errors import RtiplanError
from rtiplan.estimation.reading.terms import parse_term
from rtiplan.estimation.records import Records
from rtiplan.rosters.benchmarks import Benchmark, where_given

SeasonBenchmarks = Mapping[str, Benchmark]
SPRING = "Spring"
_APART = 5 * WEEK  # rounds are further apart than the same round in different grades or years


def season_names(records: Records) -> pd.Series:
    """Name the season of each window that most of a grade sat, in the year's order."""
    calendar = records.calendar
    windows = calendar.main_windows
    spring = windows.index.isin(calendar.spring_windows.index)
    earlier = windows[~spring]
    place, seen = (earlier.season.diff() > _APART).cumsum(), set()
    for window, sat in zip(
        earlier.index, zip(earlier.grade, earlier.year, strict=True), strict=True
    ):
        if (place[window], sat) in seen:  # one class sat both, so they are two rounds
            place[earlier.season >= earlier.season[window]] += 1
        seen.add((place[window], sat))
    middles = earlier.season.groupby(place).median()
    names = [f"Round {number + 1}" for number in middles.index]
    opens_in_autumn = len(middles) and middles.iloc[0] < calendar.seasons.autumn + _APART
    if len(middles) <= 2:
        names = ["Fall", "Winter"][: len(middles)] if opens_in_autumn else ["Winter", *names[1:]]
    labels = place.map(dict(enumerate(names))).reindex(windows.index, fill_value=SPRING)
    return labels.astype(pd.CategoricalDtype([*names, SPRING], ordered=True))


def screenings_by_season(
    records: Records, benchmark: Benchmark, season_benchmarks: SeasonBenchmarks | None = None
) -> pd.DataFrame:
    """Return the screenings, each with its `season` and that season's `benchmark` or NaN.

    Unless it is given, an earlier season's is the score that as many students reached as later
    reached the spring's, over all years together. A former screener's tests are left out.
    """
    tests = records.table[records.screened & ~records.linked]
    tests = tests[["student", "school", "grade", "year", "time", "window", "score"]]
    tests = tests.assign(season=season_names(records).reindex(tests.window).array).dropna(
        subset="season"
    )
    spring = tests.season == SPRING
    goal = pd.Series(where_given(benchmark, tests) if len(tests) else [], tests.index, dtype=float)
    reached = (tests.score >= goal)[spring & goal.notna()]
    whole_years = tests.set_index(["grade", "year"]).index.isin(
        tests[spring].set_index(["grade", "year"]).index
    )
    share = reached.groupby(tests.grade, observed=True).mean()
    for (grade, _), own in tests[~spring].groupby(["grade", "season"], observed=True):
        scores = own.score[whole_years[tests.index.get_indexer(own.index)]]
        known = len(scores) and grade in share.index
        goal[own.index] = (
            np.quantile(scores, 1 - share[grade], method="higher") if known else np.nan
        )
    for name, given in (season_benchmarks or {}).items():
        known_names = {parse_term(each).name: each for each in tests.season.cat.categories[:-1]}
        if not (season := known_names.get(parse_term(str(name)).name)):
            raise RtiplanError(
                f"There is no season {name!r} to give a benchmark. Those before the spring are: "
                f"{', '.join(known_names.values()) or 'none'}."
            )
        own = tests[tests.season == season]
        goal[own.index] = pd.Series(where_given(given, own), own.index, dtype=float).fillna(goal)
    return tests.assign(benchmark=goal)
