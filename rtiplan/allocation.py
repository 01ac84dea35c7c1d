"""The test of the evidence that decides how seats are ranked, and checks of plain settings."""

import math
from numbers import Real

import numpy as np

from estimation.arrays import Floats, Ints, latest, starts
from estimation.errors import RtiplanError
from estimation.forecast import Forecast
from estimation.growth import GrowthModel
from rtiplan.objectives import Objective

SURE = 1.96  # standard deviations


def effect_is_shown(model: GrowthModel) -> bool:
    """Say whether the model is sure enough that Tier 2 helps to rank students by their gain."""
    return model.treat_eff > SURE * model.treat_std


def effect_is_known(model: GrowthModel) -> bool:
    """Say whether the effect's 95% interval lies on one side of zero."""
    return abs(model.treat_eff) > SURE * model.treat_std


def goes_by_need(model: GrowthModel, actions: int) -> bool:
    """Say whether any tier on offer lacks the evidence to rank students by their gain."""
    tier3 = model.tier3_eff if actions > 2 else None
    return not effect_is_shown(model) or (tier3 is not None and tier3 <= SURE * model.treat_std)


def whole_number(value: object, name: str, least: int = 0) -> int:
    """Return a count, checked."""
    if not (isinstance(value, Real) and float(value).is_integer() and float(value) >= least):
        raise RtiplanError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(float(value))


def finite_score(value: object, name: str) -> float:
    """Return a score, checked."""
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise RtiplanError(f"{name} must be a finite score.")
    return float(value)


def rank_students(
    model: GrowthModel,
    forecast: Forecast,
    benchmark: Floats,
    period: float,
    objective: Objective,
    pool: Ints,
) -> Ints:
    """Return each student's place in their pool's queue, from 0, for a seat of `period` years.

    Students go by what the seat adds to the objective, and then by need. Where the effect is not
    shown they go by need alone, so that weak evidence never empties or inverts the seats.
    """
    gain: np.ndarray = np.zeros(len(pool))
    if effect_is_shown(model):
        step = model.obs_slope * model.treat_eff * period
        gain = objective.expected(forecast.shifted(step), benchmark)
        gain -= objective.expected(forecast, benchmark)
        # Students far below the benchmark all gain the same, and rounding error must not rank them.
        gain = np.round(gain / (gain.max() or 1.0), 8)
    margin = forecast.quantile(0.5) - benchmark
    order = np.lexsort((margin, -forecast.shortfall(benchmark), -gain, pool))
    rank = np.empty(len(pool), dtype=np.int64)
    rank[order] = np.arange(len(pool)) - latest(starts(pool[order]))
    return rank
