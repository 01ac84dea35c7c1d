"""The spreadsheets that a plan takes: locks, exclusions, teams' changes and interventionists."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rtiplan.estimation.errors import RecordsError, RtiplanError
from rtiplan.estimation.reading.files import Source
from rtiplan.estimation.reading.ids import find_students
from rtiplan.estimation.reading.lists import read_list
from rtiplan.estimation.values import fold
from rtiplan.rosters.present import change_of
from rtiplan.rosters.staffing import Interventionist

_TIER = re.compile(r"(?:lock(?:ed)? ?(?:in|at)? ?)?(?:t(?:ier)? ?)?([123]|i{1,3})(?:\.0)?")
_LOCK, _EXCLUDE = re.compile(r"lock(ed)?"), re.compile(r"exclude[d]?|no seat|none|decline[d]?")
_CHANGES = {
    "decision": ["decision", "team decision"],
    "present": ["present tier"],
    "change": ["planned change"],
    "tier": ["planned tier"],
    "programme": ["planned programme", "planned program"],
}
_STAFF = {
    "name": ["interventionist", "name", "teacher", "staff"],
    "school": ["school", "school name"],
    "students": ["students", "capacity", "max students", "most students", "caseload"],
    "groups": ["groups", "max groups", "most groups"],
    "grades": ["grades", "grade"],
    "programmes": ["programmes", "programs", "programme", "program"],
}


def read_locks(
    locked: Path | None, excluded: Path | None, changes: Sequence[Path], students: pd.Index
) -> dict[str, Any]:
    """Return a plan's `locked` and `excluded`, under the records' own spelling of each ID."""
    tables = [_changes(path) for path in changes]
    if locked:
        table, _ = read_list(
            locked, "locked", ["student"], {"tier": ["tier", "locked tier"]}, ["tier"]
        )
        tables.append(
            table.assign(place=table.get("tier", 2), file=locked.name).fillna({"place": 2})
        )
    if excluded:
        tables.append(
            read_list(excluded, "excluded", ["student"], {})[0].assign(place=1, file=excluded.name)
        )
    places: dict[str, Any] = {}
    for table in (table for table in tables if len(table)):
        file = table.file.iloc[0]
        found = find_students(file, table.student, students)
        if (found < 0).any():
            raise RecordsError(
                f"{file}, row {table.index[found.argmin()]}: no student has this ID."
            )
        for row, student, place in zip(table.index, students[found], table.place, strict=True):
            if places.setdefault(student, place) != place:
                raise RecordsError(
                    f"{file}, row {row}: the student has been given another place too."
                )
    return {
        "locked": {student: place for student, place in places.items() if place != 1} or None,
        "excluded": [student for student, place in places.items() if place == 1] or None,
    }


def _changes(path: Path) -> pd.DataFrame:
    """Return the rows that have a decision, each with its `place`: a tier, or a programme."""
    table, _ = read_list(path, "changes", ["student", "decision"], _CHANGES, ["tier", "present"])
    if {"present", "change", "tier"} <= set(table):
        rows = table[table.decision.isna()].dropna(subset=["present", "change", "tier"])
        said = rows.change.map(fold).replace("switch", "stay")
        for number in rows.index[said != np.asarray(change_of(rows.present, rows.tier))][:1]:
            raise RecordsError(
                f"{path.name}, row {number}: a tier has been typed over, and only the `decision` "
                "column is read. Write the new tier there."
            )
    table = table.dropna(subset="decision")
    places: list[int | str] = []
    for number, row in table.iterrows():
        word = fold(row.decision).rstrip(".!")
        if tier := _TIER.fullmatch(word):
            places.append(int(tier[1]) if tier[1].isdecimal() else len(tier[1]))
        elif _EXCLUDE.fullmatch(word):
            places.append(1)
        elif _LOCK.fullmatch(word) and row.get("tier") in (1, 2, 3):
            programme = row.get("programme")
            places.append(
                programme if isinstance(programme, str) and row.tier == 2 else int(row.tier)
            )
        elif "programme" in table and not _LOCK.fullmatch(word):
            places.append(row.decision)
        else:
            raise RecordsError(
                f"{path.name}, row {number}: the decision is {row.decision[:30]!r}. Write a tier "
                "(1, 2 or 3), exclude, or lock beside a `planned tier`."
            )
    return table.assign(place=pd.Series(places, table.index, dtype=object), file=path.name)


def read_interventionists(source: Source) -> list[Interventionist]:
    """Read a row for each interventionist in each of their schools."""
    table, origin = read_list(source, "interventionists", ["name"], _STAFF, ["students", "groups"])
    people = []
    for number, row in table.iterrows():
        keys = row.dropna().to_dict()
        if "grades" in keys:
            keys["grades"] = _grades(keys["grades"])
        if "programmes" in keys:
            keys["programmes"] = [name.strip() for name in re.split("[;,|]", keys["programmes"])]
        try:
            people.append(Interventionist(**keys))
        except RtiplanError as error:
            raise RecordsError(f"{origin.name}, row {number}: {error}") from None
    if not people:
        raise RecordsError(f"{origin.name} has a header but no rows. List the interventionists.")
    return people


def _grades(text: str) -> list[str]:
    """Read a list such as `K, 1, 2`, in which `K-2` or `3 to 5` stands for a run."""
    grades = []
    for part in re.split(r"[;,|/&]|\band\b", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", fold(text))):
        if run := re.fullmatch(r" *(?:grades? )?(k|\d+) *(?:[-\u2013]|to|through) *(\d+) *", part):
            grades += [
                str(grade) for grade in range(int(run[1].replace("k", "0")), int(run[2]) + 1)
            ]
        elif re.fullmatch(r" *(?:k|\d+)(?: +\d+)+ *", part):
            grades += part.split()
        elif part.strip() not in ("", "all", "any"):
            grades.append(part.strip())
    return grades
