"""The regressors for the filter's forecast errors: the doses, the rule, and terms for misfit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from estimation import kalman, misfit
from estimation.arrays import (
    Bools,
    Floats,
    Ints,
    group_ids,
    group_means,
    group_rows,
    previous,
    running_sum,
)
from estimation.calibration import Calibration
from estimation.cuts import Cuts
from estimation.instrument import Instrument
from estimation.records import History, Records

# The columns. RESPONSE is how far the errors fall for each point of effect that is removed.
ERROR, RESPONSE, DOSE, RULE, SHAM, DOSE3 = range(6)
LINEAR = np.arange(DOSE3, 13)
CURVES = np.arange(LINEAR[-1] + 1, LINEAR[-1] + 1 + 4 * misfit.TERMS)
POOLED = CURVES[-1] + 1  # the columns from here on have a free slope in each window
WIDTH = POOLED + 8

_BLOCK = 4096  # rows, few enough to stay in the processor's cache
_OUTLYING = 2.0  # SDs, past which a forecast error counts no further
_SHAM_DISTANCE = 0.2  # the share of students between the real cut and the sham one


@dataclass(frozen=True, eq=False)
class Design:
    """What stays the same between passes. Each array has a row for each screening test."""

    history: History
    instrument: Instrument
    sham_share: float  # of students below a cut that nobody used
    windows: list[Ints]  # the rows of each window
    window: Ints
    cell: Ints  # students who share a school and a window; first tests stand apart
    clusters: list[Ints]  # groupings within which errors may be related


def build_design(records: Records, cuts: Cuts) -> Design:
    """Arrange the screening tests for comparison."""
    history, screened = records.screenings, records.screened
    first, window = history.first, records.column("window")[screened]
    student = np.cumsum(first, dtype=np.int64)
    # A gap belongs to where the student was at its start.
    labels = {
        name: previous(records.column(name)[screened], first)
        for name in ("school", "classroom", "group")
        if name in records.table
    }
    clusters = [group_ids(np.where(label < 0, -student, label)) for label in labels.values()]
    cell = group_ids(window, labels["school"], first)
    share = float(cuts.seated[cuts.decided].mean()) if cuts.decided.any() else 0.0
    sham_share = share + _SHAM_DISTANCE * (1 if share < 0.6 else -1)
    instrument, windows = Instrument(records, cuts), group_rows(window)
    return Design(history, instrument, sham_share, windows, window, cell, [student, *clusters])


class Columns:
    """The regression's matrix for one calibration, which is never held whole.

    `weight` is each row's precision, and zero for a student's first test.
    """

    def __init__(self, design: Design, calibration: Calibration) -> None:
        self.design, self.spread, plain = design, calibration.spread, calibration.series
        history, first = design.history, plain.first
        dynamics = calibration.model.dynamics._replace(slope_mu=0.0)
        self.before, after = kalman.run_filter(plain, dynamics)
        size = np.bincount(design.cell)[design.cell]
        scatter = self._scatter(plain, size)
        normal = misfit.chance_normal(*(scatter[rows & (size > 1)] for rows in (first, ~first)))
        # Normal errors have no outliers, and to discount some would itself bend the forecasts.
        outlying = _OUTLYING / max(1 - normal, 1e-9)
        rated = ~np.isnan(design.instrument.rating)
        self.log_prior = misfit.log_prior(0.0 if rated.any() else normal)  # the model has no rating
        self.series = series = plain
        if outlying < np.abs(scatter).max():
            noise = kalman.discount_outliers(plain, dynamics, outlying)
            self.series = series = plain._replace(noise=noise)
            self.before, after = kalman.run_filter(series, dynamics)
            scatter = self._scatter(plain, size)
        self.belief, self.hidden = after[:, 0].copy(), after[:, 2].copy()
        forecast = self.before[:, 0]
        self._forecast = forecast / (forecast[~first].std() or 1.0)
        score, self._prescribed = design.instrument.at(calibration.effects[0])
        total = running_sum(history.dose, first)
        standing = misfit.standing(score, history.score, total.sum(axis=1), design.windows)
        if rated.any():
            # The step is in the rating there, so that is what the curves must follow.
            rating = design.instrument.rating[rated]
            standing[rated, 0] = misfit.normal_scores(rating, group_rows(design.window[rated]))
        self._standing = previous(np.column_stack([standing, standing[:, 0] * rated]), first)
        total /= self.spread[:, None]
        self._doses = total - previous(total, first)
        self._typical_year = float(np.mean((series.gap / self.spread)[~first]))

        variance = self.before[:, 2] + plain.noise
        compared = ~first & ((size > 1) | (size[~first] == 1).all())
        relative = _relative_size(scatter, self._forecast, compared)
        self.weight = ~first / (variance * relative**2)
        typical = np.sqrt(np.pi / 2) * np.abs(scatter[compared]).mean()
        error, limit = (
            self.centred(plain.value - forecast),
            outlying * typical * relative * np.sqrt(variance),
        )
        self._error = np.clip(error, -limit, limit)
        response = self._doses[:, :1].copy()
        kalman.to_surprises(series, self.before, response)
        self._response = self.centred(response[:, 0]) * (np.abs(error) <= limit)

    def _scatter(self, series: kalman.Series, size: Ints) -> Floats:
        """Return each forecast error less its cell's mean, in the SDs that the model expects."""
        error, cell = series.value - self.before[:, 0], self.design.cell
        variance = (self.before[:, 2] + series.noise) * np.maximum(1 - 1 / size, 0.5)
        return (error - group_means(error, cell)[cell]) / np.sqrt(variance)

    def centred(self, values: Floats) -> Floats:
        """Take out each cell's weighted mean."""
        cell = self.design.cell
        mass = np.maximum(np.bincount(cell, self.weight), 1e-300)
        return values - (np.bincount(cell, values * self.weight) / mass)[cell]

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Yield the matrix for one run of whole students after another."""
        openings = np.append(np.flatnonzero(self.series.first), len(self.weight))
        edges = np.unique(openings[np.searchsorted(openings, np.arange(0, openings[-1], _BLOCK))])
        edges = np.union1d(edges, openings[-1:])
        sham_cut = ndtri(self.design.sham_share)
        for rows in map(slice, edges, edges[1:]):
            yield rows, self._block(rows, sham_cut)

    def _block(self, rows: slice, sham_cut: float) -> Floats:
        series = kalman.Series._make(field[rows] for field in self.series)
        first, standing, before = series.first, self._standing[rows], self.before[rows]
        rank, last_value = standing[:, 0], previous(series.value, first)
        year = series.gap / self.spread[rows] * ~first
        shape = misfit.curve(rank) * ~first[:, None]
        # Whatever moves proficiency, as a dose does, echoes in the later errors too.
        pushes = np.column_stack(
            [
                self._doses[rows, 0],
                self._prescribed[rows] / self.spread[rows],
                (rank <= sham_cut) * year,
                self._doses[rows, 1],
                last_value,
                standing,
                shape * (year / self._typical_year)[:, None],
            ]
        )
        kalman.to_surprises(series, before, pushes)
        return np.column_stack(
            [
                self._error[rows],
                self._response[rows],
                pushes[:, : -misfit.TERMS],
                rank,
                previous(rank, first),
                pushes[:, -misfit.TERMS :],
                shape,
                previous(shape, first),
                misfit.curve(self._forecast[rows]),
                # Free slopes on these cover the uncertainty of the model's variances.
                before[:, 0],
                last_value,
                self.design.history.age[rows],
                series.gap,
                previous(first, first),
                standing[:, 1:],
            ]
        )


def _relative_size(error: Floats, forecast: Floats, rows: Bools) -> Floats:
    """Return how large the errors of `rows` are at each forecast, against their average."""
    forecast = np.clip(forecast, -2.5, 2.5)
    size = np.abs(error[rows]) / (np.abs(error[rows]).mean() or 1.0)
    terms = np.vander(forecast[rows], 3)
    return np.maximum(np.polyval(np.linalg.lstsq(terms.T @ terms, size @ terms)[0], forecast), 0.4)
