"""report.html: one offline file with no individual student in it."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from estimation.clock import SCHOOL_YEAR
from estimation.privacy import SMALLEST_CELL, few
from rtiplan import plots, summaries
from rtiplan.analysis import Analysis
from rtiplan.auditing import Verdict
from rtiplan.evidence import Evidence
from rtiplan.findings import findings, points, when
from rtiplan.pages import percent, render_page

_PLAIN_WORDS = {
    "proficiency": "true skill",
    "score": "test",
    "dose": "seat",
    "slope": "growth rate",
}


def render_report(analysis: Analysis, evidence: Evidence) -> str:
    """Return the report's HTML."""
    records, roster = analysis.records, analysis.plan.roster
    spell = partial(points, model=analysis.model)
    filters: dict = {
        "points": lambda value: "hidden" if np.isnan(value) else spell(value),
        "count": lambda value: "hidden" if np.isnan(value) else few(value),
        "share": lambda value, decimals=0: percent(value, decimals) or "hidden",
        "when": partial(when, clock=records.clock),
    }
    return render_page(
        "report/page.html",
        filters,
        analysis=analysis,
        effect=analysis.effect,
        verdict=analysis.audit.verdict,
        evidence=evidence,
        words=findings(analysis),
        plots=plots,
        spell=spell,
        smallest=SMALLEST_CELL,
        school_year=SCHOOL_YEAR,
        benchmarks=analysis.benchmark if isinstance(analysis.benchmark, Mapping) else None,
        graph_labels=_graph_labels(analysis.audit.verdict),
        schools=summaries.schools(analysis.audit),
        seating=summaries.seating_by_distance(analysis.audit),
        movement=summaries.movement(records),
        subgroups=summaries.subgroups(records, roster),
        rule=summaries.against_rule(roster),
        screenings=summaries.screenings(records),
    )


def _graph_labels(verdict: Verdict) -> dict[str, str]:
    nodes = map(str, verdict.graph.nodes) if verdict.graph else ()
    return {node: " ".join(_PLAIN_WORDS.get(word, word) for word in node.split()) for node in nodes}
