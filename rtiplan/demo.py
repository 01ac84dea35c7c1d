"""A simulated district, whose true effect is known, with the files that a real one would have."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools, Floats, Ints, sum_so_far
from rtiplan.estimation.clock import DAYS_PER_YEAR

MONTHS = {"september": "2024-09-16", "january": "2025-01-16", "june": "2025-06-16"}
"""The days on which the district's files can be taken, each just after a screening."""

_SCHOOLS, _CLASS_SIZE, _YEARS = 8, 60, (2022, 2023, 2024)
_GRADES = np.array(["K", "1", "2", "3", "4"])
_ROUNDS = {"Fall": (0, 9, 9), "Winter": (1, 1, 9), "Spring": (1, 5, 12)}  # year, month and day
_SCALE, _RELIABILITY = 30.0, 0.88  # points in an SD of skill
_SEATED, _OVERRIDES, _MOBILITY = 0.2, 0.1, 0.02
_SUBGROUPS = {"english learner": (0.15, 0.45), "economic disadvantage": (0.45, 0.3)}  # share, gap


class _Programme(NamedTuple):
    name: str
    tier: int
    effect: float  # SDs a year
    cost: int


_PROGRAMMES = (
    _Programme("Phonics Boost", 2, 0.75, 1400),
    _Programme("Fluency Club", 2, 0.45, 600),
    _Programme("Leveled Readers", 2, 0.0, 1900),
    _Programme("Intensive Reading", 3, 0.8, 4200),
)


class District(NamedTuple):
    """Its tables by file name, the settings that read them, and the effect in points a year."""

    files: dict[str, pd.DataFrame]
    settings: dict[str, Any]
    true_effect: float


def _average(grade: Ints, turn: int) -> Floats:
    """Return the screener's average, which rises through each year and slips in the summer."""
    return 150.0 + 45 * grade + 26 * turn


def simulate_district(seed: int = 0, month: str = "january") -> District:
    """Simulate eight schools' reading for three years, up to a month of the last.

    Each grade of a school seats its lowest fifth, with some exceptions on its teachers' own view.
    Two schools run a programme that does nothing. Tier 2 has probes every other week, on another
    scale, and grades 3 and 4 sit a state test in April.
    """
    rng, today = np.random.default_rng(seed), pd.Timestamp(MONTHS[month])
    size = _SCHOOLS * _CLASS_SIZE * len(_GRADES)
    school, grade = np.divmod(np.arange(size) // _CLASS_SIZE, len(_GRADES))
    intake = rng.normal(0, 0.2, _SCHOOLS)[school]
    students = _enrol(intake, 100_001, rng)
    tables: dict[str, list[pd.DataFrame]] = {
        name: [] for name in ("scores", "interventions", "probes", "state_test")
    }
    gained = years_seated = 0.0
    for year in _YEARS:
        days = [pd.Timestamp(year + later, *day) for later, *day in _ROUNDS.values()]
        for turn, (window, day) in enumerate(zip(_ROUNDS, days, strict=True)):
            if day > today:
                break
            level, noise = students.level.to_numpy(), np.sqrt(1 / _RELIABILITY - 1)
            score = np.rint(_average(grade, turn) + _SCALE * rng.normal(level, noise))
            who = {
                "student": students.student.to_numpy(),
                "school": np.char.add("School ", (school + 1).astype(str)),
            }
            who["grade"] = _GRADES[grade]
            test = {
                "date": day + pd.to_timedelta(school % 4, "D"),
                "window": window,
                "measure": "Reading",
            }
            sat = rng.random(size) > 0.02
            screening = pd.DataFrame(who | test | {"score": score.astype(int)}).join(
                students[[*_SUBGROUPS]]
            )
            tables["scores"].append(screening[sat])
            gain = np.zeros(size)
            if window == "Spring":
                state = 500 + 10 * grade + 40 * rng.normal(0.9 * level, 0.45)
                taken = {
                    "date": pd.Timestamp(year + 1, 4, 28),
                    "measure": "State test",
                    "score": state.astype(int),
                }
                tables["state_test"].append(
                    pd.DataFrame(who | taken)[grade >= 3].drop(columns="school")
                )
                grade = (grade + 1) % len(_GRADES)
            elif (start := day + pd.Timedelta(days=14)) <= today:
                end = days[turn + 1] - pd.Timedelta(days=1)
                own_view = _average(grade, turn) + _SCALE * rng.normal(level, 0.3)
                view = np.where((rng.random(size) < _OVERRIDES) | ~sat, own_view, score)
                seated, programme = _place(view, school, grade, students.seated.to_numpy())
                offered, years = (
                    pd.DataFrame(_PROGRAMMES).iloc[programme],
                    (end - start).days / DAYS_PER_YEAR,
                )
                gain, in_tier2 = (
                    seated * offered.effect.to_numpy() * years,
                    seated & (programme < 3),
                )
                spell = {
                    "programme": offered.name.to_numpy(),
                    "tier": offered.tier.to_numpy(),
                    "start": start,
                    "end": end,
                }
                spells = pd.DataFrame(who | spell | {"annual cost": offered.cost.to_numpy()})
                tables["interventions"].append(spells[seated].drop(columns="grade"))
                tables["probes"].append(
                    _probes(students[in_tier2], grade[in_tier2], gain[in_tier2], start, end, rng)
                )
                gained, years_seated = (
                    gained + gain[in_tier2].sum(),
                    years_seated + years * in_tier2.sum(),
                )
                students["seated"] = seated
            students["level"] += gain + students.slope / 3 + rng.normal(0, 0.12, size)
            leaves = (rng.random(size) < _MOBILITY) | (
                (window == "Spring") & (grade == 0) & (today > day + pd.Timedelta(days=60))
            )
            students.loc[leaves] = _enrol(intake, students.student.max() + 1, rng, leaves)
    files = {
        f"demo_{name}.csv": pd.concat(parts, ignore_index=True) for name, parts in tables.items()
    }
    files["demo_probes.csv"] = files["demo_probes.csv"][files["demo_probes.csv"].date <= today]
    files["demo_enrolment.csv"] = students[["student"]].assign(school=who["school"])
    files["demo_interventionists.csv"] = _interventionists()
    return District(files, _settings(seed), _SCALE * gained / years_seated)


def _enrol(
    intake: Floats, first_id: int, rng: np.random.Generator, rows: Bools | None = None
) -> pd.DataFrame:
    """Return new students for these rows, or for all."""
    index = np.arange(len(intake)) if rows is None else np.flatnonzero(rows)
    students = pd.DataFrame({"student": first_id + np.arange(len(index)), "seated": False}, index)
    level = rng.normal(intake[index], 0.93)
    for name, (share, gap) in _SUBGROUPS.items():
        member = rng.random(len(index)) < share
        students[name], level = np.where(member, "Yes", "No"), level - gap * (member - share)
    slope, knack = rng.normal(0, [[0.12], [0.3]], (2, len(index)))
    return students.assign(level=level, slope=slope, knack=knack)


def _place(view: Floats, school: Ints, grade: Ints, was_seated: Bools) -> tuple[Bools, Ints]:
    """Seat the lowest of each class. The very lowest has Tier 3 if Tier 2 has been tried."""
    order, rank = np.argsort(view, kind="stable"), np.empty(len(view), dtype=np.int64)
    rank[order] = sum_so_far(np.ones_like(order), (school * len(_GRADES) + grade)[order])
    programme = np.select(
        [(rank == 1) & was_seated, school >= _SCHOOLS - 2, grade <= 2], [3, 2, 0], 1
    )
    return rank <= _SEATED * _CLASS_SIZE, programme


def _probes(
    students: pd.DataFrame,
    grade: Ints,
    gain: Floats,
    start: pd.Timestamp,
    end: pd.Timestamp,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Test the seated every other week. A probe also measures a lasting knack of the child's."""
    days = pd.date_range(start, end, freq="14D")
    share, months = (
        np.linspace(0, 1, len(days)),
        (days.month.to_numpy() + 3) % 12 + days.day.to_numpy() / 30,
    )
    level = (students.level + students.knack).to_numpy()[:, None] + np.outer(gain, share)
    score = (40 + 22 * grade)[:, None] + 4 * months + 18 * rng.normal(level, 0.35)
    columns = {
        "student": students.student.to_numpy().repeat(len(days)),
        "date": np.tile(days, len(grade)),
    }
    return pd.DataFrame(
        columns | {"measure": "Fluency probe", "score": score.clip(0).astype(int).ravel()}
    )


def _interventionists() -> pd.DataFrame:
    posts = [("Early reading post", "K-2", 9), ("Upper reading post", "3-4", 6)]
    rows = [
        (name, f"School {school + 1}", grades, groups)
        for school in range(_SCHOOLS)
        for name, grades, groups in posts
    ]
    return pd.DataFrame(rows, columns=["interventionist", "school", "grades", "groups"])


def _settings(seed: int) -> dict[str, Any]:
    benchmarks = _average(np.arange(len(_GRADES)), 2) - 15
    return {
        "scores": ["demo_scores.csv", "demo_probes.csv", "demo_state_test.csv"],
        "interventions": "demo_interventions.csv",
        "enrolment": "demo_enrolment.csv",
        "interventionists": "demo_interventionists.csv",
        "measure": "Reading",
        "also": ["Fluency probe", "State test"],
        "outcome": "State test",
        "seats": 55,
        "group-size": [3, 5],
        "teams": True,
        "seed": seed,
        "out": ".",
        "benchmark": dict(zip(_GRADES.tolist(), benchmarks.tolist(), strict=True)),
    }
