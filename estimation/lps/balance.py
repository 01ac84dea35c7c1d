"""The paper's table 1: missingness, and the balance of the covariates between the arms."""

import numpy as np
import pandas as pd
from scipy.stats import chi2

from rtiplan.estimation.arrays import Floats, centred, group_ids, group_means
from rtiplan.estimation.lps.design import TrialArrays
from rtiplan.estimation.lps.study import LpsStudy

_COLUMNS = ["covariate", "missing", "imputation_error", "level", "control", "treated", "std_diff"]


def balance_table(study: LpsStudy, trial: TrialArrays) -> pd.DataFrame:
    """Return a row for each numeric covariate and each category, among the students analysed.

    `std_diff` compares the arms within blocks, in pooled SDs.
    """
    rows, arm = [], trial.z.astype(np.int64)
    contrast = centred(trial.z, trial.block)
    for name, level, values in _levels(study, trial):
        means = group_means(values, arm)
        pooled = np.sqrt(np.sum((values - means[arm]) ** 2) / (trial.size - 2))
        difference = contrast @ values / (contrast @ trial.z) / pooled
        missing = study.imputed.loc[trial.ids, name].mean()
        error = study.imputation_error.get(name, np.nan)
        rows.append((name, missing, error, level, *means, difference))
    return pd.DataFrame(rows, columns=_COLUMNS)


def balance_p_value(study: LpsStudy, trial: TrialArrays) -> float:
    """Hansen and Bowers's overall test, for the units and blocks in which arms were assigned."""
    if not (columns := [values for *_, values in _levels(study, trial)]):
        return np.nan
    whole = [group for group in trial.groups.values() if trial.assigned_whole(group)]
    unit = group_ids(trial.block, whole[-1]) if whole else np.arange(trial.size)
    block = np.rint(group_means(trial.block, unit)).astype(np.int64)
    z = group_means(trial.z, unit)
    share, count = group_means(z, block)[block], np.bincount(block)[block]
    totals = [np.bincount(unit, centred(x, trial.block) / x.std()) for x in columns]
    deviation = np.column_stack([centred(total, block) for total in totals])
    weight = share * (1 - share) * count / np.maximum(count - 1, 1)
    difference, covariance = (z - share) @ deviation, (weight * deviation.T) @ deviation
    sizes, directions = np.linalg.eigh(covariance)
    varies = sizes > 1e-9 * trial.size
    statistic = np.sum((difference @ directions[:, varies]) ** 2 / sizes[varies])
    return float(chi2.sf(statistic, varies.sum()))


def _levels(study: LpsStudy, trial: TrialArrays) -> list[tuple[str, str, Floats]]:
    typed, levels = trial.terms.typed(study.students.loc[trial.ids]), trial.terms.levels
    return [
        (name, level, (typed[name] == level if level else typed[name]).to_numpy(float))
        for name in typed
        for level in levels.get(name, [""])
    ]
