"""Do the native engine and Stan agree, on a small trial under each model?

    python benchmarks/engines_lps.py [CASE ...]

For every parameter it compares the mean, and the mean absolute deviation, in Monte Carlo errors.
"""

import sys

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from calibration_lps import PRIORS
from trials_lps import COVARIATES, trial, with_grades, with_leavers, with_take_up

import rtiplan as rp

SIZE = 240


def small(effect="0.3 - 0.2 * eta", record=None, **shape):
    students, logs = trial(effect, 1, **{"size": SIZE, "items": 6} | shape)
    students["school"] = students["student"] % 8
    return students.assign(posttest=(record or np.positive)(students["posttest"])), logs


def lps(students, logs, **options):
    return rp.fit_lps, (students, logs), options


def strata(students, _, always, **options):
    return rp.fit_strata, (with_take_up(students, always),), {"take_up": "took", **options}


def leavers(students, logs):
    return with_leavers(students, "eta", "eta"), logs


def noisy(students, logs):
    return students, logs.assign(response=logs["response"] + np.cos(np.arange(len(logs))) / 2)


TRAITS = {"first": "q*", "second": "r*"}
CASES = {
    "averaged moderators": lambda: lps(*small("0.3 - 0.8 * pretest"), groups=["school"]),
    "binary": lambda: lps(*small(record=lambda y: 1 * (y > 0))),
    "ordinal": lambda: lps(*small(record=lambda y: np.digitize(y, [-0.7, 0, 0.7]))),
    "censored, missing outcomes": lambda: lps(*leavers(*small(record=lambda y: y.clip(upper=1)))),
    "unlinked items, 2PL": lambda: lps(*with_grades(*small(items=4)), measurement="2pl"),
    "three arms, a named moderator": lambda: lps(*small(arms=2), moderators=["age"]),
    "two traits": lambda: lps(*small(traits=2), traits=TRAITS),
    "two traits alone, 2PL": lambda: (
        rp.fit_measurement,
        small(traits=2)[::-1],
        {"traits": TRAITS, "measurement": "2pl"},
    ),
    "two classes": lambda: lps(*small(classes=2, items=12), classes=2, groups=["school"]),
    "two continuous classes, ordinal outcome": lambda: lps(
        *noisy(*small(classes=2, items=20, record=lambda y: np.digitize(y, [-0.5, 0.5]))), classes=2
    ),
    "three strata, exclusion": lambda: strata(*small(), always=True),
    "two strata, no exclusion": lambda: strata(
        *small(), always=False, exclusion=False, moderators=["age"]
    ),
}


def both_engines(case):
    """Firm priors keep so small a trial quick to sample, and make a slip in one of them show."""
    fit, tables, options = CASES[case]()
    options |= {"covariates": COVARIATES, "priors": PRIORS, "progress": False}
    return [fit(*tables, engine=engine, **options) for engine in ("native", "stan")]


def disagreement(first, second):
    """Return each variable's largest difference between two fits, in Monte Carlo errors."""
    assert first.draws.keys() == second.draws.keys()
    largest = {}
    for name in first.draws:
        u, v = (
            np.moveaxis(np.atleast_3d(f.draws[name]), (0, 1), (-2, -1)) for f in (first, second)
        )
        varies = np.ptp(u, axis=(-2, -1)) > 0
        u, v, centre = u[varies], v[varies], u[varies].mean(axis=(1, 2), keepdims=True)
        # A chain that misses a long tail also understates the error of its variance, so the
        # spread is the mean absolute deviation.
        for measure in (np.positive, np.abs):
            ours, theirs = measure(u - centre), measure(v - centre)
            error = np.hypot(array_stats.mcse(ours), array_stats.mcse(theirs))
            difference = ours.mean(axis=(1, 2)) - theirs.mean(axis=(1, 2))
            largest[name] = max(largest.get(name, 0), np.abs(difference / error).max())
    return pd.Series(largest)


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        z = disagreement(*both_engines(case))
        print(f"{case}: at most {z.max():.1f} Monte Carlo errors, for {z.idxmax()}", flush=True)
