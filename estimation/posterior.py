"""Posterior draws, held as ArviZ holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from estimation.arrays import Floats

if TYPE_CHECKING:
    import xarray as xr

CHAINS = 4
CHANCE = 1.96  # standard errors that chance can explain, for the estimate and the planner alike
POWER = 2.8  # standard errors of an effect that shows in 80% of studies


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws by name, each shaped (chain, draw, ...).

    `dims` names a variable's further dimensions, and `coords` labels each of those.
    """

    draws: dict[str, Floats]
    dims: dict[str, tuple[str, ...]] = field(default_factory=dict, kw_only=True)
    coords: dict[str, Sequence] = field(default_factory=dict, kw_only=True)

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
        """The draws as an ArviZ data tree."""
        import xarray as xr

        return xr.DataTree.from_dict({"posterior": self.posterior})
