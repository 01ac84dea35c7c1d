"""Three years of following rtiplan's rosters in Tennessee STAR's scores, with a planted effect.

    python benchmarks/coverage_rosters.py [runs]

Each run takes half of the schools at random.
"""

import sys
from pathlib import Path

import numpy as np
from effect_studies import SHARED, outcome, summary

import rtiplan as rp

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from planted_rosters import follow_rosters, star

EFFECT = 12
DESIGNS = {
    "followed": {},
    "a lottery for 30% of seats": {"lottery": 0.3},
    "15% placed with foresight": {"departures": 0.15},
}


def rows(real, design, seed):
    schools = np.random.default_rng(seed).permutation(real.school.unique())[::2]
    half = real[real.school.isin(schools)]
    scores, rosters = follow_rosters(half, EFFECT, seed=seed, **DESIGNS[design])
    for given in (True, False):
        records = rp.read_records(scores, rosters=rosters if given else ())
        effect, identified = rp.estimate_effect(records), rp.audit(records).verdict.identified
        found = outcome(effect.mean, *effect.interval(), EFFECT)
        yield {"design": design, "rosters": given, **found, "identified": float(identified)}


def main(runs=20):
    real = star(SHARED)
    found = [row for each in DESIGNS for seed in range(int(runs)) for row in rows(real, each, seed)]
    print(summary(found, ["design", "rosters"]).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
