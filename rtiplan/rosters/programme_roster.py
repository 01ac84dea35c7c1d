"""A choice of programmes as a table, with the reason for each child's place."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import group_ids
from rtiplan.estimation.programmes import places_of
from rtiplan.rosters.guarantees import Ground
from rtiplan.rosters.options import Options
from rtiplan.rosters.present import change_of
from rtiplan.rosters.programme_seats import ProgrammeSeats
from rtiplan.rosters.roster import ON_TRACK, first_reason, places_in_line, settled_reasons
from rtiplan.rosters.situation import Situation


def present_facts(options: Options, situations: Sequence[Situation]) -> dict[str, np.ndarray]:
    """Return each student's facts (students, skills), and their highest present support."""
    shape = len(options.students), len(situations)
    names = ("latest_score", "weeks_since_test", "present_tier", "present_programme")
    facts = {name: np.full(shape, None if "programme" in name else np.nan) for name in names}
    facts["benchmark"] = np.full(shape, np.nan)
    for index, (skill, situation) in enumerate(zip(options.skills, situations, strict=True)):
        facts["benchmark"][skill.rows, index] = situation.benchmark[skill.kept]
        for name in names:
            facts[name][skill.rows, index] = situation.facts[name][skill.kept]
    tier = np.nan_to_num(facts["present_tier"], nan=1).astype(np.int64)
    highest = np.arange(len(tier)), tier.argmax(axis=1)
    return facts | {
        "present_tier": tier[highest],
        "present_programme": facts["present_programme"][highest],
        "present_skill": highest[1],
    }


def programme_roster(
    seating: ProgrammeSeats, situations: Mapping[str, Situation], facts: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Return the roster. A second seat has a row of its own.

    A row's forecasts are of the skill of its seat, or of the programme in whose line it waits.
    """
    options, seated, allowed, line = seating.options, seating.seated, seating.allowed, seating.line
    students, everybody = options.students, np.arange(len(line))
    ground, in_tier3 = seating.ground, seating.in_tier3
    further = seated.copy()
    further[everybody, line] = False
    row, programme = (
        np.append(*pair) for pair in zip((everybody, line), np.nonzero(further), strict=True)
    )
    has_seat = seated[row, programme]
    skill = np.where(in_tier3[row], facts["present_skill"][row], options.skill[programme])
    tier = np.select([in_tier3[row], has_seat], [3, options.tier[programme]], 1)
    rank = np.argsort(seating.order)
    school = group_ids(students.school.array.codes)[row]
    priority, waitlist = places_in_line(
        np.argsort(rank[row], kind="stable"), tier, ground[row] == Ground.EXCLUDED, school
    )
    names = np.array([each.name for each in options.programmes], dtype=object)
    present, was = facts["present_tier"][row], facts["present_programme"][row]
    # Beside a seat that goes on, a second one is new.
    goes_on = (seated & (options.skill == facts["present_skill"][:, None])).any(axis=1)[row]
    other_skill = has_seat & (present > 1) & (skill != facts["present_skill"][row])
    present = np.where(other_skill & goes_on, 1, present)
    was[other_skill & goes_on] = None
    change, named = change_of(present, tier), pd.notna(was)
    other_programme = named & (places_of(np.where(named, was, ""), list(names)) != programme)
    change[has_seat & (change == "stay") & (other_skill | other_programme)] = "switch"
    planned = np.where(in_tier3[row], was, names[programme])
    planned[in_tier3[row] & (present < 3)] = None
    columns = {
        **{name: students[name].to_numpy(dtype=object)[row] for name in ("student", "school")},
        "tier": tier,
        "programme": pd.Series(planned).where(tier > 1),
        "priority": priority,
        "grade": students.grade.to_numpy(dtype=object)[row],
        **{n: facts[n][row, skill] for n in ("latest_score", "weeks_since_test", "benchmark")},
    }
    is_for = (skill == options.skill[programme]) & (allowed[row, programme] | has_seat)
    for name, kind in {"forecast": "mean", "chance": "chance", "shortfall": "shortfall"}.items():
        columns[name] = options.by_skill(kind)[row, skill]
        columns[f"{name}_with_seat"] = np.where(
            is_for, options.with_seat(kind)[row, programme], np.nan
        )
    columns["gain"] = np.where(is_for, options.gain[row, programme], np.nan)
    columns["waitlist"] = waitlist
    on_track, rivals = (
        columns["chance"] >= ON_TRACK,
        "are in greater need" if options.by_need else "gain more from one",
    )
    columns["reason"] = first_reason(
        settled_reasons(tier, ground[row])
        | {
            f"Moves down, as Tier 3's seats go to others who {rivals}.": (present == 3)
            & (tier == 2),
            "Leaves support in one skill for a seat in another, which does more.": (
                other_skill & ~goes_on
            ),
            "Likely to reach the benchmark anyway, but next in line for a seat.": has_seat
            & on_track,
            "Among those expected to end the year furthest below the benchmark.": (
                has_seat & ~options.valued.shown[programme]
            ),
            "Among those for whom this programme does most, within its seats and cost.": has_seat,
            "Likely to reach the benchmark without a seat.": on_track,
            "No programme on offer is for this school and grade.": ~allowed[row].any(axis=1),
            f"Waiting for a seat: others {rivals}.": ~has_seat,
        }
    )
    columns |= {
        "present_tier": present,
        "present_programme": was,
        "change": change,
    }
    columns["waiting_for"] = np.where((waitlist > 0) & is_for, names[programme], None)
    if len(situations) > 1:
        measures = [each.records.measure or name for name, each in situations.items()]
        columns["skill"] = np.array(list(situations), dtype=object)[skill]
        columns["measure"] = np.array(measures, dtype=object)[skill]
        forecasts = options.by_skill("mean")[row].T
        columns |= {
            f"forecast: {name}": each for name, each in zip(measures, forecasts, strict=True)
        }
    if seating.drawn:
        columns["lottery"] = seating.drawn.number[row]
    return pd.DataFrame(columns)


def evidence_notes(options: Options) -> list[str]:
    """Say how far the evidence set the programmes apart."""
    if options.by_need:
        return [
            "The evidence does not show that any of these programmes helps, and does not show that "
            "they fail. The seats go by need: to the students who are expected to end the year "
            "furthest below a benchmark."
        ]
    names = np.array([each.name for each in options.programmes])
    by_need, valued = names[options.filled_first], ~options.filled_first
    notes = [
        f"No evidence values {name}, so its seats go to those in most need." for name in by_need
    ]
    names, rank = names[valued], options.valued.rank[valued]
    if len(names) <= 1:
        return notes
    if not rank.any():
        return [
            "The evidence does not show that one of these programmes adds more than another. They "
            "are valued alike, so need, seats and costs choose among them.",
            *notes,
        ]
    ranks = "; then ".join(", ".join(names[rank == each]) for each in np.unique(rank))
    return [
        f"The evidence ranks the programmes: {ranks}. Those of one rank are valued alike.",
        *notes,
    ]
