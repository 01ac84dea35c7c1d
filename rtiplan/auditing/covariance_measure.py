"""The test of conditional independence behind the audit and `local_tests`."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from rtiplan.estimation.arrays import Floats, Ints, centred, group_ids

FEWEST_ROWS = 30
_LEVEL = 0.05  # for a table of tests as a whole
_NEGLIGIBLE = 1e-10  # as a share of a variance


class Dependence(NamedTuple):
    """`z` and `correlation` have a sign only where each side is one column."""

    correlation: float  # of the residuals; for several columns, the largest canonical one
    z: float  # for several columns, the root of the chi-square
    p_value: float


def covariance_measure(
    left: Floats, right: Floats, controls: Floats, cell: Ints, cluster: Ints | None = None
) -> Dependence:
    """Test that two sets of columns are unrelated, given `controls` and a mean for each `cell`.

    This is Shah and Peters's (2020) generalised covariance measure: the sum of the products of the
    two sides' residuals, over its standard error. Rows of one `cluster` may depend on each other.
    """
    cell = group_ids(cell)
    basis = _orthonormal(_within(controls, cell))
    sides = [_within(side, cell) for side in (left, right)]
    left, right = (_orthonormal(side - basis @ (basis.T @ side)) for side in sides)
    freedom = len(cell) - basis.shape[1] - cell.max() - 1
    if not (left.size and right.size and freedom > 0):
        return Dependence(0.0, 0.0, 1.0)  # what is given leaves nothing to explain
    correlations = left.T @ right
    pairs = (one * other for one in left.T for other in right.T)
    products = np.array([each if cluster is None else np.bincount(cluster, each) for each in pairs])
    total = correlations.ravel()
    # Two rare events may never meet, and their products then show far too little variance. So it
    # is taken as no less than if the residuals were independent.
    variances, axes = np.linalg.eigh(products @ products.T * len(cell))
    chi_square = freedom * np.sum((total @ axes) ** 2 / np.maximum(variances, 1.0))
    sign = np.sign(total[0]) if len(total) == 1 else 1.0
    largest = float(np.linalg.norm(correlations, 2))
    return Dependence(sign * largest, sign * math.sqrt(chi_square), chdtrc(len(total), chi_square))


def with_verdicts(tests: pd.DataFrame) -> pd.DataFrame:
    """Add whether each independence `holds`, with Bonferroni's correction for their number."""
    return tests.assign(holds=~(tests.p_value * tests.p_value.count() <= _LEVEL))


def _within(columns: Floats, cell: Ints) -> Floats:
    """Take out the cells' means, in units that give each column as it came a length of one."""
    columns = np.array(columns.T, dtype=float, order="C")
    for column in columns:
        varies = np.ptp(column) > 0
        column -= column.mean()
        column[:] = centred(column / np.linalg.norm(column), cell) if varies else 0.0
    return columns.T


def _orthonormal(columns: Floats) -> Floats:
    """Return a basis of the columns' span, less what is only rounding."""
    variances, axes = np.linalg.eigh(columns.T @ columns)
    kept = variances > _NEGLIGIBLE
    return columns @ (axes[:, kept] / np.sqrt(variances[kept]))
