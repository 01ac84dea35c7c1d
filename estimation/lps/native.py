"""The native engine: chains that go on until they converge."""

import numpy as np
from tqdm.auto import tqdm

from rtiplan.estimation.convergence import MAX_RHAT, MIN_ESS, Diagnosis
from rtiplan.estimation.lps.draws import Recorder
from rtiplan.estimation.lps.models import LatentModel
from rtiplan.estimation.posterior import CHAINS

_WARMUP, _FIRST_DRAWS, _MAX_DRAWS = 60, 500, 32_000
_MAX_STORED = 40_000_000  # numbers, of which the items' draws are nearly all


def sample_native(model: LatentModel, progress: bool) -> tuple[Recorder, Diagnosis]:
    """Return the recorded draws once they converge, or raise `ConvergenceError`."""
    *streams, rng = np.random.default_rng(model.trial.settings.seed).spawn(CHAINS + 1)
    sampler, recorder = model.sampler, Recorder(model, rng)
    states = [sampler.start(stream) for stream in streams]
    warmup, length = _WARMUP, _FIRST_DRAWS
    with tqdm(None, "Sampling", 0, False, unit="draw", disable=None if progress else True) as bar:
        while True:
            sweeps = warmup + length - recorder.length
            bar.total += CHAINS * sweeps
            for chain, stream in enumerate(streams):
                for sweep in range(sweeps):
                    states[chain] = sampler.sweep(states[chain], stream)
                    if sweep >= warmup:
                        recorder.add(chain, states[chain])
                    bar.update()
            if (diagnosis := recorder.diagnose()).converged:
                return recorder, diagnosis
            most = min(_MAX_DRAWS, max(2000, _MAX_STORED // CHAINS // recorder.width))
            if length >= most:
                raise diagnosis.error(model.trial.advice(diagnosis.slowest), recorder.draws())
            if warmup and diagnosis.ess < MIN_ESS / 4:
                recorder = Recorder(model, rng)  # so slow a chain was still warming up
            shortfall = max(MIN_ESS / (diagnosis.ess + 1), (diagnosis.rhat - 1) / (MAX_RHAT - 1))
            warmup, length = 0, min(most, int(length * np.clip(1.1 * shortfall, 1.3, 3)))
