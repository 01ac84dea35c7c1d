"""What a list of students adds to the scores, and the students' subgroups."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rtiplan.estimation.account import Entry
from rtiplan.estimation.arrays import Ints
from rtiplan.estimation.errors import RecordsError
from rtiplan.estimation.reading import cells, schools
from rtiplan.estimation.reading.layouts.body import SUBGROUP
from rtiplan.estimation.reading.sheet import Column, Sheet
from rtiplan.estimation.reading.text import YES_NO
from rtiplan.estimation.reading.timing import DateOptions, school_years
from rtiplan.estimation.values import fold

_SEXES = {"f": "Female", "girl": "Female", "m": "Male", "boy": "Male"}
_ANSWERS = {word: "Yes" if value else "No" for word, value in YES_NO.items()}


def join_students(
    listed: Sheet, owner: Ints, table: pd.DataFrame, dates: DateOptions, dated: bool
) -> list[Entry]:
    """Fill the grades and schools that the scores lack, by student and school year."""
    year = school_years(listed, dates)[0] if dated else np.full(len(listed), np.nan)
    student = table.student.cat.codes.to_numpy(dtype=np.int64)
    for name in ("school", "grade"):
        given = cells.grades(listed) if name == "grade" else schools.labels(listed[name])
        known = (owner >= 0) & given.notna()
        if not known.any() or (name in table and table[name].notna().all()):
            continue
        if name == "grade" and table.year.nunique() > 1:
            listed.reject(
                known & np.isnan(year),
                "grade",
                "the scores span several years, and this grade has none",
                "Add a `school year` column, written like 2023-24.",
            )
        rows = pd.Series(given[known], [owner[known], np.nan_to_num(year[known], nan=-1)])
        rows = rows.sort_values().groupby(level=[0, 1]).last().astype(object)
        found = (
            table[name].astype(object) if name in table else pd.Series(None, table.index, object)
        )
        for when in (table.year.to_numpy(dtype=float), np.full(len(table), -1.0)):
            listing = rows.reindex(pd.MultiIndex.from_arrays([student, when])).to_numpy()
            found = found.where(found.notna(), listing)
        table[name] = (schools.labels if name == "school" else cells.labels)(Column.of(found))
    return [
        listed.account(owner >= 0, "used", "student has tests"),
        listed.account(owner < 0, "unmatched", "student has no tests"),
    ]


def check_list_is_of_use(listed: Sheet, owner: Ints, table: pd.DataFrame) -> None:
    """Refuse a list that could fill no gap, or that was meant to overrule the scores."""
    given = [name for name in ("school", "grade") if listed[name].filled.any()]
    groups = (name for name in listed.columns if name.startswith(SUBGROUP))
    fills_gaps = any(name not in table or table[name].isna().any() for name in given)
    described = [*groups, "name", "last_name", "first_name"]
    if fills_gaps or any(listed[name].filled.any() for name in described):
        return
    if not given:
        raise RecordsError(
            f"{listed.name} has no effect, as it gives no grade, school or subgroup. Rename the "
            "column that holds one, name a subgroup with --subgroup, or leave out --students."
        )
    for name in given:
        key = cells.grade_label if name == "grade" else schools.name_key
        scored = table[name].cat.categories.map(key)[table[name].cat.codes]
        stated = listed[name].map(key)
        known = pd.MultiIndex.from_arrays([table.student.cat.codes, scored])
        rows = (owner >= 0) & stated.filled
        differs = rows & ~pd.MultiIndex.from_arrays([owner, stated.texts[stated.codes]]).isin(known)
        if differs.sum() > rows.sum() / 2:
            listed.fail(
                differs,
                name,
                f"the scores give another {name}, and a list only fills what they leave empty",
                f"Remove the scores' {name} column, or leave out --students.",
            )


def subgroups(students: pd.Index, sources: Sequence[tuple[Sheet, Ints]]) -> pd.DataFrame:
    """Return each student's latest value in each subgroup column. Later sources fill gaps."""
    columns: dict[str, Column] = {}
    for sheet, owner in sources:
        for name in (name for name in sheet.columns if name.startswith(SUBGROUP)):
            given = _one_spelling(sheet, name)
            rows = np.flatnonzero(given.filled & (owner >= 0))
            codes = np.full(len(students), len(given.values))
            codes[owner[rows]] = given.codes[rows]
            latest, title = Column(codes, np.append(given.texts, "")), name.removeprefix(SUBGROUP)
            columns[title] = columns[title].otherwise(latest) if title in columns else latest
    every = np.arange(len(students))
    labels = {name: cells.labels(each.take(every)) for name, each in columns.items()}
    return pd.DataFrame(
        {name: each for name, each in labels.items() if len(each.categories)},
        index=students.rename("student"),
    )


def names(students: pd.Index, sources: Sequence[tuple[Sheet, Ints]]) -> pd.Series:
    """Return the latest name of each student who has one, as "Last, First" where both are given."""
    parts = {}
    for column in ("name", "last_name", "first_name"):
        parts[column] = found = np.full(len(students), "", dtype=object)
        for sheet, owner in (source for source in sources[::-1] if column in source[0]):
            given = sheet[column]
            rows = given.filled & (owner >= 0)
            found[owner[rows]] = given.texts[given.codes[rows]]
    whole, last, first = parts.values()
    both = np.where((last != "") & (first != ""), last + ", " + first, last + first)
    name = pd.Series(np.where(both != "", both, whole), students.rename("student"), dtype=object)
    return name[name != ""]


def _one_spelling(sheet: Sheet, name: str) -> Column:
    given, words = sheet[name], cells.values(sheet, name).texts
    meaning = _SEXES if fold(name.removeprefix(SUBGROUP)) in ("sex", "gender") else {}
    if set(words) <= {"", *_ANSWERS}:
        meaning = _ANSWERS
    texts = [
        word and meaning.get(word, text) for word, text in zip(words, given.texts, strict=True)
    ]
    return Column(given.codes, np.array(texts, dtype=object))
