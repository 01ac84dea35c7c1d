"""What the timing scripts share."""

import os
import subprocess
import sys
import timeit
from dataclasses import replace

import numpy as np
import pandas as pd

import rtiplan as rp

MODEL = rp.GrowthModel(obs_mean=100, obs_std=30, treat_eff=0.4)


def best(call, repeat=3):
    """Return the seconds of the quickest of several calls."""
    return min(timeit.repeat(call, number=1, repeat=repeat))


def afresh(function, records, *arguments):
    """Return a call on a copy of the records, which remembers nothing from the calls before."""
    return lambda: function(replace(records), *arguments)


def command(*arguments, repeat=1, **environment):
    """Return the seconds that an rtiplan command takes, start-up included."""
    line = [sys.executable, "-m", "rtiplan", *map(str, arguments)]
    options = {"check": True, "capture_output": True, "env": os.environ | environment}
    return best(lambda: subprocess.run(line, **options), repeat)


def district(students, tests=10, seed=0):
    """Return a year's scores in schools of 500, on days that differ, where teachers override."""
    rule = rp.CutScore(override=0.3, teacher_noise=0.2)
    scores = MODEL.simulate(students, np.linspace(0, 0.72, tests), rule, seed).scores
    days = scores.pop("time") * 365.25 + np.random.default_rng(seed).integers(6, size=len(scores))
    return scores.round(1).assign(
        date=pd.Timestamp("2024-08-20") + pd.to_timedelta(days.round(), "D"),
        school=scores.student.astype(int) % max(students // 500, 1),
    )
