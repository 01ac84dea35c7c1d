"""Sampling a Stan program until it converges."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.cmdstan.programs import compile_program
from rtiplan.estimation.cmdstan.toolchain import StanError, borrowed_process, require_toolchain
from rtiplan.estimation.convergence import Diagnosis, diagnose
from rtiplan.estimation.errors import ConvergenceError
from rtiplan.estimation.posterior import CHAINS

_MAX_DIVERGENT = 0.01
_CAUTIOUS_STEPS = (0.95, 0.99)
_MAX_GROWTH = 32


def sample_program(
    program: str | Path,
    data: Mapping[str, Any],
    seed: int,
    *,
    monitor: Callable[[dict[str, Floats]], Diagnosis] = diagnose,
    inits: Mapping[str, Any] | Sequence[Mapping[str, Any]] | float | None = None,
    warmup: int = 500,
    draws: int = 500,
    adapt_delta: float = 0.8,
    advice: str = "The data say too little about the model.",
    **options: Any,
) -> dict[str, Floats]:
    """Return every variable's draws, shaped (chain, draw, ...), or raise `ConvergenceError`.

    The chains go on from where they stopped until `monitor` finds that they have converged. If
    over 1% of transitions diverge, they start again with smaller steps. `options` go to
    cmdstanpy's `sample`, such as `show_progress`, and `advice` ends the error's message.
    """
    executable, rng = compile_program(program), np.random.default_rng(seed)
    for target in (adapt_delta, *(step for step in _CAUTIOUS_STEPS if step > adapt_delta)):
        settings = {"inits": inits, "iter_warmup": warmup, "adapt_delta": target, **options}
        kept: dict[str, Floats] = {}
        length, more, divergent = 0, draws, 0
        while True:
            new, count, settings = _advance(executable, data, more, settings, rng)
            kept = {name: np.hstack([kept[name], new[name]]) for name in new} if kept else new
            length, divergent = length + more, divergent + count
            if divergent > _MAX_DIVERGENT * CHAINS * length:
                break
            if (diagnosis := monitor(kept)).converged:
                return kept
            if length >= _MAX_GROWTH * draws:
                raise diagnosis.error(advice, kept)
            more = max(draws, length // 2)
    raise ConvergenceError(
        f"The sampler did not converge ({divergent / CHAINS / length:.0%} of its transitions "
        f"diverged, even with small steps). {advice}",
        kept,
    )


def _advance(
    executable: Path,
    data: Mapping[str, Any],
    draws: int,
    settings: dict[str, Any],
    rng: np.random.Generator,
) -> tuple[dict[str, Floats], int, dict[str, Any]]:
    """Return draws, the number of divergences, and the settings that resume the chains."""
    from cmdstanpy import CmdStanModel

    environment = require_toolchain().environment
    with tempfile.TemporaryDirectory() as folder, borrowed_process(environment):
        try:
            fit = CmdStanModel(exe_file=executable).sample(
                data,
                chains=CHAINS,
                seed=int(rng.integers(2**31)),
                iter_sampling=draws,
                output_dir=folder,
                sig_figs=12,  # a resumed chain must still meet its constraints
                **{"show_progress": False} | settings,
            )
        except RuntimeError as error:
            raise StanError(f"Stan stopped.\n{_last_words(Path(folder)) or error}") from None
        variables = {
            name: values.reshape(CHAINS, draws, *values.shape[1:])
            for name, values in fit.stan_variables().items()
        }
        if "adapt_delta" in settings:
            settings = {name: v for name, v in settings.items() if not name.startswith("adapt")}
            settings |= {"iter_warmup": 0, "adapt_engaged": False, "metric": fit.metric_type}
            settings |= {"step_size": fit.step_size.tolist(), "inv_metric": list(fit.inv_metric)}
        last = [{name: v[chain, -1] for name, v in variables.items()} for chain in range(CHAINS)]
        return variables, int(fit.divergences.sum()), settings | {"inits": last}


def _last_words(folder: Path) -> str:
    """Return the end of a failed chain's log, of which cmdstanpy passes on only some lines."""
    logs = (log.read_text(errors="replace") for log in sorted(folder.glob("*stdout*")))
    failed = next((log for log in logs if "Elapsed Time" not in log), "")
    return "\n".join(failed.strip().splitlines()[-6:])[-2000:]
