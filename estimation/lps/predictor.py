"""What a fit says about students who were not in the trial."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax

from rtiplan.estimation.arrays import Floats, group_rows
from rtiplan.estimation.errors import RecordsError, RtiplanError
from rtiplan.estimation.lps.covariates import Terms
from rtiplan.estimation.lps.items import MEASUREMENTS
from rtiplan.estimation.lps.log import ResponseLog
from rtiplan.estimation.lps.missing_codes import looks_like_code
from rtiplan.estimation.lps.tables import by_id, read_responses, read_students
from rtiplan.estimation.reading.files import Source
from rtiplan.estimation.reading.sheet import tidy

_GRID, _ZOOMS = np.linspace(-6, 6, 25), 3
_FAR_SDS = 5


@dataclass(frozen=True, eq=False)
class CovariateModel:
    """The moments from which eta can be regressed on any subset of a trial's terms."""

    terms: Terms = field(default_factory=Terms)
    typical: dict[str, float | str] = field(default_factory=dict)
    mean: Floats = field(default_factory=lambda: np.empty(0))
    covariance: Floats = field(default_factory=lambda: np.empty((0, 0)))
    with_eta: Floats = field(default_factory=lambda: np.empty(0))
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Each numeric column's least and greatest value in the trial."""

    def regress(self, students: pd.DataFrame) -> tuple[Floats, Floats, Floats, Floats]:
        """Return what follows from the columns that each student has.

        That is eta's mean and the variance explained; and, shaped (student, term), each centred
        term's mean and what is left of its covariance with eta.
        """
        typed = self.terms.typed(students)
        for name, (low, high) in self.ranges.items():
            values = typed[name]
            negative_code = (values < 0) & (low >= 0) & looks_like_code(values.to_numpy())
            far = values[negative_code | ((values - (low + high) / 2).abs() > high - low)]
            if len(far):
                raise RecordsError(
                    f"The covariate {name!r} is {far.iloc[0]:g} for a student, far outside the "
                    f"trial's range of {low:.3g} to {high:.3g}. Put it on the trial's scale, "
                    "or empty the cell if it is a code for no value."
                )
        x = self.terms.evaluate(typed.fillna(self.typical))[0].to_numpy() - self.mean
        needs = self.terms.sources.values()
        known = np.column_stack([typed[list(columns)].notna().all(axis=1) for columns in needs])
        (mean, explained), (filled, with_eta) = np.zeros((2, len(x))), np.zeros((2, *x.shape))
        for rows in group_rows(
            pd.DataFrame(known).groupby(list(range(len(needs)))).ngroup().values
        ):
            used = known[rows[0]]
            targets = np.column_stack([self.covariance[used], self.with_eta[used]])
            weights = np.linalg.solve(self.covariance[np.ix_(used, used)], targets)
            means, covariances = x[rows][:, used] @ weights, self.with_eta[used] @ weights
            mean[rows], explained[rows] = means[:, -1], covariances[-1]
            filled[rows], with_eta[rows] = means[:, :-1], self.with_eta - covariances[:-1]
        return mean, explained, filled, with_eta


@dataclass(frozen=True, eq=False, repr=False)
class EffectPredictor:
    """A trial's effect curve and item calibration. It holds nothing about any one student.

    The effect, in the outcome's units, is `b0 + b1 * eta + b2 * (eta**2 - eta_std**2)` on average
    at each eta. It is on the latent scale of the outcome's `family`.
    """

    b0: Floats
    b1: Floats
    b2: Floats
    outcome_std: float
    eta_std: float
    measurement: str
    items: pd.DataFrame
    parameters: Floats
    """The items as the measurement model takes them, shaped (item, parameter)."""
    coding: Floats
    covariate_model: CovariateModel = field(default_factory=CovariateModel)
    gamma: Floats | None = None
    """Draws of the direct change in the effect for one unit of each term, if any was freed."""
    family: str = "normal"

    def __repr__(self) -> str:
        b0, b1 = self.b0.mean(), self.b1.mean()
        return f"EffectPredictor(b0 {b0:.3g}, b1 {b1:.3g}, {len(self.items):,} items)"

    @classmethod
    def rasch(
        cls,
        b0: ArrayLike,
        b1: ArrayLike,
        difficulty: Mapping[object, float],
        eta_std: float = 1.0,
        outcome_std: float = 1.0,
    ) -> "EffectPredictor":
        """Build one from known values, or draws, of a Rasch model without covariates."""
        first, second = (np.ravel(b).astype(float) for b in np.broadcast_arrays(b0, b1))
        labels = pd.Index([tidy(item) for item in difficulty], name="item")
        items = pd.DataFrame({"difficulty": list(difficulty.values())}, labels, dtype=float)
        parameters, coding = -items.to_numpy(), np.empty((len(items), 0))
        return cls(
            first, second, 0 * first, outcome_std, eta_std, "rasch", items, parameters, coding
        )

    @property
    def covariates(self) -> tuple[str, ...]:
        """The columns that the trial's covariates were made of."""
        return self.covariate_model.terms.columns

    def predict(
        self,
        responses: Source | None = None,
        students: Source | None = None,
        covariates: Collection[str] | None = None,
        student: str = "student",
    ) -> pd.DataFrame:
        """Return eta and the effect, each with its SD, for the students of either table.

        `covariates` names the columns of `students` to use: by default all of the trial's. An
        empty cell leaves that column out for that student. `unused` counts the responses that
        are empty or cut short, or whose item the trial did not calibrate.
        """
        if responses is None and students is None:
            raise RtiplanError("A prediction needs responses, students or both.")
        if self.measurement == "share":
            raise RtiplanError("A prediction needs a measurement model, not the observed share.")
        table = (
            pd.DataFrame() if students is None else by_id(read_students(students, student), student)
        )
        log = None if responses is None else read_responses(responses, student, self.covariates)
        ids = table.index if log is None else log["student"].cat.categories.union(table.index)
        mean, explained, by_terms = *np.zeros((2, len(ids))), None
        if columns := self._columns(covariates, None if students is None else table):
            mean, explained, *by_terms = self.covariate_model.regress(table[columns].reindex(ids))
        variance = self.eta_std**2 - explained
        moments, used, unused = self._moments(mean, np.sqrt(variance), log, ids)

        # The effect is each of `b` times a polynomial in eta: (power, student, coefficient).
        b = np.stack([self.b0 - self.b2 * self.eta_std**2, self.b1, self.b2])
        powers = np.repeat(np.eye(3)[:, None], len(ids), axis=1)
        if by_terms and self.gamma is not None:
            # The moderators add as far as the student's differ from those usual at the same eta.
            slope = by_terms[1] / variance[:, None]
            usual = self.covariate_model.with_eta / self.eta_std**2
            own = np.stack([by_terms[0] - slope * mean[:, None], slope - usual, 0 * slope])
            b, powers = np.vstack([b, self.gamma.T]), np.concatenate([powers, own], axis=-1)
        effect, weighted = np.sum(powers @ b.mean(axis=1) * moments[:3], axis=0), powers @ (b @ b.T)
        square = sum(
            np.sum(weighted[j] * powers[k], axis=1) * moments[j + k] / b.shape[1]
            for j, k in np.ndindex(3, 3)
        )
        return pd.DataFrame(
            {"student": ids, "responses": used, "unused": unused, "eta": moments[1]}
            | {"eta_std": np.sqrt(moments[2] - moments[1] ** 2), "effect": effect}
            | {"effect_std": np.sqrt(np.maximum(square - effect**2, 0))}
        )

    def _columns(self, chosen: Collection[str] | None, students: pd.DataFrame | None) -> list[str]:
        if chosen is None:
            chosen = () if students is None else self.covariates
        columns = list(dict.fromkeys([chosen] if isinstance(chosen, str) else chosen))
        for name in columns:
            if name not in self.covariates:
                known = ", ".join(self.covariates) or "none"
                raise RtiplanError(f"{name!r} was not a covariate of the trial. It had: {known}.")
            if students is None or name not in students:
                raise RecordsError(
                    f"The students have no column {name!r}. Add it, or name the covariates to use."
                )
        return columns

    def _moments(
        self, mean: Floats, sd: Floats, responses: pd.DataFrame | None, ids: pd.Index
    ) -> tuple[Floats, np.ndarray, np.ndarray]:
        """Return eta's moments 0 to 4, from grids that close in on each student's posterior."""
        log, (used, unused) = None, np.zeros((2, len(ids)), np.int64)
        if responses is not None and len(responses):
            who = responses["student"].cat.set_categories(ids).cat.codes.to_numpy(np.int64)
            labels = self.items.index
            item = labels.get_indexer(responses["item"].cat.categories)[responses["item"].cat.codes]
            if (item < 0).all():
                raise RecordsError(
                    f"None of these items was in the trial, whose first is {labels[0]!r}."
                )
            keep = (item >= 0) & responses["response"].notna().to_numpy()
            used, unused = (np.bincount(who[rows], minlength=len(ids)) for rows in (keep, ~keep))
            model, values = MEASUREMENTS[self.measurement], responses["response"].to_numpy()
            if "reversed" in self.items:  # only binary items are calibrated in reverse
                flip = self.items["reversed"].to_numpy(bool)[item] & np.isin(values, (0, 1))
                values = np.where(flip, 1 - values, values)
            log = ResponseLog.of(model, labels, self.coding, who[keep], item[keep], values[keep])
            coded = looks_like_code(log.value) & (np.abs(log.y) > _FAR_SDS)
            if self.measurement == "continuous" and coded.any():
                raise RecordsError(
                    f"Item {labels[log.item[coded][0]]!r} holds {log.value[coded][0]:g}, "
                    "far from the trial's. If that is a code for no value, empty those cells."
                )
        centre, spread, items = mean, sd, np.array(self.parameters, order="C")
        for _ in range(1 if log is None else _ZOOMS):
            eta = centre + spread * _GRID[:, None]
            density = -0.5 * ((eta - mean) / sd) ** 2
            if log is not None:
                density += [log.student_sums(row, items)[0] for row in eta]
            weight = softmax(density, axis=0)
            centre = np.sum(weight * eta, axis=0)
            spread = np.maximum(np.sqrt(np.sum(weight * (eta - centre) ** 2, axis=0)), spread / 6)
        terms = np.cumprod([weight, eta, eta, eta, eta], axis=0)
        return terms.sum(axis=1), used, unused
