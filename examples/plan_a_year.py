"""Plan a year for two schools: three tiers, small groups, and money that has to last."""

import numpy as np

import rtiplan as rp

model = rp.GrowthModel(obs_mean=80, obs_std=30, treat_eff=0.4, tier3_eff=0.9)
schedule, money = [0.0, 0.25, 0.5, 0.75], 40_000.0
untreated = model.simulate(400, schedule[:-1]).scores
scores = untreated.assign(school=np.where(untreated.student < "241", "Hill", "Vale"))

for period, time in enumerate(schedule[:-1]):
    plan = rp.plan(
        model,
        rp.read_records(scores[scores.time <= time]),
        seats=20,
        benchmark=75,
        schedule=schedule[period:],
        limits=[rp.Limit(3, by="school", tier=3)],
        budget=money,
        costs={2: 1_200, 3: 3_500},
        group_size=(3, 5),
        floor=10,
    )
    print(f"\nAt {time}, with {money:,.0f} left: {plan}")
    print(f"It gains {plan.gain:.0f} {plan.objective.unit}, within {plan.gap:.1%} of the bound.")
    if period == 0:
        first = plan.roster.sort_values(["school", "priority"]).head(5)
        columns = ["student", "tier", "forecast", "forecast_with_seat", "reason"]
        print(first[columns].round(1).to_string(index=False))
        print(plan.more_seats(10).round(1))
    money -= plan.cost

    # Play the period out: each later score rises by what the student's tier added.
    roster = plan.roster.set_index("student")
    added = (roster.forecast_with_seat - roster.forecast) * (roster.tier > 1)
    scores.loc[scores.time == time, "tier"] = scores.student.map(roster.tier)
    scores.loc[scores.time > time, "score"] += scores.student.map(added)

print(f"\nUnspent at the year's end: {money:,.0f}")
