"""The placement that followed each screening, and the changes of support that followed none."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools, Floats, Ints, ends, group_ids, latest, previous, starts
from rtiplan.estimation.clock import WEEK
from rtiplan.estimation.records import Records

_SETTLING = 3 * WEEK  # the time that any school may take to act on a screening
_SLOWEST = 6 * WEEK  # a school that usually takes up to this long is allowed its usual time
_UNEVEN = 4 * WEEK


@dataclass(frozen=True, eq=False)
class Seating:
    """Each array has an entry for each screening test, but `moved` has one for every row."""

    student: Ints
    school: Ints
    window: Ints
    site: Ints  # numbers each school's windows
    score: Floats
    seated: Bools
    decided: Bools  # a placement is on record, in a window that seated somebody
    moved: Bools  # support changed at this row, or after it, and no screening explains that

    @cached_property
    def first(self) -> Bools:
        return starts(self.student)

    @cached_property
    def was_seated(self) -> Bools:
        return previous(self.seated, self.first)

    def earlier(self, lag: int) -> Floats:
        """Return each student's score of `lag` screenings before; NaN if there is none."""
        had = np.arange(len(self.score)) - latest(self.first) >= lag
        return np.where(had, np.roll(self.score, lag), np.nan)


def find_seating(records: Records) -> Seating:
    tier, time, school = (records.column(name) for name in ("tier", "time", "school"))
    screened, first, seated = records.screened, records.history.first, tier > 1
    anchor = latest(screened | first)
    since = np.where(screened[anchor], time - time[anchor], np.inf)
    changed = (tier > 0) & (seated != previous(seated, first))
    allowed = _settling_times(since, school, changed & seated)
    settling = (since <= allowed) & ((tier > 0) | screened)
    settled = tier[np.flatnonzero(settling)[ends(starts(anchor[settling]))]]
    # Losing a seat by missing a test follows from the records; gaining one does not.
    moved = changed & ~settling & (seated | ~np.isnan(records.column("score")))

    student, window, score = (records.at_screenings(n) for n in ("student", "window", "score"))
    site = group_ids(window, school[screened])
    steady = np.bincount(anchor, changed & ~screened)[anchor][screened] == 0
    moved[screened] = _uneven_spells(records, site, window, settled > 1, steady)
    if "as_rostered" in records.table:
        moved &= ~records.column("as_rostered")
    decided = (settled > 0) & (np.bincount(window, settled > 1) > 0)[window]
    return Seating(student, school[screened], window, site, score, settled > 1, decided, moved)


def _settling_times(since: Floats, school: Ints, entered: Bools) -> Floats:
    """Return how long after a screening a change of tier still counts as the decision on it."""
    rows = np.flatnonzero(entered & np.isfinite(since))
    usual = pd.Series(since[rows]).groupby(school[rows]).median()
    usual = usual[usual <= _SLOWEST].reindex(range(school.max() + 1), fill_value=0).to_numpy()
    return np.maximum(usual + 2 * WEEK, _SETTLING)[school]


def _uneven_spells(
    records: Records, site: Ints, window: Ints, seated: Bools, steady: Bools
) -> Bools:
    """Mark the students whose support was much longer or shorter than their peers'.

    Without a seat, that is a spell that ran on, or that began after a screening which they missed.
    """
    history, uneven = records.screenings, np.zeros(len(site), dtype=bool)
    judged = steady & ~ends(history.first)
    if not judged.any() or "served" not in records.table:
        return uneven
    until_next = np.add.reduceat(
        np.nan_to_num(records.column("served")), np.flatnonzero(records.screened)
    )
    leaving = pd.Series(until_next).where(judged & ~seated & previous(seated, history.first))
    runs_on = leaving.groupby(site).transform("median").where(leaving.notna(), 0).to_numpy()
    uneven = judged & ~seated & (until_next > runs_on + _UNEVEN)
    rows = np.flatnonzero(judged & seated)
    if not len(rows):
        return uneven
    served = until_next[rows]
    spans = pd.DataFrame({"served": served, "unserved": history.gap[rows + 1] - served})
    usual = spans.groupby(group_ids(site[rows], window[rows + 1])).transform("median")
    # Both must differ, as the day of a student's own test shifts one or the other.
    uneven[rows] = (spans - usual).abs().min(axis=1) > np.maximum(_UNEVEN, usual.served / 3)
    return uneven


def likeliest_scores(records: Records, seating: Seating) -> Floats:
    """Return the score that a rule would have read, where the records leave that open.

    A seated student may sit monitoring tests on the days of a screening, and without labels any of
    them could be the screening. The one that best agrees with the placement stands.
    """
    screened, score, time = records.screened, records.column("score"), records.column("time")
    monitored = records.history.dose.sum(axis=1) > 0
    extra = np.flatnonzero(~screened & ~np.isnan(score) & monitored)
    if not len(extra):
        return seating.score
    days = pd.Series(np.where(seating.was_seated, np.nan, time[screened]))
    opens, closes = (days.groupby(seating.site).transform(end).to_numpy() for end in ("min", "max"))
    sign = np.where(seating.seated, 1, -1)
    best, before = sign * seating.score, np.cumsum(screened)[extra] - 1
    for near in (np.maximum(before, 0), np.minimum(before + 1, len(best) - 1)):
        rival = seating.student[near] == records.column("student")[extra]
        rival &= monitored[screened][near]
        rival &= (opens[near] <= time[extra]) & (time[extra] <= closes[near])
        np.minimum.at(best, near[rival], (sign[near] * score[extra])[rival])
    return sign * best
