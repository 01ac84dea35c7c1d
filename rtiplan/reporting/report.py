"""report.html: one offline file with no individual student in it."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from markupsafe import Markup

from rtiplan.analysis import Analysis
from rtiplan.causal.verdict import Verdict
from rtiplan.estimation.calendar import in_grade_order
from rtiplan.estimation.clock import SCHOOL_YEAR
from rtiplan.estimation.errors import attempt
from rtiplan.estimation.privacy import SMALLEST_CELL, few, rounded_score, to_tens, two_figures
from rtiplan.reporting import benchmark_tables, breakdowns, plots, summaries
from rtiplan.reporting.evidence import PART_NAMES, Evidence
from rtiplan.reporting.findings import TECHNICAL, findings
from rtiplan.reporting.pages import points, render_page, when
from rtiplan.reporting.years import year_name

# Each section has a template of its name, which is given the evidence of that name as `part`.
_FOR_THE_BOARD = {
    "standing": "How many students are at the benchmark?",
    "gaps": "Is the gap closing?",
    "spring": "What happened in {year}?",
    "programmes": "Which programmes work?",
    "outcome": "Does it show on another test?",
    "for_whom": "For whom, and for how long?",
    "subgroups": "Who needs support, and who gets it?",
    "movement": "How do students move between tiers?",
    "more_seats": "What would more seats buy?",
    "budget": "What would the budget for {plan_year} buy?",
}
_FOR_THE_ANALYST = {
    "placements": "How were the seats given out?",
    "graph": "Is the comparison fair?",
    "checks": "Does the comparison pass its checks?",
    "estimates": "How much does Tier 2 add?",
    "sensitivity": "Could teachers' judgement explain it?",
    "against_rule": "Does the plan beat the present rule?",
    "screener": "Is the screener any good?",
    "backtest": "Can the forecasts be trusted?",
    "records": "Which records were used?",
}
_OF_THE_EFFECT = ("checks", "programmes", "for_whom")  # these read the estimate itself
_MOST_PAIRS = 15
_PLAIN_WORDS = {
    "proficiency": "true skill",
    "score": "test",
    "dose": "seat",
    "slope": "growth rate",
}


def render_report(analysis: Analysis, evidence: Evidence) -> str:
    """Return the report's HTML."""
    spell, calendar = partial(points, model=analysis.model), analysis.records.calendar
    year = year_name(calendar.year, calendar.clock)
    plan_year = year_name(analysis.plan.school_year, calendar.clock)
    left_out = set(PART_NAMES) - {*evidence.parts, *evidence.missing}
    left_out |= set() if analysis.effect else set(_OF_THE_EFFECT)
    sections = {
        name: title.format(year=year, plan_year=plan_year)
        for name, title in (_FOR_THE_BOARD | _FOR_THE_ANALYST).items()
        if name not in left_out
    }
    filters: dict = {
        "points": spell,
        "count": few,
        "shown": lambda figure: "hidden" if pd.isna(figure) else figure,
        "total": partial(_total, std=analysis.model.obs_std),
        "cut": lambda score: (
            rounded_score(score, analysis.model.obs_std, 20) if np.isfinite(score) else "none"
        ),
        "tens": to_tens,
        "rough": lambda amount: f"{two_figures(amount):,.12g}",
        "when": partial(when, clock=calendar.clock),
    }
    return render_page(
        "report/page.html",
        filters,
        analysis=analysis,
        effect=analysis.effect,
        verdict=analysis.audit.verdict,
        evidence=evidence,
        words=findings(analysis, evidence),
        plots=plots,
        spell=spell,
        smallest=SMALLEST_CELL,
        sections=sections,
        for_the_analyst=_FOR_THE_ANALYST,
        is_technical=TECHNICAL.search,
        benchmark_tables=benchmark_tables,
        year_name=partial(year_name, clock=calendar.clock),
        year=year,
        plan_year=plan_year,
        benchmarks=_benchmarks(analysis.plan.roster),
        graph_labels=_graph_labels(analysis.audit.verdict),
        summaries=summaries,
        breakdowns=breakdowns,
        most_pairs=_MOST_PAIRS,
        school_year=SCHOOL_YEAR,
        guarded=_guarded,
    )


def _guarded(reason: str | None, caller: Callable[[], Markup]) -> Markup:
    """Render a section, or else say why it is missing."""
    if reason is None:
        section, reason = attempt(caller)
        if section is not None:
            return section
    return Markup('<p class="missing">Not shown. {}</p>').format(reason)


def _total(points: float, std: float) -> str:
    """Write a sum of students' forecasts. One that is tiny beside the test's SD is nothing."""
    if np.isnan(points):
        return "hidden"
    return f"{two_figures(points):,.12g}" if abs(points) > std / 30 else "0"


def _benchmarks(roster: pd.DataFrame) -> str:
    """Write the benchmarks that the plan used."""
    if roster.benchmark.nunique() == 1:
        return f"{roster.benchmark.iloc[0]:.10g} points"
    scores = roster.groupby("grade").benchmark.unique()
    return "; ".join(
        f"grade {grade}: {' or '.join(f'{score:.10g}' for score in sorted(scores[grade]))}"
        for grade in in_grade_order(scores.index)
    )


def _graph_labels(verdict: Verdict) -> dict[str, str]:
    nodes = map(str, verdict.graph.nodes) if verdict.graph else ()
    return {node: " ".join(_PLAIN_WORDS.get(word, word) for word in node.split()) for node in nodes}
