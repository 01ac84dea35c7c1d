"""The past's screenings, in sets that can be replayed together."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from rtiplan.classroom.replay.past import Past
from rtiplan.estimation.arrays import Bools, Floats, Ints, ends, group_means, group_rows
from rtiplan.estimation.growth.forecast import Forecast


class Stage:
    """Screenings that do not depend on each other. `rows` are those that another one follows.

    `open` are those of them at which a rule chooses, site by site. The other arrays are theirs,
    gathered once for all the draws.
    """

    def __init__(self, past: Past, rows: Ints) -> None:
        self.past, self.rows = past, rows
        # Ties then go by lot, and not by the order of the students' IDs.
        shuffled = np.random.default_rng(0).permutation(rows[past.is_open[rows]])
        self.open = own = shuffled[np.argsort(past.site[shuffled], kind="stable")]
        sites, opens = np.unique(past.site[own], return_index=True)
        self.edges, self.seats = np.append(opens, len(own)), past.seats[sites]
        self.score, self.norms = past.history.score[own], past.norms.take(own)
        self.score_mean, self.score_std = past.score_mean[own], past.score_std[own]
        self.benchmark = past.spring_benchmark[own]
        self.scaled = past.model.scale.to_scaled(self.score)
        self.is_off_bounds: Bools = (self.norms.floor < self.scaled) & (
            self.scaled < self.norms.ceiling
        )

    @cached_property
    def forecast(self) -> Forecast:
        whole, own = self.past.forecast, self.open
        arrays = ("centre", "std", "floor", "ceiling")
        return replace(whole, **{name: getattr(whole, name)[own] for name in arrays})

    @cached_property
    def left_in_spring(self) -> Floats:
        """The scaled units of the spring's score that an SD of gain now is believed to leave."""
        past = self.past
        return (
            past.process.effect.retention(past.remaining[self.open]) * past.spring.spread[self.open]
        )

    @cached_property
    def believed_gain(self) -> Floats:
        return self.past.believed_gain[self.open]

    def labels(self, name: str) -> pd.Categorical:
        records = self.past.records
        return records.table[name].array[records.screened][self.open]


def stages_of(past: Past) -> list[Stage]:
    """Return the stages in an order in which each student's earlier screenings come first."""
    first, window = past.history.first, past.window
    depth, rows_of = np.zeros(window.max() + 1, dtype=np.int64), group_rows(window)
    for each in np.argsort(group_means(past.records.at_screenings("time"), window)):
        later = rows_of[each][~first[rows_of[each]]]
        depth[each] = depth[window[later - 1]].max(initial=-1) + 1
    return [Stage(past, rows[~ends(first)[rows]]) for rows in group_rows(depth[window])]
