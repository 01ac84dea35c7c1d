"""A student's page. It is a student record, and so never part of the board's report."""

import hashlib
import re
from collections.abc import Iterable, Sequence

import numpy as np
from jinja2 import pass_context
from matplotlib.dates import DateFormatter, MonthLocator, date2num
from matplotlib.figure import Figure

from estimation.arrays import Floats
from estimation.clock import DAYS_PER_YEAR, WEEK
from estimation.workers import Workers, run_tasks
from rtiplan.figures import ALERT, GREY, INK, TINT, figure_of, new_axes
from rtiplan.files import Location, write_files
from rtiplan.progress_rules import Progress, trend_line
from rtiplan.reporting.pages import points, render_page, when
from rtiplan.reporting.students import StudentProgress
from rtiplan.rosters.cautions import OTHER_SCALE

_SECONDS_A_PAGE = 0.03
_FILTERS = {
    "points": pass_context(
        lambda page, value, finer=0: points(value, page["progress"].model, finer)
    ),
    "when": pass_context(lambda page, time: when(time, page["progress"].clock)),
}


def write_student_pages(
    students: Sequence[StudentProgress],
    folder: Location,
    inputs: Iterable[Location] = (),
    workers: Workers = None,
) -> list[str]:
    """Write a page for each student, and return the files' names. No input is overwritten."""
    pages = run_tasks(render_student, students, workers, "Pages", _SECONDS_A_PAGE * len(students))
    names = [_file_name(progress.student) for progress in students]
    write_files(folder, dict(zip(names, pages, strict=True)), inputs)
    return names


def _file_name(student: str) -> str:
    """Name a file for its student. A digest keeps apart the IDs that no file name could hold."""
    stem = re.sub(r"[^\w-]", "_", student, flags=re.ASCII)[:60]
    if stem != student:
        stem += "." + hashlib.sha256(student.encode()).hexdigest()[:10]
    return f"student-{stem}.html"


def render_student(progress: StudentProgress) -> str:
    """Return the page's HTML."""
    goal, (times, scores) = progress.goal, progress.monitored
    trend = None if progress.trend_line is Progress.TOO_FEW else trend_line(times, scores)
    return render_page(
        "student.html",
        _FILTERS,
        progress=progress,
        other_scale=OTHER_SCALE,
        chart=goal and _chart(progress, trend),
        points_after_baseline=len(times),
        weekly_trend=trend and trend[1] * WEEK,
        weekly_goal=goal and goal.slope * WEEK,
        weeks_since_test=(progress.schedule[0] - progress.tests.dropna().time.max()) / WEEK,
    )


def _chart(progress: StudentProgress, trend: tuple[float, float] | None) -> Figure:
    axes, goal, origin = new_axes(3.5), progress.goal, progress.clock.origin
    assert goal
    axes.set_position((0.08, 0.24, 0.9, 0.74))

    def place(times: Floats) -> Floats:
        return date2num(origin) + times * DAYS_PER_YEAR if origin else times

    tests = progress.tests[progress.tests.this_year]
    periods = place(np.append(tests.time, progress.schedule[0]))
    edges = np.flatnonzero(np.diff(np.r_[0, tests.tier > 1, 0])).reshape(-1, 2)
    for number, (start, stop) in enumerate(periods[edges]):
        label = "placed in support" if number == 0 and stop > start else None
        axes.axvspan(start, stop, ymax=0.025, color=GREY, linewidth=0, label=label)
    styles: dict[str, tuple] = {
        "without support": (progress.without_support, ":", {"fc": "none", "ec": GREY, "ls": ":"}),
        "with Tier 2": (progress.with_support, "-", {"fc": TINT, "zorder": 0}),
    }
    for label, (forecast, line, band) in styles.items():
        if forecast is not None:
            at = place(forecast.time.to_numpy())
            axes.fill_between(at, forecast.lower, forecast.upper, **band)
            axes.plot(at, forecast["mean"], line, color=INK, linewidth=2.2, label=label)
    span = np.array([goal.start_time, goal.end_time])
    axes.plot(place(span), goal.at(span), "--", color=ALERT, linewidth=1.6, label="goal line")
    axes.plot(place(span[1:]), [progress.benchmark], "*", color=ALERT, ms=14, label="benchmark")
    if trend:
        span = progress.monitored[0][[0, -1]]
        axes.plot(
            place(span), trend[0] + trend[1] * span, color="black", lw=0.9, label="trend line"
        )
    for label, rows, face in (
        ("screening", tests.screening, INK),
        ("other test", ~tests.screening, "w"),
    ):
        if len(own := tests[rows].dropna(subset="score")):
            at = place(own.time.to_numpy())
            axes.plot(at, own.score, "o", ms=7, mfc=face, mec=INK, mew=1.4, label=label)
    if origin:
        axes.xaxis.set_major_locator(MonthLocator(interval=1 + int(np.ptp(axes.get_xlim()) // 420)))
        axes.xaxis.set_major_formatter(DateFormatter("%b"))
    axes.margins(0.03, 0.1)
    axes.set_ylabel("Score")
    axes.legend(ncols=4, frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.09))
    return figure_of(axes)
