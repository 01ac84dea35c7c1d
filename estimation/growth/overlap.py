"""Where records seated students. Elsewhere, what is said of a seat rests on the model alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools, Floats, group_ids, group_means
from rtiplan.estimation.privacy import SMALLEST_CELL
from rtiplan.estimation.programmes import name_key, named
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
    """Return a range for each tier that anybody had between two screenings.

    Ranges follow for each grade and each of Tier 2's programmes, and for each pair of those, that
    seated more than a few students.
    """
    history, (mean, std), ranges = records.screenings, window_moments(records), []
    screenings = pd.DataFrame(
        {
            "standing": (history.score - mean) / std,
            "student": records.at_screenings("student"),
            "grade": records.table.grade.array[records.screened],
        }
    )
    for tier, dose in enumerate(history.dose.T, start=2):
        seats = screenings[np.roll((dose > 0) & history.dose_known & ~history.first, -1)]
        if seats.empty:
            continue
        ranges.append(_range(tier, seats.standing))
        groupings = [(seats, ["grade"])]
        if tier == 2 and "programme" in records.table:
            seats = seats.join(_programmes(records), how="inner")
            groupings += [(seats, ["programme"]), (seats, ["grade", "programme"])]
        for table, names in groupings:
            for labels, own in table.groupby(names, observed=True):
                if own.student.nunique() >= SMALLEST_CELL:
                    ranges.append(
                        _range(tier, own.standing, **dict(zip(names, labels, strict=True)))
                    )
    return tuple(ranges)


def _programmes(records: Records) -> pd.Series:
    """Return Tier 2's programmes, indexed by the screening that each followed."""
    rows = np.flatnonzero(records.column("dose") > 0)
    screening = np.cumsum(records.screened)[rows] - 1
    pairs = pd.DataFrame({"at": screening, "programme": named(records.table.programme.array[rows])})
    return pairs.drop_duplicates().set_index("at").programme


def _range(tier: int, standing: pd.Series, **labels: str) -> SeatedRange:
    low, high = np.quantile(standing, [_STRAYS, 1 - _STRAYS])
    low = np.floor(low / _STEP) * _STEP if low > -_REACH else -np.inf
    high = np.ceil(high / _STEP) * _STEP if high < _REACH else np.inf
    low, mean, high = np.round([low, standing.mean(), high], 2).tolist()
    return SeatedRange(tier, low, mean, high, **labels)


def ranges_for(
    ranges: Sequence[SeatedRange], grade: str | None = None, programme: str | None = None
) -> tuple[SeatedRange, ...]:
    """Keep the ranges of this grade and Tier 2 programme. None stands for all together."""
    wanted = {2: name_key(programme or ""), 3: ""}
    return tuple(
        each
        for each in ranges
        if each.grade == grade and name_key(each.programme or "") == wanted[each.tier]
    )


def is_extrapolated(
    tier: int | np.ndarray, standing: Floats, ranges: tuple[SeatedRange, ...]
) -> Bools:
    """Mark the placements in Tier 2 or 3 that lie outside their tier's range."""
    outside = np.broadcast_to(tier > 1, standing.shape)
    for seen in ranges:
        inside = (tier == seen.tier) & (seen.lowest <= standing) & (standing <= seen.highest)
        outside = outside & ~inside
    return outside
