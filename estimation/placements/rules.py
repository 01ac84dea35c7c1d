"""The rules by which a school may have placed its students, and the choice among them."""

from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from rtiplan.estimation.arrays import Bools, Floats, Ints, centred, group_ids
from rtiplan.estimation.placements.seating import Seating
from rtiplan.estimation.placements.thresholds import Split, rising
from rtiplan.estimation.records import ChosenBy, Records

# A richer rule must remove this many exceptions, and leave at most this share of them.
_LEAST_GAIN, _MOST_LEFT = 8, 1 / 3


class Rule(IntEnum):
    CUT = 0
    KEPT = 1  # the placements of the window before
    EARLIER = 2  # a cut on the screening before the latest
    EARLIER_STILL = 3
    TWO_CUTS = 4  # one to enter, and another to leave
    RATING = 5
    CUT_AND_RATING = 6  # the rating decides between two cuts
    LOTTERY = 7
    CUT_AND_LOTTERY = 8
    ROSTER = 9  # rtiplan's own
    ROSTER_LOTTERY = 10


ROSTER_RULES = (Rule.ROSTER, Rule.ROSTER_LOTTERY)


@dataclass(frozen=True, eq=False)
class RuleFit:
    """The rule behind each placement. Students of one `pool` compete for the same seats."""

    rule: np.ndarray
    pool: Ints
    basis: Floats  # the value that the cut applies to
    cut: Floats
    exception: Bools
    tied: Bools  # at the cut, among equals who went both ways

    @staticmethod
    def of(split: Split, rule: Rule, pool: Ints, basis: Floats) -> "RuleFit":
        rules = np.full(len(pool), rule, dtype=np.int8)
        return RuleFit(rules, pool, basis, split.cuts(), split.exceptions(), split.ties())

    def where(self, rows: Bools, other: "RuleFit") -> "RuleFit":
        """Return this fit, with `other` in its place on these rows."""
        if not rows.any():
            return self
        names = [field.name for field in fields(self)]
        return RuleFit(
            *(np.where(rows, getattr(other, name), getattr(self, name)) for name in names)
        )

    def unexplained(self, seating: Seating) -> Bools:
        """Mark the placements of each school and window that has an exception."""
        faulty = np.bincount(seating.site, self.exception) > 0
        return (
            seating.decided & faulty[seating.site] & ~np.isin(self.rule, (Rule.KEPT, *ROSTER_RULES))
        )

    def beaten(self, seating: Seating, tried: Bools, exception: Bools) -> Bools:
        """Mark the rows on which a rival rule, with these exceptions, should take over."""
        site = seating.site
        old = np.bincount(site, self.exception)
        new = np.where(np.bincount(site, tried) > 0, np.bincount(site, exception & tried), old)
        return convincing(old, np.minimum(new, old), seating)[site] & tried


def convincing(old: np.ndarray, new: np.ndarray, seating: Seating) -> Bools:
    """Mark the sites whose exceptions fall by more than a rule's extra freedom can explain.

    The evidence may come from the one window, from its school or from the whole district.
    """
    school = np.zeros(len(old), dtype=np.int64)
    school[seating.site] = seating.school
    enough = np.zeros(len(old), dtype=bool)
    for scope in (np.arange(len(old)), school, np.zeros_like(school)):
        was, now = np.bincount(scope, old), np.bincount(scope, new)
        enough |= ((was - now >= _LEAST_GAIN) & (now <= _MOST_LEFT * was))[scope]
    return enough & (new < old)


def with_two_cuts(fit: RuleFit, seating: Seating, score: Floats, order: Ints) -> RuleFit:
    """Try one cut for entering and another for leaving, which may be never."""
    tried = fit.unexplained(seating)
    tried &= (np.bincount(seating.site, seating.was_seated) > 0)[seating.site]
    split = Split(score, seating.seated, 2 * fit.pool + seating.was_seated, order[tried[order]])
    better = fit.beaten(seating, tried, split.exceptions())
    if not better.any():
        return fit
    return fit.where(better, RuleFit.of(split, Rule.TWO_CUTS, fit.pool, score))


def with_lags(fit: RuleFit, seating: Seating, prescribed: Floats) -> tuple[RuleFit, Floats]:
    """Try a cut on an earlier screening. Newcomers, who have none, go by their latest."""
    seated, score, site = seating.seated, seating.score, seating.site
    if not fit.exception.any():
        return fit, prescribed
    closeness = _closeness(score, seated, site)
    for lag, rule in ((1, Rule.EARLIER), (2, Rule.EARLIER_STILL)):
        earlier = seating.earlier(lag)
        known = ~np.isnan(earlier)
        # Sorting is the cost, so leave out the windows whose seats follow the latest score better.
        rows = np.flatnonzero(known)
        promising = _closeness(earlier[rows], seated[rows], site[rows], len(closeness))
        tried = fit.unexplained(seating) & (promising > closeness - 0.02)[site]
        basis = np.where(known, earlier, score)
        split = Split(basis, seated, 2 * fit.pool + known, rising(basis, tried))
        if (better := fit.beaten(seating, tried, split.exceptions())).any():
            fit = fit.where(better, RuleFit.of(split, rule, fit.pool, basis))
            prescribed = np.where(better, split.prescriptions(), prescribed)
    return fit, prescribed


def _closeness(value: Floats, seated: Bools, site: Ints, sites: int = 0) -> Floats:
    """Return each site's correlation between a low value and a seat."""
    size, seats, total, seated_total, squares = (
        np.bincount(site, weights, sites)
        for weights in (None, seated, value, value * seated, value**2)
    )
    spread = np.maximum((size * squares - total**2) * seats * (size - seats), 0)
    return (seats * total - size * seated_total) / np.sqrt(np.where(spread > 0, spread, np.inf))


def with_column(fit: RuleFit, seating: Seating, column: Floats, alone: Rule) -> RuleFit:
    """Try a recorded rating or draw, which decides between the two scores that decide the rest.

    That takes in either-or rules, both-and rules, tie-breaks and a lottery near the cut.
    """
    seated, score, pool, site = seating.seated, seating.score, fit.pool, seating.site
    known = seating.decided & ~np.isnan(column)
    # A value that only the seated have, or only the others, restates the placement.
    both = (np.bincount(site, known & seated) > 0) & (np.bincount(site, known & ~seated) > 0)
    tried = fit.unexplained(seating) & both[site]
    low, high = contested(score, seated, pool, tried)
    band = tried & (low <= score) & (score <= high)
    if not band.any() or (alone == Rule.LOTTERY and favours_low(seating, pool, band & known)):
        return fit
    rows, options = np.flatnonzero(band), []
    for sign in (1, -1):
        value, rank = np.where(known, sign * column, np.inf), np.zeros(len(score))
        rank[rows] = group_ids(
            *(np.unique(v[rows], return_inverse=True)[1] for v in (value, score))
        )
        split = Split(rank, seated, pool, rising(rank, band))
        options.append((split.exceptions(), split.ties(), value, sign))
    exception, tied, value, sign = min(options, key=lambda option: option[0].sum())
    low, high = contested(value, seated, pool, tried & ~exception)
    complete = np.bincount(pool, tried & ~known)[pool] == 0
    rule = np.where((high < low) & complete, alone, alone + 1)
    cut = contested(value, seated, pool, band & known & ~exception)[1]
    cut = np.where(np.isfinite(cut), sign * cut, np.nan)
    rival = RuleFit(rule, pool, column, cut, exception, tied)
    return fit.where(fit.beaten(seating, tried, exception), rival)


def with_rosters(
    fit: RuleFit, seating: Seating, prescribed: Floats, records: Records
) -> tuple[RuleFit, Floats]:
    """Take rtiplan's own rosters as the rule, wherever there was one.

    A lock is a team's judgement, and a guarantee may rest on an earlier one. For those students,
    what is prescribed is what the plan gave to others with their forecast.
    """
    chosen_by, rostered, forecast = (
        records.at_screenings(name) for name in ("chosen_by", "rostered", "roster_forecast")
    )
    governed, planned = chosen_by != ChosenBy.NO_ROSTER, chosen_by == ChosenBy.PLAN
    if not planned.any():
        return fit, prescribed
    site, drawn = seating.site, chosen_by == ChosenBy.LOTTERY
    cuts = Split(forecast, rostered, site, rising(forecast, planned | drawn)).cuts()
    cut = pd.Series(cuts).groupby(site).transform("max").to_numpy()
    by_plan = np.where(planned | drawn, rostered, forecast <= cut)
    expected = np.where(chosen_by == ChosenBy.GUARANTEE, rostered, by_plan)
    rule = np.where(drawn, Rule.ROSTER_LOTTERY, Rule.ROSTER).astype(np.int8)
    exception = seating.decided & (seating.seated != expected)
    pool = site + fit.pool.max() + 1
    rival = RuleFit(rule, pool, forecast, cut, exception, np.zeros_like(governed))
    return fit.where(governed, rival), np.where(governed, by_plan, prescribed)


def contested(value: Floats, seated: Bools, pool: Ints, among: Bools) -> tuple[Floats, Floats]:
    """Return, for each row's pool, the lowest value without a seat and the highest with one."""
    low, high = np.full(pool.max() + 1, np.inf), np.full(pool.max() + 1, -np.inf)
    np.minimum.at(low, pool[among & ~seated], value[among & ~seated])
    np.maximum.at(high, pool[among & seated], value[among & seated])
    return low[pool], high[pool]


def favours_low(seating: Seating, pool: Ints, entrants: Bools) -> bool:
    """Say whether the winners of a supposed lottery score lower than chance allows."""
    won, score = (
        centred(values, pool[entrants])
        for values in (seating.seated[entrants], seating.score[entrants])
    )
    return bool(won @ score < -3.5 * np.linalg.norm(won * score))


def seat_limits(seats: Ints, *series: Ints) -> Bools:
    """Mark the pools that are full: others in a series share their count too often for a cut.

    In one window, a limit on seats and a cut score cannot be told apart.
    """
    full = np.zeros(len(seats), dtype=bool)
    for members in series:
        top = pd.Series(seats).groupby(members).transform("max").to_numpy()
        size, hits = (np.bincount(members, rows)[members] for rows in (None, seats == top))
        # Under a cut the count wanders by about its square root.
        chance = 0.6 / np.sqrt(np.maximum(top, 1))
        odds = bdtrc(hits.astype(int) - 2, size - 1, chance)
        # Weak evidence will do in a district where such repeats are the norm.
        repeats, expected = ((hits - 1) / size).sum(), (chance * (size - 1) / size).sum()
        common = repeats > 2 * expected + 3 * np.sqrt(expected)
        evident = (odds * (members.max() + 1) < 0.02) | common & ((odds < 0.02) | (hits == size))
        full |= (seats == top) & (top > 0) & (2 * hits >= size) & (hits > 1) & evident
    return full
