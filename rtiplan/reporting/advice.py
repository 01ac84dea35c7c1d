"""What a board should do next, in plain words."""

import math
from collections.abc import Sequence

import pandas as pd

from rtiplan.analysis import Analysis
from rtiplan.estimation.clock import SCHOOL_YEAR
from rtiplan.estimation.effect.result import Effect
from rtiplan.estimation.posterior import POWER
from rtiplan.estimation.programmes import NOT_RECORDED
from rtiplan.reporting import breakdowns
from rtiplan.reporting.pages import points

_TYPICAL = 0.25  # SDs of proficiency a year, as Almond has it
_MOST_NAMED = 4  # in one sentence


def advice(analysis: Analysis) -> list[str]:
    """Return the steps that the evidence supports, the weightiest first."""
    effect = analysis.effect
    if effect is None:
        return ["Fill the seats by need, as the roster does, and gather what the records lack."]
    if not effect.verdict_stands:
        return [
            "Fill the seats by need, as the roster does. Find out why the check failed before you "
            "keep or cut Tier 2 on this estimate."
        ]
    on_programmes = _on_programmes(effect, analysis)
    if not effect.model.effect_is_known:
        steps = [_on_precision(effect), *on_programmes]
    elif effect.model.effect_is_shown:
        steps = on_programmes or ["Keep Tier 2, and fill every seat."]
    else:
        steps = ["Review what Tier 2 teaches, and what its students miss in class.", *on_programmes]
    if analysis.audit.verdict.open_path:
        schools = analysis.audit.schools
        loose = int((~schools.accounted_for).sum())
        who = f"In {loose:,} of the schools, keep" if 0 < loose < len(schools) else "Keep"
        rostered = analysis.audit.cuts.rule.str.startswith("roster").any()
        rule = "the roster" if rostered else "the cut score, or place by a recorded rating"
        steps.append(f"{who} more closely to {rule}.")
    return steps


def _on_precision(effect: Effect) -> str:
    typical = _TYPICAL * effect.model.obs_slope
    times = (POWER * effect.at_cut.std / typical) ** 2
    gain = points(typical * SCHOOL_YEAR, effect.model)
    size = f"an effect of typical size ({gain} points in a school year)"
    if times <= 1:
        return f"Review the programme: these records would most likely have shown {size}."
    return (
        "Do not read this as proof that Tier 2 fails. Add other grades, schools or years, or pool "
        f"with other districts: it would take about {math.ceil(times):,} times these records to "
        f"show {size}."
    )


def _on_programmes(effect: Effect, analysis: Analysis) -> list[str]:
    """Advise on each of Tier 2's programmes, where there are several."""
    table = breakdowns.programmes(effect)
    if table.empty:
        return []
    table = table[table.tier == 2]
    if len(table) < 2 or (table.finding > 0).all():
        return []
    weak = table[(table.finding < 0) | ((table.finding == 0) & table.behind.map(bool))]
    if len(weak):
        helping = table.index[table.finding > 0]
        keep = [f"Keep {_some(helping)}, and fill those seats."] if len(helping) else []
        if len(weak) > _MOST_NAMED:
            return [*keep, f"Review {_some(weak.index)}, which add less than others do."]
        return [*keep, *(_on_weak(name, row, analysis) for name, row in weak.iterrows())]
    if not effect.model.effect_is_shown:
        return []
    step = "Keep Tier 2. It helps as a whole, but the records do not show that each programme does."
    if NOT_RECORDED in table.index:
        step += " Record the programme of every seat."
    elif 2 * table.compared.sum() <= len(table):
        step += " To compare them, run one in each grade, or choose between them by lottery."
    return [step]


def _some(names: Sequence[object]) -> str:
    """Write one or more names as a sentence would, and count those that are too many."""
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1:,} others"]
    *others, last = map(str, names)
    return f"{', '.join(others)} and {last}" if others else last


def _on_weak(name: object, row: pd.Series, analysis: Analysis) -> str:
    schools = breakdowns.schools_running(analysis.records, str(name))
    where = f", the main programme in {_some(schools)}" if schools else ""
    finding = "Its students did worse than they would have without it"
    if not row.finding:
        finding = f"It is not shown to help, and it adds less than {_some(row.behind)}"
    return f"Review {name}{where}. {finding}."
