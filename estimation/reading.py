"""Reading the plain long form of records."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from estimation import cells
from estimation.arrays import Bools, Floats, starts
from estimation.clock import Clock
from estimation.consistency import check_rows
from estimation.doses import doses_from_columns
from estimation.errors import RecordsError
from estimation.plausibility import implausible_scores
from estimation.records import Records
from estimation.schedule import cohort_ages, find_windows, labels_are_rounds, settle_years
from estimation.sheet import Sheet, Source, fold, open_sheet
from estimation.spells import read_spells

MAX_YEARS = 20
_LABELS = ("school", "classroom", "group", "window")
_COLUMNS = ("student", "score", "time", "date", "tier", "dose", "grade", "measure", *_LABELS)


def read_records(
    scores: Source | list[Source] | tuple[Source, ...],
    interventions: Source | list[Source] | tuple[Source, ...] | None = None,
    *,
    students: Sequence[Source] = (),
    layout: Sequence[str] = (),
    subgroups: Sequence[str] = (),
    measure: str | None = None,
    date_order: cells.DateOrder | None = None,
    year_start_month: int = 8,
) -> Records:
    """Read test scores, and optionally spells of support, from CSV files or DataFrames.

    `measure` picks one test where the scores hold several. `date_order` settles dates such as
    03/04/2024. A school year starts on the first of `year_start_month`.
    """
    if students or layout or subgroups:
        raise RecordsError("Layouts, subgroups and files of students cannot be read yet.")
    if isinstance(scores, list | tuple):
        (scores,) = scores
    if isinstance(interventions, list | tuple):
        (interventions,) = interventions or (None,)
    if date_order not in (None, "day-first", "month-first"):
        raise RecordsError(f"date_order is 'day-first' or 'month-first', not {date_order!r}.")
    if year_start_month not in range(1, 13):
        raise RecordsError(f"year_start_month is from 1 to 12, not {year_start_month!r}.")
    sheet, skipped = open_sheet(scores, "scores", _COLUMNS)
    sheet.require("score")
    when = sheet.require("date", "time")
    if not len(sheet):
        raise RecordsError(f"{sheet.name} has a header but no rows. Export it again.")
    chosen = _rows_of_measure(sheet, measure)
    account = [skipped, sheet.account(~chosen, "another measure")]
    sheet = sheet.keep(chosen)

    score = cells.numbers(sheet, "score")
    if np.isnan(score).all():
        sheet.fail(np.isnan(score), "score", "no row has a score", "Fill in the scores.")
    time, clock = _read_times(sheet, when, date_order, year_start_month)
    never_sat = np.isnan(time) & np.isnan(score)
    account.append(sheet.account(never_sat, "no score"))
    sheet, table = _parse(sheet.keep(~never_sat), time[~never_sat], score[~never_sat], when)

    duplicate = table.duplicated().to_numpy()
    account.append(sheet.account(duplicate, "duplicate"))
    sheet, table = sheet.keep(~duplicate), table[~duplicate].reset_index(drop=True)
    first = starts(table.student.cat.codes.to_numpy())
    table["year"] = clock.school_years(table.time.to_numpy())
    _fill_labels(sheet, table)
    table["year"] = settle_years(table, first, clock, graded="grade" in sheet)
    table["season"] = table.time - table.year.map(
        {y: clock.year_start(y) for y in table.year.unique()}
    )
    table["age"] = cohort_ages(table, first, dated=when == "date")
    notes = check_rows(sheet, table, first, when)

    table = table.assign(**doses_from_columns(sheet, table, first)._asdict())
    spells = None
    if interventions is not None:
        spells, unused = read_spells(interventions, table, first, clock, date_order)
        account.append(unused)
        for column, dose in zip(("dose", "dose3"), spells.doses(), strict=True):
            table[column] = table[column].mask(spells.listed, dose)

    label = table.window.cat.codes.to_numpy() if "window" in table else None
    if label is not None and not labels_are_rounds(table, first, label):
        label = None
        notes.append(
            "The window column does not name screening rounds, as students have tests months "
            "apart under one name. The rounds were found from the times of the tests instead."
        )
    table["window"] = find_windows(table, first, label)
    implausible = implausible_scores(table, first)
    account.append(sheet.account(table.score.isna().to_numpy(), "no score"))
    account.append(sheet.account(implausible, "implausible score"))
    screening = table.window.to_numpy() >= 0
    if implausible.any():
        table.loc[implausible, ["score", "window"]] = np.nan, -1
        kept = table.window >= 0
        table.loc[kept, "window"] = table.window[kept].rank(method="dense").astype(int) - 1
    if spells:
        table["tier"] = table.tier.mask(spells.listed | (table.tier == 0), spells.tiers(screening))
    notes += _column_notes(sheet, has_spells=spells is not None)
    set_aside = pd.concat(account).sort_values(["file", "row"], ignore_index=True)
    return Records(table, clock, set_aside, tuple(notes))


def _column_notes(sheet: Sheet, has_spells: bool) -> list[str]:
    notes = []
    absent = [name for name in ("school", "grade") if name not in sheet]
    absent += ["tier"] * ("tier" not in sheet and "dose" not in sheet and not has_spells)
    if absent and sheet.unused:
        notes.append(
            f"The scores have no column named {' or '.join(absent)}. If one of those not read "
            f"({', '.join(sheet.unused)}) holds it, rename it."
        )
    if "date" in sheet and "time" in sheet:
        notes.append("The scores have both a date and a time column. The dates are used.")
    return notes


def _rows_of_measure(sheet: Sheet, measure: str | None) -> Bools:
    if measure is None and "measure" not in sheet:
        return np.ones(len(sheet), dtype=bool)
    names = cells.labels(sheet, sheet.require("measure"))
    if measure is None and len(names.categories) <= 1:
        return np.ones(len(sheet), dtype=bool)
    for name in names.categories:
        if measure is not None and fold(name) == fold(measure):
            return np.asarray(names == name)
    raise RecordsError(
        f"{sheet.name}, column 'measure': the measures are {', '.join(names.categories[:20])}. "
        "Scores of different tests cannot be pooled, so pick one of these with --measure "
        "(measure in Python)."
    )


def _read_times(
    sheet: Sheet, when: str, date_order: cells.DateOrder | None, year_start_month: int
) -> tuple[Floats, Clock]:
    if when == "time":
        time = cells.numbers(sheet, "time")
        sheet.reject(
            (time < -0.25) | (time > MAX_YEARS),
            "time",
            f"{{value}} is not between 0 and {MAX_YEARS}",
            "Count years from the start of the first school year, or give a `date` column.",
        )
        return time, Clock()
    (days,) = cells.dates(sheet, ("date",), date_order)
    if np.isnan(days).all():
        sheet.fail(np.isnan(days), "date", "no row has a date", "Fill in the dates.")
    clock = Clock(date.fromordinal(int(np.nanmin(days))), year_start_month)
    time = clock.from_days(days)
    sheet.reject(
        np.abs(time - np.nanmedian(time)) > MAX_YEARS,
        "date",
        f"{{value}} is more than {MAX_YEARS} years from most tests",
        "Correct the year.",
    )
    return time, clock


def _parse(sheet: Sheet, time: Floats, score: Floats, when: str) -> tuple[Sheet, pd.DataFrame]:
    """Return the sheet and its parsed table, both in canonical order."""
    columns = {"student": cells.student_ids(sheet), "time": time, "score": score}
    sheet.reject(
        np.isnan(time), when, f"{{value}} is not a {when}", "Fill it in, or delete the row."
    )
    if "tier" in sheet:
        columns["tier"] = cells.tiers(sheet)
    if "dose" in sheet:
        columns["dose"] = cells.numbers(sheet, "dose")
    if "grade" in sheet:
        columns["grade"] = cells.grades(sheet)
    columns |= {name: cells.labels(sheet, name) for name in _LABELS if name in sheet}
    order = np.lexsort([getattr(values, "codes", values) for values in columns.values()][::-1])
    return sheet.keep(order), pd.DataFrame({name: columns[name][order] for name in columns})


def _fill_labels(sheet: Sheet, table: pd.DataFrame) -> None:
    """Take an empty school or grade from the student's other tests of that year."""
    for column in ("school", "grade"):
        if column not in table or table[column].isna().all():
            table[column] = pd.Categorical.from_codes(np.zeros(len(table), dtype=int), ["All"])
        elif table[column].isna().any():
            by_year = table.groupby(["student", "year"], observed=True)[column]
            table[column] = by_year.ffill().fillna(by_year.bfill())
            empty = table[column].isna().to_numpy()
            sheet.reject(empty, column, f"the {column} is empty", "Fill it in.")
