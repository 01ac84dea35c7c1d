"""Posterior draws, held as ArviZ holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.values import interval_level

if TYPE_CHECKING:
    import xarray as xr

CHAINS = 4
Z_95 = 1.96  # standard errors to each end of a 95% interval
POWER = 2.8  # standard errors of an effect that shows in 80% of studies


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws by name, each shaped (chain, draw, ...).

    `dims` names a variable's further dimensions, and `coords` labels each of those.
    """

    draws: dict[str, Floats]
    dims: dict[str, tuple[str, ...]] = field(default_factory=dict, kw_only=True)
    coords: dict[str, Sequence] = field(default_factory=dict, kw_only=True)
    _unlisted: ClassVar[tuple[str, ...]] = ()  # dimensions that are too long for a summary

    def flat(self, name: str) -> Floats:
        """Return a variable's draws with the chains end to end."""
        values = self.draws[name]
        return values.reshape(-1, *values.shape[2:])

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return the `mean`, `std` and central interval, `lower` to `upper`, of each parameter."""
        columns = {}
        for name in self.draws:
            if name not in self.dims:
                columns[name] = self.flat(name)
            elif self.dims[name][0] not in self._unlisted:
                cells = product(*(map(str, self.coords[each]) for each in self.dims[name]))
                labels, draws = [f"{name}[{', '.join(cell)}]" for cell in cells], self.flat(name)
                columns |= dict(zip(labels, draws.reshape(len(draws), -1).T, strict=True))
        table = summarise(np.column_stack(list(columns.values())), level)
        return pd.DataFrame(table, pd.Index(list(columns), name="parameter"))

    @cached_property
    def posterior(self) -> "xr.Dataset":
        """The draws, with dimensions chain and draw."""
        import xarray as xr  # slow to load, and the command line never needs it

        chains, length = next(iter(self.draws.values())).shape[:2]
        return xr.Dataset(
            {
                name: (("chain", "draw", *self.dims.get(name, ())), values)
                for name, values in self.draws.items()
            },
            coords={"chain": np.arange(chains), "draw": np.arange(length), **self.coords},
        )

    @property
    def tree(self) -> "xr.DataTree":
        """The draws as a data tree, which ArviZ takes from version 1.0 on."""
        import xarray as xr

        return xr.DataTree.from_dict({"posterior": self.posterior})


def summarise(draws: Floats, level: float = 0.95) -> dict[str, Floats]:
    """Return the mean, SD and central interval of draws that run down the first axis."""
    level = interval_level(level)
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return {"mean": draws.mean(axis=0), "std": draws.std(axis=0), "lower": lower, "upper": upper}
