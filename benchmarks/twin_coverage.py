"""How often a twin's intervals hold what policies would truly gain.

python benchmarks/twin_coverage.py [DISTRICTS]

Each district has 4,000 students, four screenings and a strict cut. Its twin is a class of 100 with
16 seats, played 100 times. The truth comes from 2,000 years of the model that made the records.
"""

import sys
from dataclasses import replace

import numpy as np

import rtiplan as rp

TIMES = [0, 0.3, 0.6, 0.9]
CLASS = {"n_students": 100, "seats": 16, "schedule": TIMES}
POINTS = {"obs_mean": 100, "obs_std": 30}
RISES = replace(rp.make_scenario("level_effect").model, **POINTS)
WORLDS = [
    ("rises with level", RISES, rp.estimate_effect),
    (
        "falls with level",
        rp.GrowthModel(**POINTS, treat_eff=0.1, treat_by_level=-0.15),
        rp.estimate_effect,
    ),
    ("peaks", replace(rp.make_scenario("peaked_effect").model, **POINTS), rp.estimate_effect),
    ("fades", replace(rp.make_scenario("fading").model, **POINTS), rp.estimate_effect),
    ("rises, by `fit_growth`", RISES, rp.fit_growth),
]
RIVALS = ("one-step", "random")


def main(districts: int) -> None:
    print("| effect | true ratio, one-step | covers | median width | random covers | gain covers |")
    print("|---" * 6 + "|")
    for name, truth, fit in WORLDS:
        policies = {
            "one-step": rp.OneStepPolicy(truth),
            "random": rp.RandomPolicy(),
            "lowest": rp.LowestFirstPolicy(),
        }
        real = rp.make_scenario(model=truth, **CLASS)
        known = rp.evaluate(real, policies, 2000, workers=1)
        true = [known.compare(rival, "lowest").ratio for rival in RIVALS]
        true.append(known.table.gain["lowest"])
        intervals = []
        for seed in range(districts):
            records = rp.read_records(truth.simulate(4000, TIMES, rp.CutScore(), seed).scores)
            twin = rp.make_scenario(fit=fit(records), benchmark=real.benchmark, **CLASS)
            found = rp.evaluate(twin, policies, 100, seed, workers=1)
            ends = [
                found.compare(each, "lowest")[["ratio_lower", "ratio_upper"]] for each in RIVALS
            ]
            intervals.append([*ends, found.table.loc["lowest", ["lower", "upper"]]])
        lower, upper = np.moveaxis(np.array(intervals), -1, 0)
        covers = [f"{share:.0%}" for share in ((lower <= true) & (true <= upper)).mean(axis=0)]
        width = np.median(upper - lower, axis=0)[0]
        cells = name, f"{true[0]:.2f}", covers[0], f"{width:.2f}", *covers[1:]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 60)
