"""The priors of latent principal stratification, which both engines read."""

from dataclasses import dataclass, fields
from math import isfinite
from numbers import Real

import numpy as np

from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.errors import RtiplanError

Normal = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class LpsPriors:
    """A pair is a normal's mean and SD. One number is the SD of a normal about zero.

    They apply to standardised covariates and to the outcome in pooled SDs. The first seven are
    the paper's. Where its priors are flat these are wide but proper; an SD's is half-normal.
    """

    a: Normal = (0.0, 1.0)
    b0: Normal = (0.0, 1.0)
    b1: Normal = (0.0, 1.0)
    b2: Normal = (0.0, 1.0)
    beta_m: float = 2.0
    beta_y: float = 2.0
    block: float = 2.0
    sigma_m: float = 3.0
    sigma_y: float = 2.0
    sd_m: float = 2.0
    sd_y: float = 1.0
    offset: float = 3.0
    """The easiness that all items share. It keeps their priors from shifting the treated."""
    intercept: Normal = (0.0, 3.0)
    slope: Normal = (0.75, 0.6)
    """This pair makes the typical slope about 1, so that `a` and `b1` keep their meaning."""
    guess: Normal = (-1.7, 0.6)
    """The logit of the 3PL's lower asymptote."""
    noise: Normal = (-0.5, 1.0)
    """The log of a standardised continuous indicator's residual SD."""
    gamma: float = 0.25
    """The change in the effect over one SD of a covariate that moderates it directly."""
    cutpoints: float = 5.0
    """Those of an ordinal outcome, in residual SDs of its latent scale."""

    def __post_init__(self) -> None:
        for field in fields(self):
            given, pair = getattr(self, field.name), isinstance(field.default, tuple)
            values = list(given) if pair and np.ndim(given) == 1 else [given]
            numbers = all(isinstance(value, Real) and isfinite(value) for value in values)
            if len(values) != 1 + pair or not numbers or values[-1] <= 0:
                form = "a mean and a positive SD" if pair else "a positive SD"
                raise RtiplanError(f"The prior of {field.name} must be {form}, not {given!r}.")
            values = [float(value) for value in values]
            object.__setattr__(self, field.name, tuple(values) if pair else values[0])

    def of(self, names: tuple[str, ...]) -> Floats:
        """Return a row of means and a row of SDs for these parameters."""
        priors = [getattr(self, name) for name in names]
        pairs = [prior if isinstance(prior, tuple) else (0.0, prior) for prior in priors]
        return np.ascontiguousarray(np.reshape(pairs, (-1, 2)).T)
