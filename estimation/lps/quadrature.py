"""Each student's likelihood, with eta integrated out."""

from itertools import product

import numpy as np
from scipy.special import logsumexp

from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.lps.design import TrialArrays
from rtiplan.estimation.lps.items import Share
from rtiplan.estimation.lps.kernels import INFO, LOG_LIK, SCORE
from rtiplan.estimation.lps.state import LpsParameters

_NODES = {1: 9, 2: 6, 3: 4}  # along each trait, by their number
_STEP = 0.1  # of the outcome's finite differences


def pointwise_log_likelihood(trial: TrialArrays, state: LpsParameters, start: Floats) -> Floats:
    """Return that of each log and outcome, given the groups' intercepts.

    It is exact where eta is normal, and elsewhere by adaptive Gauss-Hermite quadrature. `start`
    is near each student's eta, shaped (trait, student).
    """
    total, sampled = np.zeros(trial.size), trial.sampled
    if trial.has_outcome:
        fitted, stds = state.fitted(trial, state.eta_mean), state.marginal_stds(trial)[trial.arm]
        total = trial.outcome.log_likelihood(fitted, stds, state.outcome.edges)
    traits, count = len(start), _NODES[len(start)]
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    grid = np.array(list(product(range(count), repeat=traits)))
    mode, root = _laplace(trial, state, start[:, :sampled])
    points = mode + np.einsum("ijk,gk->gji", root, nodes[grid])  # (point, trait, student)
    density = (np.log(weights) + nodes**2 / 2)[grid].sum(axis=1)[:, None]
    density = density + np.log(root.diagonal(axis1=1, axis2=2)).sum(axis=1)
    if isinstance(trial.model, Share):  # a logged student's eta is known
        known = trial.log.standard_share - state.location(trial, 0, trial.logged)
        points[:, 0, : trial.logged] = known
        density[:, : trial.logged] = -np.log(count * state.units(trial))
    else:
        for index in range(traits):
            run = count ** (traits - 1 - index)  # the root is triangular, so points share etas
            own = [_log_sums(trial, state, index, eta)[LOG_LIK] for eta in points[::run, index]]
            density += np.repeat(own, run, axis=0)
    prior_root = np.linalg.cholesky(state.covariance)
    z = np.linalg.inv(prior_root) @ (points - state.eta_mean[:, :sampled])
    density -= 0.5 * (z * z).sum(axis=1) + np.log(np.sqrt(2 * np.pi) * prior_root.diagonal()).sum()
    if trial.has_outcome:
        density += _of_outcome(trial, state, np.array([state.fitted(trial, at) for at in points]))
    total[:sampled] = logsumexp(density, axis=0)
    total[: trial.logged] += trial.model.log_constant * trial.log.worked
    return total


def _laplace(trial: TrialArrays, state: LpsParameters, eta: Floats) -> tuple[Floats, Floats]:
    """Return eta after a Newton step, and the root of its covariance: (student, trait, trait)."""
    precision, students = np.linalg.inv(state.covariance), eta.shape[1]
    score = precision @ (state.eta_mean[:, :students] - eta)
    information = np.tile(precision, (students, 1, 1))
    for index in range(0 if isinstance(trial.model, Share) else len(eta)):
        sums = _log_sums(trial, state, index, eta[index])
        score[index] += sums[SCORE]
        information[:, index, index] += sums[INFO]
    if trial.has_outcome:
        effects = state.effects(trial)
        means = np.add.outer([-_STEP, 0, _STEP], state.fitted(trial, eta))
        slopes = effects.slopes[trial.arm[:students]] + 2 * effects.b2.sum() * eta.T
        below, at, above = _of_outcome(trial, state, means)
        score += slopes.T * (above - below) / (2 * _STEP)
        curvature = np.maximum(2 * at - above - below, 0) / _STEP**2
        information += curvature[:, None, None] * slopes[:, :, None] * slopes[:, None]
    covariance = np.linalg.inv(information)
    return eta + np.einsum("ijk,ki->ji", covariance, score), np.linalg.cholesky(covariance).astype(
        float
    )


def _log_sums(trial: TrialArrays, state: LpsParameters, index: int, eta: Floats) -> Floats:
    trait, ability = trial.traits[index], eta + state.location(trial, index, len(eta))
    return trait.log.student_sums(ability, state.items[trait.items])


def _of_outcome(trial: TrialArrays, state: LpsParameters, means: Floats) -> Floats:
    stds = state.outcome.sigma_y[trial.arm[: trial.sampled]]
    return trial.outcome.head(trial.sampled).log_likelihood(means, stds, state.outcome.edges)
