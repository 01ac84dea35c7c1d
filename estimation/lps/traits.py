"""Which items measure which trait, and which sets of items no student links."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import eigh
from scipy.sparse.csgraph import connected_components

from rtiplan.estimation.arrays import Bools, Floats, Ints, centred
from rtiplan.estimation.errors import RecordsError, RtiplanError
from rtiplan.estimation.lps.log import ResponseLog
from rtiplan.estimation.lps.tables import named, require_columns
from rtiplan.estimation.reading.sheet import tidy

TraitSource: TypeAlias = str | Mapping[str, Sequence[object]]
"""A column of the long responses, or each trait's items, which may hold wildcards."""

MAX_TRAITS = 3
_FIRM_LINK = 0.05  # of the rarer item's students, who must have worked the other too
_MOST_STRAYS, _MOST_STRAY_SHARE = 10, 0.05  # students who cross sets; any more do link them
_LEAST_WITHIN = 0.05  # of a term's variance, which must lie within the sets


@dataclass(frozen=True, eq=False)
class Trait:
    """One trait's responses, and the design of its regression.

    The logs of each set of items, in each arm, have a location: the items see eta plus it. The
    first location is `offset[0]`, and each other is that plus its own entry of `offset`.
    """

    name: str
    log: ResponseLog
    items: slice
    """Its items among the trial's, as `offsets` are its locations."""
    offsets: slice
    direction: Floats
    """-1 for an item with a negative slope, and 1 for the others."""
    item_set: Ints
    location: Ints
    """Each student's. It is 0 for one with no response on this trait."""
    location_set: Ints
    """Each location's set of items, as `location_arm` is its arm."""
    location_arm: Ints
    x: Floats
    """The terms, shaped (term, student), and then any for leaving. See `within_sets`."""
    score: Floats
    """A rough eta, from the log or else from the covariates."""

    @cached_property
    def first_location(self) -> Ints:
        """Each set's first location, on which its items are reported."""
        return np.unique(self.location_set, return_index=True)[1]

    @cached_property
    def later_locations(self) -> Ints:
        """The others, which are those of further arms."""
        return np.setdiff1d(np.arange(len(self.location_set)), self.first_location)

    @cached_property
    def location_design(self) -> Floats:
        """The matrix that turns the offsets into the locations."""
        design = np.eye(len(self.location_set))
        design[:, 0] = 1
        return design


def items_by_trait(source: TraitSource, responses: pd.DataFrame) -> dict[str, tuple[str, ...]]:
    """Return each trait's items. Every item measures exactly one."""
    labels = list(responses["item"].cat.categories)
    if isinstance(source, str):
        require_columns(responses, [source], "responses")
        pairs = responses[[source, "item"]].dropna().drop_duplicates().astype(object).map(tidy)
        traits = {name: tuple(sorted(set(rows["item"]))) for name, rows in pairs.groupby(source)}
    elif isinstance(source, Mapping):
        traits = {str(name): _matching(items, labels) for name, items in source.items()}
    else:
        raise RtiplanError("traits maps each trait to its items, or names a column that does.")
    if not 2 <= len(traits) <= MAX_TRAITS:
        raise RtiplanError(f"traits must give 2 to {MAX_TRAITS} traits, not {len(traits):,}.")
    counts = pd.Series([item for items in traits.values() for item in items]).value_counts()
    counts = counts.reindex(labels, fill_value=0)
    for bad, how in ((counts == 0, "no trait"), (counts > 1, "more than one trait")):
        if bad.any():
            raise RecordsError(
                f"These items have {how}: {named(counts.index[bad])}. Give each one."
            )
    return traits


def _matching(patterns: Sequence[object], labels: list[str]) -> tuple[str, ...]:
    found, known = list[str](), set(labels)
    for pattern in map(tidy, [patterns] if isinstance(patterns, str) else patterns):
        matches = [pattern] if pattern in known else [x for x in labels if fnmatchcase(x, pattern)]
        if not matches:
            raise RecordsError(f"traits names {pattern!r}, but the items are {named(labels, 5)}.")
        found += matches
    return tuple(dict.fromkeys(found))


def item_sets(student: Ints, item: Ints) -> Ints:
    """Return each item's set: the connected components of the graph of students and items."""
    worked = _worked(student, item)
    graph = sparse.block_array([[None, worked.T], [worked, None]])
    component = connected_components(graph, directed=False)[1][: worked.shape[1]]
    return pd.factorize(component)[0].astype(np.int64)


def stray_responses(student: Ints, item: Ints) -> Bools:
    """Mark what a handful of students did outside their own set, such as in a repeated grade.

    So few would tie the sets' scales together too loosely to use, and hide that they are apart.
    """
    worked = _worked(student, item)
    shared = (worked.T @ worked).tocoo()
    counts = shared.diagonal()
    firm = shared.data >= _FIRM_LINK * np.minimum(counts[shared.row], counts[shared.col])
    links = sparse.coo_array(
        (shared.data[firm], (shared.row[firm], shared.col[firm])), shared.shape
    )
    component = connected_components(links, directed=False)[1][item]
    tally = sparse.csr_array((np.ones(len(item)), (student, component)))
    stray = component != tally.argmax(axis=1)[student]
    most = min(_MOST_STRAYS, _MOST_STRAY_SHARE * len(np.unique(student)))
    return stray & (len(np.unique(student[stray])) <= most)


def _worked(student: Ints, item: Ints) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(item), np.float32), (student, item))).sign()


def within_sets(x: Floats, item_set: Ints) -> Bools:
    """Mark the terms that can predict eta, given each logged student's terms and set of items.

    One that only tells the sets apart, such as the grade, is confounded with their locations.
    """
    usable = np.ones(len(x), bool)
    while item_set.any() and usable.any():
        total = x[usable] - x[usable].mean(axis=1, keepdims=True)
        within = np.array([centred(term, item_set) for term in total])
        shares, directions = eigh(within @ within.T, total @ total.T + 1e-9 * np.eye(len(total)))
        if shares[0] > _LEAST_WITHIN:
            break
        usable[np.flatnonzero(usable)[np.abs(directions[:, 0]).argmax()]] = False
    return usable
