"""Testing that the covariates change the effect only through eta, before any sampling.

If they do, each one's interaction with the arm is `b1` times its slope on eta. With more terms than
traits that over-identifies `b1`, and Sargan's test applies: the outcome is regressed on each arm's
rough eta by two-stage least squares, with the arm's interactions as instruments.
"""

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from rtiplan.checks import Check
from rtiplan.estimation.arrays import Floats, Ints, group_means
from rtiplan.estimation.errors import RtiplanError
from rtiplan.estimation.lps.design import Moderators, Outcome, TrialArrays
from rtiplan.estimation.lps.nested import CrossProducts
from rtiplan.estimation.lps.reml import restricted_fit, whitened_gram
from rtiplan.estimation.lps.tables import named

NAME = "Direct moderation"
MIN_F = 10
"""The usual bar for the strength of instruments."""
_LEVEL = 0.05
_SCORING_STEPS, _QUANTILES = 15, ndtri((np.arange(15) + 0.5) / 15)
_FEWEST_PER_TERM = 3


def choose_moderators(trial: TrialArrays, scores: Floats, subject: str) -> Moderators:
    """Return those that the user named or, if the test rejects, all terms to average over.

    `scores`, shaped (trait, student), stand for eta or the classes, which `subject` names.
    """
    asked = trial.settings.moderators
    freed = _named_terms(trial, asked or ())
    test = _test(trial, scores, freed, subject)
    if asked is None and test.status == "warn":
        return Moderators(np.arange(len(trial.x)), True, test)
    return Moderators(freed, False, test)


def _named_terms(trial: TrialArrays, names: tuple[str, ...]) -> Ints:
    """A column stands for every term that is made of it alone."""
    sources, chosen = trial.terms.sources, set[str]()
    for name in names:
        found = {term for term, columns in sources.items() if name == term or columns == (name,)}
        if not found:
            known = named(list(dict.fromkeys([*trial.terms.columns, *sources]))) or "none"
            raise RtiplanError(f"The moderator {name!r} must be one of the covariates: {known}.")
        chosen |= found
    return np.flatnonzero(trial.raw_x.columns.isin(chosen))


def _test(trial: TrialArrays, scores: Floats, freed: Ints, subject: str) -> Check:
    """Test the terms that are not `freed`."""
    covariates = "other covariates" if len(freed) else "covariates"
    assumption = f"The {covariates} are assumed to change the effect only through {subject}."
    terms, known = len(trial.x), ~np.isnan(trial.outcome.recorded)
    if len(freed) == terms > 0:
        return Check.skipped(NAME, "Every covariate is a moderator, so none is left to test.")
    if (tested := terms - len(freed)) <= len(scores):
        how_many = "one covariate" if tested == 1 else f"{tested or 'no'} covariates"
        return Check.skipped(NAME, f"{assumption} With {how_many}, that cannot be tested.")
    if np.bincount(trial.arm[known]).min() < _FEWEST_PER_TERM * terms:
        return Check.skipped(NAME, f"{assumption} With so few students, that cannot be tested.")
    exogenous = np.vstack(
        [trial.x, trial.crossed_blocks, trial.in_arm, trial.by_arm(trial.x[freed])]
    )
    instruments, endogenous = trial.by_arm(np.delete(trial.x, freed, axis=0)), trial.by_arm(scores)
    reduced_form = np.vstack([exogenous, instruments])
    y, weights = _working_outcome(trial.outcome, reduced_form, trial.arm)
    products = CrossProducts.of(trial.outcome_tree, np.vstack([reduced_form, y]), weights)
    ratios = restricted_fit(products, int(known.sum()), np.full(len(trial.groups), 0.3))[0]
    columns = np.vstack([reduced_form, endogenous, y])
    gram = whitened_gram(CrossProducts.of(trial.outcome_tree, columns, weights), ratios)[0]
    # The Cholesky factor's rows are the columns' coordinates on an orthonormal basis. Dropping
    # the first of that basis partials out the exogenous terms.
    vectors = np.linalg.cholesky(gram)[len(exogenous) :, len(exogenous) :]
    count, freedom = len(instruments), len(instruments) - len(endogenous)
    slopes = np.linalg.lstsq(vectors[count:-1, :count].T, vectors[-1, :count])[0]
    residual = vectors[-1] - slopes @ vectors[count:-1]
    blocks = (trial.block.max() + 1) * trial.blocks_nest
    noise = residual[count:] @ residual[count:] / max(known.sum() - len(reduced_form) - blocks, 1)
    statistic = float(residual[:count] @ residual[:count] / noise)
    p_value = float(chdtrc(freedom, statistic))

    # Each term's own test: the fall in the statistic from freeing it alone.
    basis = np.linalg.qr(vectors[count:-1, :count].T)[0]
    free = vectors[:count, :count] - vectors[:count, :count] @ basis @ basis.T
    z = free @ residual[:count] / np.sqrt(noise * np.sum(free**2, axis=1) + 1e-12)
    index = pd.MultiIndex.from_product(
        [trial.settings.arms[1:], trial.raw_x.columns.delete(freed)], names=["arm", "term"]
    )
    table = pd.DataFrame({"z": z}, index).reset_index()
    table = table.drop(columns=["arm"] * (trial.arms == 1))
    evidence = f"Sargan's test: {statistic:.1f} on {freedom} degrees of freedom, p = {p_value:.2g}"
    details = {"statistic": statistic, "freedom": freedom, "p_value": p_value}
    if p_value < _LEVEL:
        summary = f"Some {covariates} change the effect other than through {subject} ({evidence})."
        return Check(NAME, "warn", table, summary, details)
    if alone := _sole_predictor(trial, scores, freed):
        summary = (
            f"{assumption} For {alone!r} that cannot be tested, as the others do not predict "
            f"{subject} well enough to compare it with. They show no sign of it ({evidence})."
        )
        return Check(NAME, "skip", table, summary, details)
    summary = f"The {covariates} seem to change the effect only through {subject} ({evidence})."
    return Check(NAME, "pass", table, summary, details)


def _working_outcome(outcome: Outcome, terms: Floats, arm: Ints) -> tuple[Floats, Floats]:
    """Return the working response and weights of Fisher scoring, on the latent scale."""
    family, rows, size = outcome.family, outcome.inexact, len(arm)
    design, known = np.vstack([np.ones(size), terms]), ~np.isnan(outcome.recorded)
    mean, std = np.zeros(size), np.ones(size)
    for _ in range(_SCORING_STEPS if len(family.values) > 1 else 3):
        z = (outcome.standard - mean) / std
        square, noise = z * z, outcome.noise(mean, std, family.edges)
        z[rows], square[rows] = noise.mean, noise.mean_square
        information = known * _information(outcome, mean, std)
        working = mean + std * z / np.maximum(information, 1e-9)
        weights = information / std**2
        weighted = design * weights
        mean = np.linalg.solve(weighted @ design.T + np.eye(len(design)) / 4, weighted @ working)
        mean = mean @ design
        by = arm if family.free_scale else np.zeros_like(arm)
        std = std * np.sqrt(group_means(square, by, known.astype(float)))[by]
    return working, weights


def _information(outcome: Outcome, mean: Floats, std: Floats) -> Floats:
    """Return the share of a latent outcome's information that its record is expected to keep."""
    family, lost = outcome.family, np.zeros(len(mean))
    for quantile in _QUANTILES:
        possible = Outcome(family, family.record(mean + std * quantile, family.edges), 1.0)
        noise = possible.noise(mean, std, family.edges)
        lost[possible.inexact] += noise.mean_square - noise.mean**2
    return np.clip(1 - lost / len(_QUANTILES), 1e-3, 1)


def _sole_predictor(trial: TrialArrays, scores: Floats, freed: Ints) -> str | None:
    """Return a column beside which the other tested terms hardly predict the scores, if any."""
    rows = slice(trial.logged or trial.size)
    x = trial.x[:, rows] - trial.x[:, rows].mean(axis=1, keepdims=True)
    y = scores[:, rows] - scores[:, rows].mean(axis=1, keepdims=True)

    def unexplained(terms: Floats) -> Floats:
        return np.sum((y - np.linalg.lstsq(terms.T, y.T)[0].T @ terms) ** 2, axis=1)

    full = unexplained(x)
    is_freed, sources = np.isin(np.arange(len(x)), freed), trial.terms.sources.values()
    own = {
        column: unexplained(x[is_freed | [column in made_of for made_of in sources]])
        for column in trial.terms.columns
    }
    strongest = min(own, key=lambda column: own[column].sum())
    # Chance alone adds one to the statistic for each term.
    gain = (own[strongest] - full) / (full / x.shape[1] + 1e-12) - len(x)
    return strongest if gain.max() < MIN_F else None
