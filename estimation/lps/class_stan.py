"""The data and starts of stan/lps_classes.stan, and its draws as states."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from rtiplan.estimation.lps.class_gibbs import ClassSampler, ClassState
from rtiplan.estimation.lps.class_models import LatentClasses, NormalItems
from rtiplan.estimation.lps.models import Arrays
from rtiplan.estimation.lps.stan_program import Program


class ClassesProgram(Program):
    """A mixture cannot have its moderators integrated out, so it frees the likeliest set alone."""

    name = "lps_classes"

    @cached_property
    def sampler(self) -> ClassSampler:
        return ClassSampler(self.trial)

    @cached_property
    def moderators(self) -> list[int]:
        return list(self.sets.most_common(1)[0][0])

    @property
    def continuous(self) -> bool:
        classes = self.trial.classes
        return isinstance(classes, LatentClasses) and isinstance(classes.items, NormalItems)

    def data(self) -> dict[str, Any]:
        trial, classes = self.trial, self.trial.class_model
        features, width = sparse.csr_array((trial.size, 0)), 1
        if isinstance(classes, LatentClasses):
            features, width = classes.features, classes.items.width
        interactions = trial.interactions[self.moderators]
        outcome = self.outcome_data(classes.cell, len(classes.cell_labels), interactions)
        return (self.design_data() | outcome) | {
            "C": len(classes.labels),
            "n_affected": int(classes.affected.sum()),
            "affected": np.flatnonzero(classes.affected) + 1,
            "allowed": classes.allowed.T.astype(float),
            "n_scored": len(self.sampler.scored),
            "scored": self.sampler.scored + 1,
            "mixed": np.flatnonzero(self.sampler.sampled) + 1,
            "S": features.shape[1] // width,
            "W": width,
            "entries": features.nnz,
            "continuous": int(self.continuous),
            "feature": features.data,
            "feature_column": features.indices + 1,
            "first_feature": features.indptr + 1,
        }

    def inits(self) -> list[dict[str, Any]]:
        return [self._inits(state) for state in self.starts]

    def _inits(self, near: ClassState) -> dict[str, Any]:
        trial, outcome, steps = self.trial, near.outcome, len(near.beta_m)
        inits = self.outcome_inits(outcome, outcome.beta_y) | {
            "beta_m": near.beta_m.T,
            "sd_m_raw": near.sd_m.T,
            "group_m_raw": self.rng.normal(0, 0.5, (len(trial.mastery_tree.parent), steps)),
            "group_y_raw": self.rng.normal(0, 0.1, len(trial.outcome_tree.parent)),
            "a": outcome.effects[:steps],
            "effect": outcome.effects[steps:].reshape(trial.arms, -1),
            "gamma": outcome.gamma[self.moderators],
        }
        if self.continuous:
            return inits | {"item_mean": near.items[..., 0].T, "noise": near.items[0, :, 1]}
        return inits | ({"category_chances": near.items} if near.items.size else {})

    def state(self, draw: Arrays) -> ClassState:
        trial, items = self.trial, draw.get("category_chances", np.empty(0))
        if self.continuous:
            items = np.stack(np.broadcast_arrays(draw["item_mean"].T, draw["noise"]), axis=-1)
        outcome = self.outcome_state(draw, np.append(draw["a"], draw["effect"]))
        outcome.gamma[self.moderators] = draw.get("gamma", [])
        outcome.baseline += (
            outcome.gamma @ trial.interactions + draw["group_y"][trial.outcome_tree.leaf]
        )
        sd_m = np.abs(draw.get("sd_m_raw", np.empty((0, len(draw["a"]))))).T
        group_m = draw["group_m"][trial.mastery_tree.leaf].T
        state = ClassState(np.empty(0, np.int64), items, draw["beta_m"].T, sd_m, group_m, outcome)
        self.sampler.draw_members(state, self.rng)
        return state
