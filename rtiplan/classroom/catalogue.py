"""The named scenarios, and a district's twin."""

import math
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from rtiplan.classroom.scenario import Scenario, SecondSkill
from rtiplan.classroom.twin import TWIN_DRAWS, twin_fields
from rtiplan.estimation.arrays import Floats, evenly_spaced
from rtiplan.estimation.clock import WEEK
from rtiplan.estimation.errors import RtiplanError
from rtiplan.estimation.growth.model import GrowthModel

if TYPE_CHECKING:
    from rtiplan.rosters.trial import TrialEffect

_MADE_FOR, _PEAK_WIDTH = -0.8, 0.6  # the level at which an effect peaks, and its SD, in SDs


def _peak(level: Floats) -> Floats:
    return 0.5 * np.exp(-0.5 * ((level - _MADE_FOR) / _PEAK_WIDTH) ** 2)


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
    "peaked_effect": {"model": GrowthModel(treat_eff=0.0, treat_shape=_peak)},
    "fading": {"model": GrowthModel(retained=0.43)},  # as published: see docs/effect.md
    "small_groups": {"model": GrowthModel(group_std=0.15)},
    "absences": {"absence": 0.15},
    "mastery_logs": {"model": GrowthModel(treat_by_eta=-0.2), "sections": 8},
    "two_skills": {"seats": 2, "second_skill": SecondSkill()},
}
SCENARIOS = tuple(_SETTINGS)
ONE_SKILL = tuple(name for name in SCENARIOS if "second_skill" not in _SETTINGS[name])

_SEATS_TO_A_TIER3_SEAT = 4
_BUDGET_A_SEAT = 0.8  # less than Tier 2 alone could spend, so that the money binds


def make_scenario(
    scenario: str | Scenario = "almond",
    *,
    fit: Any = None,
    grade: str | int | None = None,
    programme: str | None = None,
    trial: "TrialEffect | None" = None,
    **changes: Any,
) -> Scenario:
    """Return a scenario, by name or as given, with these of its fields changed.

    With a `fit`, each episode's truth is a draw from its posterior, and policies believe
    `fit.model`. `grade` picks a grade's windows and effect, in place of the first's windows.
    `programme` picks one of Tier 2's, in place of their average. With a `trial`, the effect and
    its dependence on eta are drawn from that.
    """
    if fit is not None:
        if "model" in changes:
            raise RtiplanError("Give a model or a fit, not both.")
        changes |= twin_fields(fit, grade, programme)
        if scenario == "almond" and (times := _window_times(changes["model"])) is not None:
            changes.setdefault("schedule", times)
    elif grade is not None:
        raise RtiplanError("grade picks a grade of a fit, so it needs fit= too.")
    if programme is not None and not hasattr(fit, "breakdown"):
        raise RtiplanError("programme picks a programme of a fit from estimate_effect, as fit=.")
    if isinstance(scenario, Scenario):
        made = scenario.changed(**changes)
    else:
        made = _named(scenario, changes)
    return made if trial is None else made.changed(**_from_trial(trial, made, changes))


def _named(scenario: str, changes: dict[str, Any]) -> Scenario:
    if scenario not in SCENARIOS:
        raise RtiplanError(f"There is no scenario {scenario!r}. There are: {', '.join(SCENARIOS)}.")
    made = Scenario(**_SETTINGS[scenario]).changed(**changes)
    if scenario == "three_tiers":
        tier3_seats = math.ceil(made.seats / _SEATS_TO_A_TIER3_SEAT)
        budget = _BUDGET_A_SEAT * made.seats * made.costs[0]
        return made.changed(**{"tier3_seats": tier3_seats, "budget": budget} | changes)
    return made


def _from_trial(trial: "TrialEffect", made: Scenario, given: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that a trial sets, apart from those that the user has `given`."""
    # Imported here because it brings in the readers, which few classrooms need.
    from rtiplan.rosters.trial import check_trial

    found = check_trial(trial).predictor
    if found.measurement != "rasch" or found.b2.any():
        raise RtiplanError("The classroom has Rasch logs and an effect that is linear in eta.")
    near = np.array([made.benchmark])
    growth, kept = made.draws or (made.model,), evenly_spaced(len(found.b0), TWIN_DRAWS)
    pairs = zip(range(max(len(growth), len(kept))), cycle(growth), cycle(kept))
    sections = made.sections if "sections" in given else round(trial.sections) or made.sections
    changes = {
        "eta_std": found.eta_std,
        "sections": sections,
        "difficulty": np.quantile(found.items.difficulty, (np.arange(sections) + 0.5) / sections),
    }
    return {name: value for name, value in changes.items() if name not in given} | {
        "model": trial.converted(made.model, near),
        "draws": tuple(trial.converted(each, near, row) for _, each, row in pairs),
        "seated_ranges": None,  # the effect is no longer the records'
    }


def _window_times(model: GrowthModel) -> np.ndarray | None:
    """Return the times of the district's own screenings, if the model knows two or more."""
    if model.windows is None:
        return None
    table, start = model.windows.table, model.windows.latest(np.zeros(1))
    seasons = table.season[(table.grade == start.grade[0]) & (table.year == start.year[0])]
    return np.unique(seasons) - start.season[0] if seasons.nunique() > 1 else None
