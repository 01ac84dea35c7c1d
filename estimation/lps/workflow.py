"""A fit's prior, predictive draws and pointwise likelihood, as the groups that ArviZ reads."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from rtiplan.estimation.arrays import Floats, group_means
from rtiplan.estimation.lps.design import TrialArrays
from rtiplan.estimation.lps.draws import LatentDraws, Recorder, model_of
from rtiplan.estimation.lps.models import Arrays
from rtiplan.estimation.posterior import Posterior
from rtiplan.estimation.threads import one_blas_thread

_PRIOR_DRAWS = 200
_STUDENTS = {"outcome": "student_with_outcome", "mean_response": "student_with_log"}


@one_blas_thread
def arviz_groups(trial: TrialArrays, latents: LatentDraws) -> dict[str, xr.Dataset]:
    """Return every group but the posterior, at the draws that `latents` holds."""
    model, rng = model_of(trial), np.random.default_rng(trial.settings.seed)
    stored = [latents.stored(draw) for draw in range(len(latents.position))]
    chains, draws = (np.unique(column) for column in latents.position.T)

    def replicated(state: Any) -> Arrays:
        responses, outcome = model.replicate(state, rng), state.outcome
        recorded = (
            trial.outcome.family.record(outcome.y, outcome.edges) if trial.has_outcome else None
        )
        return _by_student(trial, responses, recorded)

    prior, from_prior = Recorder(model, rng, chains=1), []
    for _ in range(_PRIOR_DRAWS):
        from_prior.append(replicated(state := model.from_prior(rng)))
        prior.add(0, state)
    prior_draws = prior.draws()

    # A student with neither a log nor an outcome adds nothing, and would only trouble `loo`.
    seen = np.arange(trial.size) < (trial.logged or trial.size)
    ids = {"student": trial.ids, "student_with_log": trial.ids[: trial.logged]}
    recorded = trial.outcome.recorded if trial.has_outcome else None
    if recorded is not None:
        seen |= ~np.isnan(recorded)
        ids["student_with_outcome"] = trial.ids[~np.isnan(recorded)]
    pointwise = ({"record": model.log_likelihood(each, latents.mean)[seen]} for each in stored)

    def dataset(rows: Iterable[Arrays], **coords: Any) -> xr.Dataset:
        rows, variables = list(rows), {}
        leading = {name: coords[name] for name in ("chain", "draw") if name in coords}
        for name in rows[0]:
            values = np.reshape([row[name] for row in rows], (*map(len, leading.values()), -1))
            dimension = _STUDENTS.get(name, "student")
            labels = np.asarray(coords.get(dimension, ids[dimension]), object)
            variables[name] = xr.DataArray(
                values, leading | {dimension: labels}, (*leading, dimension)
            )
        # By ID, so that fits of one trial under different models line up.
        return xr.Dataset({name: array.sortby(array.dims[-1]) for name, array in variables.items()})

    observed = trial.log.y if trial.take_up is None else trial.take_up.astype(float)
    predicted = (replicated(model.restored(each, rng)) for each in stored)
    return {
        "log_likelihood": dataset(pointwise, chain=chains, draw=draws, student=trial.ids[seen]),
        "posterior_predictive": dataset(predicted, chain=chains, draw=draws),
        "prior": Posterior(prior_draws, **prior.labels(prior_draws)).posterior,
        "prior_predictive": dataset(from_prior, chain=[0], draw=np.arange(_PRIOR_DRAWS)),
        "observed_data": dataset([_by_student(trial, observed, recorded)]),
    }


def _by_student(trial: TrialArrays, responses: Floats, outcome: Floats | None) -> Arrays:
    values = {} if outcome is None else {"outcome": outcome[~np.isnan(trial.outcome.recorded)]}
    if trial.take_up is not None:
        return values | {"take_up": responses}
    return values | {"mean_response": group_means(responses, trial.log.student)}
