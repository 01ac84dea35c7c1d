"""The support that students have now, and how a plan changes it."""

import numpy as np
import pandas as pd

from rtiplan.estimation.arrays import Ints, latest
from rtiplan.estimation.clock import WEEK
from rtiplan.estimation.records import Records

CHANGES = ("enter", "stay", "switch", "exit", "move up", "move down")
_WINDING_UP = 4 * WEEK  # a spell that ends this near the latest test is the one under review


def present_support(records: Records, last: pd.DataFrame) -> pd.DataFrame:
    """Return the `tier` and the `programme` (or None) of the students who have these last rows.

    Between a period's end and the next one's start, that is the support that has just ended.
    """
    tier, year = records.column("tier"), records.column("year")
    rows = latest((tier > 0) | records.history.first)[records.table.index.get_indexer(last.index)]
    now = np.where(year[rows] >= records.calendar.year, tier[rows], 1).clip(1)
    present = pd.DataFrame({"tier": now, "programme": None}, records.column("student")[rows])
    if (spells := records.spells) is None or spells.empty:
        return present.reset_index(drop=True)
    present.loc[present.index.isin(spells.student), "tier"] = 1
    today = records.calendar.now
    spells = spells[(spells.tier > 1) & (spells.end > today - _WINDING_UP)]
    spells = spells[spells.student.isin(present.index)]
    school = last.school.cat.codes.to_numpy()[present.index.get_indexer(spells.student)]
    goes_on = (spells.end > today + _WINDING_UP).to_numpy()
    # Once a school has started its next period, those whose spells have ended have left support.
    started = (3 * np.bincount(school, goes_on) >= np.bincount(school))[school]
    spells = spells[goes_on | ~started].assign(goes_on=goes_on[goes_on | ~started])
    spells = spells.sort_values(["goes_on", "tier", "start"]).drop_duplicates(
        "student", keep="last"
    )
    present.loc[spells.student, "tier"] = spells.tier.to_numpy()
    if "programme" in spells:
        present.loc[spells.student, "programme"] = spells.programme.to_numpy(dtype=object)
    return present.reset_index(drop=True)


def change_of(present: Ints, planned: Ints) -> pd.Categorical:
    """Name each move from the present tier to the planned one."""
    moves = [planned == present, present == 1, planned == 1, planned > present]
    names = np.select(moves, ["stay", "enter", "exit", "move up"], "move down")
    return pd.Categorical(names, CHANGES)
