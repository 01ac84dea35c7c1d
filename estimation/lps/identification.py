"""The check that every fit makes: do the data decide how the effect varies?"""

import numpy as np
import pandas as pd
from scipy.stats import chi2

from rtiplan.checks import Check
from rtiplan.estimation.arrays import Floats, group_means
from rtiplan.estimation.lps.design import TrialArrays
from rtiplan.estimation.lps.items import Share
from rtiplan.estimation.lps.moderation import MIN_F

NO_RESPONSE_MODEL = "The observed share has no model of the responses."
_NAME, _MAX_PRIOR_SHARE = "Identification", 0.1


def _strength(trial: TrialArrays, draws: dict[str, Floats], rows: int) -> tuple[float, int]:
    """Return Cragg and Donald's Wald statistic for `beta_m`, and its number of terms.

    Terms that were named as moderators do not count. With several traits or steps it is of their
    weakest combination, since the covariates must also tell them apart.
    """
    if "beta_m" not in draws:
        return 0.0, 0
    beta = draws["beta_m"].reshape(-1, rows, len(trial.x))
    instruments = (beta != 0).any(axis=0).all(axis=0)
    instruments[trial.moderators.terms] &= trial.moderators.averaged
    if (terms := int(instruments.sum())) < rows:
        return 0.0, terms
    mean = beta[..., instruments].mean(axis=0)
    errors = beta[..., instruments] - mean
    # The errors' covariance is close to one among the rows times one among the terms.
    scale = np.sqrt(np.mean(errors**2, axis=(0, 2)))[:, None]
    mean, errors = mean / scale, errors / scale
    by_term = np.linalg.inv(np.einsum("drj,drk->jk", errors, errors) / len(errors) / rows)
    by_row = (
        np.einsum("drj,jk,dsk->rs", errors, by_term, errors, optimize=True) / len(errors) / terms
    )
    roots = np.linalg.eigvals(np.linalg.solve(by_row, mean @ by_term @ mean.T))
    return float(roots.real.min()), terms


def judge_identification(trial: TrialArrays, draws: dict[str, Floats]) -> Check:
    """Controls' etas are known only through the covariates, which act as instruments do.

    So their joint F statistic must pass the usual bar for instruments, 10; and the prior may
    supply at most a tenth of the posterior precision of `b1`.
    """
    statistic, terms = _strength(trial, draws, len(trial.traits))
    f, b1_std = statistic / max(terms, 1), draws["b1"].std(axis=(0, 1)).max()
    unit = trial.log.share.std() if isinstance(trial.model, Share) else 1.0
    prior_std = trial.settings.priors.b1[1] * trial.y_std / unit
    prior_share = min(1.0, b1_std**2 / prior_std**2)
    explained = draws["variance_explained"].mean()
    rows = {
        "share of eta's variance that the covariates explain": explained,
        "F statistic of the covariates": f,
        "its p-value": chi2.sf(statistic, terms) if terms else np.nan,
        "prior SD of b1": prior_std,
        "posterior SD of b1": b1_std,
        "the prior's share of b1's precision": prior_share,
    }
    others = " other than the moderators" * ("gamma" in draws and not trial.moderators.averaged)
    of = others and f" for those{others}"
    evidence = (
        f"the covariates explain {explained:.0%} of eta's variance (F = {f:.1f}{of}), and the "
        f"prior supplies {prior_share:.1%} of the precision of b1."
    )
    if f < MIN_F:
        apart = ", and each trait differently" * (len(trial.traits) > 1)
        summary = (
            f"Do not rely on the slope: {evidence} It takes covariates{others} that predict eta "
            f"well{apart}, such as a pretest (F of {MIN_F} or more), to place the controls on eta."
        )
    elif prior_share > _MAX_PRIOR_SHARE:
        summary = f"The slope rests much on its prior: {evidence}"
    else:
        summary = f"The data decide the slope: {evidence}"
    return Check.of(_NAME, f >= MIN_F and prior_share <= _MAX_PRIOR_SHARE, _table(rows), summary)


def judge_classes(trial: TrialArrays, draws: dict[str, Floats]) -> Check:
    """The instrument is the assignment under the exclusion restriction, and else the covariates."""
    classes = trial.class_model
    if trial.settings.exclusion:
        assert trial.take_up is not None
        rates = group_means(trial.take_up, trial.arm)
        f = float((rates[1] - rates[0]) ** 2 / np.sum(rates * (1 - rates) / np.bincount(trial.arm)))
        subject, cure = "assignment predicts take-up", "a larger trial, or more take-up"
    else:
        statistic, terms = _strength(trial, draws, len(classes.labels) - 1)
        f, subject = statistic / max(terms, 1), f"the covariates tell the {classes.noun} apart"
        cure = "covariates that predict each of them differently"
    summary = f"The data decide the effects: {subject} (F = {f:.1f})."
    if f < MIN_F:
        summary = (
            f"Do not rely on the effects within the {classes.noun}: {subject} too weakly "
            f"(F = {f:.1f}, where {MIN_F} is due). That takes {cure}."
        )
    return Check.of(_NAME, f >= MIN_F, _table({"F statistic": f}), summary)


def _table(rows: dict[str, float]) -> pd.DataFrame:
    return pd.DataFrame({"quantity": list(rows), "value": list(rows.values())})
