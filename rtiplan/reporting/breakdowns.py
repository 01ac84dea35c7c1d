"""The effect by programme and by group, as the report shows it: for a school year of a seat."""

from functools import partial

import numpy as np
import pandas as pd

from rtiplan.estimation.clock import SCHOOL_YEAR
from rtiplan.estimation.effect.result import Effect
from rtiplan.estimation.privacy import average_step
from rtiplan.estimation.programmes import programmes_in_use
from rtiplan.estimation.records import Records

_GAINS = ["mean", "lower", "upper"]


def gains_by(effect: Effect, grouping: str) -> pd.DataFrame:
    """Return `effect.by` for a school year, less the groups that are too small to describe.

    `departs` is 1 or -1 where a fair comparison puts a group above or below the tier's average.
    """
    breakdown = effect.breakdown(grouping)
    table = breakdown.table()
    table[_GAINS] *= SCHOOL_YEAR
    departure = breakdown.draws - effect.flat("effect")[:, None]
    lower, upper = np.quantile(departure, [0.025, 0.975], axis=0)
    table["departs"] = ((lower > 0) * 1 - (upper < 0)) * table.compared * effect.verdict_stands
    return table[~table.small]


def programmes(effect: Effect) -> pd.DataFrame:
    """Return `gains_by` for the programmes, each tier's best first; empty if none is named.

    `finding` is 1 where a programme's own students show it to help, and -1 where to harm. `behind`
    lists those of its tier that are shown to add more.
    """
    if "programme" not in effect.breakdowns:
        return pd.DataFrame()
    table = gains_by(effect, "programme").sort_values(["tier", "mean"], ascending=[True, False])
    pairs = programme_differences(effect)
    clear = pairs[pairs.compared & (pairs.lower > 0) & effect.verdict_stands]
    table["behind"] = [list(clear["first"][clear.second == name]) for name in table.index]
    # Where Tier 2 as a whole has no verdict, only a programme that stands apart can have one.
    stands = table.index.isin([*clear["first"], *clear.second]) | effect.model.effect_is_known
    table["finding"] = effect.breakdown("programme").own_sign[table.index] * stands
    return table


def programme_differences(effect: Effect) -> pd.DataFrame:
    """Return each pair of Tier 2's programmes for a school year, the stronger of the two first."""
    tier2 = effect.breakdown("programme").of_tier(2)
    shown = tier2.mean[~tier2.facts.small].sort_values(ascending=False).index
    pairs = tier2.of_groups(shown).differences().reset_index()
    pairs[_GAINS] *= SCHOOL_YEAR
    return pairs


def schools_running(records: Records, programme: str) -> list[str]:
    """Return the schools in which a programme had most of the seats, in most of the grades."""
    shares = programmes_in_use(records).get(programme)
    if shares is None:
        return []
    by_school = shares.groupby("school").mean()
    return list(by_school.index[by_school > 0.5])


def groups(effect: Effect) -> dict[str, pd.DataFrame]:
    """Return `gains_by` for every grouping but the programmes, where it has two rows to show."""
    tables = {name: gains_by(effect, name) for name in effect.breakdowns if name != "programme"}
    return {name: table for name, table in tables.items() if len(table) > 1}


def exact_tables(effect: Effect) -> dict[str, dict[str, pd.DataFrame]]:
    """Return every breakdown and its differences, for the analyst and in points per full year.

    Pairs of schools are too many to be of use.
    """
    return {
        "by": {name: effect.by(name).reset_index(names="group") for name in effect.breakdowns},
        "differences": {
            name: each.differences().reset_index()
            for name, each in effect.breakdowns.items()
            if name != "school"
        },
    }


def outcome_bins(effect: Effect) -> pd.DataFrame:
    """Return the plot of outcomes against the deciding score, too roughly to trace any score."""
    bins = effect.checks["outcomes"].details.get("bins", pd.DataFrame())
    if bins.empty or not bins.distance.min() < 0 < bins.distance.max():
        return pd.DataFrame()
    step = bins.students.map(partial(average_step, effect.model.obs_std))
    return bins.assign(outcome=step * (bins.outcome / step).round())
