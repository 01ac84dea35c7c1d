"""Score every baseline and the planner in every scenario, for a class of 25 with 4 seats.

python benchmarks/classroom_policies.py [EPISODES]
"""

import sys

import rtiplan as rp
from rtiplan.classroom.catalogue import SCENARIOS

SCHOOLS = {
    "cut score": rp.CutScorePolicy(),
    "override": rp.OverridePolicy(),
    "lowest first": rp.LowestFirstPolicy(),
    "four-point": rp.FourPointPolicy(),
    "trend line": rp.TrendLinePolicy(),
}
RIVALS = {"random": rp.RandomPolicy(), **SCHOOLS}

if __name__ == "__main__":
    episodes = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    print("| scenario | planner's gain |", " | ".join(RIVALS), "| over the best rule | margin |")
    print("|---" * (len(RIVALS) + 4) + "|")
    for scenario in SCENARIOS:
        weaker = {"weaker skill": rp.WeakerSkillPolicy()} if scenario == "two_skills" else {}
        policies = RIVALS | weaker | {"planner": rp.PlannerPolicy()}
        result = rp.evaluate(scenario, policies, episodes, workers=1)
        shares = [result.compare(name, "planner") for name in RIVALS]
        margin = max(share.ratio_upper - share.ratio_lower for share in shares) / 2
        gain, upper = result.table.loc["planner", ["gain", "upper"]]
        cells = [f"{gain:.4f} ± {upper - gain:.4f}", *(f"{share.ratio:.0%}" for share in shares)]
        lead = result.compare("planner", result.table.gain[[*SCHOOLS, *weaker]].idxmax()) - 1
        cells.append(f"{lead.ratio:+.0%} ({lead.ratio_lower:+.0%} to {lead.ratio_upper:+.0%})")
        print(f"| `{scenario}` |", " | ".join(cells), f"| {100 * margin:.0f} |", flush=True)
        for name in weaker:
            print(f"{name}: {result.compare(name, 'planner').ratio:.0%}")
