"""The Stan engine: it samples a model's program, and records the draws as states."""

import sys
from typing import Any

import numpy as np

from rtiplan.estimation.cmdstan.nuts import sample_program
from rtiplan.estimation.convergence import Diagnosis
from rtiplan.estimation.errors import ConvergenceError
from rtiplan.estimation.lps.class_stan import ClassesProgram
from rtiplan.estimation.lps.draws import Recorder
from rtiplan.estimation.lps.models import Arrays, LatentModel
from rtiplan.estimation.lps.trait_stan import TraitsProgram

_PILOT_WARMUP, _PILOT_DRAWS, _PILOT_DRAWS_TO_CHOOSE = 60, 60, 1500
# The programs scale their parameters well enough that a short warm-up does.
_WARMUP: dict[str, Any] = {
    "warmup": 200,
    "adapt_init_phase": 20,
    "adapt_metric_window": 40,
    "adapt_step_size": 50,
}


def sample_stan(model: LatentModel, progress: bool) -> tuple[Recorder, Diagnosis]:
    """Return the recorded draws once they converge, or raise `ConvergenceError`.

    A moment of the native sampler gives the starts, the guides and the likely sets of moderators.
    """
    trial, rng = model.trial, np.random.default_rng(model.trial.settings.seed)
    program = (TraitsProgram if trial.traits else ClassesProgram)(model, rng)
    state = model.sampler.start(rng)
    length = _PILOT_DRAWS_TO_CHOOSE if trial.moderators.averaged else _PILOT_DRAWS
    for sweep in range(-_PILOT_WARMUP, length):
        state = model.sampler.sweep(state, rng)
        if sweep >= 0:
            program.learn(state, sweep, length)
    latest: list[tuple[Recorder, Diagnosis]] = []

    def record(draws: Arrays) -> Recorder:
        recorder = Recorder(model, rng)
        for chain, draw in np.ndindex(*draws["group_m"].shape[:2]):
            recorder.add(chain, program.state({name: v[chain, draw] for name, v in draws.items()}))
        return recorder

    def monitor(draws: Arrays) -> Diagnosis:
        latest[:] = [(recorder := record(draws), recorder.diagnose())]
        return latest[0][1]

    try:
        sample_program(
            program.name,
            _without_empties(program.data()),
            trial.settings.seed,
            monitor=monitor,
            inits=[_without_empties(each) for each in program.inits()],
            advice=trial.advice(),
            show_progress=progress and sys.stderr.isatty() and sys.stdout.isatty(),
            **_WARMUP,
        )
    except ConvergenceError as error:
        raise ConvergenceError(str(error), record(error.draws).draws()) from None
    return latest[0]


def _without_empties(variables: dict[str, Any]) -> dict[str, Any]:
    """JSON loses the shape of an empty array, and Stan needs none of them."""
    return {name: value for name, value in variables.items() if np.size(value)}
