"""From records and a model to a roster that names each child's programme."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools, Floats, Ints, group_ids
from rtiplan.estimation.clock import WEEK
from rtiplan.estimation.errors import RtiplanError
from rtiplan.estimation.growth.model import ModelSource
from rtiplan.estimation.programmes import places_of
from rtiplan.estimation.skills import Skills
from rtiplan.estimation.values import Several, amount, whole_number
from rtiplan.planning.objectives import Objective, Utility, objective_named
from rtiplan.planning.solver import choice
from rtiplan.planning.solver.constraints import Capacity, Headroom
from rtiplan.rosters import cautions, guarantees
from rtiplan.rosters.benchmarks import Benchmark
from rtiplan.rosters.guarantees import Ground
from rtiplan.rosters.limits import (
    Limit,
    Money,
    SeatCounts,
    capacities_of,
    capacity_of,
    check_sizes,
    money_of,
)
from rtiplan.rosters.lottery import appraise, check_share, draw, generator
from rtiplan.rosters.options import (
    Options,
    SkillBenchmarks,
    SkillRecords,
    joined_students,
    situations_of,
)
from rtiplan.rosters.plans import BasePlan
from rtiplan.rosters.programme_roster import evidence_notes, present_facts, programme_roster
from rtiplan.rosters.programmes import Programme, completed
from rtiplan.rosters.schedule import Moment
from rtiplan.rosters.situation import Situation
from rtiplan.rosters.staffing import USUAL_SIZES, Interventionist, Staff, with_groups

# What settles equal gains, as shares of the largest: need, the more so for Tier 3; then staying in
# a programme; and last that any seat is better than none.
_NEED, _STAYING, _ANY_SEAT = 1e-4, 2e-5, 1e-5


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
    _check_limited(options, capacities, budget)

    allowed = options.eligible & _offered_by_school(options)
    ground, in_tier3, allowed = _with_locks(
        options, allowed, locked, excluded, facts["present_tier"]
    )
    notes = _with_guarantees(options, allowed, ground, first, floor, min_stay_weeks)
    value = _values(options, facts["present_programme"])
    student, programme = np.nonzero(allowed)
    problem = choice.Options(
        value[student, programme],
        group_ids(students.school.array.codes)[student],
        group_ids(students.school.array.codes, students.grade.array.codes)[student] * len(offered)
        + programme,
        _limits(
            options, student, programme, capacities, budget, seats_each, _is_owed(ground, in_tier3)
        ),
        sizes,
        options.tier[programme] == 2,
    )
    if (found := choice.choose(problem)) is None:
        raise RtiplanError(
            "The students who must have a seat, as they are locked, below the floor or in their "
            "minimum stay, do not fit within the seats, the budget and the groups' sizes."
        )
    seated = np.zeros_like(allowed)
    seated[student, programme] = found.chosen
    gain = np.nan_to_num(options.gain)
    bound = found.bound * _largest(options)  # its values are the gains, and a little more
    if options.by_need or options.filled_first.any():
        by_gain = choice.choose(problem._replace(value=gain[student, programme], sizes=None))
        bound = by_gain.bound if by_gain else 0.0

    # A student's line is that of their seat, or else of the programme that would do most for them.
    ranked = np.where(allowed, value + 2 * seated, np.nan_to_num(value, nan=-1) - 2)
    line = ranked.argmax(axis=1)
    everybody = np.arange(len(students))
    order = np.argsort(-np.nan_to_num(value[everybody, line]), kind="stable")
    drawn = appraisal = None
    if share:
        before = seated[everybody, line] & (options.tier[line] == 2)
        free = (ground == Ground.NONE) & allowed[everybody, line] & (options.tier[line] == 2)
        free &= seated.sum(axis=1) <= 1
        cells = [capacity.cell for capacity in capacities]
        cell = group_ids(line, students.school.array.codes, students.grade.array.codes, *cells)
        school = group_ids(students.school.array.codes)
        drawn = draw(order, before, free, school, cell, share, generator(seed, first.year.times[0]))
        own_gain = None if options.by_need or not options.growth_is_known else gain[everybody, line]
        need = -np.nan_to_num(options.need[everybody, options.skill[line]])
        appraisal = appraise(drawn, before, own_gain, students, need, seed)
        entrants = np.flatnonzero(drawn.number > 0)
        seated[entrants, line[entrants]], ground[entrants] = drawn.seated[entrants], Ground.LOTTERY
        notes.append(appraisal.summary(options.unit))

    roster, row_of = programme_roster(
        options, named, facts, seated, allowed, line, order, ground, in_tier3
    )
    if drawn:
        roster["lottery"] = drawn.number[row_of]
    if sizes or interventionists:
        roster, unstaffed = with_groups(
            roster, np.argsort(-roster.shortfall.to_numpy(), kind="stable"), staff
        )
        notes += unstaffed
    notes = [*evidence_notes(options), *cautions.tier3_notes(roster, 3 in options.tier), *notes]
    for index, (name, each) in enumerate(named.items()):
        own = each.notes(options.by_skill("chance")[skills[index].rows, index])
        notes += [note if not index or note in notes else f"{name}: {note}" for note in own]
    return ProgrammePlan(
        roster,
        tuple(first.year.times.tolist()),
        tuple(dict.fromkeys(notes)),
        total := float((gain * seated).sum()),
        max(bound, total),
        first.model,
        first.records.calendar.year_of(first.year.times[-1]),
        appraisal,
        named,
        _totals(options, seated, gain),
        options,
    )


def _check_limited(options: Options, capacities: list[Capacity], budget: Money | None) -> None:
    limited = {capacity.action + 1 for capacity in capacities}
    for each, by_need in zip(options.programmes, options.filled_first, strict=True):
        if budget is not None and each.cost is None:
            raise RtiplanError(f"A budget needs every programme's cost, and {each.name} has none.")
        if each.seats is not None or each.tier in limited:
            continue
        if by_need:
            raise RtiplanError(f"No evidence says what {each.name} is worth. Give it its seats.")
        if budget is None or not each.cost:
            raise RtiplanError(
                f"Nothing limits {each.name}. Give it seats, or a cost and a budget."
            )


def _seats_by_school(options: Options, programme: Programme) -> Floats:
    """Return a programme's seats in each student's school."""
    seats, students = programme.seats, options.students
    if seats is None:
        return np.full(len(students), float(len(students)))
    if isinstance(seats, Mapping):
        given = {str(school).casefold(): count for school, count in seats.items()}
        if unknown := set(given) - {
            str(name).casefold() for name in students.school.cat.categories
        }:
            raise RtiplanError(f"{programme.name} has seats in {min(unknown)}, which is no school.")
        seats = {name: given.get(name.casefold(), 0) for name in students.school.cat.categories}
    capacity = capacity_of(Limit(seats), students, 1)
    return capacity.seats[capacity.cell, 0]


def _offered_by_school(options: Options) -> Bools:
    return np.column_stack([_seats_by_school(options, each) > 0 for each in options.programmes])


def _with_locks(
    options: Options,
    allowed: Bools,
    locked: Iterable[Any] | Mapping[Any, int | str],
    excluded: Iterable[Any],
    present: Ints,
) -> tuple[Ints, Bools, Bools]:
    """Return each student's `Ground`, who has Tier 3 outside the plan, and what each may have."""
    ids, names = options.students.student, [each.name for each in options.programmes]
    by_name = (
        {k: v for k, v in locked.items() if isinstance(v, str)}
        if isinstance(locked, Mapping)
        else {}
    )
    place = places_of(by_name.values(), names)
    if (place < 0).any():
        unknown = list(by_name.values())[(place < 0).argmax()]
        raise RtiplanError(
            f"A student is locked in {unknown}, but the plan has: {', '.join(names)}."
        )
    if by_name:
        locked = dict(locked) | dict(zip(by_name, options.tier[place].tolist(), strict=True))
    fixed = guarantees.fixed_tiers(locked, excluded, ids)
    in_tier3 = guarantees.outside_the_plan(fixed, present, 3 in options.tier)
    allowed = (
        allowed & ((fixed == 0)[:, None] | (fixed[:, None] == options.tier)) & ~in_tier3[:, None]
    )
    rows = guarantees.rows_of(list(by_name), ids, "locked")
    # A team may choose a programme that is made for another grade.
    allowed[rows] = (np.arange(len(names)) == place[:, None]) & ~np.isnan(options.gain[rows])
    if ((fixed > 1) & ~in_tier3 & ~allowed.any(axis=1)).any():
        raise RtiplanError(
            "A locked student has no programme of that tier, in their school and grade."
        )
    grounds = [Ground.EXCLUDED, Ground.LOCKED, Ground.TIER3]
    return np.select([fixed == 1, fixed > 1, in_tier3], grounds), in_tier3, allowed


def _with_guarantees(
    options: Options,
    allowed: Bools,
    ground: Ints,
    first: Situation,
    floor: Benchmark | None,
    weeks: float,
) -> list[str]:
    """Mark in `ground` those whom a stay or the floor owes a seat in the first skill."""
    rows, stay = options.skills[0].rows, amount(weeks, "min_stay_weeks") * WEEK
    there = options.skills[0].kept
    own = np.full(len(there), Ground.LOCKED)
    own[there] = ground[rows]
    if spells := guarantees.spells_to_keep(first, stay):
        own[(own == Ground.NONE) & (spells[0] > 0) & (spells[1] < stay)] = Ground.STAY
    below, notes = guarantees.below_floor(floor, first, own)
    own[below] = Ground.FLOOR
    ground[rows] = own[there]
    owed = np.isin(ground, (Ground.STAY, Ground.FLOOR))
    allowed[owed] &= options.skill == 0
    if (owed & ~allowed.any(axis=1)).any():
        raise RtiplanError(
            "A student who is owed a seat has no programme in their school and grade."
        )
    return notes


def _is_owed(ground: Ints, in_tier3: Bools) -> Bools:
    return np.isin(ground, (Ground.LOCKED, Ground.STAY, Ground.FLOOR)) & ~in_tier3


def _largest(options: Options) -> float:
    return float(np.nanmax(options.gain.clip(0))) or 1.0


def _values(options: Options, present: np.ndarray) -> Floats:
    """Return what the solver is to make most of: the gains, or without the evidence, the needs."""
    need = options.need[:, options.skill]
    need = need / (np.nanmax(need) or 1.0)
    names = [each.name for each in options.programmes]
    staying = places_of(np.where(pd.isna(present), "", present), names)[:, None] == np.arange(
        len(names)
    )
    value = need if options.by_need else options.gain.clip(0) / _largest(options)
    # Want of evidence must not empty Tier 3, so it outbids any seat that its money could buy.
    costs = np.nan_to_num(options.seat_costs)
    dearest = 2 * max(costs.max(), 1e-9) / np.min(costs[costs > 0], initial=max(costs.max(), 1e-9))
    value = np.where(options.filled_first, dearest + 2 * need, value)
    return value + _NEED * need * (options.tier - 1) + _STAYING * staying + _ANY_SEAT


def _limits(
    options: Options,
    student: Ints,
    programme: Ints,
    capacities: list[Capacity],
    budget: Money | None,
    seats_each: int,
    owed: Bools,
) -> list[Headroom]:
    students, count, ones = options.students, len(options.programmes), np.ones(len(student))
    limits = [Headroom(student, ones, np.full(len(students), float(seats_each)))]
    if seats_each > 1:
        skills = len(options.skills)
        limits.append(
            Headroom(
                student * skills + options.skill[programme], ones, np.ones(len(students) * skills)
            )
        )
    if owed.any():
        limits.append(Headroom(student, -1.0 * owed[student], -owed.astype(float)))
    school = group_ids(students.school.array.codes)
    seats = np.zeros((school.max() + 1, count))
    seats[school] = np.column_stack(
        [_seats_by_school(options, each) for each in options.programmes]
    )
    limits.append(Headroom(school[student] * count + programme, ones, seats.ravel()))
    for capacity in capacities:
        in_tier = 1.0 * (options.tier[programme] == capacity.action + 1)
        limits.append(Headroom(capacity.cell[student], in_tier, capacity.seats[:, 0]))
    if budget is not None:
        cell, _, money = money_of(budget, students)
        limits.append(Headroom(cell[student], options.seat_costs[programme], money))
    return limits


def _totals(options: Options, seated: Bools, gain: Floats) -> pd.DataFrame:
    columns = {
        "skill": [each.skill for each in options.programmes],
        "tier": options.tier,
        "seats": seated.sum(axis=0),
        "cost": seated.sum(axis=0) * options.seat_costs,
        "gain": (gain * seated).sum(axis=0),
        "rank": options.valued.rank + 1,
        "shown": options.valued.shown,
    }
    return pd.DataFrame(
        columns, pd.Index([each.name for each in options.programmes], name="programme")
    )
