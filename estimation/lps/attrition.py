"""Students with no outcome: what their leaving says about eta, and bounds on the effect."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from rtiplan.estimation.arrays import Bools, Floats, Ints, group_means
from rtiplan.estimation.lps.families import Interval

_SCORING_STEPS = 12
_LIKENESS = np.linspace(0, 1, 51)
_NEAR = 0.5  # pooled SDs, by which the narrower bounds let the leavers differ from predictions


def leaving_terms(predicted: Floats, left: Bools, arm: Ints, arms: list[int]) -> Floats:
    """Return Heckman's control function for each of `arms`, shaped (arm, student).

    It is the generalised residual of a probit of leaving on predicted eta. As a term of eta's
    regression, it lets the logs show how the leavers differ. The controls have no logs, so they
    take a share of that difference, from none to all: the share of the treated's probit slope that
    their own slope has.
    """
    index = (predicted - predicted.mean()) / (predicted.std() + 1e-9)
    terms, controls = np.zeros((len(arms), len(arm))), arm == 0
    for term, each in zip(terms, arms, strict=True):
        term[arm == each], slope, variance = _probit(index[arm == each], left[arm == each])
        if left[controls].any():
            residual, own_slope, own_variance = _probit(index[controls], left[controls])
            spread = own_variance + _LIKENESS**2 * variance
            weights = softmax(-0.5 * ((own_slope - _LIKENESS * slope) ** 2 / spread))
            term[controls] = residual * (weights @ _LIKENESS) / len(arms)
    return terms


def _probit(index: Floats, left: Bools) -> tuple[Floats, float, float]:
    """Return the generalised residuals, and the slope with its variance, under a weak prior."""
    design, coefficients = np.array([np.ones(len(index)), index]), np.zeros(2)
    for _ in range(_SCORING_STEPS):
        edge = -coefficients @ design
        noise = Interval(np.where(left, edge, -np.inf), np.where(left, np.inf, edge))
        weights = 1 - noise.mean_square + noise.mean**2
        covariance = np.linalg.inv((design * weights) @ design.T + np.eye(2) / 9)
        coefficients += covariance @ (design @ noise.mean - coefficients / 9)
    return noise.mean, coefficients[1], covariance[1, 1]


def attrition_note(left: Bools, arm: Ints, labels: tuple[str, ...], modelled: bool) -> str:
    rates = group_means(left, arm)
    names = ["the controls", "the treated"] if len(labels) == 2 else [f"arm {x}" for x in labels]
    shares = [f"{rate:.0%} of {name}" for rate, name in zip(rates, names, strict=True)]
    note = f"The outcome is missing for {', '.join(shares[:-1])} and {shares[-1]}"
    if not modelled:
        return f"{note}, who are set aside. If they differ from the rest, the effect is biased."
    return (
        f"{note}, who stay in the fit with their covariates and any logs. If they differ from the "
        "rest in other ways, the effect is biased, and the attrition bounds say how far."
    )


def effect_bounds(
    outcome: Floats, predicted: Floats, treated: Bools, effect: Floats, pooled_std: float
) -> pd.DataFrame:
    """Bound the average effect of one arm against the control, on the outcome's own scale.

    `predicted` is each student's expected outcome under the fit, and `effect` its draws. Each
    bound moves those by the change in the arms' means from giving the leavers other outcomes.
    """
    left, ends = np.isnan(outcome), (np.nanmin(outcome), np.nanmax(outcome))

    def shift(reach: float, sign: int) -> float:
        change = left * (
            np.clip(predicted + sign * np.where(treated, reach, -reach), *ends) - predicted
        )
        return change[treated].mean() - change[~treated].mean()

    low, high = np.quantile(effect, [0.025, 0.975])
    reaches = {
        "the leavers are as predicted": 0.0,
        f"they lie within {_NEAR:g} SD of their predictions": _NEAR * pooled_std,
        "they lie anywhere in the outcome's range (Manski)": np.inf,
    }
    shifts = np.array([[shift(r, -1), shift(r, 1)] if r else [0, 0] for r in reaches.values()])
    return pd.DataFrame(
        np.hstack([effect.mean() + shifts, shifts + np.array([low, high])]),
        pd.Index(list(reaches), name="assumption"),
        ["least", "most", "lower", "upper"],
    )
