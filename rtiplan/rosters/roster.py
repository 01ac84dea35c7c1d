"""A decision as a table: a row for each student, with the reason for their tier."""

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools, Ints, sum_so_far
from rtiplan.planning.decision import Decision
from rtiplan.rosters.guarantees import Ground
from rtiplan.rosters.present import change_of

ON_TRACK = 0.8  # the chance of reaching the benchmark without a seat

# `read_records(rosters=)` knows a guarantee or a team's choice by the first word of its reason.
GROUNDS = {
    Ground.LOCKED: "Locked in this tier.",
    Ground.EXCLUDED: "Excluded from the seats.",
    Ground.STAY: "Keeps the seat until the minimum stay is over.",
    Ground.FLOOR: "Guaranteed a seat by a latest score below the floor.",
    Ground.TIER3: "Stays in Tier 3, which this plan does not review.",
}


def settled_reasons(tier: Ints, ground: Ints) -> dict[str, Bools]:
    """Return the reasons that are not the planner's own choice, and mark whom each is for."""
    drawn = ground == Ground.LOTTERY
    return {reason: ground == each for each, reason in GROUNDS.items()} | {
        "Won a seat in the lottery among students of nearly equal need.": drawn & (tier > 1),
        "Waiting for a seat: lost the lottery among students of nearly equal need.": drawn,
    }


def first_reason(reasons: dict[str, Bools]) -> pd.Categorical:
    """Return for each student the first reason that holds."""
    codes = np.select(list(reasons.values()), range(len(reasons)))
    return pd.Categorical.from_codes(codes, list(reasons))


def places_in_line(order: Ints, tier: Ints, excluded: Bools, school: Ints) -> tuple[Ints, Ints]:
    """Return each student's `priority` in their school, and their place on its `waitlist` or 0."""
    stage = np.where(excluded, 3, 3 - tier).astype(np.int8)
    line = order[np.argsort(stage[order], kind="stable")]
    priority = np.empty_like(line)
    priority[line] = sum_so_far(np.ones_like(line), school[line])
    seated = np.bincount(school, tier > 1).astype(np.int64)[school]
    return priority, (priority - seated) * ((tier == 1) & ~excluded)


def roster_of(
    decision: Decision,
    action: Ints,
    in_tier3: Bools,
    ground: Ints,
    facts: dict[str, np.ndarray],
    default_action: Ints | None,
) -> pd.DataFrame:
    """Return the roster. Those `in_tier3` have it outside the plan.

    `default_action` is what the default objective gives, if it is another.
    """
    problem, order = decision.problem, decision.order
    benchmark, everybody = problem.benchmark, np.arange(problem.size)
    tier = np.where(in_tier3, 3, action + 1)
    priority, waitlist = places_in_line(order, tier, ground == Ground.EXCLUDED, problem.school)
    forecasts, shortfall = problem.forecasts, problem.shortfalls
    if problem.periods > 1 and problem.outlook.process.effect.fades:
        forecasts = problem.forecasts_over(problem.year.times[1] - problem.year.times[0])
        shortfall = np.column_stack([forecast.shortfall(benchmark) for forecast in forecasts])
    mean = np.column_stack([forecast.mean() for forecast in forecasts])
    chance = np.column_stack([forecast.chance_of(benchmark) for forecast in forecasts])
    seat = (everybody, np.maximum(action, 1))
    displaced = (waitlist > 0) & (default_action > 0 if default_action is not None else False)
    columns = {
        **{name: facts[name] for name in ("student", "school")},
        "tier": tier,
        "priority": priority,
        **{name: facts[name] for name in ("grade", "latest_score", "weeks_since_test")},
        "benchmark": benchmark,
        "forecast": mean[:, 0],
        "forecast_with_seat": mean[seat],
        "chance": chance[:, 0],
        "chance_with_seat": chance[seat],
        "shortfall": shortfall[:, 0],
        "shortfall_with_seat": shortfall[seat],
        "gain": problem.gains[seat],
        "waitlist": waitlist,
        "reason": _reasons(
            decision, action, ground, chance[:, 0], displaced, facts["present_tier"]
        ),
    }
    if default_action is not None:
        columns["tier_by_shortfall"] = np.where(in_tier3, 3, default_action + 1)
    columns |= {
        "present_tier": facts["present_tier"],
        "change": change_of(facts["present_tier"], tier),
    }
    return pd.DataFrame(columns)


def _passed_over(decision: Decision, action: Ints, ground: Ints) -> Bools:
    """Mark those without a seat who rank above a schoolmate whom the planner chose for Tier 2."""
    school, backwards = decision.problem.school, decision.order[::-1]
    chosen = (action == 1) & (ground == Ground.NONE)
    behind = np.empty_like(backwards)
    behind[backwards] = sum_so_far(chosen[backwards].astype(np.int64), school[backwards])
    return (action == 0) & (behind > 0)


def _behind_for_programme(decision: Decision, chosen: Bools) -> Bools:
    """Mark those in more need than a schoolmate who was chosen for a stronger programme."""
    problem, backwards = decision.problem, decision.problem.need_order[::-1]
    offered = problem.offer.mean
    if decision.by_need or not offered.any():
        return np.zeros(problem.size, dtype=bool)
    of_chosen = pd.Series(np.where(chosen, offered, -np.inf)[backwards], backwards)
    return of_chosen.groupby(problem.school[backwards]).cummax().sort_index().to_numpy() > offered


def _reasons(
    decision: Decision,
    action: Ints,
    ground: Ints,
    chance: np.ndarray,
    displaced: Bools,
    present: Ints,
) -> pd.Categorical:
    problem, by_need = decision.problem, decision.by_need
    aim = {
        "shortfall": "the expected shortfall",
        "proficiency": "the chance of reaching the benchmark",
    }.get(problem.objective.name, "your objective")
    seated, on_track = action > 0, chance >= ON_TRACK
    chosen = seated & np.isin(ground, (Ground.NONE, Ground.LOTTERY))
    rivals = "are in greater need" if by_need else "gain more from one"
    reasons = {
        **settled_reasons(action + 1, ground),
        f"Moves down, as Tier 3's seats go to others who {rivals}.": (present == 3) & (action == 1),
        "Likely to reach the benchmark anyway, but next in line for a seat.": seated & on_track,
        "Among those expected to end the year furthest below the benchmark.": (
            seated & (by_need | (problem.unproven & (action == 1)))
        ),
        f"Among those for whom Tier 3 does most for {aim}.": action == 2,
        f"Among those for whom a seat does most for {aim}.": seated,
        "Would be seated for need, but this objective gains more from others.": displaced,
        "Likely to reach the benchmark without a seat.": on_track,
        "A seat is not expected to help this student.": ~decision.queue.helps[:, 1],
        "Waiting for a seat: the school gives out none in this period, beyond any guaranteed.": (
            np.bincount(problem.school, chosen)[problem.school] == 0
        ),
        "Waiting for a seat: another grade's programme is expected to add more.": (
            _behind_for_programme(decision, chosen)
        ),
        "High in the queue, but a classroom or grade limit or a group's size is in the way.": (
            _passed_over(decision, action, ground)
        ),
        f"Waiting for a seat: others {rivals}{', now or later' * bool(problem.budget)}.": ~seated,
    }
    return first_reason(reasons)
