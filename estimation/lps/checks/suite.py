"""Every check in one call."""

from rtiplan.checks import Check
from rtiplan.estimation.lps.checks.alternatives import Subsets, check_alternatives, subset_rows
from rtiplan.estimation.lps.checks.imputation import check_imputation
from rtiplan.estimation.lps.checks.order import check_order
from rtiplan.estimation.lps.checks.placebos import check_placebos
from rtiplan.estimation.lps.checks.predictive import check_mastery, check_outcomes, check_q3
from rtiplan.estimation.lps.checks.refits import ONE_CURVE
from rtiplan.estimation.lps.results import LpsFit, check_outcome_fit
from rtiplan.estimation.lps.trial_fit import OutcomeFit
from rtiplan.estimation.workers import Workers


def check_identification(fit: OutcomeFit) -> Check:
    """Do the covariates predict eta well enough for the data, not the prior, to decide `b1`?"""
    check_outcome_fit(fit)
    return fit.identification


def check_moderation(fit: OutcomeFit) -> Check:
    """Do the covariates change the effect only through eta, or does the fit allow for more?"""
    check_outcome_fit(fit)
    return fit.moderation


def check_lps(
    fit: OutcomeFit, subsets: Subsets | None = None, refits: bool = True, workers: Workers = None
) -> dict[str, Check]:
    """Run every check or, without `refits`, those that need no further sampling.

    Classes and strata have the first three.
    """
    check_outcome_fit(fit)
    subset_rows(fit.study.responses, subsets or {})  # refuse a bad one before the long work
    checks = {
        "identification": check_identification(fit),
        "moderation": check_moderation(fit),
        "outcomes": check_outcomes(fit),
    }
    if not isinstance(fit, LpsFit):
        return checks | (
            {"alternatives": Check.skipped("alternatives", ONE_CURVE)} if subsets else {}
        )
    checks |= {
        "mastery": check_mastery(fit),
        "q3": check_q3(fit),
        "imputation": check_imputation(fit),
    }
    if refits:
        checks["order"] = check_order(fit)
        checks["placebos"] = check_placebos(fit, workers)
        checks["alternatives"] = check_alternatives(fit, subsets, workers)
    elif subsets:
        why = "Each subset takes a refit, and refits=False leaves those out."
        checks["alternatives"] = Check.skipped("alternatives", why)
    return checks
