"""What the rules found in a school's records mean for identifying the effect, in plain words."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rtiplan.causal.diagram import spell
from rtiplan.causal.reads import Reads
from rtiplan.causal.verdict import Overlap, Verdict, policy_verdict
from rtiplan.estimation.placements.cuts import CASELOAD, Cuts, left_to_ties
from rtiplan.estimation.placements.rules import ROSTER_RULES, Rule, RuleFit
from rtiplan.estimation.privacy import SMALLEST_CELL, few, share_range
from rtiplan.estimation.records import Records

_RECORDS = {Reads.SCORE, Reads.HISTORY, Reads.PLACEMENT}
# Each rule's name in the tables, what it reads, and how a sentence puts it.
RULES = {
    Rule.CUT: ("cut score", {Reads.SCORE}, "a cut on that window's scores"),
    Rule.KEPT: ("kept", {Reads.PLACEMENT}, "the placement before it"),
    Rule.EARLIER: ("earlier score", {Reads.EARLIER_SCORE}, "a cut on the screening before"),
    Rule.EARLIER_STILL: ("score two tests back", {Reads.HISTORY}, "a cut on an older screening"),
    Rule.TWO_CUTS: (
        "entry and exit cuts",
        {Reads.SCORE, Reads.PLACEMENT},
        "one cut to enter and another to leave",
    ),
    Rule.RATING: ("rating", {Reads.RATING}, "the recorded rating"),
    Rule.CUT_AND_RATING: (
        "score and rating",
        {Reads.SCORE, Reads.RATING},
        "the score together with the recorded rating",
    ),
    Rule.LOTTERY: ("lottery", {Reads.LOTTERY}, "the recorded lottery"),
    Rule.CUT_AND_LOTTERY: (
        "score and lottery",
        {Reads.SCORE, Reads.LOTTERY},
        "the recorded lottery in a band of scores",
    ),
    Rule.ROSTER: ("roster", _RECORDS, "rtiplan's roster, which reads only the records"),
    Rule.ROSTER_LOTTERY: ("roster and lottery", _RECORDS | {Reads.LOTTERY}, "the roster's lottery"),
}
_NO_COMPARISON = "The effect is not identified: these records hold no comparison."
_TOO_FEW = 400  # placements, in which an exception rate of 1% could well go unseen
_FINE_SCALE = 10  # a rating with fewer levels has no students who are alike on both sides of a cut


def rules_used(cuts: Cuts, fit: RuleFit) -> list[Rule]:
    """Return the rules under which anybody was seated."""
    counts = np.bincount(fit.rule[cuts.decided & cuts.seated])
    return [Rule(rule) for rule in np.flatnonzero(counts).tolist()] or [Rule.CUT]


def reads_of(cuts: Cuts, fit: RuleFit) -> frozenset[Reads]:
    """Return all that the rules in use read."""
    return frozenset(read for rule in rules_used(cuts, fit) for read in RULES[rule][1])


def audit_verdict(
    records: Records, cuts: Cuts, fit: RuleFit, schools: pd.DataFrame, monitored: bool
) -> Verdict:
    """Say "identified" only if recorded data account for every placement."""
    if missing := _missing_comparison(records, cuts, fit):
        return Verdict(False, _NO_COMPARISON, missing)
    accounted = bool(cuts.decided.any() and schools.accounted_for.all())
    rules, reads = rules_used(cuts, fit), reads_of(cuts, fit)
    reads |= {Reads.MONITORING} if monitored else set()
    if cuts.caseload and accounted and Reads.LOTTERY not in reads:
        return Verdict(False, "The effect is not identified: students are missing.", CASELOAD)
    # Each step of the graph repeats the one before, so more tests would not change the verdict.
    tests = int(np.clip(np.bincount(cuts.seating.student).max(), 2, 3))
    if not accounted:
        verdict = policy_verdict(reads | {Reads.PROFICIENCY}, tests)
        return _not_accounted_for(
            verdict, cuts, fit, schools[(schools.seated > 0) | ~schools.accounted_for]
        )

    verdict = policy_verdict(reads, tests)
    followed = [RULES[rule][2] for rule in rules] + ["the monitoring scores"] * monitored
    explanation = (
        f"Each placement follows {followed[0]}. "
        if len(followed) == 1
        else f"Between them, {spell(followed)} explain each placement. "
    ) + (
        "Nothing unrecorded chose the students, so there is no backdoor path between getting a "
        "seat and later scores. "
    )
    if Reads.LOTTERY not in reads:
        explanation += (
            "But nobody above a cut was seated, so the records speak best for students near it. "
            "Further down, the estimate leans on the growth model."
        )
    elif (fit.rule[cuts.decided & cuts.seated] == Rule.LOTTERY).mean() > 0.9:
        explanation += "Any student could have gone either way."
    else:
        verdict = replace(verdict, overlap=Overlap.IN_THE_LOTTERY)
        explanation += "The records speak best for the students who were in the lottery."
    if cuts.decided.sum() < _TOO_FEW:
        explanation += (
            " So few placements could, by luck, show no exception where teachers make some."
        )
    what = "data" if reads & {Reads.RATING, Reads.LOTTERY} or Rule.ROSTER in rules else "scores"
    summary = (
        f"Recorded {what} account for every placement, so the comparison is fair: the effect is "
        "identified."
    )
    return replace(verdict, summary=summary, explanation=explanation)


def _missing_comparison(records: Records, cuts: Cuts, fit: RuleFit) -> str | None:
    """Say why the records have no overlap between the seated and the unseated, if so."""
    history, site = records.screenings, cuts.seating.site
    followed = np.flatnonzero(~history.first)
    dosed = history.dose[followed].any(axis=1)
    remedy = "It takes students in Tier 2 and in Tier 1, screened before and after."
    if not dosed.any():
        return f"No student had support between two screenings. {remedy}"
    share = np.bincount(site[followed - 1], dosed) / np.maximum(np.bincount(site[followed - 1]), 1)
    if dosed.all() and cuts.seated[followed - 1].all():
        return (
            "Every student had support between their screenings, so nobody shows growth without "
            f"it. {remedy}"
        )
    if not dosed.all() and not ((share > 0) & (share < 1)).any():
        return f"Each school gave support to all of a grade or to none of it. {remedy}"
    rated = fit.rule == Rule.RATING
    if 2 * (rated & cuts.seated).sum() > cuts.seated.sum() and (
        len(np.unique(fit.basis[rated])) < _FINE_SCALE
    ):
        return (
            "The recorded rating accounts for the placements, but its scale is so coarse that it "
            "only restates the teachers' judgement: no seated student has an unseated match. "
            "Rate on a finer scale, or fill some seats by a cut score or a lottery."
        )
    return None


def _not_accounted_for(
    verdict: Verdict, cuts: Cuts, fit: RuleFit, schools: pd.DataFrame
) -> Verdict:
    """Word the verdict of an open backdoor, with the evidence for unrecorded judgement."""
    evidence, exceptions = [], fit.exception.sum()
    owner = "classroom" if cuts.by_classroom else "school"
    if exceptions:
        students = len(np.unique(cuts.seating.student[cuts.decided]))
        rate = share_range(exceptions / cuts.decided.sum(), students)
        share = (
            f"{rate} of" if rate and exceptions >= SMALLEST_CELL else few(exceptions)
        ).capitalize()
        rule = "cut" if rules_used(cuts, fit) == [Rule.CUT] else "rule"
        rule = (
            "roster" if set(rules_used(cuts, fit)) <= set(ROSTER_RULES) else f"best-fitting {rule}"
        )
        evidence.append(f"{share} placements disagree with their {owner}'s {rule}.")
    if left_to_ties(cuts.seating, fit).any():
        evidence.append("In some school, most seats went to some of many who had the same score.")
    if schools.other_moves.any() or not evidence:
        evidence.append("Some students changed tier at a time when no screening explains it.")
    routes = dict(verdict.routes)
    if sound := schools.accounted_for.sum():
        evidence.append(f"The records do account for {sound} of the {len(schools)} schools.")
        routes = {"fewer schools": "Analyse the schools that are accounted for, alone.", **routes}
    remedy = "keep to the cut, or place by a rating that is recorded for every student"
    if Rule.ROSTER in rules_used(cuts, fit):
        remedy = "keep to the roster"
    if exceptions > 0.8 * min(
        (cuts.seated & cuts.decided).sum(), (~cuts.seated & cuts.decided).sum()
    ):
        routes.pop("discontinuity", None)
        evidence.append("The placements barely follow the scores.")
        remedy = "record what decided, in a `lottery` or `rating` column"
    summary = (
        "Teachers' judgement cannot be ruled out, so the effect is not identified by adjusting "
        "for scores alone."
    )
    explanation = (
        f"{' '.join(evidence)} If teachers chose by what they know of a child, that knowledge "
        "drives both the seat and later scores. This is an open backdoor path, and even a few "
        f"exceptions can hide much bias. To close it, {remedy}."
    )
    return replace(verdict, summary=summary, explanation=explanation, routes=routes)
