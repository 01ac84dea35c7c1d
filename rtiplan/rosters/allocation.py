"""The test of the evidence that decides how seats are ranked, and checks of plain settings."""

import math
from collections.abc import Mapping
from numbers import Real

from estimation.errors import RtiplanError
from estimation.model.growth import GrowthModel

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


def amount(value: object, name: str) -> float:
    """Return a quantity, checked."""
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise RtiplanError(f"{name} must be a number, 0 or more, not {value!r}.")
    return float(value)


def tier_costs(costs: object, highest: int) -> tuple[float, ...]:
    """Return the cost of a student's year in each tier from 2 to `highest`, checked."""
    tiers = range(2, highest + 1)
    if not (isinstance(costs, Mapping) and set(costs) == set(tiers)):
        raise RtiplanError(
            "costs gives the cost of a student's year in each tier on offer, such as "
            f"{dict(zip(tiers, (1200, 4000), strict=False))}."
        )
    checked = tuple(amount(costs[tier], "A cost") for tier in tiers)
    if not all(checked):
        raise RtiplanError("A cost must be above zero.")
    return checked


def finite_score(value: object, name: str) -> float:
    """Return a score, checked."""
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise RtiplanError(f"{name} must be a finite score.")
    return float(value)
