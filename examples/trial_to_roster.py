"""From a randomised trial with mastery logs to a roster that knows who responds."""

import rtiplan as rp

# A trial in which students who master less gain more: the effect is 0.25 - 0.2 * eta SDs a year.
trial = rp.ClassroomEnv(4000, 2000, scenario="mastery_logs")
students, responses = rp.rollout(trial, rp.RandomPolicy(once=True)).trial()
fit = rp.fit_lps(students, responses, covariates=["pretest", "readiness"])

# Next year a school has seated 64 students since the autumn, and plans again at time 0.3.
school = rp.ClassroomEnv(400, 64, scenario="mastery_logs")
year = rp.rollout(school, rp.RandomPolicy(once=True), seed=1)
records = rp.read_records(year.scores.query("time <= 0.3"))
logs = year.trial().responses.query("item <= '24'")  # the first three periods' sections

# The trial lasted 0.9 years, and its outcome was this same test, so a unit of it is one point.
effect = rp.TrialEffect(fit, years=0.9, points=1, logs=logs, sections=24)
plan = rp.plan(rp.GrowthModel(), records, 64, 0.1, [0.3, 0.6, 0.9], trial=effect)

print(plan, *plan.notes, sep="\n")
roster = plan.roster.merge(year.students[["student", "eta"]])
in_need = roster[roster.student.isin(logs.student) & (roster.chance < 0.5)]
print("\nThe true eta of those in need who have had a seat, by their new tier:")
print(in_need.groupby("tier").eta.agg(["size", "mean"]).round(2))
