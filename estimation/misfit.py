"""Smooth curves of unknown size, which stand for whatever the growth model gets wrong."""

from functools import cache

import numpy as np
from scipy.special import expit, ndtri

from estimation.arrays import Bools, Floats, Ints

TERMS = 10
_REACH, _STEPS = 3.0, 240
_SIZES = np.geomspace(3e-4, 3, 21)
_SMOOTHNESS = (1.0, 1.5)  # how fast the terms shrink, where 1 is a cubic smoothing spline

SIZES = np.repeat(_SIZES, len(_SMOOTHNESS))
"""The size, in SDs of proficiency, under each of the priors for the curves."""


@cache
def term_stds() -> Floats:
    """Return the SD of each term's weight under each prior, shaped (priors, TERMS)."""
    stds = _spline()[1]
    decay = (stds / stds[-1]) ** np.tile(_SMOOTHNESS, len(_SIZES))[:, None]
    return SIZES[:, None] * stds[-1] * decay


def curve(x: Floats) -> Floats:
    """Evaluate a curve's terms at standardised values."""
    step = (np.clip(x, -_REACH, _REACH) / _REACH + 1) / 2 * _STEPS
    return _spline()[0].take(np.rint(step).astype(np.int64), axis=0)


def log_prior(*samples: Floats) -> Floats:
    """Weigh the priors by samples of errors that would be normal if the model were right.

    Every order of magnitude is then as likely as the next. Skew or heavy tails show that the
    model is wrong, however flat the curves look, and shift the weight towards large sizes.
    """
    statistic = 0.0  # Jarque and Bera's, with two degrees of freedom for each sample
    for errors in samples:
        if len(errors) and (variance := np.mean(squares := errors * errors)):
            skew, tails = np.mean(squares * errors), np.mean(squares * squares)
            statistic += (
                len(errors) * (skew**2 / variance**3 + (tails / variance**2 - 3) ** 2 / 4) / 6
            )
    return 0.5 * expit(statistic / 2 - 3 * len(samples)) * np.log(SIZES)


def standing(score: Floats, observed: Floats, dose: Floats, windows: list[Ints]) -> Floats:
    """Return each test's normal score in its window, and flags for piles at floor and ceiling.

    Ranks stretch out the bend where a scale nears its floor. No smooth curve fits a pile.
    `dose` is the total so far.
    """
    out = np.zeros((len(score), 3))
    for rows in windows:
        _, value, count = np.unique(score[rows], return_inverse=True, return_counts=True)
        out[rows, 0] = ndtri((np.cumsum(count) - count / 2) / len(rows))[value]
        out[rows, 1] = _lowest_pile(observed[rows], dose[rows])
        out[rows, 2] = _lowest_pile(-observed[rows], dose[rows])
    return out


def _lowest_pile(score: Floats, dose: Floats) -> Bools:
    """Mark ties at the floor. Where a gain adds to floored scores too, it slopes with the dose."""
    dosed, tolerance = dose > 1e-6, 1e-4 * score.std()
    height = score - score[~dosed | dosed.all()].min()
    pile = height == 0
    if pile.sum() < 3:
        return np.zeros(len(score), dtype=bool)
    if dosed.any():
        pile |= height - dose * np.min(height[dosed] / dose[dosed]) <= tolerance
    return pile


@cache
def _spline() -> tuple[Floats, Floats]:
    """Return the leading shapes of a smoothing spline's prior, less its line, and their SDs."""
    grid = np.linspace(-_REACH, _REACH, _STEPS + 1)
    line = np.vander(grid, 2)
    bend = np.eye(len(grid)) - line @ np.linalg.pinv(line)
    sizes, shapes = np.linalg.eigh(bend @ (np.abs(grid[:, None] - grid) ** 3 / 12) @ bend)
    return shapes[:, -TERMS:] * np.sqrt(len(grid)), np.sqrt(sizes[-TERMS:] / len(grid))
