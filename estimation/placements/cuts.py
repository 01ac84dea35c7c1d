"""The cut scores that best explain who was seated."""

from dataclasses import dataclass

import numpy as np

from rtiplan.estimation.arrays import Bools, Floats, Ints, group_ids, latest, starts
from rtiplan.estimation.placements.rules import (
    ROSTER_RULES,
    Rule,
    RuleFit,
    with_column,
    with_lags,
    with_rosters,
    with_two_cuts,
)
from rtiplan.estimation.placements.seating import Seating, find_seating, likeliest_scores
from rtiplan.estimation.placements.thresholds import Split, rising
from rtiplan.estimation.records import Records, once_per_records

CASELOAD = (
    "Nearly every student in these records had a seat at some time, as in an export of the Tier 2 "
    "caseload alone. Students picked that way make any programme look effective. Add the "
    "screenings of the whole grade."
)


@dataclass(frozen=True, eq=False)
class Cuts:
    """The placements after screenings. Each array has an entry for each screening test."""

    decided: Bools  # a placement is on record, in a window that seated somebody
    seated: Bools
    carried: Bools  # the school kept the placements of the window before
    cut: Floats  # scores at or below it are seated; NaN where no cut on this score seats anybody
    exception: Bools
    prescribed: Floats  # what the rule says, judged without the student's own placement
    prescribed_cut: Floats  # the cut behind it, which may be the whole district's
    moves: Ints  # for each school, the changes of support that follow no screening
    by_classroom: bool
    caseload: bool  # the records seem to hold only students who were seated at some time
    seating: Seating
    fit: RuleFit  # the rule on scores, which need not be one cut on the latest
    recorded: dict[str, Floats]  # the `lottery` and `rating` columns, where the records have them
    recorded_fit: RuleFit  # the same as `fit`, but where one of those explains much more

    @property
    def strict(self) -> bool:
        """Whether recorded scores account for every placement."""
        return bool(self.decided.any()) and not (
            self.exception.any() or self.moves.any() or left_to_ties(self.seating, self.fit).any()
        )


@once_per_records
def find_cuts(records: Records) -> Cuts:
    """Find each school's cut in each window, or each classroom's if that predicts better."""
    seating = find_seating(records)
    score, window, site = seating.score, seating.window, seating.site
    seated, decided = seating.seated, seating.decided
    levels = [window, site, *_classrooms(records, seating)]
    order = rising(score, decided)
    splits = [Split(score, seated, groups, order) for groups in levels]

    # A school that moved nobody took no new decision, though the scores have changed.
    opening = seating.first | starts(records.at_screenings("year"))
    again = decided & ~opening
    moved = np.bincount(site, again & (seated != seating.was_seated))
    kept = (moved == 0) & (2 * np.bincount(site, again) >= np.bincount(site, decided))
    carried = decided & (kept & (np.bincount(site, splits[1].exceptions()) > 0))[site]

    # Predictions that leave the student out pick the level: district, school or classroom.
    guesses = [split.prescriptions() for split in splits]
    errors = [np.abs(guess - seated) * (decided & ~carried) for guess in guesses]
    misses = np.array([np.bincount(window, error) for error in errors])
    level = misses.argmin(axis=0)[window]
    by_classroom = bool(misses.sum(axis=1).argmin() == 2)

    likeliest = likeliest_scores(records, seating)
    order = order if likeliest is score else rising(likeliest, decided)

    def fit_at(level: int) -> RuleFit:
        groups = levels[level]
        split = splits[level] if likeliest is score else Split(likeliest, seated, groups, order)
        return RuleFit.of(split, Rule.CUT, groups + level * (site.max() + 1), likeliest)

    fit = fit_at(2 if by_classroom else 1)
    if len(levels) > 2 and not by_classroom:
        rival, gain = fit_at(2), np.bincount(seating.school, errors[1] - errors[2])
        tried = fit.unexplained(seating) & ~carried & (gain > 0)[seating.school]
        own = fit.beaten(seating, tried, rival.exception)
        fit, level = fit.where(own, rival), np.where(own, 2, level)
    rule, nothing = np.full_like(fit.rule, Rule.KEPT), np.full(len(score), np.nan)
    same = RuleFit(rule, fit.pool, nothing, nothing, seated & opening, np.zeros_like(seated))
    fit, prescribed = with_lags(fit.where(carried, same), seating, np.choose(level, guesses))
    fit = with_two_cuts(fit, seating, likeliest, order)
    if "rostered" in records.table:
        fit, prescribed = with_rosters(fit, seating, prescribed, records)
        carried &= ~np.isin(fit.rule, ROSTER_RULES)

    recorded, recorded_fit = {}, fit
    for name, kind in (("lottery", Rule.LOTTERY), ("rating", Rule.RATING)):
        if name in records.table:
            recorded[name] = records.at_screenings(name)
            recorded_fit = with_column(recorded_fit, seating, recorded[name], kind)

    on_latest = (fit.rule == Rule.CUT) | (fit.rule == Rule.TWO_CUTS)
    return Cuts(
        decided=decided,
        seated=seated,
        carried=carried,
        cut=np.where(on_latest, fit.cut, np.nan),
        exception=fit.exception,
        prescribed=np.where(carried & opening, 0.0, prescribed)[latest(~carried | opening)],
        prescribed_cut=np.where(on_latest, np.choose(level, [s.cuts() for s in splits]), np.nan),
        moves=np.bincount(records.column("school"), seating.moved).astype(np.int64),
        by_classroom=by_classroom,
        caseload=_is_caseload(records),
        seating=seating,
        fit=fit,
        recorded=recorded,
        recorded_fit=recorded_fit,
    )


def left_to_ties(seating: Seating, fit: RuleFit) -> Bools:
    """Mark the schools where most seats went to some of many equals, so that no record chose."""
    seated = seating.seated & seating.decided & (fit.rule != Rule.KEPT)
    seats, tied = (np.bincount(seating.school, rows) for rows in (seated, seated & fit.tied))
    return (2 * tied > seats) & (tied >= min(10, seats.sum()))


def _classrooms(records: Records, seating: Seating) -> list[Ints]:
    """Return the classrooms of each site, unless they are really the Tier 2 groups."""
    if "classroom" not in records.table:
        return []
    rooms = group_ids(seating.site, records.at_screenings("classroom"))
    seats, size = np.bincount(rooms, seating.seated), np.bincount(rooms)
    return [rooms] if 2 * seats[seats == size].sum() <= seats.sum() else []


def _is_caseload(records: Records) -> bool:
    """Look for schools with tests in Tier 1, but almost no student who was never seated.

    Their students above the cut are there because they fell below it at another time.
    """
    first, tier, school = records.history.first, records.column("tier"), records.column("school")
    student = np.cumsum(first) - 1
    ever, spared = (np.bincount(student, rows) > 0 for rows in (tier > 1, tier == 1))
    size, seated, both, never, later = (
        np.bincount(school[first], rows)
        for rows in (None, ever, ever & spared, ~ever, ever & (tier[first] == 1))
    )
    # Under a high cut a weak school also seats nearly all, but it spares some who start above it.
    partial = (seated > 0.9 * size) & (both >= 5) & (9 * never <= later)
    return bool(seated[partial].sum() > seated.sum() / 20)
