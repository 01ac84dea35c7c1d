"""Students with known skills, probes and a state test, drawn without rtiplan's own simulator."""

import numpy as np
import pandas as pd

TIMES = np.array([0.1, 0.45, 0.8])
PROBE = {"spread": 18.0, "offset": 6.0, "error": 7.0, "growth": 40.0, "start": 30.0}
STATE = {"spread": 60.0, "offset": 25.0, "error": 20.0}


def simulate(size=2000, seed=0, correlation=0.6, effect=12.0, years=1):
    """Return the tests, the spells and the error-free levels (students, skills) at each screening.

    The lowest fifth in reading have a seat, and with it a probe every two weeks.
    """
    rng = np.random.default_rng(seed)
    root = np.linalg.cholesky([[1, correlation], [correlation, 1]])
    level, slope = rng.normal(size=(size, 2)) @ root.T, rng.normal(0, 0.2, (size, 2))
    knack, of_state = rng.normal(size=(2, size))
    student, school = np.arange(size), np.arange(size) % 4
    tests, spells, truth, now = [], [], [], 0.0

    def sit(measure, time, score, rows=slice(None)):
        columns = {"student": student, "school": school, "time": time, "score": score}
        window = dict(zip(TIMES, ("Fall", "Winter", "Spring"), strict=True)).get(round(time % 1, 9))
        tests.append(pd.DataFrame(columns).assign(measure=measure, window=window)[rows])

    def grow(to, seated):
        nonlocal level, now
        level = level + slope * (to - now) + rng.normal(0, np.sqrt(0.1 * (to - now)), (size, 2))
        level[:, 0] += seated * effect / 30 * (to - now)
        now = to

    seated = np.zeros(size, dtype=bool)
    for time in (np.arange(years)[:, None] + TIMES).ravel():
        for week in np.arange(now + 0.02, time, 2 / 52) if seated.any() else ():
            grow(week, seated)
            seen = PROBE["spread"] * level[:, 0] + PROBE["offset"] * knack
            mean = PROBE["start"] + PROBE["growth"] * week
            sit("Probe", week, np.maximum(rng.normal(mean + seen, PROBE["error"]), 0), seated)
        grow(time, seated)
        truth.append(level.copy())
        reading = 100 + 40 * time + rng.normal(30 * level[:, 0], 12)
        sit("Reading", time, reading)
        sit("Maths", time, 200 + 15 * time + rng.normal(10 * level[:, 1], 4))
        closing = np.isclose(time % 1, TIMES[-1])
        if closing:
            seen = STATE["spread"] * level[:, 0] + STATE["offset"] * of_state
            sit("State", time - 0.02, rng.normal(2400 + seen, STATE["error"]))
        seated = (pd.Series(reading).groupby(school).rank(pct=True).to_numpy() <= 0.2) & ~closing
        spell = {"student": student, "start": time, "end": time + 0.35, "tier": 2}
        spells.append(pd.DataFrame(spell).assign(subject="reading", programme="Phonics")[seated])
    return pd.concat(tests, ignore_index=True), pd.concat(spells), np.array(truth)
