"""The account of a reading, as text to read and as tables to keep."""

import textwrap

import numpy as np
import pandas as pd

from rtiplan.estimation.account import FATES
from rtiplan.estimation.arrays import starts
from rtiplan.estimation.calendar import grade_places
from rtiplan.estimation.clock import Clock
from rtiplan.estimation.reading.measures import subject_area
from rtiplan.estimation.reading.reader import MENDED
from rtiplan.estimation.reading.text import some_titles
from rtiplan.estimation.records import Records

FILES = ("rows.csv", "counts.csv", "records.csv")
_SELF_EVIDENT = ("duplicate", "no score", "implausible score", "another measure")
_RUNS_SHOWN, _WINDOWS_SHOWN = 12, 30


def describe(records: Records, show_all: bool = False) -> str:
    """Say what became of each file's rows, and what the records hold. No student is named."""
    account = records.account
    sections = [
        _describe_file(records, file, counts, show_all)
        for file, counts in account.counts.groupby("file", sort=False)
    ]
    totals = account.counts.groupby("fate").rows.sum()
    terms = " + ".join(f"{totals[fate]:,} {fate}" for fate in FATES if totals.get(fate))
    sections.append(textwrap.fill(f"In all: {totals.sum():,} rows = {terms}.", 100))
    sections.append(_summary(records, show_all))
    sections += [textwrap.fill(line, 100) for line in other_measures(records)]
    sections += [textwrap.fill(f"Note: {note}", 100) for note in records.notes]
    return "\n\n".join(sections)


def _describe_file(records: Records, file: str, counts: pd.DataFrame, show_all: bool) -> str:
    layouts = [each.layout for each in records.inputs if each.layout and file.startswith(each.name)]
    layout = f" (layout {layouts[0]})" if len(set(layouts)) == 1 else ""
    lines = [f"{file}{layout}: {counts.rows.sum():,} rows"]
    if wide := bool((counts.entries != counts.rows).any()):
        lines[0] += ", some with several tests"
    rows = records.account.rows[records.account.rows.file == file]
    for fate, count, entries in counts[["fate", "rows", "entries"]].itertuples(index=False):
        reasons = rows.row[rows.fate == fate].groupby(rows.reason, observed=True)
        line = f"{count:>11,} {fate}" + f" ({entries:,} test{'s' * (entries != 1)})" * wide
        details = []
        for reason, numbers in reasons:
            plainly_used = fate == "used" and reason != MENDED
            where = "" if plainly_used else f": {_runs(numbers.to_numpy(), show_all)}"
            if reasons.ngroups == 1 and reason in _SELF_EVIDENT:
                line += where
            else:
                details.append(f"{' ' * 14}{reason} ({len(numbers):,}){where}")
        lines += [textwrap.fill(text, 100, subsequent_indent=" " * 16) for text in (line, *details)]
    return "\n".join(lines)


def _runs(rows: np.ndarray, show_all: bool) -> str:
    """Write row numbers such as `rows 4, 7-9`."""
    rows = np.unique(rows)
    opens = starts(rows - np.arange(len(rows)))
    runs = list(zip(rows[opens], rows[np.roll(opens, -1)], strict=True))
    shown = runs if show_all else runs[:_RUNS_SHOWN]
    text = ", ".join(f"{low}" if low == high else f"{low}-{high}" for low, high in shown)
    more = (rows > shown[-1][1]).sum()
    return f"row{'s' * (len(rows) > 1)} {text}" + f" and {more:,} more (--all)" * bool(more)


def _summary(records: Records, show_all: bool) -> str:
    table = records.table
    lines = [
        f"Measure: {records.measure or 'not named'}. Scores: {table.score.count():,}. "
        f"Students: {table.student.nunique():,}. Schools: {table.school.nunique():,}.",
        f"Subgroups: {', '.join(records.subgroups) or 'none'}.",
        "",
    ]
    screened = table[records.screened].assign(seated=lambda rows: rows.tier > 1)
    windows = screened.groupby("window").agg(
        grade=("grade", "first"),
        first=("time", "min"),
        last=("time", "max"),
        students=("score", "size"),
        lowest=("score", "min"),
        median=("score", "median"),
        highest=("score", "max"),
        then_supported=("seated", "sum"),
    )
    windows = windows.sort_values(["grade", "first"], key=grade_places)
    windows[["first", "last"]] = windows[["first", "last"]].map(records.clock.spell)
    shown = windows if show_all else windows.head(_WINDOWS_SHOWN)
    text = shown.rename(columns={"then_supported": "then in Tier 2 or 3"})
    lines += ["Screening windows:", text.to_string(index=False, float_format="{:.4g}".format)]
    if len(shown) < len(windows):
        lines.append(f"and {len(windows) - len(shown):,} more (--all)")
    return "\n".join(lines)


def other_measures(records: Records) -> list[str]:
    """Say which other measures inform the forecasts, and which further ones could."""

    def listed(counts: dict[str, int]) -> str:
        return some_titles(f"{name} ({count:,} scores)" for name, count in counts.items())

    lines, area = [], subject_area(records.measure or "")
    if records.others:
        used = records.others.table.measure.value_counts(sort=False).to_dict()
        lines.append(f"Other measures in use: {listed(used)}.")
    unused = records.unused_measures
    apart = {n: c for n, c in unused.items() if area and subject_area(n) not in (area, None)}
    if usable := {name: count for name, count in unused.items() if name not in apart}:
        lines.append(
            "Other measures that --also could add, each on its own scale, if they are of the same "
            f"skill: {listed(usable)}."
        )
    if apart:
        lines.append(f"Measures that seem to be of another skill, for --skill: {listed(apart)}.")
    return lines


def tables(records: Records) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the tables of `FILES`."""
    table = records.table.drop(columns=["year", "season", "age", "served"], errors="ignore")
    table["window"] = (table.window + 1).where(records.screened).astype("Int64")
    table["tier"] = table.tier.where(table.tier > 0).astype("Int64")
    if records.clock.origin:
        table.insert(1, "date", _dates(records.clock, table.pop("time")))
    return records.account.rows, records.account.counts, table


def _dates(clock: Clock, time: pd.Series) -> pd.Categorical:
    codes, distinct = pd.factorize(time)
    return pd.Categorical.from_codes(codes, [clock.spell(each) for each in distinct])
