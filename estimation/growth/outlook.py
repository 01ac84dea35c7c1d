"""What is believed about each student at a decision, and what support would change."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rtiplan.estimation.arrays import Bools, Floats, ends
from rtiplan.estimation.growth.dynamics import GAIN, LEVEL
from rtiplan.estimation.growth.forecast import Forecast
from rtiplan.estimation.growth.process import GrowthProcess
from rtiplan.estimation.growth.programmes import Offer
from rtiplan.estimation.growth.treatment import Level
from rtiplan.estimation.growth.windows import Norms
from rtiplan.estimation.records import History, Horizon
from rtiplan.estimation.statespace import kalman
from rtiplan.estimation.statespace.belief import Belief


class IndividualEffect(NamedTuple):
    """Beliefs about each student's own effect, in scaled score units a year."""

    mean: Floats  # how far it is expected to lie above the average effect
    variance: Floats  # the part of its variance that mastery logs can remove
    fit_variance: Floats  # what a fit leaves unknown of it, beyond the average effect's variance

    @classmethod
    def unseen(cls, process: GrowthProcess, size: int) -> "IndividualEffect":
        """Return the beliefs where there are no logs."""
        return cls(*np.outer([0.0, process.effect.by_eta**2, 0.0], np.ones(size)))


@dataclass(frozen=True, eq=False)
class Outlook:
    """`wait` is the years from each student's last row to the decision."""

    process: GrowthProcess
    history: History
    wait: Floats
    horizon: Horizon
    individual: IndividualEffect
    offer: Offer | None = None  # of Tier 2's programmes; None for the tier's average
    informed: Belief | None = None  # at the decision, where more than `history` is known

    def only(self, students: Bools) -> "Outlook":
        """Keep these students."""
        by_student: dict[str, Any] = {
            name: value[students]
            for name, value in self.horizon._asdict().items()
            if isinstance(value, np.ndarray)
        }
        return Outlook(
            self.process,
            self.history.only(students[self.history.student]),
            self.wait[students],
            self.horizon._replace(**by_student),
            IndividualEffect(*(field[students] for field in self.individual)),
            self.offer and Offer._make(field[students] for field in self.offer),
            self.informed and self.informed.take(students),
        )

    @cached_property
    def belief(self) -> Belief:
        """The belief at the decision."""
        if self.informed:
            return self.informed
        space = self.process.state_space(self.history, self.individual.mean[self.history.student])
        latest = kalman.latest_beliefs(space)
        return self.process.predict(latest, self.wait) if self.wait.any() else latest

    @property
    def age(self) -> Floats:
        """The years from time 0 to the decision."""
        return self.history.age[ends(self.history.first)] + self.wait

    @property
    def remaining(self) -> Floats:
        """The years from the decision to the horizon."""
        return self.horizon.years - self.wait

    @cached_property
    def _final_norms(self) -> tuple[Norms, Bools]:
        return self.process.observation.norms_at(self.history, self.horizon)

    @property
    def norms(self) -> Norms:
        """The norms at the horizon."""
        return self._final_norms[0]

    @property
    def is_known(self) -> Bools:
        """Mark the students for whom the model has those norms. Others are only ranked."""
        return self._final_norms[1]

    @cached_property
    def forecast(self) -> Forecast:
        """The forecast at the horizon, with no further support."""
        final = self.process.predict(self.belief, self.remaining)
        forecast, effect = self.process.forecast(final, self.norms), self.process.effect
        if not effect.fades:
            return forecast
        left = self.norms.spread * final.mean[:, GAIN]
        return forecast.shifted(0.0, effect.fading_variance(left, self.horizon.years))

    def supported(self, dose: Floats, years: Any) -> Forecast:
        """Return the forecast with a dose (treatments,) that is spread over the next `years`."""
        own, remaining, (mean, covariance) = self.individual, self.remaining, self.belief
        with_forecast = np.zeros(len(remaining))
        if self.process.effect.curve:
            loading = self.process.final_level(remaining)[0]
            with_forecast = self.norms.spread * (loading * covariance[:, LEVEL]).sum(axis=1)
        level = Level(mean[:, LEVEL], covariance[:, LEVEL, LEVEL], with_forecast)
        departure, variance = self.offer.of_dose(dose) if self.offer else (0.0, 0.0)
        individual = own.mean + departure, own.variance + own.fit_variance + variance
        change = self.process.effect.forecast_change(dose, years, remaining, level, *individual)
        return self.forecast.shifted(*change)
