"""From records and a model to a roster that names each child's programme."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools
from rtiplan.estimation.growth.model import ModelSource
from rtiplan.estimation.skills import Skills
from rtiplan.estimation.values import Several, whole_number
from rtiplan.planning.objectives import Objective, Utility, objective_named
from rtiplan.rosters import cautions
from rtiplan.rosters.benchmarks import Benchmark
from rtiplan.rosters.limits import (
    Limit,
    Money,
    SeatCounts,
    capacities_of,
    check_sizes,
)
from rtiplan.rosters.lottery import check_share
from rtiplan.rosters.options import (
    Options,
    SkillBenchmarks,
    SkillRecords,
    joined_students,
    situations_of,
)
from rtiplan.rosters.plans import BasePlan
from rtiplan.rosters.programme_roster import evidence_notes, present_facts, programme_roster
from rtiplan.rosters.programme_seats import ProgrammeSeats
from rtiplan.rosters.programmes import Programme, completed
from rtiplan.rosters.schedule import Moment
from rtiplan.rosters.staffing import USUAL_SIZES, Interventionist, Staff, with_groups


@dataclass(frozen=True, eq=False, repr=False)
class ProgrammePlan(BasePlan):
    """A plan of programmes. `programmes` has each one's seats, cost, gain and standing."""

    programmes: pd.DataFrame
    _options: Options

    @property
    def by_need(self) -> bool:
        return self._options.by_need

    @property
    def growth_is_known(self) -> bool:
        return self._options.growth_is_known

    @property
    def objective(self) -> Objective:
        return self._options.objective

    @property
    def unit(self) -> str:
        return self._options.unit

    @property
    def cost(self) -> float | None:
        return None if self.programmes.cost.isna().any() else float(self.programmes.cost.sum())

    @property
    def options(self) -> pd.DataFrame:
        """What each programme would add for each student; NaN where it is not for them."""
        options = self._options
        gain = np.where(options.eligible, options.gain, np.nan)
        return pd.DataFrame(
            gain, pd.Index(options.students.student.astype(str)), self.programmes.index
        )


def plan_programmes(
    model: ModelSource | Skills,
    records: SkillRecords,
    programmes: Sequence[Programme],
    benchmark: SkillBenchmarks,
    year_end: Moment | None = None,
    objective: str | Utility | Objective = "shortfall",
    *,
    seats: SeatCounts | None = None,
    limits: Several[Limit] = (),
    budget: Money | None = None,
    seats_each: int = 1,
    locked: Iterable[Any] | Mapping[Any, int | str] = (),
    excluded: Iterable[Any] = (),
    floor: Benchmark | None = None,
    min_stay_weeks: float = 0,
    group_size: tuple[int, int] | None = None,
    interventionists: Sequence[Interventionist] = (),
    lottery: float = 0.0,
    seed: int = 0,
) -> ProgrammePlan:
    """Choose the children and their programmes, from the latest test to the year's end.

    With `Skills`, the records and the benchmark are mappings by skill. A child has `seats_each`
    seats at most, and one in any skill. `locked` may name a programme in place of a tier, and the
    `floor` is on the first skill. docs/programmes.md describes the rest.
    """
    goal, sizes, share = objective_named(objective), check_sizes(group_size), check_share(lottery)
    seed, seats_each = whole_number(seed, "seed"), whole_number(seats_each, "seats_each", least=1)
    named = situations_of(model, records, benchmark, year_end)
    situations, first = list(named.values()), next(iter(named.values()))
    offered = completed(programmes, {name: each.records for name, each in named.items()})
    students, skills = joined_students(situations)
    years = float(first.year.lengths[0])
    options = Options(students, dict(zip(named, skills, strict=True)), offered, years, goal)
    facts = present_facts(options, situations)
    staff = Staff(interventionists, students.school, sizes or USUAL_SIZES)
    capacities = capacities_of(seats, limits, students, 1) + staff.capacities(students, 1)

    seating = ProgrammeSeats(options, capacities, budget)
    seating.apply_locks(locked, excluded, facts["present_tier"])
    notes = seating.apply_guarantees(first, floor, min_stay_weeks)
    bound = seating.solve(facts["present_programme"], seats_each, sizes)
    appraisal = seating.draw_lottery(share, seed, first.year.times[0]) if share else None
    roster = programme_roster(seating, named, facts)
    if appraisal:
        notes.append(appraisal.summary(options.unit))
    if sizes or interventionists:
        need_order = np.argsort(-roster.shortfall.to_numpy(), kind="stable")
        roster, unstaffed = with_groups(roster, need_order, staff)
        notes += unstaffed
    notes = [*evidence_notes(options), *cautions.tier3_notes(roster, 3 in options.tier), *notes]
    for index, (name, each) in enumerate(named.items()):
        own = each.notes(options.by_skill("chance")[skills[index].rows, index])
        notes += [f"In {name}: {note}" if index else note for note in own if note not in notes]
    totals = _totals(options, seating.seated)
    return ProgrammePlan(
        roster,
        tuple(first.year.times.tolist()),
        tuple(notes),
        float(totals.gain.sum()),
        bound,
        first.model,
        first.records.calendar.year_of(first.year.times[-1]),
        appraisal,
        named,
        totals,
        options,
    )


def _totals(options: Options, seated: Bools) -> pd.DataFrame:
    columns = {
        "skill": [each.skill for each in options.programmes],
        "tier": options.tier,
        "seats": seated.sum(axis=0),
        "cost": seated.sum(axis=0) * options.seat_costs,
        "gain": (np.nan_to_num(options.gain) * seated).sum(axis=0),
        "rank": options.valued.rank + 1,
        "shown": options.valued.shown,
    }
    return pd.DataFrame(
        columns, pd.Index([each.name for each in options.programmes], name="programme")
    )
