"""How often a replay's intervals hold what another rule would truly have done.

python benchmarks/replay_coverage.py [DISTRICTS]

Each district has 4,000 students and four screenings. The truth is found by simulating the same
students again under the other rule.
"""

import sys
from pathlib import Path

import numpy as np

import rtiplan as rp

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from replay_truth import RULES, true_gains

MODEL = rp.GrowthModel(100, 30, treat_eff=0.5, treat_by_level=0.1, retained=0.5)
PLACEMENTS = {
    "a strict cut": rp.CutScore(),
    "teachers decide half": rp.CutScore(override=0.5, teacher_noise=0.3),
}


def main(districts: int) -> None:
    print("| as placed | rule | true difference | mean estimate | covers |")
    print("|---" * 5 + "|")
    for name, placement in PLACEMENTS.items():
        rows = []
        for seed in range(districts):
            records, gains = true_gains(MODEL, placement, 4000, 100, seed)
            table = rp.replay(records, benchmark=100, rules=RULES).table.loc[list(RULES)]
            true = np.array([gains[rule] - gains["as placed"] for rule in RULES])
            rounding = 1e-6
            inside = (table.difference_lower - rounding < true) & (
                true < table.difference_upper + rounding
            )
            rows.append([true, table.difference, inside])
        for rule, (true, found, covers) in zip(RULES, np.mean(rows, axis=0).T, strict=True):
            print(f"| {name} | {rule} | {true:,.0f} | {found:,.0f} | {covers:.0%} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 30)
