"""The named scenarios, and a district's twin."""

import math
from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from estimation.cells import grade_label
from estimation.clock import WEEK
from estimation.errors import RtiplanError
from estimation.growth import GrowthModel
from rtiplan.classroom.scenario import Scenario

_SETTINGS: dict[str, dict[str, Any]] = {
    "almond": {},
    "three_screenings": {"schedule": (0, 0.3, 0.6, 0.9), "screenings": (0, 1, 2)},
    "monitoring": {
        "schedule": np.arange(37) * WEEK,
        "screenings": (0, 18, 36),
        "decisions": range(0, 36, 6),
        "monitoring": True,
    },
    "three_tiers": {"model": GrowthModel(tier3_eff=0.7)},
    "level_effect": {"model": GrowthModel(treat_eff=0.4, treat_by_level=0.15)},
    "small_groups": {"model": GrowthModel(group_std=0.15)},
    "absences": {"absence": 0.15},
    "mastery_logs": {"model": GrowthModel(treat_by_eta=-0.2), "sections": 8},
}
SCENARIOS = tuple(_SETTINGS)

_SEATS_TO_A_TIER3_SEAT = 4
_BUDGET_A_SEAT = 0.8  # less than Tier 2 alone could spend, so that the money binds
_TWIN_DRAWS = 1000


def make_scenario(
    scenario: str | Scenario = "almond",
    *,
    fit: Any = None,
    grade: str | int | None = None,
    **changes: Any,
) -> Scenario:
    """Return a scenario, by name or as given, with these of its fields changed.

    With a `fit`, each episode's truth is a draw from its posterior, and policies believe
    `fit.model`. `grade` picks the fit's windows; the default is the grade tested first.
    """
    if fit is not None:
        if "model" in changes:
            raise RtiplanError("Give a model or a fit, not both.")
        changes |= _twin(fit, grade)
        if scenario == "almond" and (times := _window_times(changes["model"])) is not None:
            changes.setdefault("schedule", times)
    elif grade is not None:
        raise RtiplanError("grade picks a grade of a fit, so it needs fit= too.")
    if isinstance(scenario, Scenario):
        return scenario.changed(**changes)
    if scenario not in SCENARIOS:
        raise RtiplanError(f"There is no scenario {scenario!r}. There are: {', '.join(SCENARIOS)}.")
    made = Scenario(**_SETTINGS[scenario]).changed(**changes)
    if scenario == "three_tiers":
        tier3_seats = math.ceil(made.seats / _SEATS_TO_A_TIER3_SEAT)
        budget = _BUDGET_A_SEAT * made.seats * made.costs[0]
        return made.changed(**{"tier3_seats": tier3_seats, "budget": budget} | changes)
    return made


def _twin(fit: Any, grade: str | int | None) -> dict[str, Any]:
    model = getattr(fit, "model", fit)
    if not isinstance(model, GrowthModel):
        raise RtiplanError(
            f"fit must come from estimate_effect or fit_growth, or be a GrowthModel, not a "
            f"{type(fit).__name__}."
        )
    if grade is not None:
        model = _for_grade(model, grade_label(str(grade)))
    if isinstance(fit, GrowthModel):
        spread = ndtri((np.arange(_TWIN_DRAWS) + 0.5) / _TWIN_DRAWS)
        drawn = {"treat_eff": model.treat_eff + model.treat_std * spread}
    else:
        names = [each.name for each in fields(model) if each.name in fit.draws]
        drawn = {name: fit.draws[name].ravel() for name in names}
    count = len(drawn["treat_eff"])
    kept = np.linspace(0, count - 1, min(count, _TWIN_DRAWS)).astype(int)
    draws = (
        replace(model, treat_std=0.0, **{name: values[index] for name, values in drawn.items()})
        for index in kept
    )
    return {"model": model, "draws": tuple(draws)}


def _for_grade(model: GrowthModel, grade: str) -> GrowthModel:
    if model.windows is None:
        raise RtiplanError("This fit is the same for every grade, so leave out grade=.")
    table = model.windows.table
    if not (table.grade == grade).any():
        known = ", ".join(table.grade.unique())
        raise RtiplanError(f"The fit has no scores for grade {grade}; it knows {known}.")
    return replace(model, windows=replace(model.windows, table=table[table.grade == grade]))


def _window_times(model: GrowthModel) -> np.ndarray | None:
    """Return the times of the district's own screenings, if the model knows two or more."""
    if model.windows is None:
        return None
    table, start = model.windows.table, model.windows.latest(np.zeros(1))
    seasons = table.season[(table.grade == start.grade[0]) & (table.year == start.year[0])]
    return np.unique(seasons) - start.season[0] if seasons.nunique() > 1 else None
