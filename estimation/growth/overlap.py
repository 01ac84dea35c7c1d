"""Where records seated students. Elsewhere, what is said of a seat rests on the model alone."""

from typing import NamedTuple

import numpy as np

from rtiplan.estimation.arrays import Bools, Floats, group_ids, group_means
from rtiplan.estimation.records import Records

_STRAYS = 0.005  # the share of seats at each end that shows nothing of the students there
_REACH = 3.0  # SDs. A range that gets this far is open-ended.
_STEP = 0.05  # SDs, to which the ends are widened, so that they give away no student's score


class SeatedRange(NamedTuple):
    """The deciding scores of one tier's students, in SDs from their windows' means."""

    tier: int
    lowest: float
    mean: float
    highest: float
    grade: str | None = None  # None for all together
    programme: str | None = None


def window_moments(records: Records) -> tuple[Floats, Floats]:
    """Return, for each screening, the mean and the SD of its window's scores."""
    window, score = group_ids(records.at_screenings("window")), records.screenings.score
    mean = group_means(score, window)[window]
    return mean, np.maximum(np.sqrt(group_means((score - mean) ** 2, window)), 1e-12)[window]


def seated_ranges(records: Records) -> tuple[SeatedRange, ...]:
    """Return a range for each tier that anybody had between two screenings."""
    history, (mean, std), ranges = records.screenings, window_moments(records), []
    standing = (history.score - mean) / std
    for tier, dose in enumerate(history.dose.T, start=2):
        seated = np.roll((dose > 0) & history.dose_known & ~history.first, -1)
        if seated.any():
            low, high = np.quantile(standing[seated], [_STRAYS, 1 - _STRAYS])
            low = np.floor(low / _STEP) * _STEP if low > -_REACH else -np.inf
            high = np.ceil(high / _STEP) * _STEP if high < _REACH else np.inf
            ranges.append(
                SeatedRange(tier, *np.round([low, standing[seated].mean(), high], 2).tolist())
            )
    return tuple(ranges)


def is_extrapolated(
    tier: int | np.ndarray, standing: Floats, ranges: tuple[SeatedRange, ...]
) -> Bools:
    """Mark the placements in Tier 2 or 3 that lie outside their tier's range."""
    outside = np.broadcast_to(tier > 1, standing.shape)
    for seen in ranges:
        inside = (tier == seen.tier) & (seen.lowest <= standing) & (standing <= seen.highest)
        outside = outside & ~inside
    return outside
