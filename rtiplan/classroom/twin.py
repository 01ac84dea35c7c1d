"""A district's twin: the models that its records leave possible, one for each episode."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from rtiplan.estimation.arrays import Floats, evenly_spaced, shuffled_shares
from rtiplan.estimation.errors import RtiplanError, WrongTypeError
from rtiplan.estimation.growth.model import GrowthModel, model_of
from rtiplan.estimation.growth.overlap import SeatedRange, ranges_for
from rtiplan.estimation.growth.treatment import EffectCurve
from rtiplan.estimation.reading.cells import grade_label

TWIN_DRAWS = 1000


def twin_fields(
    fit: Any, grade: str | int | None = None, programme: str | None = None, count: int = TWIN_DRAWS
) -> dict[str, Any]:
    """Return a scenario's `model`, up to `count` `draws`, and `seated_ranges`."""
    if hasattr(fit, "predictor"):
        raise RtiplanError("A fit_lps result goes in trial=TrialEffect(...), not in fit=.")
    if hasattr(fit, "joint"):
        raise RtiplanError("A twin is of one skill. Give one of the result's fits.")
    model = model_of(fit)
    grade = None if grade is None else grade_label(str(grade))
    if grade is not None:
        model = _for_grade(model, grade)
    if isinstance(fit, GrowthModel):
        return {"model": model, "draws": _from_standard_errors(model, count), "seated_ranges": None}
    if not hasattr(fit, "flat"):
        raise WrongTypeError.of(fit, "a GrowthModel, or a fit from estimate_effect or fit_growth")
    # Imported here because it brings in the estimator, which few classrooms need.
    from rtiplan.estimation.effect import forecasting

    ranges = _ranges_of(fit, grade, programme)
    if getattr(fit, "levels", None) or (programme is not None and hasattr(fit, "breakdown")):
        fit = replace(fit, model=model)
        if programme is not None:
            fit = forecasting.of_programme(fit, programme)
        elif grade is not None:
            fit = forecasting.of_grade(fit, grade)
        model, draws = fit.model, forecasting.drawn_models(fit, count)
    else:
        drawn = {each.name: fit.flat(each.name) for each in fields(model) if each.name in fit.draws}
        constant = [
            replace(model, **{name: values[index] for name, values in drawn.items()})
            for index in evenly_spaced(len(drawn["treat_eff"]), count)
        ]
        draws = forecasting.with_drawn_shapes(constant, fit.seated_ranges or ())
    return {"model": model, "draws": draws, "seated_ranges": ranges}


def _ranges_of(
    fit: Any, grade: str | None, programme: str | None
) -> tuple[SeatedRange, ...] | None:
    if fit.seated_ranges is not None:
        return ranges_for(fit.seated_ranges, grade, None if programme is None else str(programme))
    if not (getattr(fit, "levels", None) and fit.has_cut):
        return None
    # A fit that 0.4.0 saved knows only its cut, and which grades had seats.
    if grade is not None and grade not in fit.breakdown("grade").facts.index:
        return ()
    means = {2: fit.levels.seated, 3: fit.levels.tier3}
    return tuple(
        SeatedRange(tier, -np.inf, mean, fit.levels.cut)
        for tier, mean in means.items()
        if mean is not None
    )


def _from_standard_errors(model: GrowthModel, count: int) -> tuple[GrowthModel, ...]:
    """Draw each part of a model's effect that has a standard error."""
    rng, effect = np.random.default_rng(0), model.process.effect
    first, second, of_slope, of_fading = (ndtri(shuffled_shares(count, rng)) for _ in range(4))
    # What a level adds to the variance is least at some level, about which the slope turns.
    added = np.array(effect.curve_variance.values)
    turn = np.sign(np.arange(len(added)) - added.argmin()) * np.sqrt(added - added.min())
    turn_curve = EffectCurve(tuple(turn.tolist()))
    std = np.sqrt(effect.covariance.diagonal())
    shared = np.clip(effect.covariance[0, 1] / (std.prod() or 1.0), -1, 1)
    errors = np.column_stack([first, shared * first + np.sqrt(1 - shared**2) * second])
    means = effect.mean + errors * np.sqrt(np.maximum(std**2 + added.min(), 0))
    log_std = np.sqrt(np.log1p((effect.retained_std / effect.retained) ** 2))
    retained = effect.retained * np.exp(log_std * of_fading - log_std**2 / 2)

    def curve(slope: Floats) -> EffectCurve:
        if not turn_curve:
            return effect.curve
        return EffectCurve.of(lambda level: effect.curve(level) + slope * turn_curve(level))

    known = effect.as_certain()
    return tuple(
        model.with_effect(
            replace(known, mean=mean, curve=curve(slope), retained=share),
            has_tier3=model.tier3_eff is not None,
        )
        for mean, slope, share in zip(means, of_slope, retained, strict=True)
    )


def _for_grade(model: GrowthModel, grade: str) -> GrowthModel:
    if model.windows is None:
        raise RtiplanError("This fit is the same for every grade, so leave out grade=.")
    table = model.windows.table
    if not (table.grade == grade).any():
        known = ", ".join(table.grade.unique())
        raise RtiplanError(f"The fit has no scores for grade {grade}; it knows {known}.")
    return replace(model, windows=replace(model.windows, table=table[table.grade == grade]))
