"""A mixed model's variances by restricted maximum likelihood."""

import numpy as np
from scipy.optimize import minimize

from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.lps.nested import CrossProducts

_FIXED = 100.0  # an SD so wide that the blocks are fixed effects


def whitened_gram(products: CrossProducts, ratios: Floats) -> tuple[Floats, float]:
    """Return the Gram matrix of generalised least squares, and the intercepts' log determinant.

    `ratios` are the groups' SDs over the residual's. A level above those is one of fixed blocks.
    """
    gram, log_det = products.collapse(np.append(np.abs(ratios), _FIXED)[None])
    return gram + np.eye(len(gram)) / _FIXED**2, log_det  # terms may be collinear with the blocks


def restricted_fit(
    products: CrossProducts, size: int, start: Floats
) -> tuple[Floats, float, float]:
    """Return the groups' SDs over the residual's, and the last term's estimate and its SE."""
    freedom = size - len(products.gram) + 1 - np.sum(products.tree.level == len(start))

    def factor(ratios: Floats) -> tuple[Floats, float]:
        gram, log_det = whitened_gram(products, ratios)
        return np.linalg.cholesky(gram).astype(float), log_det

    def deviance(ratios: Floats) -> float:
        cholesky, log_det = factor(ratios)
        logs = 2 * np.log(cholesky.diagonal())
        return log_det + logs[:-1].sum() + freedom * logs[-1]

    if len(start):
        options = {"xatol": 3e-3, "fatol": 1e-2}
        start = minimize(deviance, np.abs(start) + 0.01, method="Nelder-Mead", options=options).x
    cholesky = factor(start)[0]
    return (
        np.abs(start),
        cholesky[-1, -2] / cholesky[-2, -2],
        cholesky[-1, -1] / cholesky[-2, -2] / freedom**0.5,
    )
