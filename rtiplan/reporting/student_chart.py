"""The chart on a student's page.

A district makes thousands at once, and filling a template is many times as quick as Matplotlib.
"""

from datetime import date
from functools import cache

import numpy as np
from matplotlib.ticker import MaxNLocator

from rtiplan.colours import ALERT, GREY, INK, TINT
from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.clock import Clock
from rtiplan.reporting.monitoring import Monitoring
from rtiplan.reporting.pages import render_page
from rtiplan.reporting.students import StudentProgress

Mark = tuple[str, Floats]
"""A label, and points shaped (2, n): times, and scores. NaN puts a point on the time axis."""

_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 708, 6, 255  # pixels
_MARGINS = np.array([0.03, 0.1])
_MOST_MONTHS = 14
_ROUND_NUMBERS = MaxNLocator(10, steps=[1, 2, 5, 10])


def chart_svg(progress: StudentProgress) -> str:
    """Draw this year's scores, the goal line and the forecasts."""
    return _svg(_marks(progress), progress.clock)


def probes_svg(probes: Monitoring, clock: Clock) -> str:
    """Draw another measure's scores against their own goal line."""
    assert probes.goal
    goal = np.array([[probes.goal.end_time], [probes.goal.end_score]])
    dots = [("benchmark", goal), ("other test", np.array([probes.times, probes.scores]))]
    return _svg([*_lines(probes), *dots], clock)


def _lines(series: Monitoring) -> list[Mark]:
    assert series.goal
    span = np.array([series.goal.start_time, series.goal.end_time])
    lines = [("goal line", np.array([span, series.goal.at(span)]))]
    if trend := series.trend:
        span = series.monitored[0][[0, -1]]
        lines.append(("trend line", np.array([span, trend[0] + trend[1] * span])))
    return lines


def _svg(marks: list[Mark], clock: Clock) -> str:
    everything = np.hstack([points for _, points in marks])
    low, high = np.nanmin(everything, axis=1), np.nanmax(everything, axis=1)
    margin = np.where(high > low, _MARGINS * (high - low), 1)
    low, high = low - margin, high + margin

    def x_of(time: Floats) -> list[float]:
        return np.interp(time, (low[0], high[0]), (_LEFT, _RIGHT)).round(1).tolist()

    def y_of(score: Floats) -> list[float]:
        height = np.interp(score, (low[1], high[1]), (_BOTTOM, _TOP))
        return np.where(np.isnan(height), _BOTTOM - 3.5, height).round(1).tolist()

    scores = _ticks(low[1], high[1])
    times = _month_ticks(clock, low[0], high[0]) if clock.origin else _ticks(low[0], high[0])
    return render_page(
        "student_chart.svg",
        marks=[(label, list(zip(x_of(x), y_of(y), strict=True))) for label, (x, y) in marks],
        time_ticks=zip(x_of(np.array(list(times))), times.values(), strict=True),
        score_ticks=zip(y_of(np.array(list(scores))), scores.values(), strict=True),
        room_for_title=max(map(len, scores.values())) <= 4,
        **{"left": _LEFT, "right": _RIGHT, "top": _TOP, "bottom": _BOTTOM},
        **{"ink": INK, "grey": GREY, "tint": TINT, "alert": ALERT},
    )


def _marks(progress: StudentProgress) -> list[Mark]:
    """Return what to draw, the hindmost first."""
    goal, tests = progress.goal, progress.tests.to_numpy(float)
    assert goal
    time, score, tier, screening, _ = tests[tests[:, -1] > 0].T
    ranges: list[Mark] = []
    lines: list[Mark] = []
    for label, band, forecast in (
        ("with Tier 2", "range with support", progress.with_support),
        ("without support", "range without support", progress.without_support),
    ):
        if forecast is not None:
            at, mean, lower, upper, _ = forecast.to_numpy().T
            ranges.append(
                (band, np.hstack([[at, lower], [at[::-1], upper[::-1]], [at[:1], lower[:1]]]))
            )
            lines.append((label, np.array([at, mean])))
    edges = np.flatnonzero(np.diff(tier > 1, prepend=False, append=False)).reshape(-1, 2)
    spells = np.append(time, progress.schedule[0])[edges]
    seats = [("placed in support", np.array([s, [np.nan] * 2])) for s in spells if s[1] > s[0]]
    lines += _lines(progress.screener)
    dots: list[Mark] = [("benchmark", np.array([[goal.end_time], [progress.benchmark]]))]
    for label, kind in (("screening", 1), ("other test", 0)):
        if (rows := (screening == kind) & ~np.isnan(score)).any():
            dots.append((label, np.array([time[rows], score[rows]])))
    return [*ranges, *seats, *lines, *dots]


def _ticks(low: float, high: float) -> dict[float, str]:
    values = np.asarray(_ROUND_NUMBERS.tick_values(low, high))
    return {at: f"{round(at, 9) + 0:g}" for at in values[(low <= values) & (values <= high)]}


def _month_ticks(clock: Clock, low: float, high: float) -> dict[float, str]:
    first, last = (np.datetime64(clock.spell(end), "M") for end in (low, high))
    month = np.timedelta64(1, "M")
    months = np.arange(first + month, last + month, month).tolist()
    step, spelling = (1, "%b") if len(months) <= _MOST_MONTHS else (len(months) // 7, "%b %Y")
    return dict(_month_tick(clock, each, spelling) for each in months[::step])


@cache
def _month_tick(clock: Clock, month: date, spelling: str) -> tuple[float, str]:
    return clock.time_of(month), month.strftime(spelling)
