"""Compare the rules that schools use with the planner, on the same simulated students."""

import rtiplan as rp

policies = {
    "random": rp.RandomPolicy(),
    "cut score": rp.CutScorePolicy(),
    "teacher overrides": rp.OverridePolicy(override=0.5, teacher_noise=0.3),
    "lowest first": rp.LowestFirstPolicy(),
    "four-point rule": rp.FourPointPolicy(),
    "trend-line rule": rp.TrendLinePolicy(),
    "planner": rp.PlannerPolicy(),
}
scenario = rp.make_scenario("almond", n_students=400, seats=64)
behind = {"start behind": rp.Subgroup(share=0.2, gap=-0.6)}
result = rp.evaluate(scenario, policies, episodes=30, subgroups=behind)
print(result)
print("The planner's gain, as a multiple of the cut score's")
for students in ("all", "lowest tenth", "start behind"):
    ratio, lower, upper = result.compare("planner", "cut score", students).iloc[3:]
    print(f"{students}: {ratio:.2f} ({lower:.2f} to {upper:.2f})")
