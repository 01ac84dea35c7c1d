"""The default estimate of the effect. docs/effect.md states the method."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, overload

import numpy as np
import pandas as pd
from scipy.special import gammaincinv, ndtri

from rtiplan.estimation.arrays import Floats, shuffled_shares
from rtiplan.estimation.effect.bends import find_bands
from rtiplan.estimation.effect.equation import (
    BY_LEVEL,
    EFFECT_STD,
    SEATED,
    Equation,
)
from rtiplan.estimation.effect.fading import draw_fading
from rtiplan.estimation.effect.forecasting import forecasting_model
from rtiplan.estimation.effect.groups import break_down
from rtiplan.estimation.effect.instrument import find_instrument
from rtiplan.estimation.effect.other_outcome import OutcomeEffect, other_outcome
from rtiplan.estimation.effect.outcomes import Outcome
from rtiplan.estimation.effect.periods import find_periods
from rtiplan.estimation.effect.regression import WEAK_INSTRUMENT
from rtiplan.estimation.effect.result import Effect, Estimate, Levels, Sham, unfair
from rtiplan.estimation.effect.screenings import Screenings
from rtiplan.estimation.effect.validity import check_design
from rtiplan.estimation.errors import NotEstimableError
from rtiplan.estimation.growth.overlap import seated_ranges
from rtiplan.estimation.placements.cuts import CASELOAD, find_cuts
from rtiplan.estimation.posterior import CHAINS
from rtiplan.estimation.records import Records, check_records
from rtiplan.estimation.threads import one_blas_thread
from rtiplan.estimation.values import whole_number

MIN_SEATED = 10
SECONDS_A_SCORE = 1e-5  # roughly, for sharing out work
_DRAWS = 1000  # in each chain
_MIN_FREEDOM = 20
# Placements pass for a lottery if the bias that they risk is within chance, or is this small.
_BALANCED, _SMALL_BIAS = 3.0, 0.1  # standard errors; SDs of the scores a year

_BY_JUDGEMENT = (
    "Weaker students were chosen, but by no cut score that the records show, so the effect cannot "
    "be told apart from whatever chose them. Place students by a cut score, or by a lottery among "
    "those near it, for a year."
)
_NO_COMPARISON = (
    "Too few seated students have an unseated classmate with similar scores, in the same school, "
    "grade and windows. Add the screenings of Tier 1 students, or more schools."
)


class Drawn(NamedTuple):
    """The estimating equation, and joint draws of what it gives, by `Effect`'s names for them."""

    equation: Equation
    draws: dict[str, Floats]


@overload
def estimate_effect(records: Records, seed: int = 0) -> Effect: ...
@overload
def estimate_effect(records: Records, seed: int = 0, *, outcome: str) -> OutcomeEffect: ...
@one_blas_thread
def estimate_effect(
    records: Records, seed: int = 0, *, outcome: str | None = None
) -> Effect | OutcomeEffect:
    """Estimate the effect of Tier 2, or raise `NotEstimableError` and say what data would.

    It is on the screener, unless `outcome` names another of the records' measures.
    """
    records, seed = check_records(records), whole_number(seed, "seed")
    if outcome is not None:
        return _effect_on(records, records.other_measure(outcome), seed)
    equation, draws = draw_effects(records, seed)
    levels, sham = _levels(equation), _placebo(equation)
    checks = check_design(equation, find_cuts(records), sham)
    breakdowns = break_down(records, equation, draws, seed)
    result = partial(
        Effect,
        route=equation.route,
        students_seated=_count_seated(records),
        sham=sham,
        levels=levels,
        breakdowns=breakdowns,
        systematic_std=_systematic_std(equation),
        measure=records.measure,
        _checks=checks,
        seated_ranges=seated_ranges(records),
    )
    # Tier 3's estimate leans on Tier 2's, unless a cut of its own or a lottery chose its students.
    tier3_is_fair = equation.route == "placements" or bool(breakdowns["tier"].facts.compared.all())
    is_fair = not unfair(checks), not unfair(checks) and tier3_is_fair
    del equation  # it is large, and the growth model needs the room
    model = forecasting_model(records, draws, levels, breakdowns.get("programme"), is_fair)
    model = model.with_other_measures(records)
    draws["treat_eff"] = draws["effect"] / model.obs_slope
    return result({name: values.reshape(CHAINS, -1) for name, values in draws.items()}, model)


@one_blas_thread
def draw_effects(records: Records, seed: int = 0) -> Drawn:
    """Estimate the effects alone, which is all that a simulation study needs."""
    equation, rng = _choose_equation(records), np.random.default_rng(seed)
    effects = _draw(equation, rng)
    del equation.regression  # its columns are large, and all that they give is now at hand
    retained, effects = draw_fading(equation, effects, rng)
    return Drawn(equation, _averages(equation, effects) | {"retained": retained})


def _averages(equation: Equation, effects: Floats) -> dict[str, Floats]:
    """Return draws of the effects on the seated, at the cut, by level and in any Tier 3."""
    dose = equation.periods.dose
    seated = equation.contrast(dose[:, 0])
    draws = {
        "effect": effects @ seated,
        "at_cut": effects @ equation.contrast(equation.at_cut),
        "by_level": effects[:, BY_LEVEL] * seated[SEATED],
    }
    if dose[:, 1].any():
        draws["tier3"] = effects @ equation.contrast(dose[:, 1], tier3=True)
    return draws


def _effect_on(records: Records, measure: str, seed: int) -> OutcomeEffect:
    """Make the screener's own comparison, with another test's scores as the outcome."""
    on_screener = _choose_equation(records)
    outcome, std, attrition = other_outcome(records, on_screener.periods, measure)
    equation = Equation(outcome, on_screener.route)
    if not _is_informative(equation):
        raise NotEstimableError(
            f"Too few students sat {measure} after a placement. Add more years."
        )
    draws = _averages(equation, _draw(equation, np.random.default_rng(seed)))
    points = std / equation.unit
    breakdowns = {
        name: replace(found, draws=found.draws * points, facts=_scaled(found.facts, points))
        for name, found in break_down(records, equation, draws, seed).items()
    }
    checks = check_design(on_screener, find_cuts(records), _placebo(on_screener))
    return OutcomeEffect(
        draws["effect"] * points,
        Estimate(draws["at_cut"] * points),
        measure,
        std,
        len(np.unique(outcome.periods.student[outcome.periods.dose[:, 0] > 0])),
        breakdowns,
        tuple(check.summary for check in unfair(checks)) + attrition,
    )


def _scaled(facts: pd.DataFrame, factor: float) -> pd.DataFrame:
    return facts.assign(**(facts.filter(["own_mean", "own_std"]) * factor))


def _count_seated(records: Records) -> int:
    """Return how many students had Tier 2 between two screenings, if they are enough."""
    history = records.screenings
    if history.first.all():
        raise NotEstimableError(
            "No student was screened twice, so no growth can be seen. Add the next screening."
        )
    dosed = (history.dose[:, 0] > 0) & ~history.first
    seated = len(np.unique(np.cumsum(history.first)[dosed]))
    if not seated and history.dose[:, 1].any():
        raise NotEstimableError(
            "These records hold Tier 3 but no Tier 2, whose effect is the one estimated here. To "
            "judge Tier 3 in the same way, record it as tier 2."
        )
    if not seated:
        raise NotEstimableError(
            "No student had Tier 2 between two screenings. Add a `tier` column or an "
            "interventions file, with a screening before and after the support."
        )
    if seated < MIN_SEATED:
        raise NotEstimableError(
            f"Fewer than {MIN_SEATED} students had Tier 2 between two screenings. "
            "Add other schools, grades or years."
        )
    return seated


def _choose_equation(records: Records) -> Equation:
    """Pick the sharpest comparison that the placements allow."""
    _count_seated(records)
    cuts = find_cuts(records)
    periods = find_periods(records, Screenings(records, find_instrument(records, cuts)))
    if not periods.dose[:, 0].any():
        raise NotEstimableError(
            "All the support in Tier 2 runs into a summer, a closure or a missed screening, so "
            "its length is not known. Give the spells of support with --interventions."
        )
    outcome = Outcome(periods)
    by_rule = Equation(outcome, "cut" if cuts.strict else "rule")
    # A long lottery also seats nearly everyone once, so it is no caseload.
    usable = [by_rule] if not cuts.caseload and _is_informative(by_rule) else []
    bias, chance = by_rule.selection
    like_lottery = abs(bias) <= max(_BALANCED * chance, _SMALL_BIAS * by_rule.unit)
    if (cuts.caseload or not cuts.strict) and (like_lottery or not usable):
        as_placed = Equation(outcome, "placements")
        if _is_informative(as_placed):
            if like_lottery:
                usable.append(as_placed)
            elif not usable:
                raise NotEstimableError(CASELOAD if cuts.caseload else _BY_JUDGEMENT)
    if not usable:
        raise NotEstimableError(CASELOAD if cuts.caseload else _NO_COMPARISON)
    return min(usable, key=lambda equation: equation.covariance[SEATED, SEATED])


def _is_informative(equation: Equation) -> bool:
    """Say whether the instrument is strong, and the records, not the prior, give the answer."""
    regression = equation.regression
    return (
        regression.freedom >= _MIN_FREEDOM
        and regression.strength > WEAK_INSTRUMENT
        and 0 < equation.covariance[SEATED, SEATED] < (EFFECT_STD * equation.unit / 2) ** 2
    )


def _draw(equation: Equation, rng: np.random.Generator) -> Floats:
    """Draw from a multivariate t. Strata and mirrored pairs keep the seed's influence small."""
    mean, covariance, pairs = equation.fit.mean, equation.covariance, CHAINS * _DRAWS // 2
    freedom = equation.fit.freedom(equation.periods.student)
    normal = ndtri(np.column_stack([shuffled_shares(pairs, rng) for _ in mean]))
    chi_square = 2 * gammaincinv(freedom / 2, shuffled_shares(pairs, rng))
    # The small term lets an effect that is fixed at zero through Cholesky's factorisation.
    root = np.linalg.cholesky(covariance + 1e-12 * covariance.max() * np.eye(len(mean)))
    errors = normal @ root.T * np.sqrt(freedom / chi_square)[:, None]
    return mean + rng.permutation(np.vstack([errors, -errors]))


def _placebo(equation: Equation) -> Sham | None:
    step, std = equation.placebo
    informative = std < EFFECT_STD * equation.unit / 2
    return Sham(equation.placebo_share, step, std) if informative else None


def _systematic_std(equation: Equation) -> float:
    seated = equation.contrast(equation.periods.dose[:, 0])
    return max(float(seated @ equation.fit.discrepancy @ seated), 0.0) ** 0.5


def _levels(equation: Equation) -> Levels:
    tier3 = equation.periods.dose[:, 1]
    tier3_level = float(np.average(equation.level, weights=tier3)) if tier3.any() else None
    bands = find_bands(equation)
    return Levels(equation.cut_level, equation.seated_level, tier3_level, equation.unit, bands)
