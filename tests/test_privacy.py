"""Hidden counts are checked by what a reader could work out, with an integer programme."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, milp

import rtiplan as rp
from estimation.privacy import few, hidden_cells, hidden_rows
from rtiplan import summaries

COUNT = st.one_of(st.integers(0, 12), st.integers(0, 3), st.integers(10, 500))


def is_small(counts):
    return (counts > 0) & (counts < 10)


def range_of(cell, counts, hidden, totals):
    """The least and most that a cell can be, given the totals and the cells that are shown."""
    counts, hidden = counts.ravel(), hidden.ravel()
    known = [total for total in totals if not is_small(total @ counts)]
    sums = [LinearConstraint(total, total @ counts, total @ counts) for total in known]
    bounds = np.where(hidden, 0, counts), np.where(hidden, 10**4, counts)
    aim = np.eye(len(counts))[cell]
    return [sign * milp(sign * aim, constraints=sums, bounds=bounds).fun for sign in (1, -1)]


def test_small_counts_are_written_as_a_range():
    assert list(map(few, (0, 1, 9, 10, 1234))) == ["0", *["fewer than 10"] * 2, "10", "1,234"]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(COUNT, COUNT), min_size=1, max_size=12))
def test_totals_do_not_give_away_a_hidden_row(rows):
    counts = np.array(rows)
    hidden = hidden_rows(*counts.T)
    assert not is_small(counts[~hidden]).any()
    assert hidden.any() == is_small(counts).any()
    for column in counts.T:
        if is_small(column).any() and not is_small(column.sum()):
            assert hidden.sum() >= 2
            assert column[hidden].sum() >= 10
            assert hidden.all() or column[hidden].sum() > np.count_nonzero(column[hidden])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(COUNT, min_size=9, max_size=9))
def test_margins_do_not_give_away_a_hidden_cell(cells):
    counts = np.reshape(cells, (3, 3))
    hidden = hidden_cells(counts)
    totals = [*np.kron(np.eye(3), np.ones(3)), *np.kron(np.ones(3), np.eye(3))]
    assert hidden[is_small(counts)].all()
    for cell in np.flatnonzero(is_small(counts) & ~hidden.all()):
        least, most = range_of(cell, counts, hidden, totals)
        assert most > least


def school(name, size, seats, exceptions=0):
    """Two screenings. The lowest are seated at the first, and so are `exceptions` of the best."""
    place = np.arange(size)
    tier = 1 + ((place < seats) | (place >= size - exceptions))
    first = pd.DataFrame({"student": [f"{name}{n}" for n in place], "time": 0.0, "tier": tier})
    first = first.assign(score=50.0 + place, school=name)
    return pd.concat([first, first.assign(time=0.5, tier=1, score=first.score + 9)])


def test_a_rate_that_would_give_a_small_count_is_hidden_with_another():
    parts = school("A", 200, 40, 3), school("B", 200, 40, 12), school("C", 200, 40, 30)
    audit = rp.audit(rp.read_records(pd.concat([*parts, school("D", 200, 40)])))
    table = summaries.schools(audit).set_index("school")
    assert table.exception_rate.to_dict() == pytest.approx(
        {"A": np.nan, "B": np.nan, "C": 0.15, "D": 0}, nan_ok=True
    )
    assert table.ceiling[["A", "B"]].tolist() == [0.1, 0.1]  # nothing says which is the small one


def test_the_plot_of_placements_has_no_dot_with_a_few_exceptions():
    records = rp.read_records(school("A", 400, 100, 12))
    _, above = summaries.seating_by_distance(rp.audit(records))
    assert above.seated.iloc[-1] == pytest.approx(12 / 30)
    assert not above.seated.iloc[:-1].any()
    assert not summaries.seating_by_distance(rp.audit(rp.read_records(school("A", 400, 100, 4))))


def test_moves_are_counted_between_placements():
    paths = {(1, 1): 50, (1, 2): 11, (2, 1): 12, (2, 2): 36}
    tiers = [(*path, 1) for path, count in paths.items() for _ in range(count)]
    rows = [
        (f"s{student}", 0.3 * test, 100 + student % 17, tier)
        for student, path in enumerate(tiers)
        for test, tier in enumerate(path)
    ]
    scores = pd.DataFrame(rows, columns=["student", "time", "score", "tier"])
    moves = summaries.movement(rp.read_records(scores))
    assert moves.counts.to_numpy().tolist() == [[50, 11], [12, 36]]  # the last test seats nobody
    assert moves.shares.loc["Tier 2", "Tier 1"] == 0.25
    fewer = summaries.movement(rp.read_records(scores[~scores.student.isin(["s50", "s51"])]))
    assert fewer.counts.isna().all(axis=None)
