"""The report's figures. They are drawn from summaries, and all read without colour."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rtiplan.colours import ALERT, GREY, INK, TINT
from rtiplan.estimation.clock import SCHOOL_YEAR
from rtiplan.estimation.effect.result import Effect, Estimate
from rtiplan.estimation.posterior import Z_95
from rtiplan.figures import figure_of, new_axes
from rtiplan.reporting.summaries import Bin

_CHECKS = {"Sham cut": "Sham cut (should be 0)"}
_LONGEST_NAME = 24


def _effect_axes(height: float, left: float, span: str = "a school year of 36 weeks") -> Axes:
    axes = new_axes(height, left)
    axes.axvline(0, linestyle="--", color="black", linewidth=1)
    axes.set_xlabel(f"Points gained in {span}")
    axes.spines["left"].set_visible(False)
    axes.margins(x=0.1)
    return axes


def effect_plot(effect: Effect, truth: float | None, spell: Callable[[float], str]) -> Figure:
    """Draw the estimates and their ranges against no effect. `truth` is for a full year."""
    estimates: dict[str, Effect | Estimate] = {"All the seated": effect}
    if effect.has_cut:
        estimates["At the cut"] = effect.at_cut
    axes = _effect_axes(0.9 + 0.4 * len(estimates), left=0.16)
    labels: dict = {"textcoords": "offset points", "color": INK}
    for row, estimate in enumerate(estimates.values()):
        mean, lower, upper = SCHOOL_YEAR * np.array([estimate.mean, *estimate.interval()])
        axes.plot([lower, upper], [row, row], "|-", color=INK, linewidth=3, ms=12, mew=2)
        axes.plot(mean, row, "o", color="white", mec=INK, ms=12, mew=2.5)
        axes.annotate(spell(mean), (mean, row), (0, 10), ha="center", weight="bold", **labels)
        axes.annotate(spell(lower), (lower, row), (-5, 0), ha="right", va="center", **labels)
        axes.annotate(spell(upper), (upper, row), (5, 0), ha="left", va="center", **labels)
    axes.text(0, 1.01, "no effect", ha="center", transform=axes.get_xaxis_transform())
    if truth is not None:
        place = truth * SCHOOL_YEAR, len(estimates) - 0.55
        axes.plot(*place, "^", color=ALERT, markersize=8)
        axes.annotate("the truth", place, (7, -3), textcoords="offset points", color=ALERT)
    _name_rows(axes, list(estimates), margin=0.75)
    return figure_of(axes)


def estimates_plot(estimates: pd.DataFrame) -> Figure:
    """Draw each method's estimate and range, the first as the one to go by."""
    estimates = estimates.dropna(subset="mean")
    axes = _effect_axes(0.8 + 0.32 * len(estimates), 0.24, "a full year of Tier 2")
    _draw_ranges(axes, estimates, np.arange(len(estimates)) == 0)
    _name_rows(axes, list(estimates.method.replace(_CHECKS)))
    return figure_of(axes)


def groups_plot(groups: pd.DataFrame) -> Figure:
    """Draw each group's gain and range. Those that nothing compared are faint."""
    axes = _effect_axes(0.8 + 0.32 * len(groups), left=0.26)
    _draw_ranges(axes, groups, groups.compared.to_numpy())
    _name_rows(axes, [_shortened(str(name)) for name in groups.index])
    return figure_of(axes)


def _shortened(name: str) -> str:
    return (
        name
        if len(name) <= _LONGEST_NAME
        else f"{name[: _LONGEST_NAME - 1]}\N{HORIZONTAL ELLIPSIS}"
    )


def _draw_ranges(axes: Axes, table: pd.DataFrame, bold: np.ndarray) -> None:
    for row, (each, is_bold) in enumerate(zip(table.itertuples(), bold, strict=True)):
        colour, face, width = (INK, INK, 3) if is_bold else (GREY, "white", 2)
        axes.plot([each.lower, each.upper], [row, row], color=colour, linewidth=width)
        axes.plot(each.mean, row, "o", mfc=face, mec=colour, ms=8, mew=2)


def _name_rows(axes: Axes, names: list[str], margin: float = 0.5) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 1 + margin, -margin)
    axes.tick_params(axis="y", length=0)


def outcomes_plot(bins: pd.DataFrame) -> Figure:
    """Draw the next screening's average against the deciding score, on each side of the cut."""
    axes = new_axes(3.2, left=0.1)
    sides = ("Under the cut", bins.distance < 0, INK), ("Over the cut", bins.distance > 0, "white")
    for label, rows, face in sides:
        style: dict = {"color": INK, "mfc": face, "ms": 5, "linewidth": 1}
        side = bins[rows]
        error = Z_95 * side.outcome_std
        axes.errorbar(side.distance, side.outcome, error, fmt="o", label=label, **style)
    axes.axvline(0, linestyle="--", color="black", linewidth=1)
    axes.set_xlabel("The deciding score, in standard deviations above the cut")
    axes.set_ylabel("Next score, less the class's average")
    axes.legend(frameon=False, loc="upper left")
    return figure_of(axes)


def placement_plot(bins: list[Bin]) -> Figure:
    """Draw the range of the share that was seated, at each distance from the cut."""
    axes = new_axes(2.4)
    for start, end, (low, high) in bins:
        axes.fill_between([start, end], low / 100, high / 100, facecolor=TINT, edgecolor=INK)
    axes.axvline(0, linestyle="--", color="black", linewidth=1)
    axes.set(ylim=(-0.05, 1.05), xlabel="Points above the cut", ylabel="Share given a seat")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure_of(axes)


def seats_plot(curve: pd.DataFrame) -> Figure:
    """Draw the shortfall that further seats would close."""
    axes = new_axes(2.4, left=0.1)
    axes.plot([0, *curve.extra_seats], [0, *curve.gain], "o-", color=INK, ms=4, clip_on=False)
    axes.set(xlabel="More seats, each in the school where it does most", xlim=(0, None))
    axes.set(ylabel="Points of shortfall closed", ylim=(0, None))
    return figure_of(axes)


def standing_plot(shares: pd.DataFrame) -> Figure:
    """Draw the middle of each range, with a line for each year. `shares` is (years, seasons)."""
    axes, markers = new_axes(2.6, right=0.84), "osD^v"
    for age, (year, row) in enumerate(shares[::-1].iterrows()):
        middles = [np.nan if each is None else (each.low + each.high) / 200 for each in row]
        look: dict = {"color": GREY if age else INK, "linewidth": 1.2 if age else 2.4}
        axes.plot(shares.columns.astype(str), middles, marker=markers[age % 5], label=year, **look)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    low, high = axes.get_ylim()
    axes.set(ylabel="At the benchmark", ylim=(max(low - 0.1, 0), min(high + 0.1, 1)))
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure_of(axes)
