"""Noticing a year or a school whose scores are of another test, though no column says so."""

from typing import NoReturn

import numpy as np
import pandas as pd

from estimation.arrays import Bools, group_ids, group_rows
from estimation.clock import WEEK
from estimation.reading.sheet import Sheet

_FEWEST = 25  # scores in a window, for their spread to mean anything
_SAME_SEASON = 6 * WEEK
# One test's spread moves by a tenth or so from year to year, and by more between schools.
_YEAR_RATIO, _SCHOOL_RATIO = 1.6, 4.0
_APART = 3.0  # times the sum of two schools' SDs, at which no scores of theirs overlap
_CHANCE = 3.0  # standard errors, each of about 1 / sqrt(count) in the log of a spread


def check_scales(sheet: Sheet, table: pd.DataFrame) -> None:
    """Refuse scores that no one scale could hold. An effect in points would mean nothing there."""
    screened = table.window.to_numpy() >= 0
    if screened.any():
        _check_years(sheet, table, screened)
        _check_schools(sheet, table, screened)


def _check_years(sheet: Sheet, table: pd.DataFrame, screened: Bools) -> None:
    """Compare each class with the one before it in that grade, season by season."""
    if table.year.nunique() == 1:
        return
    windows = _spreads(table, screened, "window")
    pairs = windows.merge(windows, on="grade", suffixes=("", "_before"))
    pairs = pairs[pairs.year > pairs.year_before]
    pairs = pairs[(pairs.season - pairs.season_before).abs() < _SAME_SEASON]
    for (grade, year), own in pairs.groupby(["grade", "year"], observed=True):
        own = own[own.year_before == own.year_before.max()]
        now, before = (
            screened & ((table.grade == grade) & (table.year == each)).to_numpy()
            for each in (year, own.year_before.iloc[0])
        )
        # The same students a year on may really have fanned out.
        if (_excess(own, "_before") > np.log(_YEAR_RATIO)).all() and (
            table.student[now].isin(table.student[before]).mean() < 0.2
        ):
            _fail(sheet, now, "this school year", own, "_before", "the year before", "years")


def _check_schools(sheet: Sheet, table: pd.DataFrame, screened: Bools) -> None:
    """Compare each school with the middle one, window by window."""
    if len(table.school.cat.categories) == 1:
        return
    sites = _spreads(table, screened, "window", "school").sort_values(["window", "middle"])
    by_window = sites.groupby("window")
    usual = sites[by_window.cumcount() == by_window.middle.transform("size") // 2]
    pairs = sites.merge(usual, on="window", suffixes=("", "_usual"))
    apart = (pairs.middle - pairs.middle_usual).abs() > _APART * (pairs.spread + pairs.spread_usual)
    odd = apart | (_excess(pairs, "_usual") > np.log(_SCHOOL_RATIO))
    odd = odd.groupby([pairs.school, pairs.grade, pairs.year], observed=True).transform("all")
    if odd.any():
        first = pairs[odd].iloc[0]
        rows = screened & ((table.school == first.school) & (table.window == first.window))
        other = f"those of {first.school_usual}"
        _fail(sheet, rows.to_numpy(), first.school, pairs[odd], "_usual", other, "schools")


def _spreads(table: pd.DataFrame, screened: Bools, *keys: str) -> pd.DataFrame:
    """Return the middle and the robust SD of each cell that is large, and clear of any floor."""
    rows, score = np.flatnonzero(screened), table.score.to_numpy()
    codes = (getattr(table[key].array, "codes", table[key].to_numpy())[rows] for key in keys)
    cells = [rows[cell] for cell in group_rows(group_ids(*codes)) if len(cell) >= _FEWEST]
    shares = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
    picked = [np.sort(score[cell])[(shares * len(cell)).astype(int)] for cell in cells]
    deciles = np.reshape(picked, (-1, len(shares)))
    found = table.iloc[[cell[0] for cell in cells]][["window", "school", "grade", "year", "season"]]
    return found.assign(
        middle=deciles[:, 2], spread=np.ptp(deciles, axis=1) / 2.563, count=list(map(len, cells))
    )[(np.diff(deciles) > 0).all(axis=1)]


def _excess(pairs: pd.DataFrame, other: str) -> pd.Series:
    """Return the log of the ratio of two spreads, less what chance could explain."""
    error = np.sqrt(1 / pairs["count"] + 1 / pairs[f"count{other}"])
    return np.log(pairs.spread / pairs[f"spread{other}"]).abs() - _CHANCE * error


def _fail(
    sheet: Sheet, rows: Bools, who: str, pairs: pd.DataFrame, suffix: str, other: str, kind: str
) -> NoReturn:
    pair = pairs.iloc[0]
    own, theirs = (
        f"about {pair[f'middle{each}']:.4g} with an SD of {pair[f'spread{each}']:.3g}"
        for each in ("", suffix)
    )
    sheet.fail(
        rows,
        "score",
        f"the scores of {who} are {own}, and {other} {theirs}, so they seem to be on another scale",
        f"Different tests cannot be pooled. Give only the {kind} that share a test, or name each "
        "in a `measure` column.",
    )
