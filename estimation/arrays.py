"""Array types, and steps along or across groups of rows."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def starts(keys: np.ndarray) -> Bools:
    """Mark each row whose key differs from the one before."""
    first = np.ones(len(keys), dtype=bool)
    first[1:] = keys[1:] != keys[:-1]
    return first


def ends(first: Bools) -> Bools:
    """Mark the last row of each run."""
    return np.roll(first, -1)


def previous(values: np.ndarray, first: Bools) -> np.ndarray:
    """Return the value on the row before, and zero where a run starts."""
    shifted = np.roll(values, 1, axis=0)
    shifted[first] = 0
    return shifted


def following(values: np.ndarray, first: Bools) -> np.ndarray:
    """Return the value on the row after, and the row's own where a run ends."""
    return np.where(ends(first), values, np.roll(values, -1))


def latest(marked: Bools) -> Ints:
    """Return for each row the index of the last marked row at or before it."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), 0))


def running_sum(values: np.ndarray, first: Bools) -> np.ndarray:
    """Sum down the rows, starting again with each run."""
    total = np.cumsum(values, axis=0)
    return total - (total - values)[latest(first)]


def group_ids(*keys: np.ndarray) -> Ints:
    """Number the distinct combinations of integer keys from zero, in sorted order."""
    ids = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        offset = key.astype(np.int64) - int(key.min())
        ids = ids * (offset.max() + 1) + offset
    if ids.max() < 4 * len(ids):
        return (np.cumsum(np.bincount(ids) > 0) - 1)[ids]  # far quicker than a sort
    return np.unique(ids, return_inverse=True)[1]


def group_means(values: np.ndarray, group: Ints, weight: Floats | None = None) -> Floats:
    """Return the mean of each group, and zero for one that is empty."""
    total = np.bincount(group, values if weight is None else values * weight)
    return total / np.maximum(np.bincount(group, weight), 1e-300)


def centred(values: np.ndarray, group: Ints, weight: Floats | None = None) -> Floats:
    """Return each value less the mean of its group."""
    return values - group_means(values, group, weight)[group]


def group_order(group: Ints) -> Ints:
    """Return the rows in the order of their groups, and otherwise as they stand."""
    # A narrow type makes the stable sort a radix sort, which is several times faster.
    narrow = group.astype(np.int16) if np.abs(group).max(initial=0) < 2**15 else group
    return np.argsort(narrow, kind="stable")


def group_rows(group: Ints) -> list[Ints]:
    """Return the row indices of each group that has any, in the order of the groups."""
    order = group_order(group)
    return np.split(order, np.flatnonzero(starts(group[order]))[1:])


def sum_so_far(values: np.ndarray, group: Ints) -> np.ndarray:
    """Return the running sum of the values within each group, whose rows may lie anywhere."""
    order, total = group_order(group), np.empty_like(values)
    total[order] = running_sum(values[order], starts(group[order]))
    return total


def evenly_spaced(size: int, most: int) -> Ints:
    """Return up to `most` indices that spread evenly over `size` things."""
    return np.linspace(0, size - 1, min(size, most)).astype(np.int64)


def shuffled_shares(size: int, rng: np.random.Generator) -> Floats:
    """Return the middles of `size` equal slices of (0, 1), in random order."""
    return (rng.permutation(size) + 0.5) / size
