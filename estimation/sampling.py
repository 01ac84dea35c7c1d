"""Independence Metropolis for a small posterior whose density is cheap at many points at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.convergence import diagnose
from rtiplan.estimation.laplace import LaplaceApproximation, LogDensity
from rtiplan.estimation.posterior import CHAINS

_COMPONENTS = 8  # of the mixture that are local
_PILOTS = (1000, 1000, 2000, 3000, 4000, 6000, 10_000)  # draws in each round of adapting
_DRAWS, _MAX_THINNING = 1000, 64


class _TMixture(NamedTuple):
    """Equally likely t distributions. The last two span the whole posterior, to guard its tails."""

    centres: Floats  # (components, dimensions)
    scales: Floats  # (components, dimensions, dimensions)

    @property
    def df(self) -> int:
        """The degrees of freedom. Heavy tails waste more draws in more dimensions."""
        return max(self.centres.shape[1], 6)

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        components, dimensions = self.centres.shape
        shape = components, size // components
        spread = np.sqrt(self.df / rng.chisquare(self.df, (*shape, 1)))
        standard = rng.standard_normal((*shape, dimensions)) * spread
        points = self.centres[:, None] + standard @ np.linalg.cholesky(self.scales).mT
        return rng.permutation(np.concatenate(points))

    def densities(self, points: Floats) -> Floats:
        """Return each component's density (components, points), up to one constant."""
        inverses = np.linalg.inv(np.linalg.cholesky(self.scales))
        log_determinants = np.log(inverses.diagonal(axis1=1, axis2=2)).sum(axis=1)
        log_kernels = np.empty((len(inverses), len(points)))
        for index, (centre, inverse) in enumerate(zip(self.centres, inverses, strict=True)):
            whitened = (points - centre) @ inverse.T
            log_kernels[index] = np.log1p(np.einsum("ij,ij->i", whitened, whitened) / self.df)
        power = (self.df + points.shape[1]) / 2
        return np.exp((log_determinants - log_determinants.max())[:, None] - power * log_kernels)

    def refitted(self, points: Floats, weights: Floats, responsibilities: Floats) -> "_TMixture":
        """Take a step of EM, as far as each component's effective sample size warrants."""
        centres, scales = self.centres.copy(), self.scales.copy()
        prior_draws = 1 + points.shape[1] ** 2 / 6  # that the old values count as
        for index, own in enumerate([*(responsibilities * weights), weights, weights]):
            own = (own + 1e-200) / (own + 1e-200).sum()
            step, mean = 1 / (1 + prior_draws * own @ own), own @ points
            covariance = (own * (points - mean).T) @ (points - mean)
            centres[index] += step * (mean - centres[index])
            scales[index] += step * (covariance - scales[index])
        return _TMixture(centres, scales)


def sample(
    log_density: LogDensity,
    laplace: LaplaceApproximation,
    axis: int,
    variables: Callable[[Floats], dict[str, Floats]],
    rng: np.random.Generator,
    advice: str,
) -> tuple[Floats, dict[str, Floats]]:
    """Return points (chain, draw, dimension) and their `variables`, once those have converged.

    The proposal starts at `laplace`. It is cut into slices along the coordinate `axis`, where the
    posterior bends most, and then fitted by EM. The chains run on it unchanged, so they are exact.
    """

    def propose(size: int) -> tuple[Floats, Floats, Floats]:
        """Return points, log importance weights, and the responsibilities for them."""
        points = mixture.draw(size, rng)
        densities = mixture.densities(points) + 1e-300
        responsibilities = densities[:_COMPONENTS] / densities[:_COMPONENTS].sum(axis=0)
        return points, log_density(points) - np.log(densities.sum(axis=0)), responsibilities

    widening = 1 + 4 / len(laplace.mode)  # a wide proposal wastes more in more dimensions
    mixture = _TMixture(
        *(np.array([x] * (_COMPONENTS + 2)) for x in (laplace.mode, widening * laplace.covariance))
    )
    for pilot, size in enumerate(_PILOTS):
        points, log_weight, responsibilities = propose(size)
        weights = softmax(log_weight)
        if pilot < 2:  # the components start alike, and EM alone would leave them so
            responsibilities = _slices(points[:, axis], weights)
        mixture = mixture.refitted(points, weights, responsibilities)
        efficiency = 1 / (weights @ weights) / size  # the effective sample size, as a share
        if efficiency > 0.7 - 0.1 * pilot:  # each round costs more, and so settles for less
            break
    thinning = int(min(1.2 / efficiency, 8))
    while True:
        points, log_weight, responsibilities = propose(CHAINS * _DRAWS * thinning)
        chains = np.split(np.arange(len(points)), CHAINS)
        kept = np.array([rows[_metropolis(log_weight[rows], rng)][::thinning] for rows in chains])
        draws = {
            name: values.reshape(*kept.shape, *values.shape[1:])
            for name, values in variables(points[kept.ravel()]).items()
        }
        if (diagnosis := diagnose(draws)).converged:
            return points[kept], draws
        if thinning >= _MAX_THINNING:
            raise diagnosis.error(advice, draws)
        mixture = mixture.refitted(points, softmax(log_weight), responsibilities)
        thinning *= 2


def _slices(values: Floats, weights: Floats) -> Floats:
    """Share points among overlapping slices that hold equal mass."""
    order = np.argsort(values)
    position = np.empty(len(values))
    position[order] = (np.cumsum(weights[order]) - weights[order] / 2) * _COMPONENTS - 0.5
    return np.exp(-((position - np.arange(_COMPONENTS)[:, None]) ** 2))


def _metropolis(log_weight: Floats, rng: np.random.Generator) -> list[int]:
    """Return the proposal that the chain holds at each step. It starts at a resampled one."""
    current = int(rng.choice(len(log_weight), p=softmax(log_weight)))
    path, log_weights = [], log_weight.tolist()
    thresholds = log_weight + rng.exponential(size=len(log_weight))
    for step, threshold in enumerate(thresholds.tolist()):
        if threshold > log_weights[current]:
            current = step
        path.append(current)
    return path
