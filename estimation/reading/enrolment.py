"""A list of the students who are enrolled now, which keeps seats from those who have left."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Bools
from rtiplan.estimation.errors import RecordsError
from rtiplan.estimation.privacy import few
from rtiplan.estimation.reading import cells, ids, schools
from rtiplan.estimation.reading.files import Source
from rtiplan.estimation.reading.layouts.declaration import DateOrder, Layout
from rtiplan.estimation.reading.lists import read_list
from rtiplan.estimation.reading.scores import WITHDRAWN
from rtiplan.estimation.reading.sheet import Column, Part, Sheet
from rtiplan.estimation.reading.text import some_titles
from rtiplan.estimation.records import Records

_TITLES = {
    "school": ["school", "school name"],
    "status": ["enrolled", "enrollment status", "enrolment status", "status", "active"],
    "end": ["exit date", "withdrawal date", "withdraw date", "leave date", "date left", "end date"],
}
_LEAST_LISTED = 0.5  # of a school's students; fewer suggest other IDs, or a list of something else


def with_enrolment(
    records: Records, screenings: Sheet, sources: Sequence[Source], date_order: DateOrder | None
) -> Records:
    """Add the school that each student is in now, or none if they have left."""
    names = records.table.school.cat.categories
    known = {schools.name_key(name): name for name in names}
    parts, inputs, notes = [], [], []
    for source in sources:
        table, origin = read_list(source, "enrolment", ["student"], _TITLES)
        columns = {str(name): Column.of(values) for name, values in table.items()}
        sheet = Sheet.of(Part(origin.name, {}, Layout()), columns, table.index.to_numpy())
        school = sheet["school"].map(lambda name: known.get(schools.name_key(name), name))
        student = ids.match_students(sheet, screenings, records.table.student.array)
        rows = {"student": student, "school": school.texts[school.codes]}
        parts.append(pd.DataFrame(rows).assign(left=_has_left(sheet, records, date_order)))
        inputs.append(origin)
    listed = pd.concat(parts, ignore_index=True)
    if untested := np.sum((listed.student < 0) & ~listed.left):
        notes.append(f"Enrolled students with no test, who are not on the roster: {few(untested)}.")
    listed = listed[listed.student >= 0]

    last = records.last_rows
    school, current = (
        last.school.to_numpy(dtype=object),
        last.year.to_numpy() >= records.calendar.year,
    )
    mentioned = np.isin(np.arange(len(last)), listed.student)
    share = pd.Series(mentioned[current]).groupby(school[current]).mean()
    # A few of a school that the list leaves out may have moved to one that it holds.
    covered = share >= _LEAST_LISTED
    if not covered.any() or (unclear := ~covered & (share > _LEAST_LISTED / 5)).any():
        which = share.index if not covered.any() else share.index[unclear]
        raise RecordsError(
            f"{inputs[0].name} lists under half of this year's students of "
            f"{some_titles(which, 5)}. An enrolment file has everybody, under the scores' own IDs."
        )
    if not covered.all():
        absent = some_titles(share.index[~covered], 10)
        notes.append(
            f"The enrolment leaves out {absent}, whose students are all taken to be there."
        )

    there = listed[~listed.left].drop_duplicates("student", keep="last")
    now = school.copy()
    now[np.isin(school, share.index[covered]) | mentioned | ~current] = None
    now[there.student] = school[there.student]
    # A name that the scores lack is of the school that most of its students were in.
    there = there[there.school != ""].assign(before=lambda rows: school[rows.student])
    usual = there.groupby("school").before.transform(lambda names: names.mode().iloc[0])
    now[there.student] = there.school.where(there.school.isin(names), usual)
    return replace(
        records,
        enrolment=pd.Categorical(now, names),
        inputs=(*records.inputs, *inputs),
        notes=(*records.notes, *notes),
    )


def _has_left(sheet: Sheet, records: Records, date_order: DateOrder | None) -> Bools:
    """Go by a status, or by an exit date before the screening that the plan is for.

    A date that a quarter of the students share is the day on which the year closed.
    """
    left, calendar = sheet["status"].where(WITHDRAWN.fullmatch), records.calendar
    if "end" in sheet and records.clock.origin:
        (time,) = records.clock.from_days(cells.dates(sheet, ["end"], date_order))
        share = pd.Series(time).map(pd.Series(time).value_counts()).to_numpy() / len(time)
        left |= (share < 0.25) & (time < calendar.spring(calendar.year_to_plan))
    return left
