"""Integrating out the effect that each small group shares."""

import numpy as np
from scipy import sparse

from estimation.almond import lanes
from estimation.almond.density import Density
from estimation.almond.panel import Panel
from estimation.almond.variant import Variant
from estimation.arrays import Floats

_STEP = 0.05  # of a group's effect. Without overrides the log likelihood is exactly quadratic.


class GroupedDensity(Density):
    """The posterior with the groups' effects integrated out.

    The likelihood of those effects is nearly normal. Without an `rng` the density is Laplace's
    approximation. With one it is an unbiased importance estimate, which leaves a Metropolis
    chain exact (the pseudo-marginal method). Call `expand_about` first.
    """

    def __init__(self, panel: Panel, variant: Variant, decisions: lanes.Decisions) -> None:
        super().__init__(panel, variant, decisions)
        self.rng: np.random.Generator | None = None
        member = panel.group > 0
        student, group = np.cumsum(panel.first)[member], panel.group[member] - 1
        roll = sparse.csr_array((np.ones(len(group)), (student, group)))
        self._pairs = sparse.triu(roll.T @ roll, 1).nonzero()  # groups that share a student

    def expand_about(self, point: Floats) -> None:
        """Find the likelihood's curvature in the effects, and its slope near this point."""
        size, (left, right) = len(self.panel.groups), self._pairs
        nudges = 1e-6 * np.eye(len(point) + 1, len(point), -1)
        each = sparse.eye_array(size + 1, size, k=-1, format="csr")
        rises = np.array([self._probe(point + nudge, each) for nudge in nudges])
        base, up = rises[0, 0], rises[0, 1:]
        curvature = np.diag(2 * base - up - self._probe(point, -each[1:]))
        if len(left):
            both = self._probe(point, each[left + 1] + each[right + 1])
            curvature[left, right] = curvature[right, left] = up[left] + up[right] - both - base
        # Forward differences hold half of the curvature, which barely changes over a nudge.
        slopes = (rises[:, 1:] - rises[:, :1] + curvature.diagonal() / 2) / _STEP
        precisions, self._axes = np.linalg.eigh(curvature / _STEP**2)
        self._precisions, self._point = np.maximum(precisions, 0)[:, None], point
        self._slope = self._axes.T @ slopes[:1].T
        self._sway = self._axes.T @ (slopes[1:] - slopes[0]).T / 1e-6

    def effects(self, points: Floats, level_var: Floats) -> tuple[Floats, Floats]:
        """Return effects (groups, points), and the log of their prior over their proposal."""
        variance = points[:, self.names.index("group_std")] ** 2 * level_var
        gain = 1 + self._precisions * variance
        slope = self._slope + self._sway @ (points - self._point).T
        luck = self.rng.standard_normal(gain.shape) if self.rng else np.zeros(gain.shape)
        standard = slope * np.sqrt(variance) / gain + luck / np.sqrt(gain)
        log_ratio = 0.5 * (luck**2 - standard**2 - np.log(gain)).sum(axis=0)
        return self._axes @ standard * np.sqrt(variance), log_ratio

    def log_likelihood(self, points: Floats, settings: lanes.Settings) -> Floats:
        settings.group[1:], log_ratio = self.effects(points, settings.level_var)
        return super().log_likelihood(points, settings) + log_ratio

    def _probe(self, point: Floats, steps: sparse.csr_array) -> Floats:
        """Return the log likelihood with the effects at each row of `steps`."""
        out = []
        for start in range(0, steps.shape[0], 1024):
            effects = _STEP * steps[start : start + 1024].toarray()
            settings = self.unpack(np.tile(point, (len(effects), 1)))[0]
            settings.group[1:] = effects.T
            out.append(lanes.log_likelihoods(self.panel, self.decisions, settings))
        return np.concatenate(out)
