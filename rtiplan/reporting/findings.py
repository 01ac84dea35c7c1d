"""An analysis in plain words, for the report and the terminal."""

import re
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rtiplan.analysis import Analysis
from rtiplan.estimation.clock import SCHOOL_YEAR
from rtiplan.estimation.effect.equation import PUBLISHED_RETENTION
from rtiplan.estimation.effect.other_outcome import OutcomeEffect
from rtiplan.estimation.effect.result import Effect, Estimate, unfair
from rtiplan.estimation.errors import attempt
from rtiplan.estimation.privacy import SMALLEST_CELL, few, two_figures
from rtiplan.estimation.reading.measures import subject_area
from rtiplan.reporting import breakdowns, summaries
from rtiplan.reporting.advice import advice
from rtiplan.reporting.evidence import Evidence
from rtiplan.reporting.pages import percent, points, when
from rtiplan.reporting.years import spring_results, year_name

_BASIS = {
    "cut": "It compares seated students with classmates who stood a little above the cut, after "
    "allowing for each student's earlier scores and for the bounce that follows a bad day.",
    "rule": "Scores alone do not account for every seat, so it uses only the part of each "
    "placement that the recorded rule decided: the cut score, a roster, or a recorded rating "
    "or lottery. "
    "That holds whatever teachers knew, provided that nothing else changes at the cut, but it is "
    "less precise than a strict cut would be.",
    "placements": "No cut score explains enough of the placements, so it compares seated students "
    "with others who had the same scores. The range is widened for judgement of proficiency that "
    "the scores miss. If seats went by something else that affects growth, it can still be wrong.",
}
_FAIRNESS = {
    "identified": ("Yes", "The records account for who got every seat."),
    "cut": ("Perhaps not", "The records do not account for every seat."),
    "rule": (
        "In part",
        "Teachers may have chosen some seats, so the estimate uses only the fair part.",
    ),
    "placements": ("Perhaps not", "No cut score explains who got the seats."),
    "failed": ("No", "Students on the two sides of the cut may not be alike."),
}
_MOST_PROGRAMMES_NAMED = 6
TECHNICAL = re.compile(r"^Students (of|who|with)|--\w|`|\w_\w|rtiplan \w|interventions file")
"""Finds a count of rows, or the name of an option, a column or a file: not for a board."""


class Card(NamedTuple):
    """A question that a board asks, its answer in a few words, and what lies behind that."""

    question: str
    answer: str
    detail: str


@dataclass(frozen=True)
class Findings:
    """What a reader needs first."""

    headline: str
    effect: str
    programmes: str | None  # each one's gain, where Tier 2 has several
    lasting: str | None
    by_level: str | None
    cards: tuple[Card, ...]
    basis: str | None
    verdict: str
    spring: str | None  # what happened, once the spring screening has been sat
    seats: str
    advice: tuple[str, ...]
    notes: tuple[str, ...]  # for the board
    analyst_notes: tuple[str, ...]  # these count rows, or name an option or a file
    outcome: str | None  # the effect on another test
    skills: tuple[str, ...]  # the effect in each further skill


def findings(analysis: Analysis, evidence: Evidence | None = None) -> Findings:
    """Put an analysis into words."""
    effect, seats = analysis.effect, _seats(analysis)
    verdict = analysis.audit.verdict.summary
    if effect and effect.route == "rule" and not analysis.audit.verdict.identified:
        verdict += " The estimate therefore uses only what the recorded rule decided."
    elif effect and not effect.verdict_stands:
        verdict += " But that takes the scores as honest and complete, and a check of that failed."
    elif effect and effect.route == "cut" and not analysis.model.effect_is_known:
        verdict += " The doubt comes from the number of tests and their noise."
    notes = notes_on(analysis)
    technical = [
        note for note in notes if note not in analysis.plan.notes or TECHNICAL.search(note)
    ]
    return Findings(
        headline=_headline(analysis),
        effect=_size(effect) if effect else analysis.no_effect_reason or "",
        programmes=_programmes(effect) if effect else None,
        lasting=_lasting(effect) if effect else None,
        by_level=_by_level(effect) if effect else None,
        cards=_cards(effect, analysis, evidence or Evidence()) if effect else (),
        basis=_BASIS[effect.route] if effect else None,
        verdict=verdict,
        spring=_spring(analysis),
        seats=seats,
        advice=(*advice(analysis), f"{seats} Check it with teachers."),
        notes=tuple(note for note in notes if note not in technical),
        analyst_notes=tuple(technical),
        outcome=_outcome(evidence.parts["outcome"].effect)
        if evidence and "outcome" in evidence.parts
        else None,
        skills=_further_skills(analysis),
    )


def _outcome(effect: OutcomeEffect) -> str:
    mean, lower, upper = (
        f"{two_figures(gain * SCHOOL_YEAR):g}" for gain in (effect.mean, *effect.interval())
    )
    said = (
        f"On {effect.measure}, a school year in Tier 2 adds {mean} points, with a 95% range of "
        f"{lower} to {upper}."
    )
    if effect.doubts:
        return f"{said} That cannot be relied on. {effect.doubts[0]}"
    return said + " So these records cannot tell whether it helps there." * (not effect.sign)


def _further_skills(analysis: Analysis) -> tuple[str, ...]:
    said = []
    for name, fit in list(analysis.skills.fits.items())[1:] if analysis.skills else []:
        if not isinstance(fit, Effect):
            said.append(f"In {name}, these records cannot show whether Tier 2 works.")
            continue
        finding = "it is shown to help" if fit.model.effect_is_shown else "it is not shown to help"
        said.append(
            " ".join(filter(None, [f"In {name}, {finding}.", _size(fit), _programmes(fit)]))
        )
    return tuple(said)


def _spring(analysis: Analysis) -> str | None:
    records = analysis.records
    if not records.calendar.spring_was_sat:
        return None
    results, _ = attempt(partial(spring_results, records, analysis.benchmark))
    if results is None or not (shares := summaries.spring(results).iloc[-1]).overall:
        return None
    year = year_name(records.calendar.year, records.clock)
    said = f"In the spring screening of {year}, {shares.overall} of students reached the benchmark"
    if not (shares.supported and shares.others):
        return f"{said}."
    return (
        f"{said}: {shares.supported} of those who had support that year, and {shares.others} of "
        "the others. That gap is not the effect of support, which went to those who were behind."
    )


def _seats(analysis: Analysis) -> str:
    plan, clock = analysis.plan, analysis.records.clock
    students, seated = len(plan.roster), (plan.roster.tier == 2).sum()
    period = f"from {when(plan.schedule[0], clock)} to {when(plan.schedule[-1], clock)}"
    roster = "The roster"
    if plan.school_year > analysis.records.calendar.year:
        roster += f" for {year_name(plan.school_year, clock)}"
    if students < SMALLEST_CELL:
        return f"{roster} places {few(students)} students, {period}."
    return f"{roster} gives Tier 2 to {few(seated)} of {few(students)} students, {period}."


def _headline(analysis: Analysis) -> str:
    effect = analysis.effect
    if effect is None:
        return "These records cannot show whether Tier 2 works."
    if not effect.verdict_stands:
        return "These records cannot show whether Tier 2 works: the comparison failed a check."
    if not effect.model.effect_is_known:
        return "These records cannot tell whether Tier 2 raised scores."
    finding = "Tier 2 raised scores"
    if not effect.model.effect_is_shown:
        finding = "Students in Tier 2 did worse than they would have without it"
    if effect.route == "placements":
        finding += ", unless something unrecorded chose the students"
    elif not _holds_among_seated(effect):
        finding += ", at least near the cut"
    return f"{finding}."


def _holds_among_seated(effect: Effect) -> bool:
    """Whether the average among the seated lies clear of zero, on the verdict's side of it."""
    lower, upper = effect.interval()
    return lower > 0 if effect.model.effect_is_shown else upper < 0


def _in_school_year(estimate: Effect | Estimate, effect: Effect) -> list[str]:
    """Write an estimate, and the ends of its 95% range, as points in a school year."""
    gains = (estimate.mean, *estimate.interval())
    return [points(gain * SCHOOL_YEAR, effect.model) for gain in gains]


def _size(effect: Effect) -> str:
    mean, lower, upper = _in_school_year(effect, effect)
    said = (
        f"The best estimate is {mean} points for a school year of 36 weeks in Tier 2, with a 95% "
        f"range of {lower} to {upper}."
    )
    if failed := unfair(effect.checks):
        return f"{failed[0].summary} So the estimate cannot be relied on. {said}"
    if not effect.has_cut:
        return said
    mean, lower, upper = _in_school_year(effect.at_cut, effect)
    return f"{said} At the cut it is {mean} ({lower} to {upper})."


def _programmes(effect: Effect) -> str | None:
    table = breakdowns.programmes(effect)
    if table.empty or not effect.verdict_stands:
        return None
    table = table[(table.tier == 2) & table.compared]
    if not 1 < len(table) <= _MOST_PROGRAMMES_NAMED:
        return None
    spell = partial(points, model=effect.model)
    gains = (
        f"{row.Index} {spell(row.mean)} ({spell(row.lower)} to {spell(row.upper)})"
        for row in table.itertuples()
    )
    return f"By programme: {'; '.join(gains)}."


def _lasting(effect: Effect) -> str:
    mean, (lower, upper) = effect.retained.mean, effect.retained.interval()
    return (
        f"About {mean:.0%} of a gain is left a year later, with a 95% range of {lower:.0%} to "
        f"{upper:.0%}. That starts from the {PUBLISHED_RETENTION:.0%} that published trials found, "
        "and moves as far as these students' later screenings show otherwise."
        + " Over 100% would mean that a gain grows."
        * (upper > 1)
    )


def _by_level(effect: Effect) -> str:
    if effect.verdict_stands and (sign := effect.by_level.sign):
        return (
            f"The weakest students seem to gain {'less' if sign > 0 else 'more'} than those near "
            "the cut. The gain at the cut is what further seats would buy."
        )
    return (
        "The records do not show that the weakest gain more or less than those near the cut. No "
        "unseated student is quite like them, so their gain is less certain."
    )


def _cards(effect: Effect, analysis: Analysis, evidence: Evidence) -> tuple[Card, ...]:
    fairness = "identified" if analysis.audit.verdict.identified else effect.route
    return (
        Card("How much does it add?", *_school_year_gain(effect)),
        Card("How sure is that?", *_certainty(effect, evidence)),
        Card(
            "Is the comparison fair?", *_FAIRNESS[fairness if effect.verdict_stands else "failed"]
        ),
    )


def _school_year_gain(effect: Effect) -> tuple[str, str]:
    mean, lower, upper = _in_school_year(effect, effect)
    if not effect.verdict_stands:
        return "Not known", "The estimate may be off by more than its range."
    if not (effect.model.effect_is_known and _holds_among_seated(effect)):
        mean, lower, upper = _in_school_year(effect.at_cut, effect)
        where = ", at the cut" * effect.has_cut
        if not effect.model.effect_is_known:
            return "Not known", f"From {lower} to {upper} points in a school year{where}."
        return f"{mean} points", f"in a school year{where}. The range is {lower} to {upper}."
    weeks = effect.in_units().set_index("unit").per_school_year["weeks of growth"]
    detail = f"The range is {lower} to {upper}."
    if weeks >= 1.5:
        detail = f"That is {weeks:.0f} extra weeks of growth, if the test's forms are equally hard."
    return f"{mean} points", f"in a school year of 36 weeks. {detail}"


def _certainty(effect: Effect, evidence: Evidence) -> tuple[str, str]:
    if not effect.verdict_stands:
        return "Not sure", "A check of the comparison failed."
    chance = min(max(effect.at_cut.probability_positive, 0.001), 0.999)
    where = " at the cut" * effect.has_cut
    helps = f"The chance that Tier 2 helps{where} is {percent(chance)}"
    if not effect.model.effect_is_known:
        return "Not sure", f"{helps}, and the range includes zero."
    if effect.route == "placements":
        return "Fairly sure", f"{helps}, if the comparison is fair."
    if "sensitivity" in evidence.parts:
        supposed = evidence.parts["sensitivity"].table
        if (supposed.plausible & (supposed.lower < 0) & (supposed.upper > 0)).any():
            return "Fairly sure", f"{helps}, but teachers' judgement could change that."
    return "Very sure" if abs(chance - 0.5) > 0.495 else "Fairly sure", f"{helps}."


def notes_on(analysis: Analysis) -> list[str]:
    """Return what to know before acting, on the plan and then on the records."""
    records = analysis.records
    notes = [*analysis.plan.notes, *records.notes]
    if not analysis.plan.growth_is_known:
        notes.append(
            "The records hold too few screenings to show how fast students grow, so the roster "
            "ranks them but gives no year-end forecast."
        )
    area = subject_area(records.measure or "")
    if not records.others and any(
        subject_area(name) in (area, None) for name in records.unused_measures
    ):
        notes.append(
            "The files hold other measures, which --also could add. 'rtiplan check' lists them."
        )
    if counts := records.set_aside.reason.value_counts().sort_index().to_dict():
        reasons = "; ".join(f"{reason}: {few(count)}" for reason, count in counts.items())
        notes.append(f"Rows set aside ({reasons}). The command 'rtiplan check' lists each.")
    return notes
