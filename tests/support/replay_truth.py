"""What another rule would truly have done: the same simulated students, placed again."""

import numpy as np

import rtiplan as rp

TIMES = [0, 0.3, 0.6, 0.9]
PRIORITIES = {
    "lowest-first": lambda score, rng: -score,
    "highest of the lower half": lambda score, rng: np.where(score < np.median(score), score, -1e9),
    "lottery": lambda score, rng: rng.random(len(score)),
}
RULES = {
    "lowest-first": "lowest-first",
    "highest of the lower half": lambda s: PRIORITIES["highest of the lower half"](s.score, None),
    "lottery": "lottery",
}


def true_gains(model, placement, size, benchmark, seed):
    """Return the records, and the shortfall that was closed as placed and under each rule."""

    def shortfall(simulation):
        last = simulation.truth[simulation.truth.time == TIMES[-1]]
        return np.maximum(benchmark - last.true_score, 0).sum()

    real = model.simulate(size, TIMES, placement, seed)
    seats = (real.scores.tier == 2).groupby(real.scores.time).sum()

    def by(priority):
        def place(score, cohort, rng):
            return 1 + ((-priority(score, rng)).argsort().argsort() < seats[cohort.time])

        return model.simulate(size, TIMES, place, seed)

    without = shortfall(model.simulate(size, TIMES, None, seed))
    years = {"as placed": real} | {name: by(priority) for name, priority in PRIORITIES.items()}
    return rp.read_records(real.scores), {name: without - shortfall(years[name]) for name in years}
