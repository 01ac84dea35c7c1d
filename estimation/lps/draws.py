"""From either engine's states to the draws that are reported."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rtiplan.estimation.arrays import Floats, Ints
from rtiplan.estimation.convergence import Diagnosis, diagnose
from rtiplan.estimation.lps.class_draws import ClassesModel
from rtiplan.estimation.lps.design import TrialArrays
from rtiplan.estimation.lps.models import Arrays, LatentModel
from rtiplan.estimation.lps.trait_draws import TraitsModel
from rtiplan.estimation.posterior import CHAINS

_MOST_SNAPSHOTS = 125  # a chain
_SHARED_DIMS = {
    **dict.fromkeys(("b0", "b0_observed"), ("treated_arm",)),
    "beta_y": ("term",),
    "sd_y": ("group",),
    "gamma": ("treated_arm", "moderator"),
    "cutpoints": ("cutpoint",),
}
_DROPPED_IF_SINGLE = ("treated_arm", "trait")


def model_of(trial: TrialArrays) -> LatentModel:
    return TraitsModel(trial) if trial.traits else ClassesModel(trial)


@dataclass(frozen=True, eq=False)
class LatentDraws:
    """Each student's eta, in the trial's order, and a few hundred joint draws for the checks.

    With several traits, `mean`, `std` and `eta` have an axis for them before the students'. With
    classes that axis is of the classes, and the values are the student's shares in them.
    """

    mean: Floats
    std: Floats
    position: Ints
    """The chain and the draw of each of those, shaped (draw, 2)."""
    eta: Floats
    """Shaped (draw, student), as is `fitted`."""
    fitted: Floats
    """The mean of each student's standardised latent outcome, given that eta."""
    items: Floats
    """As the measurement model takes them with that eta, shaped (draw, item, parameter)."""
    states: Arrays = field(default_factory=dict)
    """The rest of each of those draws, on the sampler's scale. Releases to 0.4.0 kept none."""

    def stored(self, draw: int) -> Arrays:
        return {name: v[draw] for name, v in self.states.items()} | {"items": self.items[draw]}


class Recorder:
    """Takes each chain's states in order."""

    def __init__(self, model: LatentModel, rng: np.random.Generator, chains: int = CHAINS) -> None:
        self.model, self.rng, trial = model, rng, model.trial
        self._rows: list[list[Floats]] = [[] for _ in range(chains)]
        self._snapshots: list[list[tuple[int, int, Arrays]]] = [[] for _ in range(chains)]
        self._strides = [4] * chains
        self._sums: list[Floats] = [np.zeros(1), np.zeros(1)]
        self._shapes: dict[str, tuple[int, ...]] = {}
        dims, coords = model.labels()
        categories = trial.outcome.family.values if trial.has_outcome else np.empty(0)
        self._dims = _SHARED_DIMS | dims
        self._coords: dict[str, Sequence] = coords | {
            "item": list(trial.log.labels) if trial.responses else [],
            "term": list(trial.raw_x.columns),
            "moderator": list(trial.raw_x.columns[trial.moderators.terms]),
            "group": list(trial.groups),
            "treated_arm": list(trial.settings.arms[1:]),
            "cutpoint": [f"above {value:g}" for value in categories[1:-1]],
        }

    @property
    def length(self) -> int:
        return len(self._rows[-1])

    @property
    def width(self) -> int:
        """The count of numbers in a draw."""
        return len(self._rows[0][0])

    def add(self, chain: int, state: object) -> None:
        rows, snapshots = self._rows[chain], self._snapshots[chain]
        self.model.complete(state, self.rng)
        values, students, snapshot = self.model.report(state)
        self._sums = [self._sums[0] + students, self._sums[1] + students * students]
        self._shapes = self._shapes or {name: np.shape(value) for name, value in values.items()}
        if len(rows) % self._strides[chain] == 0:
            stored = snapshot() | {"eta": students}
            stored |= {name: stored[name].astype(np.float32) for name in ("eta", "fitted")}
            snapshots.append((chain, len(rows), stored))
            if len(snapshots) > _MOST_SNAPSHOTS:
                del snapshots[1::2]
                self._strides[chain] *= 2
        rows.append(np.concatenate(list(values.values()), axis=None))

    def dims(self, name: str) -> tuple[str, ...]:
        """A trial with one treated arm, or one trait, has no dimension for it."""
        dims = self._dims.get(name, ())
        return tuple(d for d in dims if d not in _DROPPED_IF_SINGLE or len(self._coords[d]) > 1)

    def labels(self, draws: Arrays) -> dict[str, dict]:
        """Return the `dims` and `coords` of these draws."""
        dims = {name: self.dims(name) for name in draws if self.dims(name)}
        return {
            "dims": dims,
            "coords": {d: self._coords[d] for each in dims.values() for d in each},
        }

    def draws(self) -> Arrays:
        table, first, draws = np.array(self._rows), 0, {}
        for name, shape in self._shapes.items():
            if size := int(np.prod(shape)):
                sizes = [len(self._coords[dimension]) for dimension in self.dims(name)]
                draws[name] = (
                    table[..., first : first + size].reshape(*table.shape[:2], *sizes).copy()
                )
            first += size
        return draws

    def diagnose(self) -> Diagnosis:
        """Diagnose the structural parameters and, once they pass, the items' too."""
        draws = self.draws()
        if self.model.trial.moderators.averaged:
            del draws["gamma"]  # most are nearly always zero, and the rest show in the effects
        items = {name: draws.pop(name) for name in list(draws) if "item" in self.dims(name)}
        if not (first := diagnose(draws)).converged or not items:
            return first
        # A graded item has NaN for any threshold that it lacks.
        second = diagnose({name: np.nan_to_num(values) for name, values in items.items()})
        slowest = min(first, second, key=lambda each: each.ess)
        return slowest._replace(rhat=max(first.rhat, second.rhat))

    def latents(self) -> LatentDraws:
        mean, square = (total / (len(self._rows) * self.length) for total in self._sums)
        chain, draw, stored = zip(
            *(each for chain in self._snapshots for each in chain), strict=True
        )
        states = {name: np.array([each[name] for each in stored]) for name in stored[0]}
        std, eta = np.sqrt(np.maximum(square - mean**2, 0)), states.pop("eta")
        if len(mean) == 1:
            mean, std, eta = mean[0], std[0], eta[:, 0]
        fitted, items = states.pop("fitted"), states.pop("items")
        return LatentDraws(mean, std, np.column_stack([chain, draw]), eta, fitted, items, states)
