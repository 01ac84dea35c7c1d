"""Giving a district's seats out again, under each draw of the effect.

The students keep their own growth and their own errors on every test. Only what support added
changes, and with it the later scores that a rule goes by.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rtiplan.classroom.replay.past import Past, Stage
from rtiplan.classroom.replay.result import AS_PLACED, Replay
from rtiplan.classroom.replay.rules import Candidates, Rule, named_rules
from rtiplan.classroom.twin import twin_fields
from rtiplan.estimation.arrays import Bools, Floats, Ints, shuffled_shares
from rtiplan.estimation.errors import RtiplanError
from rtiplan.estimation.growth.overlap import SeatedRange, is_extrapolated, seated_ranges
from rtiplan.estimation.growth.treatment import TreatmentEffect
from rtiplan.estimation.records import Records, check_records
from rtiplan.estimation.values import interval_level, whole_number
from rtiplan.estimation.workers import run_tasks

_DRAWS = 200


class _Totals(NamedTuple):
    """What came of one rule under one draw."""

    shortfall: float
    reached: float
    seat_years: float
    moved: float
    extrapolated: float


def replay(
    records: Records,
    fit: Any = None,
    benchmark: Any = None,
    rules: Any = None,
    *,
    level: float = 0.95,
    seed: int = 0,
) -> Replay:
    """Say how other rules for Tier 2 would have done with these students and seats.

    `fit` is by default `estimate_effect(records)`. `benchmark` is a score for the year's end, or
    one for each grade; by default a quarter of the students miss it. docs/replay.md has the rules.
    """
    records, named = check_records(records), named_rules(rules)
    level, seed = interval_level(level), whole_number(seed, "seed")
    if AS_PLACED in named:
        raise RtiplanError(f"{AS_PLACED!r} is the name of what really happened. Use another.")
    if fit is None:
        from rtiplan.estimation.effect.estimate import estimate_effect  # slow to import

        fit = estimate_effect(records, seed)
    twin = twin_fields(fit, count=_DRAWS)
    past, ranges = Past(records, twin["model"], benchmark), twin["seated_ranges"]
    ranges = seated_ranges(records) if ranges is None else ranges

    # The records cannot show how much teachers knew, so each draw credits them with a share of it.
    credit = shuffled_shares(len(twin["draws"]), np.random.default_rng(seed))
    credit *= getattr(fit, "route", None) != "placements"  # those pass for a lottery

    def under(draw: int) -> list[_Totals]:
        world = _World(past, twin["draws"][draw].process.effect, credit[draw], ranges)
        chosen = (world.play(rule, [seed, draw]) for rule in (_nobody, *named.values()))
        return [world.as_placed(), *chosen]

    totals = np.array(run_tasks(under, range(len(twin["draws"])), 1, "Draws"))
    by_name = dict(zip(_Totals._fields, np.moveaxis(totals, -1, 0), strict=True))
    without = {name: by_name[name][:, [1]] for name in ("shortfall", "reached")}
    by_name["gain"] = without["shortfall"] - by_name.pop("shortfall")
    by_name["reached"] = by_name["reached"] - without["reached"]
    draws = {
        name: pd.DataFrame(np.delete(values, 1, axis=1), columns=[AS_PLACED, *named])
        for name, values in by_name.items()
    }
    return Replay(draws, level, len(past.final), getattr(fit, "verdict_stands", True))


def _nobody(students: Candidates) -> Bools:
    return np.zeros_like(students.was_seated)


class _World:
    """The past, if one draw of the effect is the truth."""

    def __init__(
        self, past: Past, effect: TreatmentEffect, credit: float, ranges: tuple[SeatedRange, ...]
    ) -> None:
        self.past, self.effect, self.ranges = past, effect, ranges
        self.outcome = past.outcome.shifted(credit * past.teachers_knowledge)
        self.retention = effect.retention(past.years) * np.ones(len(past.years))
        self.per_point = effect.build_up(past.years) / np.roll(past.norms.spread, -1)
        self.real_gain = self._added(np.arange(len(past.years)), past.dose, past.level)

    def _added(self, rows: Ints, dose: Floats, level: Floats) -> Floats:
        """Return the proficiency that doses after these screenings add by the next ones."""
        added = dose @ self.effect.mean
        dosed = np.flatnonzero(total := dose[:, 0] + dose[:, 1])
        added[dosed] += total[dosed] * self.effect.curve(level[dosed])
        return added * self.per_point[rows]

    def as_placed(self) -> _Totals:
        past = self.past
        standing = (past.history.score - past.score_mean) / past.score_std
        return self._totals(np.zeros(len(standing)), past.dose, past.was_placed, standing)

    def play(self, rule: Rule, seed: list[int]) -> _Totals:
        past, rng = self.past, np.random.default_rng(seed)
        shift, standing = np.zeros((2, len(past.years)))
        dose, seated = past.dose.copy(), np.zeros(len(shift), dtype=bool)
        for stage in past.stages:
            if len(rows := stage.open):
                was_seated = seated[rows - 1] & ~past.history.first[rows]
                students = Candidates(past, rows, shift[rows], was_seated, rng)
                standing[rows] = students.standing
                seated[rows] = self._chosen(rule(students), stage)
                dose[rows, 0] = seated[rows] * past.seat_dose[rows]
            rows = stage.rows
            added = self._added(rows, dose[rows], past.level[rows] + shift[rows])
            shift[rows + 1] = self.retention[rows] * shift[rows] + added - self.real_gain[rows]
        return self._totals(shift, dose, seated, standing)

    def _chosen(self, answer: Any, stage: Stage) -> Bools:
        answer = np.asarray(answer)
        if (
            answer.shape != stage.open.shape
            or answer.dtype.kind not in "biuf"
            or np.isnan(answer).any()
        ):
            raise RtiplanError("A rule returns a number, or else True or False, for each student.")
        if answer.dtype == bool:
            return answer
        chosen, queue = np.empty(len(answer), bool), np.lexsort((-answer.astype(float), stage.site))
        chosen[queue] = stage.place < self.past.seats[stage.site]
        return chosen

    def _totals(self, shift: Floats, dose: Floats, seated: Bools, standing: Floats) -> _Totals:
        past, final, seats = self.past, self.past.final, int(seated.sum()) or 1
        outcome = self.outcome.shifted(past.norms.spread[final] * shift[final])
        return _Totals(
            shortfall=outcome.shortfall(past.benchmark[final]).sum(),
            reached=outcome.chance_of(past.benchmark[final]).sum(),
            seat_years=dose[:, 0] @ past.is_open,
            moved=np.count_nonzero(seated & ~past.was_placed) / seats,
            extrapolated=is_extrapolated(2, standing[seated], self.ranges).sum() / seats,
        )
