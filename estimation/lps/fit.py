"""Fitting latent principal stratification, or its measurement model alone."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import pandas as pd

from rtiplan.estimation.errors import RtiplanError
from rtiplan.estimation.lps.class_models import LatentClasses
from rtiplan.estimation.lps.design import TrialArrays
from rtiplan.estimation.lps.draws import model_of
from rtiplan.estimation.lps.native import sample_native
from rtiplan.estimation.lps.priors import LpsPriors
from rtiplan.estimation.lps.results import LpsFit, MeasurementFit
from rtiplan.estimation.lps.stan import sample_stan
from rtiplan.estimation.lps.strata_fit import StrataFit
from rtiplan.estimation.lps.study import LpsSettings, LpsStudy, read_study
from rtiplan.estimation.lps.tables import ResponseSource
from rtiplan.estimation.lps.traits import TraitSource
from rtiplan.estimation.lps.trial import prepare
from rtiplan.estimation.reading.files import Source
from rtiplan.estimation.threads import one_blas_thread


def fit_lps(
    students: Source,
    responses: ResponseSource,
    *,
    outcome: str = "posttest",
    treatment: str = "treated",
    covariates: Sequence[str] | None = (),
    groups: Sequence[str] | None = (),
    block: str | None = None,
    measurement: str | None = None,
    effect: str = "linear",
    moderators: Sequence[str] | None = None,
    family: str | None = None,
    missing_outcomes: str = "model",
    control: str | int | None = None,
    traits: TraitSource | None = None,
    classes: int | None = None,
    priors: LpsPriors | Mapping[str, Any] | None = None,
    rare: float = 0.05,
    max_unlogged: float | None = 0.9,
    missing_codes: str = "refuse",
    student: str = "student",
    engine: str = "native",
    seed: int = 0,
    progress: bool = True,
) -> Any:
    """Estimate how a randomised trial's effect varies with eta, the trait that its logs measure.

    `students` has a row for each student. `responses` is long (student, item, response), wide, or
    a list of columns of `students`. `covariates` are columns or formula terms, and `groups` get
    nested random intercepts. `measurement` is "rasch", "2pl", "3pl", "graded", "continuous" or
    "share"; by default the responses decide. `effect` is "linear" or "quadratic".

    `moderators` are the covariates that may change the effect directly, and `()` is the paper's
    model. `family` is "normal", "censored", "ordinal" or "binary". By default the data decide
    both. Students with no outcome stay in the fit, unless `missing_outcomes` is "drop".

    The treatment may have several arms, of which `control` names the control. `traits` gives two
    or three traits their items. The result is an `LpsFit` or, for a number of latent `classes`, a
    `StrataFit`.

    Items worked by under `rare` of the students with logs are set aside, as are blocks in which
    a treated school lacks `max_unlogged` of its logs. `missing_codes` says what to do with a
    number that looks like a code for no value: "refuse", "empty" or "keep". It samples until the
    chains converge, or raises `ConvergenceError`.
    """
    _need_roles(outcome=outcome, treatment=treatment)
    settings = LpsSettings(
        outcome=outcome,
        treatment=treatment,
        covariates=_names(covariates),
        groups=_names(groups),
        block=block,
        measurement=measurement,
        effect=effect,
        moderators=None if moderators is None else _names(moderators),
        family=family,
        missing_outcomes=missing_outcomes,
        separate_unlinked=True,
        control=None if control is None else str(control),
        classes=classes,
        priors=_priors(priors),
        rare=rare,
        max_unlogged=max_unlogged,
        missing_codes=missing_codes,
        engine=engine,
        seed=seed,
    )
    return _fit(read_study(students, responses, student, settings, traits), priors, progress)


def fit_strata(
    students: Source,
    *,
    take_up: str,
    outcome: str = "posttest",
    treatment: str = "treated",
    exclusion: bool = True,
    covariates: Sequence[str] | None = (),
    groups: Sequence[str] | None = (),
    block: str | None = None,
    moderators: Sequence[str] | None = None,
    family: str | None = None,
    missing_outcomes: str = "model",
    control: str | int | None = None,
    priors: LpsPriors | Mapping[str, Any] | None = None,
    missing_codes: str = "refuse",
    student: str = "student",
    engine: str = "native",
    seed: int = 0,
    progress: bool = True,
) -> StrataFit:
    """Estimate a trial's effect on compliers, never-takers and always-takers.

    `take_up` is the column that says who took the treatment. Under the `exclusion` restriction,
    assignment changes only the compliers' outcomes. Their mean effect then needs no model of the
    outcome's shape, so by default the family is normal. The rest is as for `fit_lps`.
    """
    _need_roles(outcome=outcome, treatment=treatment, take_up=take_up)
    if exclusion and moderators:
        raise RtiplanError("Moderators would give every stratum an effect. Pass exclusion=False.")
    settings = LpsSettings(
        outcome=outcome,
        treatment=treatment,
        take_up=take_up,
        exclusion=bool(exclusion),
        covariates=_names(covariates),
        groups=_names(groups),
        block=block,
        moderators=None if moderators is None else _names(moderators),
        family="normal" if exclusion and family is None else family,
        missing_outcomes=missing_outcomes,
        control=None if control is None else str(control),
        priors=_priors(priors),
        missing_codes=missing_codes,
        engine=engine,
        seed=seed,
    )
    no_logs = pd.DataFrame(columns=[student, "item", "response"])
    return _fit(read_study(students, no_logs, student, settings), priors, progress)


def fit_measurement(
    responses: ResponseSource,
    students: Source | None = None,
    *,
    covariates: Sequence[str] | None = (),
    groups: Sequence[str] | None = (),
    measurement: str | None = None,
    traits: TraitSource | None = None,
    priors: LpsPriors | Mapping[str, Any] | None = None,
    rare: float = 0.05,
    missing_codes: str = "refuse",
    student: str = "student",
    engine: str = "native",
    seed: int = 0,
    progress: bool = True,
) -> MeasurementFit:
    """Fit the measurement model alone. The arguments are as for `fit_lps`.

    Covariates and groups, which need `students`, make it an explanatory model. Without
    `students`, a wide table needs no IDs.
    """
    settings = LpsSettings(
        covariates=_names(covariates),
        groups=_names(groups),
        measurement=measurement,
        separate_unlinked=True,
        priors=_priors(priors),
        rare=rare,
        missing_codes=missing_codes,
        engine=engine,
        seed=seed,
    )
    return _fit(read_study(students, responses, student, settings, traits), priors, progress)


def fit_study(study: LpsStudy) -> Any:
    """Return the kind of fit that the study's settings call for."""
    return _fit(study, None, progress=False)


@one_blas_thread
def _fit(study: LpsStudy, priors: LpsPriors | Mapping[str, Any] | None, progress: bool) -> Any:
    trial = prepare(study)
    if isinstance(priors, Mapping):
        _need_parameters(trial, priors)
    sample = sample_stan if study.settings.engine == "stan" else sample_native
    recorder, diagnosis = sample(model_of(trial), progress)
    draws = recorder.draws()
    kind = StrataFit if trial.classes else LpsFit if trial.has_outcome else MeasurementFit
    fit = kind(draws, study, recorder.latents(), diagnosis, **recorder.labels(draws))
    vars(fit)["trial"] = trial  # only a loaded fit need prepare it again
    return fit


def _need_parameters(trial: TrialArrays, priors: Mapping[str, Any]) -> None:
    """Refuse a prior for a parameter that this model lacks."""
    present = ["beta_m"] * bool(len(trial.x) or trial.classes) + ["sd_m"] * bool(trial.groups)
    if trial.traits:
        present += ["offset", "sigma_m", *trial.model.parameters]
    if isinstance(trial.classes, LatentClasses):
        present += trial.classes.items.priors
    if trial.has_outcome:
        family, settings = trial.outcome.family, trial.settings
        present += ["a", "b0", "block", *["b1"] * bool(trial.traits), *["b2"] * trial.quadratic]
        present += ["beta_y"] * bool(len(trial.x)) + ["sd_y"] * bool(trial.groups)
        present += ["sigma_y"] * family.free_scale + ["cutpoints"] * (family.name == "ordinal")
        present += ["gamma"] * (settings.moderators != () and not settings.exclusion)
    for name in priors:
        if name not in present:
            raise RtiplanError(
                f"The prior of {name} would have no effect, as this model has no such parameter. "
                f"It has: {', '.join(sorted(present))}."
            )


def _need_roles(**columns: str) -> None:
    if not all(columns.values()) or len(set(columns.values())) < len(columns):
        raise RtiplanError(f"{' and '.join(columns)} must name different columns of the students.")


def _names(names: Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(() if names is None else map(str, names))


def _priors(priors: LpsPriors | Mapping[str, Any] | None) -> LpsPriors:
    if isinstance(priors, LpsPriors):
        return priors
    known = [field.name for field in fields(LpsPriors)]
    if unknown := [name for name in priors or {} if name not in known]:
        raise RtiplanError(f"There is no prior {unknown[0]!r}. They are: {', '.join(known)}.")
    return LpsPriors(**(priors or {}))
