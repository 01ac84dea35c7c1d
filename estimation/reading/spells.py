"""Spells of support, turned into doses and placements."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import (
    Bools,
    Floats,
    Ints,
    ends,
    following,
    latest,
)
from rtiplan.estimation.clock import WEEK
from rtiplan.estimation.reading.gaps import LATE, next_screenings

_ONE_ROUND = 4 * WEEK  # tests this far from a round's middle may still be part of it


@dataclass(frozen=True, eq=False)
class Spells:
    """Tests and spells on one long line, on which each student has a stretch of their own."""

    first: Bools
    tests: Floats  # where each row of the records lies
    listed: Bools  # the rows of students who have a spell
    start: Floats
    end: Floats
    tier: Ints
    minutes: Floats  # a week; NaN where not given
    newly_placed: Ints  # for each student, the tier of support begun since the last test; or 0
    programmes: pd.DataFrame  # any of `programme`, `attendance` and `cost`, for each spell

    @cached_property
    def _standing(self) -> tuple[Floats, Ints]:
        """Cut the line at every start and end. Return the cuts, and each piece's spell or -1.

        Where spells overlap, the higher tier stands, and then the more minutes.
        """
        cuts = np.unique(np.concatenate([self.start, self.end, self.tests[:1]]))
        order = np.lexsort((np.nan_to_num(self.minutes), self.tier))
        opens, closes = (np.searchsorted(cuts, edge[order]) for edge in (self.start, self.end))
        count = closes - opens
        piece = np.arange(count.sum()) + np.repeat(opens - (np.cumsum(count) - count), count)
        rank = np.zeros(len(cuts) - 1, dtype=np.int64)
        np.maximum.at(rank, piece, np.repeat(np.arange(len(order)) + 1, count))
        return cuts, np.append(-1, order)[rank]

    @cached_property
    def _pieces(self) -> tuple[Floats, Ints, Floats]:
        """The cuts, and each piece's tier and minutes."""
        cuts, spell = self._standing
        return cuts, np.append(self.tier, 1)[spell], np.append(self.minutes, np.nan)[spell]

    def main_programmes(self) -> pd.DataFrame:
        """Return `programmes` for the spell that fills most of the time from each test on."""
        cuts, spell = self._standing
        if self.programmes.empty:
            return pd.DataFrame()
        edges = np.union1d(cuts, self.tests)
        parts = pd.DataFrame(
            {
                "row": np.searchsorted(self.tests, edges[:-1], "right") - 1,
                "spell": np.append(spell, -1)[np.searchsorted(cuts, edges[:-1], "right") - 1],
                "years": np.diff(edges),
            }
        )
        parts = parts[(np.append(self.tier, 1)[parts.spell] > 1) & ~ends(self.first)[parts.row]]
        totals = parts.groupby(["row", "spell"], as_index=False).years.sum()
        main = totals.sort_values("years", kind="stable").drop_duplicates("row", keep="last")
        return self.programmes.iloc[main.spell].set_axis(main.row).reindex(range(len(self.tests)))

    def _total(self, rate: np.ndarray, opens: Floats, closes: Floats) -> Floats:
        """Return the integral over each period of a rate that is given for each piece."""
        cuts = self._pieces[0]
        below = np.append(0, np.cumsum(np.diff(cuts) * rate))
        return np.round(np.interp(closes, cuts, below) - np.interp(opens, cuts, below), 7)

    def mean_minutes(self, level: int) -> float:
        """Return the minutes a week of a tier, averaged over the time between tests in it."""
        _, tier, minutes = self._pieces
        given = (tier == level) & (minutes > 0)
        span = self.tests[self.first], self.tests[ends(self.first)]
        years, total = (self._total(np.where(given, rate, 0), *span).sum() for rate in (1, minutes))
        return float(total / years) if years else np.nan

    def intensity(self, full_minutes: float | None) -> Floats:
        """Return the dose in a year of each spell."""
        full = np.where(self.tier == 3, self.mean_minutes(3), full_minutes or self.mean_minutes(2))
        return np.nan_to_num(self.minutes / full, nan=1.0)

    def doses(self, level: int, full_minutes: float | None = None) -> Floats:
        """Return the years in a tier from each test to the next, weighted by minutes a week."""
        _, tier, minutes = self._pieces
        intensity = np.nan_to_num(minutes / (full_minutes or self.mean_minutes(level)), nan=1.0)
        return self._total(
            intensity * (tier == level), self.tests, following(self.tests, self.first)
        )

    def served(self) -> Floats:
        """Return the years in any support from each test to the next, whatever its minutes."""
        years = self._total(self._pieces[1] >= 2, self.tests, following(self.tests, self.first))
        return np.where(self.listed, years, np.nan)

    def tiers(self, table: pd.DataFrame, grace: float) -> Ints:
        """Return the tier from each screening to the next, on every row between; 0 if unknown.

        A spell is a placement if it starts in the period or fills most of it. One that runs on
        for some days past a screening is not. Groups start on one day for all, which may fall up
        to `grace` before a late student's test. A missed round ends the period too.
        """
        screening = table.window.to_numpy() >= 0
        missed = self._missed_rounds(table, screening)
        absent = table.score.isna().to_numpy() & (np.abs(self.tests - missed) < _ONE_ROUND)
        opening = screening | self.first | absent
        opens = self.tests[opening]
        closes = following(self.tests, self.first)[ends(opening)]
        closes = np.where(screening[opening], np.minimum(closes, missed[opening]), closes)
        early = np.minimum(grace, (closes - opens) / 4)
        tier = np.where(closes > opens, 1, 0)
        for level in (2, 3):
            starts = np.sort(self.start[(self.tier >= level) & (self.end > self.start)])
            begun = np.diff(np.searchsorted(starts, [opens - early, closes - early]), axis=0)[0]
            covered = self._total(self._pieces[1] >= level, opens, closes)
            tier[(2 * covered > closes - opens) | ((begun > 0) & (covered > 0))] = level
        return tier[np.cumsum(opening) - 1]

    def _missed_rounds(self, table: pd.DataFrame, screening: Bools) -> Floats:
        """Return when schoolmates were next screened, if that was without the student.

        It stands on each screening and the rows that follow it, and is infinity elsewhere.
        """
        missed, time = np.full(len(table), np.inf), table.time.to_numpy()
        own, usual = next_screenings(table, self.first)
        skipped = ~(own <= usual + LATE) & (usual > time + _ONE_ROUND)
        missed[skipped] = (self.tests - time + usual)[skipped]
        return missed[latest(screening | self.first)]
