"""The model with classes or strata: its reported values, its prior and its predictions."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy.special import logsumexp

from rtiplan.estimation.arrays import Floats, group_means
from rtiplan.estimation.lps.class_gibbs import ClassSampler, ClassState, draw_classes
from rtiplan.estimation.lps.design import TrialArrays
from rtiplan.estimation.lps.models import Arrays, Report
from rtiplan.estimation.lps.outcome import OutcomeState

_DIMS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("effect", "effect_observed"), ("treated_arm", "stratum")),
    "share": ("stratum",),
    "a": ("step",),
    "beta_m": ("step", "term"),
    "sd_m": ("step", "group"),
    "sigma_y": ("cell",),
    "mean_response": ("item", "stratum"),
}


class ClassesModel:
    """A `LatentModel`."""

    def __init__(self, trial: TrialArrays) -> None:
        self.trial, self.classes, self.sampler = trial, trial.class_model, ClassSampler(trial)

    def labels(self) -> tuple[dict[str, tuple[str, ...]], dict[str, Sequence]]:
        names = self.classes.labels
        steps = [f"{first} to {second}" for first, second in pairwise(names)]
        return _DIMS, {
            "stratum": list(names),
            "step": steps,
            "cell": list(self.classes.cell_labels),
        }

    def complete(self, state: ClassState, rng: Generator) -> None:
        """Nothing is integrated out."""

    def report(self, state: ClassState) -> Report:
        trial, outcome, family = self.trial, state.outcome, self.trial.outcome.family
        weights, (a, effects) = (
            self.sampler.weights(state, self.classes),
            self.sampler.class_effects(state),
        )
        totals, moderation = weights.sum(axis=1) + 1e-300, outcome.moderation(trial)
        effect = (effects + moderation @ weights.T / totals) * family.unit
        values = {
            "effect": effect,
            "share": totals / trial.size,
            "b0": effect @ totals / trial.size,
        }
        if family.name != "normal":
            untreated = outcome.baseline - (moderation * trial.in_arm).sum(axis=0) + a[:, None]
            stds = np.sqrt(group_means(outcome.sigma_y.take(self.classes.cell) ** 2, trial.arm))
            treated = untreated + effects[:, :, None] + moderation[:, None]
            gain = family.expected(treated, stds[1:, None, None], outcome.edges)
            gain -= family.expected(untreated, stds[0], outcome.edges)
            values["effect_observed"] = (
                (gain * weights).sum(axis=-1) / totals * self.classes.affected
            )
            values["b0_observed"] = values["effect_observed"] @ values["share"]
        values |= {"a": np.diff(a) * family.unit, **outcome.report(trial)}
        values |= {"beta_m": state.beta_m[:, 1:], "sd_m": state.sd_m}

        def snapshot() -> Arrays:
            fitted = (weights * self.sampler.class_means(state)).sum(axis=0)
            own = {"beta_m": state.beta_m, "sd_m": state.sd_m, "items": state.items}
            sites = {"sites_m": state.group_m[:, trial.sites[0]]}
            return {"fitted": fitted} | own | sites | outcome.stored(trial)

        return Report(values | self.classes.report(state.items), weights, snapshot)

    def from_prior(self, rng: Generator) -> ClassState:
        trial, priors, sampler = self.trial, self.trial.settings.priors, self.sampler
        state, cells = sampler.start(rng), len(self.classes.cell_labels)
        state.items = self.classes.items_from_prior(rng)
        state.beta_m = rng.normal(0, priors.beta_m, state.beta_m.shape)
        state.sd_m = np.abs(rng.normal(0, priors.sd_m, state.sd_m.shape))
        state.group_m = np.array([trial.mastery_tree.from_prior(sds, rng) for sds in state.sd_m])
        state.outcome = OutcomeState.from_prior(trial, sampler.effect_prior, cells, rng)
        state.member = draw_classes(sampler.membership(state), rng)
        return state

    def restored(self, stored: Arrays, rng: Generator) -> ClassState:
        state = self._state(stored)
        state.member = draw_classes(self.sampler.membership(state), rng)
        return state

    def _state(self, stored: Arrays) -> ClassState:
        return ClassState(
            member=np.zeros(self.trial.size, np.int64),
            items=stored["items"],
            beta_m=stored["beta_m"],
            sd_m=stored["sd_m"],
            group_m=stored["sites_m"][:, self.trial.sites[1]],
            outcome=OutcomeState.restored(self.trial, stored),
        )

    def replicate(self, state: ClassState, rng: Generator) -> Floats:
        observed, classes = self.classes.simulate(state.member, state.items, rng)
        mean = (self.sampler.weights(state, classes) * self.sampler.class_means(state)).sum(axis=0)
        state.outcome.y = rng.normal(mean, state.outcome.sigma_y[classes.cell])
        return observed

    def log_likelihood(self, stored: Arrays, mean: Floats) -> Floats:
        sampler, state = self.sampler, self._state(stored)
        fitted = (sampler.weights(state, self.classes) * sampler.class_means(state)).sum(axis=0)
        stds = state.outcome.sigma_y[self.classes.cell]
        by_scores = self.trial.outcome.log_likelihood(fitted, stds, state.outcome.edges)
        return logsumexp(sampler.joint(state), axis=0) + by_scores * ~sampler.sampled
