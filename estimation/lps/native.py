"""The native engine: chains that go on until they converge."""

import numpy as np
from tqdm.auto import tqdm

from estimation.convergence import MAX_RHAT, MIN_ESS, Diagnosis, diagnose
from estimation.lps.draws import Recorder
from estimation.lps.gibbs import Chain
from estimation.lps.trial import Trial
from estimation.posterior import CHAINS

_WARMUP, _FIRST_DRAWS, _MAX_DRAWS = 60, 500, 32_000
_MAX_STORED = 40_000_000  # numbers, of which the items' draws are nearly all


def sample_native(trial: Trial, progress: bool) -> tuple[Recorder, Diagnosis]:
    """Return the recorded draws once they converge, or raise `ConvergenceError`."""
    *streams, rng = np.random.default_rng(trial.settings.seed).spawn(CHAINS + 1)
    chains, recorder = [Chain(trial, stream) for stream in streams], Recorder(trial, rng)
    most = int(np.clip(_MAX_STORED / CHAINS / (1 + chains[0].state.items.size), 2000, _MAX_DRAWS))
    warmup, length = _WARMUP, _FIRST_DRAWS
    with tqdm(None, "Sampling", 0, False, unit="draw", disable=None if progress else True) as bar:
        while True:
            sweeps = warmup + length - recorder.length
            bar.total += CHAINS * sweeps
            for index, chain in enumerate(chains):
                for sweep in range(sweeps):
                    chain.sweep()
                    if sweep >= warmup:
                        recorder.add(index, chain.state)
                    bar.update()
            if (diagnosis := diagnose_recorded(recorder)).converged:
                return recorder, diagnosis
            if length >= most:
                raise diagnosis.error(advice(trial, diagnosis.slowest))
            if warmup and diagnosis.ess < MIN_ESS / 4:
                recorder = Recorder(trial, rng)  # so slow a chain was still warming up
            shortfall = max(MIN_ESS / (diagnosis.ess + 1), (diagnosis.rhat - 1) / (MAX_RHAT - 1))
            warmup, length = 0, min(most, int(length * np.clip(1.1 * shortfall, 1.3, 3)))


def diagnose_recorded(recorder: Recorder) -> Diagnosis:
    """Diagnose the structural parameters and, once they pass, the items' too."""
    structural, items = recorder.draws()
    if not (first := diagnose(structural)).converged or not items:
        return first
    # A graded item has NaN for any threshold that it lacks.
    second = diagnose({name: np.nan_to_num(values) for name, values in items.items()})
    return min(first, second, key=lambda each: each.ess)._replace(rhat=max(first.rhat, second.rhat))


def advice(trial: Trial, slowest: str = "") -> str:
    """Say what the data probably lack, from the parameter that mixed worst."""
    if slowest in ("a", "b0", "b1", "b2", "slope_per_iqr", "beta_y", "sigma_y"):
        return (
            "The data hardly show how the outcome depends on eta. That takes covariates that "
            "predict eta, such as a pretest, and logs for many of the treated."
        )
    if slowest in ("sd_m", "sd_y"):
        return "The groups are too few or too small to show their spread. Leave a level out."
    simpler = " Try the Rasch model." if trial.model.name in ("2pl", "3pl") else ""
    return (
        f"The responses, {trial.log.worked.mean():.1f} a student, say too little about eta or "
        f"the items, or do not measure one trait.{simpler}"
    )
