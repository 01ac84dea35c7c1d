"""Score every baseline and the planner in every scenario, for a class of 25 with 4 seats.

python benchmarks/classroom_policies.py [EPISODES]
"""

import sys

import rtiplan as rp
from rtiplan.classroom.catalogue import SCENARIOS

POLICIES = {
    "random": rp.RandomPolicy(),
    "cut score": rp.CutScorePolicy(),
    "override": rp.OverridePolicy(),
    "lowest first": rp.LowestFirstPolicy(),
    "four-point": rp.FourPointPolicy(),
    "trend line": rp.TrendLinePolicy(),
    "planner": rp.PlannerPolicy(),
}

if __name__ == "__main__":
    episodes = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    rivals = list(POLICIES)[:-1]
    print("| scenario | planner's gain |", " | ".join(rivals), "| margin |")
    print("|---" * (len(POLICIES) + 2) + "|")
    for scenario in SCENARIOS:
        result = rp.evaluate(scenario, POLICIES, episodes)
        shares = [result.compare(name, "planner") for name in rivals]
        margin = max(share.ratio_upper - share.ratio_lower for share in shares) / 2
        gain, upper = result.table.loc["planner", ["gain", "upper"]]
        cells = [f"{gain:.4f} ± {upper - gain:.4f}", *(f"{share.ratio:.0%}" for share in shares)]
        print(f"| `{scenario}` |", " | ".join(cells), f"| {100 * margin:.0f} |", flush=True)
