"""Seconds for Almond's model and its sensitivity analysis, beside statsmodels if it is installed.

python benchmarks/speed_almond.py
"""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from timing import afresh, best

import rtiplan as rp

MODEL = rp.GrowthModel(obs_mean=100, obs_std=30, obs_rel=0.9, group_std=0.3)
JUDGED = rp.CutScore(override=0.5, teacher_noise=0.3)
SIZES = ((400, 2), (400, 10), (2000, 10), (100_000, 10))


def mixed_model(records):
    """The same likelihood as growth_mle's with no Wiener term."""
    import statsmodels.formula.api as smf

    table = records.table
    table = table.assign(dosed=table.groupby("student").dose.cumsum() - table.dose)
    return smf.mixedlm("score ~ time + dosed", table, groups="student", re_formula="~time").fit(
        reml=False
    )


TASKS = {  # with the most students that each is timed on
    "fit_growth": (rp.fit_growth, 100_000),
    "fit_growth, override": (partial(rp.fit_growth, assignment="override"), 2000),
    "fit_growth, groups": (partial(rp.fit_growth, group_effects=True), 2000),
    "fit_growth, forms": (partial(rp.fit_growth, window_means=True, window_errors=True), 2000),
    "sensitivity": (partial(rp.sensitivity, effect="paper"), 100_000),
    "growth_mle": (partial(rp.growth_mle, wiener=False), 100_000),
} | ({"statsmodels MixedLM": (mixed_model, 2000)} if find_spec("statsmodels") else {})


if __name__ == "__main__":
    table = pd.DataFrame(index=list(TASKS))
    for students, tests in SIZES:
        records = rp.read_records(MODEL.simulate(students, np.arange(tests) / tests, JUDGED).scores)
        for name, (task, most) in TASKS.items():
            if students <= most:
                seconds = best(afresh(task, records), 2 if students < 1000 else 1)
                table.loc[name, f"{students:,} by {tests}"] = seconds
    print(table.round(3).to_string(na_rep=""))
