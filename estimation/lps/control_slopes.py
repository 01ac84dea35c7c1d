"""What ties `a` to the controls' residual variance, once their etas are integrated out."""

from math import asin, cos, inf, log, pi, sin, sqrt

import numpy as np
from numpy.random import Generator
from scipy.linalg import lapack

from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.lps.steps import accepts

_RIGHT_ANGLE = pi / 2 - 1e-5  # short of it, so that rounding leaves the controls some noise


def explained(a: Floats, covariance: Floats) -> float:
    """Return the part of the controls' residual variance that is due to eta."""
    return float(a @ covariance @ a)


def control_log_prior(control_std: float, from_eta: float, scale: float) -> float:
    """The log density of `control_std` that the half-normal prior of `sigma_y[0]` implies."""
    if (variance := control_std**2 - from_eta) <= 0:
        return -inf
    return log(control_std) - 0.5 * log(variance) - 0.5 * variance / scale**2


class ControlSlopes:
    """The step for `a`, which cannot explain more than the controls' residual variance.

    It is the `NonNormal` of the outcome's regression. Where the residual SD is fixed, `a` sets
    the controls' weights in that regression, and so is `held`.
    """

    def __init__(
        self, covariance: Floats, control_std: float, scale: float, held: bool, rng: Generator
    ) -> None:
        self.covariance, self.control_std, self.scale = covariance, control_std, scale
        self.count, self.held, self.rng = len(covariance), held, rng

    def log_factor(self, values: Floats) -> float:
        return control_log_prior(self.control_std, explained(values, self.covariance), self.scale)

    def step(self, current: Floats, mean: Floats, root: Floats, drawn: Floats) -> Floats:
        """Move along each column of `root` in turn. The normal makes those moves independent."""
        if self.held:
            return current
        whitened = lapack.dtrtrs(root, np.array([current - mean, drawn - mean]).T, lower=1)[0]
        for direction, (now, proposed) in zip(root.T, whitened.tolist(), strict=True):
            # Along it, the variance that is explained is `position`**2 plus a constant.
            pull = self.covariance @ direction
            sd = sqrt(direction @ pull)
            position = float(current @ pull) / sd
            room = sqrt(self.control_std**2 - explained(current, self.covariance) + position**2)
            centre = position - sd * now
            moved = self._along(position, centre, sd, centre + sd * proposed, room)
            current = current + direction * ((moved - position) / sd)
        return current

    def _along(
        self, position: float, mean: float, sd: float, proposed: float, room: float
    ) -> float:
        if abs(mean) + 4 * sd < room:
            old, new = (control_log_prior(room, x**2, self.scale) for x in (position, proposed))
            return proposed if accepts(new - old, self.rng) else position

        # The density spikes at the bound, but not as a function of this angle. Slice on it.
        def log_density(angle: float) -> float:
            z = (room * sin(angle) - mean) / sd
            return -0.5 * (z**2 + (room * cos(angle) / self.scale) ** 2)

        start, low, high = asin(position / room), -_RIGHT_ANGLE, _RIGHT_ANGLE
        height = log_density(start) - self.rng.standard_exponential()
        while log_density(angle := self.rng.uniform(low, high)) < height and high - low > 1e-12:
            low, high = (angle, high) if angle < start else (low, angle)
        return room * sin(angle)
