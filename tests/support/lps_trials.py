"""The made-up trials and the studies of benchmarks/, and fits with short chains."""

import sys
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import rtiplan as rp
from rtiplan.estimation import convergence
from rtiplan.estimation.lps import native, stan
from rtiplan.estimation.lps.study import LpsSettings, read_study
from rtiplan.estimation.lps.trial import prepare

with patch.object(sys, "path", [str(Path(__file__).parents[2] / "benchmarks"), *sys.path]):
    made_up, calibration, engines = (
        import_module(f"{name}_lps") for name in ("trials", "calibration", "engines")
    )


@contextmanager
def short_chains(draws=60, size=15):
    """Stop at this effective size, and at the R-hat that usually goes with it."""
    limits = {"MIN_ESS": size, "MAX_RHAT": 1 + 6 / size}
    with (
        patch.multiple(convergence, **limits),
        patch.multiple(native, _WARMUP=25, _FIRST_DRAWS=draws, **limits),
        patch.dict(stan._WARMUP, draws=draws, warmup=130),
    ):
        yield


def quick_fit(*tables, fit=rp.fit_lps, **options):
    with short_chains():
        return fit(*tables, **{"covariates": made_up.COVARIATES} | options)


def prepared(students, logs, **options):
    """Return the arrays that `fit_lps` would sample, by default."""
    defaults = {"outcome": "posttest", "treatment": "treated", "moderators": None, "family": None}
    defaults |= {"missing_outcomes": "model", "separate_unlinked": True}
    settings = LpsSettings(**defaults | {"covariates": tuple(made_up.COVARIATES)} | options)
    return prepare(read_study(students, logs, "student", settings))


def assert_near(fit, truth, errors=3):
    rows = fit.summary().loc[list(truth)]
    z = (rows["mean"] - list(truth.values())) / rows["std"]
    assert z.abs().max() < errors, z
