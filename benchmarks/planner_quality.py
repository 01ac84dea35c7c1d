"""The planner against its bound, a one-step rule and the baselines, in every classroom scenario.

    python benchmarks/planner_quality.py [YEARS] [WORKERS]

There are 400 students and 64 seats, and every policy meets the same noise. A gain is over giving no
seats. `realised` is from the students' true year-end scores. `on beliefs` adds up what each
period's seats were expected to gain, by the environment's own filter. That has the same mean and
less noise, except with small groups, whose effects the filter does not track. A class's noise in
eta has mean zero, and is regressed out of the shares of the bound.
"""

import sys
from functools import partial

import gymnasium
import numpy as np
import pandas as pd

import rtiplan as rp
from rtiplan.classroom.catalogue import ONE_SKILL
from rtiplan.estimation.workers import run_tasks

CASES = [("almond", "proficiency"), *((name, "shortfall") for name in ONE_SKILL)]
CASES += [("three_tiers", "proficiency"), ("mastery_logs", "proficiency")]
BASELINES = {
    "cut score": rp.CutScorePolicy(),
    "random": rp.RandomPolicy(),
    "override": rp.OverridePolicy(),
    "noisy override": rp.OverridePolicy(teacher_noise=0.3),
    "lowest first": rp.LowestFirstPolicy(),
    "four-point": rp.FourPointPolicy(),
    "trend line": rp.TrendLinePolicy(),
}


def play(env, policy, seed):
    """Return the year's gain on beliefs, its realised gain and the bound, each for one student."""
    classroom, total = env.unwrapped, 0.0
    scenario, (before, _) = classroom.scenario, env.reset(seed=seed)
    name, sign = ("chance", 1) if scenario.objective == "proficiency" else ("shortfall", -1)
    bound = policy.bound(before, classroom) if type(policy) is rp.PlannerPolicy else np.nan
    for _ in scenario.decisions:
        after = env.step(policy.act(before, classroom))[0]
        placed = before | {key: after[key] for key in ("step", "seated", "tier3") if key in after}
        change = rp.beliefs(placed, scenario)[name] - rp.beliefs(before, scenario)[name]
        total, before = total + sign * change.mean(), after
    return total, realised(classroom.outcomes()), bound


def realised(truth):
    return (truth["utility"] - truth["utility_without"]).mean()


def year(case, seed):
    env = gymnasium.make(
        "rtiplan/Classroom-v0", scenario=case[0], objective=case[1], n_students=400, seats=64
    )
    gains = {name: realised(rp.rollout(env, each, seed).truth) for name, each in BASELINES.items()}
    gains["on beliefs"], gains["planner"], gains["bound"] = play(env, rp.PlannerPolicy(), seed)
    gains["one-step on beliefs"], gains["one-step"], _ = play(env, rp.OneStepPolicy(), seed)
    truth = env.unwrapped.outcomes()
    gains["noise"] = np.mean(truth["eta"] * (truth["proficiency"] < -0.8))
    return gains


def without_noise(gain, gains):
    return gain - np.polyfit(gains["noise"], gain - gains["bound"], 1)[0] * gains["noise"]


def ratio(top, bottom, scale=1, decimals=2):
    """Write the ratio of two means, with the half-width of its 95% interval."""
    value = top.mean() / bottom.mean()
    half = 1.96 * (top - value * bottom).sem() / bottom.mean()
    return f"{scale * value:.{decimals}f} ± {scale * half:.{decimals}f}"


if __name__ == "__main__":
    years = int(sys.argv[1]) if len(sys.argv) > 1 else 250
    workers = int(sys.argv[2]) if len(sys.argv) > 2 else None
    print(
        "| scenario | objective | % of bound, on beliefs | one-step | % of bound, realised | "
        "times the cut score | one-step | best baseline | times that |\n" + "|---" * 9 + "|"
    )
    for case in CASES:
        gains = pd.DataFrame(run_tasks(partial(year, case), range(years), workers, " ".join(case)))
        best = gains[list(BASELINES)].mean().idxmax()
        shares = ("on beliefs", "one-step on beliefs", "planner")
        cells = [
            *case,
            *(ratio(without_noise(gains[name], gains), gains["bound"], 100, 1) for name in shares),
            *(ratio(gains[name], gains["cut score"], 1, 3) for name in ("planner", "one-step")),
            best,
            ratio(gains["planner"], gains[best], 1, 3),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
