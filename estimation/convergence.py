"""The one standard of convergence that every sampler, native or Stan, must meet."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.errors import ConvergenceError

MAX_RHAT, MIN_ESS = 1.01, 400
_TAILS = (0.05, 0.95)  # the quantiles whose effective size is that of the tails


class Diagnosis(NamedTuple):
    """The largest R-hat, the smallest bulk or tail effective size, and the variable with it."""

    rhat: float
    ess: float
    slowest: str

    @property
    def converged(self) -> bool:
        return self.rhat <= MAX_RHAT and self.ess >= MIN_ESS

    def error(self, advice: str, draws: Mapping[str, Floats] | None = None) -> ConvergenceError:
        """Return the error to raise once a sampler gives up."""
        return ConvergenceError(
            f"The sampler did not converge (R-hat {self.rhat:.4g}, and an effective size of "
            f"{self.ess:.0f} for {self.slowest}). {advice}",
            draws,
        )


def diagnose(draws: Mapping[str, Floats]) -> Diagnosis:
    """Diagnose draws shaped (chain, draw, ...). An element that is constant counts as fixed."""
    from arviz_stats.base import array_stats  # slow to load, and `analyze` never needs it

    rhat, sizes = 0.0, {}
    for name, values in draws.items():
        elements = np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)
        if not np.isfinite(elements).all():
            return Diagnosis(np.inf, 0.0, name)
        elements = elements[np.ptp(elements, axis=(1, 2)) > 0]
        if len(elements):
            with np.errstate(all="ignore"):  # chains that never move divide by zero
                rhat = max(rhat, np.nan_to_num(array_stats.rhat(elements), nan=np.inf).max())
                bulk = np.nan_to_num(array_stats.ess(elements))
                tail = array_stats.ess(elements, method="tail", prob=_TAILS)
                sizes[name] = np.fmin(bulk, tail).min()  # a tail that is one value has no size
    if not sizes:
        return Diagnosis(np.inf, 0.0, "every variable")
    slowest = min(sizes, key=sizes.__getitem__)
    return Diagnosis(float(rhat), float(sizes[slowest]), slowest)
