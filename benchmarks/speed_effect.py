"""Time the default estimate and what is built on it, and the filter beside statsmodels'."""

from functools import partial

import numpy as np
import pandas as pd
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter
from timing import MODEL, afresh, best, district

import rtiplan as rp

TIMES = np.arange(10) * 0.08


def features(students):
    records = rp.read_records(district(students))
    effect, repeat = rp.estimate_effect(records), 3 if students < 50_000 else 1
    calls = {
        "estimate_effect": afresh(rp.estimate_effect, records),
        "compare_estimates": afresh(rp.compare_estimates, records, effect),
        "backtest": partial(rp.backtest, records, effect.model),
        "smooth": partial(effect.model.smooth, records),
        "forecast": partial(effect.model.forecast, records, "2025-06-15"),
        "simulate": partial(MODEL.simulate, students, TIMES, rp.CutScore()),
    }
    seconds = {name: best(call, repeat) for name, call in calls.items()}
    return seconds | {"log_likelihood, times as fast as statsmodels": against_statsmodels(students)}


def against_statsmodels(students):
    """Its fastest form: one long series, in which a zero transition starts each student afresh."""
    records = rp.read_records(MODEL.simulate(students, TIMES).scores)
    restart = np.roll(records.history.first, -1)
    covariance = MODEL.slope_corr * MODEL.slope_std
    prior = (
        np.array([0, MODEL.slope_mu]),
        np.array([[1, covariance], [covariance, MODEL.slope_std**2]]),
    )
    peer = KalmanFilter(k_endog=1, k_states=2)
    peer.bind(records.history.score - MODEL.obs_mean)
    peer["design"], peer["obs_cov"] = [[MODEL.obs_slope, 0]], [[MODEL.res_std**2]]
    peer["selection"] = np.eye(2)
    peer["transition"] = np.array([[1, TIMES[1]], [0, 1]])[..., None] * ~restart
    peer["state_intercept"] = prior[0][:, None] * restart
    wiener = np.diag([MODEL.var_innov * TIMES[1], 0])
    peer["state_cov"] = np.where(restart, prior[1][..., None], wiener[..., None])
    peer.initialize_known(*prior)
    assert np.isclose(peer.loglike(), MODEL.log_likelihood(records))
    return best(peer.loglike, 5) / best(lambda: MODEL.log_likelihood(records), 5)


if __name__ == "__main__":
    print(pd.DataFrame({size: features(size) for size in (500, 2_000, 100_000)}).round(3))
