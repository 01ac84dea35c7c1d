"""Checks of the plain numbers that users give as settings."""

import math
from collections.abc import Mapping
from numbers import Real

from estimation.errors import RtiplanError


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
