"""The model with latent traits: its reported values, its prior and its predictions."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from rtiplan.estimation.arrays import Floats, centred
from rtiplan.estimation.lps.design import TrialArrays
from rtiplan.estimation.lps.gibbs import GibbsSampler
from rtiplan.estimation.lps.items import Graded, Rasch, Share
from rtiplan.estimation.lps.models import Arrays, Report
from rtiplan.estimation.lps.outcome import OutcomeState
from rtiplan.estimation.lps.quadrature import pointwise_log_likelihood
from rtiplan.estimation.lps.state import (
    LKJ_SHAPE,
    Effects,
    LpsParameters,
    effect_prior,
    no_outcome,
    starting_values,
)

_DIMS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("difficulty", "slope", "intercept", "guess", "noise"), ("item",)),
    **dict.fromkeys(("a", "sigma_m", "eta_std", "eta_iqr", "variance_explained"), ("trait",)),
    **dict.fromkeys(("b1", "b1_direct", "b1_observed", "slope_per_iqr"), ("treated_arm", "trait")),
    "thresholds": ("item", "threshold"),
    "beta_m": ("trait", "term"),
    "beta_left": ("trait", "leavers"),
    "sd_m": ("trait", "group"),
    "sigma_y": ("arm",),
    "correlation": ("pair",),
    "arm_shift": ("location",),
}


class TraitsModel:
    """A `LatentModel`. Eta is reported centred on the sample, in logits of an average item."""

    def __init__(self, trial: TrialArrays) -> None:
        self.trial, self.sampler = trial, GibbsSampler(trial)
        self._quartiles = np.round(np.array([0.25, 0.75]) * (trial.size - 1)).astype(int)
        self._x_covariance = trial.x @ trial.x.T / trial.size
        self._usable = np.array([trait.x[: len(trial.x)].any(axis=1) for trait in trial.traits])
        self._pairs = np.triu_indices(len(trial.traits), 1)
        self._is_intercept = trial.model.has("intercept", trial.log.coding)

    def labels(self) -> tuple[dict[str, tuple[str, ...]], dict[str, Sequence]]:
        trial, names = self.trial, [trait.name for trait in self.trial.traits]
        arms = trial.settings.arms
        locations = [
            f"{arms[trait.location_arm[at]]}, {trait.name}, set {trait.location_set[at] + 1}"
            for trait in trial.traits
            for at in trait.later_locations
        ]
        items = self._items(starting_values(trial, np.random.default_rng(0)).items)
        return _DIMS, {
            "trait": names,
            "pair": [" and ".join(pair) for pair in combinations(names, 2)],
            "arm": list(arms),
            "location": locations,
            "leavers": [arms[arm] for arm in trial.arms_with_leavers],
            "threshold": list(range(1, 1 + items.get("thresholds", np.empty(0)).shape[-1])),
        }

    def complete(self, state: LpsParameters, rng: Generator) -> None:
        state.impute(self.trial, slice(self.trial.treated, self.trial.size), rng)

    def report(self, state: LpsParameters) -> Report:
        trial, unit, terms = self.trial, state.units(self.trial), len(self.trial.x)
        centre = state.eta.sum(axis=1) / trial.size
        eta = (state.eta - centre[:, None]) * unit[:, None]
        covariance = eta @ eta.T / trial.size
        low, high = np.sort(eta.astype(np.float32)).take(self._quartiles, 1).T
        variance, iqr, beta_m = covariance.diagonal(), high - low, state.beta_m * unit[:, None]
        beta_m, beta_left = beta_m[:, :terms] * self._usable, beta_m[:, terms:]
        values = self._effects(state, eta, centre, unit, iqr) if trial.has_outcome else {}
        values |= {"beta_m": beta_m, "sigma_m": np.sqrt(state.covariance.diagonal()) * unit}
        values |= {"sd_m": state.sd_m * unit[:, None], "eta_std": np.sqrt(variance), "eta_iqr": iqr}
        values["variance_explained"] = (beta_m @ self._x_covariance * beta_m).sum(axis=1) / variance
        values["beta_left"] = beta_left
        if len(eta) > 1:
            values["correlation"] = (covariance / np.sqrt(np.outer(variance, variance)))[
                self._pairs
            ]

        items, shifts = state.items.copy(), []
        for trait, own_centre, own_unit in zip(trial.traits, centre, unit, strict=True):
            locations, own = trait.location_design @ state.offset[trait.offsets], items[trait.items]
            by_set = locations[trait.first_location]
            shifts.append(
                (locations - by_set[trait.location_set])[trait.later_locations] * own_unit
            )
            if trial.model.parameters:
                shift = trial.model.slopes(own) * (by_set + own_centre)[trait.item_set, None]
                own += shift * self._is_intercept[trait.items]
            if "slope" in trial.model.parameters:
                own[:, 0] /= own_unit
        values["arm_shift"] = np.concatenate(shifts)

        def snapshot() -> Arrays:
            sites = state.eta_mean - state.from_terms(trial)
            stored = {
                "items": items,
                "raw_items": state.items,
                "centre": centre,
                "fitted": np.empty(0),
            }
            stored |= {name: getattr(state, name) for name in ("offset", "beta_m", "covariance")}
            if trial.has_outcome:
                stored |= state.outcome.stored(trial) | {"fitted": state.fitted(trial, state.eta)}
            return stored | {"sites_m": sites[:, trial.sites[0]]}

        return Report(values | self._items(items), eta, snapshot)

    def _effects(
        self, state: LpsParameters, eta: Floats, centre: Floats, unit: Floats, iqr: Floats
    ) -> Arrays:
        """`b0`, `b1` and `b2` are the regression of the students' whole effects on eta."""
        trial, outcome, family = self.trial, state.outcome, self.trial.outcome.family
        a, b0, b1, b2 = Effects.of(outcome.effects * family.unit, trial)
        b0, b1 = b0 + b1 @ centre, b1 / unit
        if trial.quadratic:
            b0 = b0 + b2 * np.mean(state.eta**2)
            b1, b2 = b1 + 2 * b2 * centre / unit, b2 / unit**2
        values, pooled_std = {"a": a / unit, "b0": b0, "b1": b1}, family.unit
        values |= {"b2": b2[0]} if trial.quadratic else {}
        if len(outcome.gamma):
            basis = np.vstack([eta, eta**2 - np.mean(eta**2)]) if trial.quadratic else eta
            slopes = _regress(outcome.moderation(trial) * family.unit, basis)
            values |= {"b1": b1 + slopes[:, : len(eta)], "b1_direct": b1}
            values |= {"b2": b2[0] + slopes[0, -1]} if trial.quadratic else {}
        if family.name != "normal":
            pooled_std = values["latent_std"] = centred(outcome.y, trial.arm).std() * family.unit
            gain = self._recorded_effects(state)
            values |= {"b0_observed": gain.mean(axis=1), "b1_observed": _regress(gain, eta)}
        return values | {"slope_per_iqr": values["b1"] * (iqr / pooled_std)} | outcome.report(trial)

    def _recorded_effects(self, state: LpsParameters) -> Floats:
        """Return each arm's expected effect on each student's recorded outcome."""
        trial, outcome, family = self.trial, state.outcome, self.trial.outcome.family
        (a, b0, b1, b2), moderation = state.effects(trial), outcome.moderation(trial)
        untreated = outcome.baseline - (moderation * trial.in_arm).sum(axis=0) + a @ state.eta
        effect = b0[:, None] + np.dot(b1, state.eta) + b2.sum() * state.eta[0] ** 2 + moderation
        means = np.vstack([untreated, untreated + effect])
        expected = family.expected(means, outcome.sigma_y[:, None], outcome.edges)
        return expected[1:] - expected[0]

    def _items(self, items: Floats) -> Arrays:
        model = self.trial.model
        if isinstance(model, Rasch):
            return {"difficulty": -items[:, 0]}
        if isinstance(model, Graded):
            return {
                "slope": items[:, 0],
                "thresholds": model.thresholds(items, self.trial.log.coding),
            }
        links = {"guess": expit, "noise": np.exp}
        return {
            name: links.get(name, np.copy)(items[:, column])  # type: ignore[operator]
            for column, name in enumerate(model.parameters)
        }

    def from_prior(self, rng: Generator) -> LpsParameters:
        trial, priors = self.trial, self.trial.settings.priors
        state, traits = starting_values(trial, rng), len(trial.traits)
        mean, sd = self.sampler.item_prior
        drawn = rng.normal(mean, sd, state.items.shape)
        state.items = np.where(np.isnan(state.items), np.nan, drawn)
        if isinstance(trial.model, Graded):
            state.items[:, 1:] = -np.sort(-state.items[:, 1:])
        state.offset = rng.normal(0, priors.offset, len(state.offset))
        state.beta_m = rng.normal(0, priors.beta_m, state.beta_m.shape)
        state.sd_m = np.abs(rng.normal(0, priors.sd_m, state.sd_m.shape))
        while True:  # the LKJ prior, by rejection
            upper = np.triu(rng.uniform(-1, 1, (traits, traits)), 1)
            correlation = upper + upper.T + np.eye(traits)
            if rng.random() < max(np.linalg.det(correlation), 0) ** (LKJ_SHAPE - 1):
                break
        sigma = np.abs(rng.normal(0, priors.sigma_m, traits))
        state.covariance = correlation * np.outer(sigma, sigma)
        groups = [trial.mastery_tree.from_prior(sds, rng) for sds in state.sd_m]
        state.eta_mean = state.from_terms(trial) + groups
        state.eta = state.eta_mean + state.draw_residuals(trial.size, rng)
        if trial.has_outcome:
            state.outcome = OutcomeState.from_prior(trial, effect_prior(trial), trial.arms + 1, rng)
            state.control_std = float(state.marginal_stds(trial)[0])
        return state

    def _state(self, stored: Arrays) -> LpsParameters:
        trial = self.trial
        state = LpsParameters(
            eta=np.empty(0),
            eta_mean=stored["sites_m"][:, trial.sites[1]],
            offset=stored["offset"],
            items=stored["raw_items"].copy(),
            beta_m=stored["beta_m"],
            sd_m=np.empty(0),
            covariance=stored["covariance"],
            outcome=OutcomeState.restored(trial, stored) if trial.has_outcome else no_outcome(),
        )
        state.eta = state.eta_mean = state.eta_mean + state.from_terms(trial)
        return state

    def restored(self, stored: Arrays, rng: Generator) -> LpsParameters:
        state = self._state(stored)
        state.eta = state.eta_mean + state.draw_residuals(self.trial.size, rng)
        return state

    def replicate(self, state: LpsParameters, rng: Generator) -> Floats:
        trial, responses = self.trial, []
        if trial.has_outcome:
            state.outcome.y = rng.normal(
                state.fitted(trial, state.eta), state.outcome.sigma_y[trial.arm]
            )
        for index, trait in enumerate(trial.traits):
            ability = (state.eta[index] + state.location(trial, index, trial.size))[
                trait.log.student
            ]
            if isinstance(trial.model, Share):
                return trial.log.share.mean() + trial.log.share.std() * ability
            items = state.items[trait.items]
            responses.append(trial.model.simulate(ability, trait.log.item, items, rng))
        return np.concatenate(responses)

    def log_likelihood(self, stored: Arrays, mean: Floats) -> Floats:
        state = self._state(stored)
        start = np.atleast_2d(mean) / state.units(self.trial)[:, None] + stored["centre"][:, None]
        return pointwise_log_likelihood(self.trial, state, start)


def _regress(values: Floats, basis: Floats) -> Floats:
    """Return the slopes of each row of `values` on the rows of `basis`, which have mean zero."""
    return np.linalg.solve(basis @ basis.T, basis @ values.T).T.astype(float)
