"""How another measure sees a skill, by grade, year and season."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from rtiplan.estimation.arrays import Bools, Floats, Ints, group_ids, group_rows, starts
from rtiplan.estimation.clock import WEEK

ANY_YEAR = -1
"""The `year` of the norms that serve for a year with none of its own."""

SCALES = ["mean", "spread", "offset", "error"]
"""score = mean + spread * level + offset * the student's own offset + Normal(0, error)"""

_PAUSE = 3 * WEEK  # a longer stretch without tests ends a round
_LONGEST_ROUND = 5 * WEEK
_KNOT_SPACING = 10 * WEEK  # at most, where testing goes on for longer than a round


def season_knots(season: Floats) -> Floats:
    """Return a knot for each round of tests, and evenly spaced ones along each longer series."""
    distinct = np.unique(season)
    knots = []
    for run in np.split(distinct, np.flatnonzero(np.diff(distinct) > _PAUSE) + 1):
        span = run[-1] - run[0]
        if span <= _LONGEST_ROUND:
            knots.append([season[(season >= run[0]) & (season <= run[-1])].mean()])
        else:
            knots.append(list(np.linspace(run[0], run[-1], int(span / _KNOT_SPACING) + 2)))
    return np.concatenate(knots)


class Interpolation(NamedTuple):
    """Where tests stand among the rows of a table of norms."""

    weights: sparse.csr_array  # (tests, norms): on the two knots around each test
    nearest: Ints  # the row of the nearer
    known: Bools  # the norms have the test's measure and grade, at about its time of year


def interpolate(norms: pd.DataFrame, tests: pd.DataFrame) -> Interpolation:
    """Place tests by `measure`, `grade`, `year` and `season`. `norms` is sorted by the same."""
    keys = [norms[name].to_numpy() for name in ("measure", "grade", "year")]
    opens = np.flatnonzero(np.any([starts(key) for key in keys], axis=0))
    spans = pairwise([*opens, len(norms)])
    rows_of = {tuple(key[start] for key in keys): np.arange(start, stop) for start, stop in spans}
    all_knots, season, year = (
        norms.season.to_numpy(),
        tests.season.to_numpy(),
        tests.year.to_numpy(),
    )
    measure, grade = tests.measure.array, tests.grade.array
    place, known = np.zeros(len(tests)), np.zeros(len(tests), dtype=bool)
    for rows in group_rows(group_ids(measure.codes, grade.codes, year)) if len(tests) else []:
        key = measure[rows[0]], grade[rows[0]]
        own = rows_of.get((*key, year[rows[0]]), rows_of.get((*key, ANY_YEAR)))
        if own is not None:
            knots = all_knots[own]
            place[rows] = np.interp(season[rows], knots, own)
            distance = np.abs(season[rows] - all_knots[np.rint(place[rows]).astype(np.int64)])
            inside = (season[rows] > knots[0]) & (season[rows] < knots[-1])
            known[rows] = distance <= np.where(inside, _KNOT_SPACING / 2, _LONGEST_ROUND) + 1e-9
    lower = np.floor(place).astype(np.int64)
    columns = np.column_stack([lower, np.minimum(lower + 1, len(norms) - 1)])
    shares = np.column_stack([1 - (place - lower), place - lower])
    weights = sparse.csr_array(
        (shares.ravel(), columns.ravel(), 2 * np.arange(len(tests) + 1)), (len(tests), len(norms))
    )
    return Interpolation(weights, np.rint(place).astype(np.int64), known)
