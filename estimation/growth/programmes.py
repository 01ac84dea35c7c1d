"""How far each of Tier 2's programmes departs from the tier's average effect."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools, Floats
from rtiplan.estimation.programmes import named, places_of
from rtiplan.estimation.records import History


class Offer(NamedTuple):
    """What a Tier 2 seat means for each student, given the programmes that it may be in."""

    mean: Floats  # how far its effect is expected to lie above the tier's average
    variance: Floats  # of its effect, beyond the average's
    unproven: Bools  # it is most likely in a programme that is not shown to help

    @classmethod
    def average(cls, size: int) -> "Offer":
        return cls(np.zeros(size), np.zeros(size), np.zeros(size, dtype=bool))

    def of_dose(self, dose: Floats) -> tuple[Any, Any]:
        """Return the mean and variance for doses (..., treatments) that are partly Tier 2."""
        share = _tier2_share(dose)
        return share * self.mean, share**2 * self.variance


@dataclass(frozen=True)
class ProgrammeEffects:
    """An entry for each programme, in scaled score units a year.

    A seat runs at its programme's own minutes a week, and a dose is weighted by them.
    """

    names: tuple[str, ...] = ()
    by_seat: tuple[float, ...] = ()  # a seat's effect, less the tier's average
    by_dose: tuple[float, ...] = ()  # a full dose's
    variance: tuple[float, ...] = ()  # of a seat's effect, beyond the average's
    unproven: tuple[bool, ...] = ()  # programmes are shown to differ, and this one is not to help

    def __bool__(self) -> bool:
        return bool(self.names)

    def has(self, name: str) -> bool:
        """Say whether a programme is one of these, however it is spelt."""
        return bool(places_of([name], self.names)[0] >= 0)

    def offer(self, shares: pd.DataFrame) -> Offer:
        """Return the mixture for each row of chances (students, programmes).

        What a row lacks of one, or gives to a name that is new, is a programme like any of these.
        """
        place = places_of(shares.columns, self.names)
        chance = shares.to_numpy(dtype=float) @ (place[:, None] == np.arange(len(self.names)))
        square = np.add(self.variance, np.square(self.by_seat))
        mean = chance @ self.by_seat
        mean_square = chance @ square + (1 - chance.sum(axis=1)) * square.mean()
        return Offer(mean, np.maximum(mean_square - mean**2, 0), chance @ self.unproven >= 0.5)

    def of_history(self, history: History) -> Any:
        """Return how far the effect of each row's dose lies above the average."""
        if not self or history.programme is None:
            return 0.0
        programme = named(history.programme)
        departure = np.append(self.by_dose, 0.0)[places_of(programme.categories, self.names)]
        return departure[programme.codes] * _tier2_share(history.dose)


def _tier2_share(dose: Floats) -> Any:
    return dose[..., 0] / np.maximum(dose.sum(axis=-1), 1e-300)
