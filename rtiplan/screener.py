"""How well a screening, and rtiplan's forecast at it, find the students who will miss a goal."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from rtiplan.estimation.arrays import Bools, Floats
from rtiplan.estimation.calendar import grade_places
from rtiplan.estimation.errors import NotEstimableError, RtiplanError
from rtiplan.estimation.fitting import fit_records
from rtiplan.estimation.growth.model import GrowthModel, ModelSource, model_of
from rtiplan.estimation.posterior import Z_95
from rtiplan.estimation.privacy import SMALLEST_CELL
from rtiplan.estimation.records import Records, check_records
from rtiplan.rosters.benchmarks import Benchmark, where_given
from rtiplan.seasons import SPRING, SeasonBenchmarks, screenings_by_season

USUAL_SENSITIVITY = 0.9
_MEASURES = ("auc", "sensitivity", "specificity")


@dataclass(frozen=True, eq=False, repr=False)
class ScreenerAccuracy:
    """`table` has a row for each grade, season, predictor and allowance; see docs/screener.md.

    `students` has what each row was counted from, and names students.
    """

    table: pd.DataFrame
    students: pd.DataFrame
    outcome: str  # the test that the goal is on
    target: float  # the sensitivity that `cut_for_target` meets

    @property
    def best(self) -> pd.DataFrame:
        """The rows that allow for support, where there was any to allow for."""
        return self.table.drop_duplicates(["grade", "season", "predictor"], keep="last")

    def __repr__(self) -> str:
        shown = self.best[["grade", "season", "predictor", "students", *_MEASURES]]
        return f"Against {self.outcome}:\n{shown.round(2).to_string(index=False)}"


def screener_accuracy(
    records: Records,
    benchmark: Benchmark,
    model: ModelSource | None = None,
    *,
    outcome: str | None = None,
    sensitivity: float = USUAL_SENSITIVITY,
    season_benchmarks: SeasonBenchmarks | None = None,
) -> ScreenerAccuracy:
    """Judge each screening against the `benchmark` on that year's spring screening.

    With `outcome`, the benchmark is on that other measure. `season_benchmarks` has the cuts, by
    season and grade; by default each flags as many students as go on to miss the benchmark.
    """
    check_records(records)
    if not (isinstance(sensitivity, Real) and 0 < float(sensitivity) <= 1):
        raise RtiplanError(f"sensitivity is a share, such as 0.9, not {sensitivity!r}.")
    name = None if outcome is None else records.other_measure(outcome)
    model = fit_records(records).model if model is None else model_of(model)
    students = _paired(records, model, benchmark, name, season_benchmarks)
    effect = model.process.effect
    doubt = np.sqrt(effect.covariance[0, 0]) / abs(effect.mean[0] or np.inf)
    rows = []
    for (grade, season), own in students.groupby(["grade", "season"], observed=True):
        missed = (own.outcome < own.goal).to_numpy()
        if min(missed.sum(), (~missed).sum()) < SMALLEST_CELL:
            continue
        cut = own.cut.iloc[0]
        cut = np.quantile(own.score, missed.mean(), method="higher") if np.isnan(cut) else cut
        # The forecast flags as many students as the screener does, so that the two compare.
        cuts = {"score": cut, "forecast": np.quantile(own.forecast, (own.score < cut).mean())}
        for predictor, (column, cut) in zip(("screener", "forecast"), cuts.items(), strict=True):
            label = {"grade": grade, "season": season, "predictor": predictor, "students": len(own)}
            values = own[column].to_numpy()
            rows.append(
                label | {"allows_for_support": False} | _row(values, [missed], cut, sensitivity)
            )
            without = [
                (own.outcome - own.gain * (1 + z * doubt) < own.goal).to_numpy()
                for z in (0, -Z_95, Z_95)
            ]
            if own.gain.any() and all(1 < each.sum() < len(own) - 1 for each in without):
                rows.append(
                    label | {"allows_for_support": True} | _row(values, without, cut, sensitivity)
                )
    if not rows:
        raise NotEstimableError(
            f"Judging the screener takes a year's screenings with {name or 'its spring one'}, "
            f"and {SMALLEST_CELL} students of a grade on each side of the benchmark."
        )
    table = pd.DataFrame(rows).sort_values(
        "grade", key=grade_places, kind="stable", ignore_index=True
    )
    return ScreenerAccuracy(table, students, name or "the spring benchmark", float(sensitivity))


def _paired(
    records: Records,
    model: GrowthModel,
    benchmark: Benchmark,
    measure: str | None,
    season_benchmarks: SeasonBenchmarks | None,
) -> pd.DataFrame:
    """Put each screening beside the year's `outcome`, and the `gain` that support added between."""
    tests = screenings_by_season(records, {} if measure else benchmark, season_benchmarks)
    tests = tests.assign(
        row=records.table.index.get_indexer(tests.index), number=tests.student.cat.codes
    )
    history, process, points = records.history, model.process, 1.0
    if measure and records.others:
        ends = records.others.table[records.others.table.measure == measure]
        ends = ends.rename(columns={"student": "number"}).drop_duplicates(
            ["number", "year"], keep="last"
        )
        norms = model.joint_model(records).norms.query("measure == @measure")
        points = float(np.average(norms.spread, weights=norms.students)) / model.typical_spread
    else:
        ends = tests[tests.season == SPRING]
    ends = ends[["number", "year", "time", "score"]].rename(
        columns={"time": "end", "score": "outcome"}
    )
    pairs = tests.merge(ends, on=["number", "year"]).query("time < end")
    if pairs.empty:
        return pairs.assign(cut=0.0)
    row, years = pairs.row.to_numpy(), (pairs.end - pairs.time).to_numpy()

    standing, time = process.effect.accumulated(history), records.column("time")
    before = records.rows_before(pairs.number.to_numpy(np.int64), pairs.end.to_numpy())
    after = np.where(np.roll(history.first, -1)[before], before, before + 1)
    share = (pairs.end.to_numpy() - time[before]) / np.maximum(time[after] - time[before], 1e-9)
    at_end = standing[before] + share.clip(0, 1) * (standing[after] - standing[before])
    gain = np.round(at_end - standing[row] * process.effect.retention(years), 9)

    beliefs, average = model.filter(records).iloc[row], model.slope_mu
    level = beliefs.proficiency - average * history.age[row] + (beliefs.slope - average) * years
    own = process.observation.norms(history.age, history.occasions).take(row)
    pairs = pairs.assign(
        cut=pairs.benchmark,
        goal=where_given(benchmark, pairs),
        gain=points * gain,
        forecast=model.scale.to_points(own.mean + own.spread * level.to_numpy()),
    )
    columns = [
        "student",
        "grade",
        "year",
        "season",
        "score",
        "forecast",
        "cut",
        "outcome",
        "goal",
        "gain",
    ]
    return pairs[columns].dropna(subset="goal").reset_index(drop=True)


def _row(value: Floats, missed: list[Bools], cut: float, target: float) -> dict[str, float]:
    """Return the accuracy for the first of `missed`. Any others are at the ends of a 95% range."""
    found, *ends = (_accuracy(value, each, cut) for each in missed)
    row = {"missed": float(missed[0].mean()), "cut": float(cut)}
    for name, (estimate, lower, upper) in found.items():
        doubt = abs(ends[0][name][0] - ends[1][name][0]) / 2 if ends else 0.0
        row[name] = estimate
        row[f"{name}_lower"] = max(estimate - float(np.hypot(estimate - lower, doubt)), 0.0)
        row[f"{name}_upper"] = min(estimate + float(np.hypot(upper - estimate, doubt)), 1.0)
    highest = np.quantile(value[missed[0]], target, method="inverted_cdf")
    above = value[value > highest]
    return row | {
        "cut_for_target": float(above.min()) if len(above) else np.inf,
        "specificity_at_target": float(np.mean(value[~missed[0]] > highest)),
        "flagged_at_target": float(np.mean(value <= highest)),
    }


def _accuracy(value: Floats, missed: Bools, cut: float) -> dict[str, tuple[float, float, float]]:
    """Return each measure with its 95% interval. A value under the cut flags a student."""
    return {
        "auc": _auc(value[missed], value[~missed]),
        "sensitivity": _wilson(value[missed] < cut),
        "specificity": _wilson(value[~missed] >= cut),
    }


def _auc(low: Floats, high: Floats) -> tuple[float, float, float]:
    """Return the chance that one of `low` is under one of `high`, with DeLong's interval."""
    of_low, of_high = 1 - _share_under(high, low), _share_under(low, high)
    auc = float(of_high.mean())
    if auc in (0, 1):
        return auc, *_wilson(np.full(min(len(low), len(high)), bool(auc)))[1:]
    std = np.sqrt(of_low.var(ddof=1) / len(low) + of_high.var(ddof=1) / len(high))
    lower, upper = expit(logit(auc) + np.array([-Z_95, Z_95]) * std / (auc * (1 - auc)))
    return auc, float(lower), float(upper)


def _share_under(values: Floats, limits: Floats) -> Floats:
    """Return the share of the values under each limit, with half of any that equal it."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, limits) + np.searchsorted(ordered, limits, "right")) / (
        2 * len(values)
    )


def _wilson(hits: Bools) -> tuple[float, float, float]:
    share, prior = float(hits.mean()), Z_95**2 / len(hits)
    middle, reach = share + prior / 2, np.sqrt(prior * (share * (1 - share) + prior / 4))
    return share, float((middle - reach) / (1 + prior)), float((middle + reach) / (1 + prior))
