"""What `rtiplan plan` writes and says."""

from functools import partial

import pandas as pd

from rtiplan.analysis import Request
from rtiplan.estimation.clock import Clock
from rtiplan.estimation.errors import attempt
from rtiplan.estimation.records import Records
from rtiplan.figures import figure_of, new_axes, picture
from rtiplan.files import csv_text, json_text
from rtiplan.planning.objectives import SHORTFALL
from rtiplan.reporting.evidence import accuracy_of, budget_is_due, budget_of_plan
from rtiplan.reporting.outputs import budget_files, plan_facts, roster_csv
from rtiplan.reporting.pages import percent, points
from rtiplan.rosters.plans import BasePlan, Plan
from rtiplan.rosters.programme_planner import ProgrammePlan

FILES = ("roster.csv", "plan.json", "more_seats.csv", "more_seats.png")

_EXTRA_SEATS = 10
_NO_GROWTH = (
    "The fit has not seen how fast every grade grows, so it gives no forecasts and puts no value "
    "on the seats."
)


def plan_files(
    plan: BasePlan, request: Request, records: Records, extra: int | None
) -> dict[str, str | bytes]:
    """Return each file's content. Gains that the evidence does not support are left empty."""
    valued, clock, curve = plan.gains_are_known, records.clock, None
    budget = attempt(partial(budget_of_plan, plan, request))[0] if budget_is_due(plan) else None
    if valued and isinstance(plan, Plan):
        extra = extra or _EXTRA_SEATS
        table, figure = plan.more_seats(extra), plan.plot_more_seats(extra)
        curve = plan.seat_curve(extra)
    else:
        table = pd.DataFrame(columns=["school", "seats", "gain", "best_split"])
        axes = new_axes(1.5)
        axes.set_axis_off()
        unknown = "The evidence does not show what more seats would buy."
        axes.text(0, 0.5, "See budget.png for what more spending would buy." if valued else unknown)
        figure = figure_of(axes)
    result = {
        "schedule": list(map(clock.moment, plan.schedule)),
        "objective": plan.objective.name,
        "unit": plan.unit,
        "by_need": plan.by_need,
        "students": len(plan.roster),
        **{f"tier{tier}": int((plan.roster.tier == tier).sum()) for tier in (2, 3)},
        "cost": plan.cost,
        **{name: getattr(plan, name) if valued else None for name in ("gain", "bound", "gap")},
        "seat_curve": curve,
        **plan_facts(plan),
        "notes": _notes(plan),
    }
    if request.sensitivity or request.season_benchmarks:
        accuracy, reason = attempt(partial(accuracy_of, request, records, plan.model))
        result["screener"] = accuracy.table if accuracy else reason
    contents = (
        roster_csv(plan),
        json_text(result),
        csv_text(table.round(3)),
        picture(figure),
    )
    files: dict[str, str | bytes] = dict(zip(FILES, contents, strict=True))
    if budget:
        files["budget.png"] = picture(budget.plot())
    return files | budget_files(budget)


def summary(plan: BasePlan, clock: Clock, extra: int | None) -> list[str]:
    """Return the paragraphs to print, with weak evidence first."""
    notes, tier = _notes(plan), plan.roster.tier
    said = [notes.pop(0)] if plan.by_need else []
    tier3 = f" and Tier 3 to {(tier == 3).sum():,}" if (tier == 3).any() else ""
    cost = "" if plan.cost is None else f", at a cost of {plan.cost:,.2f}"
    students = plan.roster.student.nunique()
    said.append(
        f"From {clock.spell(plan.schedule[0])} to {clock.spell(plan.schedule[1])}, the plan gives "
        f"Tier 2 to {(tier == 2).sum():,}{tier3} of {students:,} students{cost}."
    )
    changes = plan_facts(plan)["changes"]
    if (plan.roster.present_tier > 1).any():
        counts = ", ".join(f"{count:,} {change}" for change, count in changes.items() if count)
        said.append(f"Against the support that students have now: {counts}.")
    if isinstance(plan, ProgrammePlan):
        counts = "; ".join(f"{name} {seats:,}" for name, seats in plan.programmes.seats.items())
        said.append(f"Seats by programme: {counts}.")
    if plan.gains_are_known:
        said += [
            f"By {clock.spell(plan.schedule[-1])} it is expected to gain {_gain(plan.gain, plan)} "
            f"{plan.unit} over giving no seats. No plan within the limits can expect "
            f"more than {_gain(plan.bound, plan)}, a gap of {percent(plan.gap, 1)}.",
        ]
        said += [_on_more_seats(plan, extra or _EXTRA_SEATS)] if isinstance(plan, Plan) else []
    return said + [f"Note: {note}" for note in notes]


def _on_more_seats(plan: Plan, extra: int) -> str:
    best = plan.more_seats(extra).iloc[0]
    if (gain := _gain(best.gain, plan)) == _gain(0, plan):
        return "More seats would gain next to nothing."
    place = f" in {best.school}, where they do most," if plan.roster.school.nunique() > 1 else ""
    money = "" if plan.cost is None else ", if they came with their own money"
    return f"{extra:,} more seats{place} would gain another {gain}{money}."


def _gain(value: float, plan: BasePlan) -> str:
    return points(value, plan.model) if plan.unit == SHORTFALL.unit else f"{value:,.1f}"


def _notes(plan: BasePlan) -> list[str]:
    reading = dict.fromkeys(n for each in plan.situations.values() for n in each.records.notes)
    return [*plan.notes, *[_NO_GROWTH] * (not (plan.by_need or plan.growth_is_known)), *reading]
