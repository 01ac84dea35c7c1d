"""Finding where a column jumps with another, as support does at a cut score."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Floats, Ints, centred

_MOST_STEPS = 24
_ROWS_A_STEP = 20
_BEYOND_CHANCE = 3.0  # times log(rows): noise alone seldom gives a step that large a chi-square
_ROUNDING = 1e-8


def without_steps(
    sides: Floats, basis: Floats, cell: Ints, numbers: Sequence[Floats], cluster: Ints | None
) -> tuple[Floats, Floats]:
    """Return the residuals `sides` less their clear steps in any of `numbers`, and the steps.

    A step is common to all cells, or lies in one. `sides` are residuals from the cells' means and
    from the orthonormal `basis`. No smooth curve follows a step, and what two variables share of
    the misfit would pass for dependence.
    """
    size, steps = len(cell), np.empty((len(cell), 0))
    orders = [_Order(values, cell, basis, by_cell=False) for values in numbers]
    orders += [_Order(values, cell, basis, by_cell=True) for values in numbers if cell.any()]
    while orders and steps.shape[1] < min(_MOST_STEPS, size // _ROWS_A_STEP):
        lengths = np.linalg.norm(sides, axis=0)
        left = sides[:, lengths > _ROUNDING] / lengths[lengths > _ROUNDING]
        share, below = max((order.best(left) for order in orders), key=lambda found: found[0])
        if share * size < (needed := _BEYOND_CHANCE * np.log(size)):
            break
        step = centred(np.bincount(below, minlength=size).astype(float), cell)
        for known in (basis, steps):
            step -= known @ (known.T @ step)
        step /= np.linalg.norm(step)
        if cluster is not None and _clustered_chi_square(step, left, cluster) < needed:
            break
        sides, steps = sides - np.outer(step, step @ sides), np.column_stack([steps, step])
        for order in orders:
            order.take_out(step)
    return sides, steps


def _clustered_chi_square(step: Floats, sides: Floats, cluster: Ints) -> float:
    """Rows that repeat each other must not make a step of noise."""
    side = sides[:, np.abs(step @ sides).argmax()]
    height = step @ side
    errors = np.bincount(cluster, step * (side - height * step))
    return float(height**2) / max(float(errors @ errors), 1 / len(step))


class _Order:
    """The steps that mark the first rows in one order. Running sums try them all at once."""

    def __init__(self, values: Floats, cell: Ints, basis: Floats, by_cell: bool) -> None:
        self.rows = np.lexsort((values, cell)) if by_cell else np.argsort(values)
        cell = cell[self.rows]
        earlier = pd.Series(cell).groupby(cell).cumcount().to_numpy()
        # The sum of squares that each step has left, once the regression has taken its part.
        self.squares = np.cumsum(1 - (2 * earlier + 1) / np.bincount(cell)[cell])
        self.squares[np.append(np.diff(values[self.rows]) == 0, True)] = 0  # ties stay together
        for column in basis.T:
            self.take_out(column)

    def take_out(self, column: Floats) -> None:
        self.squares -= np.cumsum(column[self.rows]) ** 2

    def best(self, sides: Floats) -> tuple[float, Ints]:
        """Return the largest share of a column that a step explains, and the step's rows."""
        sums = np.max(np.cumsum(sides[self.rows], axis=0) ** 2, axis=1, initial=0)
        shares = sums / np.where(self.squares > _ROUNDING * len(sums), self.squares, np.inf)
        return shares.max(), self.rows[: shares.argmax() + 1]
