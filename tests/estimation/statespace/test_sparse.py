import numpy as np
import pytest
from scipy.stats import multivariate_normal

from rtiplan.estimation.statespace import sparse
from rtiplan.estimation.statespace.sparse import SparseStateSpace

ROWS, STATES = 9, 6


def random_space(seed, censored=False):
    rng = np.random.default_rng(seed)
    initial, diffusion = (each @ each.T for each in rng.normal(size=(2, STATES, STATES)) / 2)
    entries = rng.choice(STATES**2, 7, replace=False)
    return SparseStateSpace(
        np.arange(ROWS) % 5 == 0,
        initial,
        *np.divmod(entries, STATES),
        rng.normal(0, 0.4, (ROWS, 7)),
        rng.normal(size=(ROWS, STATES)),
        rng.random((ROWS, STATES)),
        diffusion,
        rng.integers(STATES, size=(ROWS, 3)),
        rng.normal(size=(ROWS, 3)),
        np.where(np.arange(ROWS) == 2, np.nan, rng.normal(size=ROWS)),
        rng.random(ROWS) + 0.2,
        (rng.integers(-1, 2, ROWS) * censored).astype(np.int8),
        rng.random(ROWS) + 0.5 if censored else np.ones(ROWS),
    )


def dense(space):
    """Return the mean and covariance of all the states, and the matrix that measures them."""
    size = ROWS * STATES
    mean, covariance, loading = np.zeros(size), np.zeros((size, size)), np.zeros((ROWS, size))
    for row in range(ROWS):
        own, before = (slice(at * STATES, (at + 1) * STATES) for at in (row, row - 1))
        step = np.eye(STATES)
        step[space.targets, space.sources] += space.change[row]
        earlier = space.initial_covariance if space.first[row] else covariance[before, before]
        if not space.first[row]:
            mean[own], covariance[own] = step @ mean[before], step @ covariance[before]
            covariance[:, own] = covariance[own].T
        mean[own] += space.control[row]
        root = space.root_duration[row]
        covariance[own, own] = step @ earlier @ step.T + space.diffusion * np.outer(root, root)
        np.add.at(loading[row], own.start + space.loads_on[row], space.loading[row])
    return mean, covariance, loading


def conditioned(space, rows, at):
    mean, covariance, loading = dense(space)
    rows = rows & ~np.isnan(space.value)
    loading, own = loading[rows], slice(at * STATES, (at + 1) * STATES)
    variance = loading @ covariance @ loading.T + np.diag(space.noise[rows])
    gain = np.linalg.solve(variance, loading @ covariance).T
    density = multivariate_normal.logpdf(space.value[rows], loading @ mean, variance)
    mean = mean + gain @ (space.value[rows] - loading @ mean)
    return mean[own], (covariance - gain @ loading @ covariance)[own, own], density


@pytest.mark.parametrize("seed", range(4))
def test_the_filter_and_the_smoother_agree_with_a_dense_gaussian(seed):
    space, everything = random_space(seed), np.ones(ROWS, dtype=bool)
    filtered, smoothed = sparse.filtered(space, everything), sparse.smoothed(space, everything)
    for row in range(ROWS):
        for found, rows in ((filtered, np.arange(ROWS) <= row), (smoothed, everything)):
            mean, covariance, density = conditioned(space, rows, row)
            assert found.mean[row] == pytest.approx(mean, abs=1e-8)
            assert found.covariance[row] == pytest.approx(covariance, abs=1e-8)
    assert sparse.log_likelihood(space) == pytest.approx(density)


@pytest.mark.parametrize("name", sparse.SparseGradient._fields)
def test_the_gradient_is_the_slope_with_floors_ceilings_and_weights(name):
    space = random_space(7, censored=True)
    step = 1e-6 * np.random.default_rng(0).normal(size=getattr(space, name).shape)
    step = step + step.T if step.shape == (STATES, STATES) else step
    up, down = (
        sparse.log_likelihood(space._replace(**{name: getattr(space, name) + each}))
        for each in (step, -step)
    )
    for by_series in (False, True):
        found = getattr(sparse.gradient(space, by_series)[1], name)
        assert (found * step).sum() == pytest.approx((up - down) / 2, rel=1e-5)
