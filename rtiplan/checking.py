"""The account of a reading, as text to read and as tables to keep."""

import textwrap

import numpy as np
import pandas as pd

from estimation.account import FATES
from estimation.arrays import starts
from estimation.clock import Clock
from estimation.records import Records

FILES = ("rows.csv", "counts.csv", "records.csv")
_RUNS_SHOWN, _WINDOWS_SHOWN = 12, 30


def describe(records: Records, show_all: bool = False) -> str:
    """Say what became of each file's rows, and what the records hold. No student is named."""
    account = records.account
    sections = []
    for file, counts in account.counts.groupby("file", sort=False):
        layouts = (
            each.layout for each in records.inputs if each.name in (file, file.split(" [")[0])
        )
        lines = [f"{file} (layout {next(layouts, None)}): {counts.rows.sum():,} rows"]
        if wide := (counts.entries != counts.rows).any():
            lines[0] += ". A row with several tests counts once, under the first of their fates."
        rows = account.rows[account.rows.file == file]
        for fate, count, entries in counts[["fate", "rows", "entries"]].itertuples(index=False):
            lines.append(f"  {count:>9,} {fate}" + f" ({entries:,} tests)" * bool(wide))
            for reason, these in rows[rows.fate == fate].groupby("reason", observed=True):
                where = "" if fate == "used" else f": {_runs(these.row.to_numpy(), show_all)}"
                said = f"{reason} ({len(these):,}){where}"
                lines.append(
                    textwrap.fill(said, 100, initial_indent=" " * 14, subsequent_indent=" " * 16)
                )
        sections.append("\n".join(lines))
    totals = account.counts.groupby("fate").rows.sum()
    terms = " + ".join(f"{totals[fate]:,} {fate}" for fate in FATES if totals.get(fate))
    sections.append(textwrap.fill(f"In all: {totals.sum():,} rows = {terms}.", 100))
    sections.append(_summary(records, show_all))
    sections += [textwrap.fill(f"Note: {note}", 100) for note in records.notes]
    return "\n\n".join(sections)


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
    windows = windows.sort_values(["grade", "first"])
    windows[["first", "last"]] = windows[["first", "last"]].map(records.clock.spell)
    shown = windows if show_all else windows.head(_WINDOWS_SHOWN)
    text = shown.rename(columns={"then_supported": "then in Tier 2 or 3"})
    lines += ["Screening windows:", text.to_string(index=False, float_format="{:.4g}".format)]
    if len(shown) < len(windows):
        lines.append(f"and {len(windows) - len(shown):,} more (--all)")
    return "\n".join(lines)


def tables(records: Records) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the tables of `FILES`."""
    table = records.table.drop(columns=["year", "season", "age"])
    table["window"] = (table.window + 1).where(records.screened).astype("Int64")
    table["tier"] = table.tier.where(table.tier > 0).astype("Int64")
    if records.clock.origin:
        table.insert(1, "date", _dates(records.clock, table.pop("time")))
    return records.account.rows, records.account.counts, table


def _dates(clock: Clock, time: pd.Series) -> pd.Categorical:
    codes, distinct = pd.factorize(time)
    return pd.Categorical.from_codes(codes, [clock.spell(each) for each in distinct])
