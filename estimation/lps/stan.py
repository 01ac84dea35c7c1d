"""The Stan engine: the data for stan/lps.stan, and its draws as states."""

import sys
from typing import Any

import numpy as np

from estimation.arrays import Floats
from estimation.cmdstan.nuts import sample_program
from estimation.convergence import Diagnosis
from estimation.lps.draws import Recorder
from estimation.lps.items import Share
from estimation.lps.nested import Regression
from estimation.lps.state import State, starting_state
from estimation.lps.trial import Trial
from estimation.posterior import CHAINS

_KINDS = ("share", "rasch", "2pl", "3pl", "graded", "continuous")
_PRIORS = ("a", "b0", "b1", "b2", "beta_m", "beta_y", "block", "sigma_m", "sigma_y", "sd_m", "sd_y")
_AS_DRAWN = ("beta_m", "sd_m", "effects", "beta_y", "sigma_y", "sd_y")
# The program scales its parameters well enough that a short warm-up does.
_WARMUP: dict[str, Any] = {
    "warmup": 200,
    "adapt_init_phase": 20,
    "adapt_metric_window": 40,
    "adapt_step_size": 50,
}


def sample_stan(trial: Trial, progress: bool) -> tuple[Recorder, Diagnosis]:
    """Return the recorded draws once they converge, or raise `ConvergenceError`."""
    rng = np.random.default_rng(trial.settings.seed)
    reader = _StateReader(trial, rng)
    latest: list[tuple[Recorder, Diagnosis]] = []

    def monitor(draws: dict[str, Floats]) -> Diagnosis:
        recorder = Recorder(trial, rng)
        for chain, draw in np.ndindex(*draws["sigma_m"].shape):
            recorder.add(chain, reader.state({name: v[chain, draw] for name, v in draws.items()}))
        latest[:] = [(recorder, recorder.diagnose())]
        return latest[0][1]

    sample_program(
        "lps",
        program_data(trial),
        trial.settings.seed,
        monitor=monitor,
        inits=[_inits(trial, starting_state(trial, rng), rng) for _ in range(CHAINS)],
        advice=trial.advice(),
        show_progress=progress and sys.stderr.isatty(),
        **_WARMUP,
    )
    return latest[0]


def program_data(trial: Trial) -> dict[str, Any]:
    log, model, outcomes = trial.log, trial.model, len(trial.y)
    exact, levels = isinstance(model, Share), len(trial.groups)
    items, responses = (0, 0) if exact else (len(log.key), len(log.y))
    mastery, outcome = trial.mastery_tree, trial.outcome_tree
    nodes = len(outcome.parent) * bool(outcomes)
    names = (*_PRIORS, "offset", "intercept", "slope", "noise" if model.name != "3pl" else "guess")
    titles = [f"prior_{name}" for name in (*names[:-1], "extra")]
    intercepts = model.has("intercept", log.key).sum(axis=1)[:items]
    return dict(zip(titles, trial.settings.priors.of(names).T, strict=True)) | {
        "N": trial.size,
        "L": trial.logged,
        "E": trial.explicit,
        "T": trial.treated,
        "NY": outcomes,
        "K": len(trial.x),
        "levels": levels,
        "crossed": len(trial.crossed_blocks),
        "quadratic": int(trial.quadratic),
        "x": trial.x.T,
        "y": trial.y,
        "crossed_blocks": trial.crossed_blocks.T[:outcomes],
        "GM": len(mastery.parent),
        "parent_m": mastery.parent + 1,
        "level_m": np.maximum(mastery.level, 0) + 1,
        "leaf_m": mastery.leaf + 1,
        "GY": nodes,
        "parent_y": outcome.parent[:nodes] + 1,
        "level_y": outcome.level[:nodes] + 1,
        "leaf_y": outcome.leaf[:outcomes] + 1,
        "kind": _KINDS.index(model.name),
        "R": responses,
        "S": items,
        "student": log.student[:responses] + 1,
        "value": log.y[:responses],
        "category": log.y[:responses].astype(int) + (model.name == "graded"),
        "first_response": np.searchsorted(log.item, np.arange(items + 1)) + 1,
        "first_intercept": np.cumsum([1, *intercepts]),
        "share": log.standard_share if exact else [],
    }


def _inits(trial: Trial, start: State, rng: np.random.Generator) -> dict[str, Any]:
    model, key, has_y = trial.model, trial.log.key, bool(len(trial.y))
    eta = start.eta[trial.logged * isinstance(model, Share) : trial.explicit] / start.sigma_m
    intercepts = start.items[:, np.array(model.columns(key)) == "intercept"]
    gaps = np.hstack([intercepts[:, :1], np.log(-np.diff(intercepts, axis=1) + 1e-3)])
    return {
        "eta_raw": eta - eta.mean() if len(eta) else [0.0],
        "level_raw": 0.0,
        "beta_m_raw": start.beta_m,
        "log_sigma_m": np.log(start.sigma_m),
        "sd_m_raw": start.sd_m,
        "group_raw": rng.normal(0, 0.5, len(trial.mastery_tree.parent)),
        "offset_raw": 0.0,
        "intercept_raw": gaps[np.isfinite(gaps)],
        "slope_raw": start.items[model.has("slope", key)] * start.sigma_m,
        "extra": start.items[model.has("guess", key) | model.has("noise", key)],
        "effects_raw": start.effects[: has_y * (3 + trial.quadratic)],
        "beta_y_raw": start.beta_y[: has_y * len(trial.x)],
        "blocks": np.zeros(len(trial.crossed_blocks)),
        "log_sigma_y": np.log(start.sigma_y[: 2 * has_y]),
        "sd_y": start.sd_y[: has_y * len(trial.groups)],
    }


class _StateReader:
    """Completes a draw with what the program integrates out."""

    def __init__(self, trial: Trial, rng: np.random.Generator) -> None:
        self.trial, self.rng = trial, rng
        self.outcome = Regression(np.empty((0, trial.size)), trial.classes, trial.outcome_tree)

    def state(self, draw: dict[str, Floats]) -> State:
        trial, model, key, nothing = self.trial, self.trial.model, self.trial.log.key, np.empty(0)
        sigma_m, offset = float(draw["sigma_m"]), float(draw["shared"])
        beta_m, known = draw.get("beta_m", nothing), trial.logged * isinstance(model, Share)
        expected = beta_m @ trial.x + draw["group_m"][trial.mastery_tree.leaf]
        eta, items = expected.copy(), np.full((len(key), len(model.columns(key))), np.nan)
        eta[known : trial.explicit] = draw["level"] + sigma_m * draw["eta_raw"]
        if known:
            eta[:known] = trial.log.standard_share - offset
        for name in model.parameters:
            items[model.has(name, key)] = draw.get(name, draw.get("extra"))
        plain = {name: draw.get(name, nothing) for name in _AS_DRAWN}
        state = State(
            eta, offset, items, sigma_m=sigma_m, expected=expected, baseline=nothing, **plain
        )
        if len(trial.y):
            self._complete_outcome(state, draw.get("blocks", nothing))
        state.impute(trial, True, self.rng)
        return state

    def _complete_outcome(self, state: State, blocks: Floats) -> None:
        trial, (a, _, b1, _) = self.trial, state.effects
        state.baseline = state.beta_y @ trial.x + blocks @ trial.crossed_blocks
        left = trial.y - state.baseline - state.eta_part(state.eta, trial.treated)
        variances = state.sigma_y[[1, 1, 0]] ** 2 + (np.array([0, a + b1, a]) * state.sigma_m) ** 2
        sds = np.append(state.sd_y, trial.settings.priors.block)[None]
        summary = self.outcome.summarise(1 / variances, left[None])
        state.baseline += summary.draw_intercepts(np.empty(0), sds, self.rng)[0][summary.tree.leaf]
