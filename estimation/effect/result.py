"""The result of `estimate_effect`."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from rtiplan.checks import Check
from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.clock import SCHOOL_YEAR, WEEK
from rtiplan.estimation.effect.breakdown import Breakdown, breakdown_named
from rtiplan.estimation.effect.equation import Route
from rtiplan.estimation.errors import RtiplanError
from rtiplan.estimation.growth.model import GrowthModel
from rtiplan.estimation.growth.overlap import SeatedRange
from rtiplan.estimation.posterior import Z_95, Posterior, summarise


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """One quantity's posterior draws."""

    draws: Floats

    @property
    def mean(self) -> float:
        return float(self.draws.mean())

    @property
    def std(self) -> float:
        return float(self.draws.std())

    @property
    def probability_positive(self) -> float:
        return float((self.draws > 0).mean())

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return the central interval."""
        ends = summarise(self.draws.ravel(), level)
        return float(ends["lower"]), float(ends["upper"])

    @property
    def sign(self) -> int:
        """The side of zero on which the 95% interval lies; 0 if on both."""
        lower, upper = self.interval()
        return (lower > 0) - (upper < 0)

    def __repr__(self) -> str:
        lower, upper = self.interval()
        return f"Estimate({self.mean:.3g}, 95% interval {lower:.3g} to {upper:.3g})"


class Sham(NamedTuple):
    """The effect that the estimator finds at a placebo cutoff, in points a year."""

    share: float  # of students below that cutoff
    mean: float
    std: float

    @property
    def excess(self) -> float:
        """The square of the bias that this shows, less what chance could explain."""
        return max(self.mean**2 - (Z_95 * self.std) ** 2, 0.0)


def unfair(checks: dict[str, Check]) -> list[Check]:
    """Return the checks that show students on the two sides of the cut not to be alike."""
    sorting = ("bunching", "attrition", "continuity")
    return [check for name, check in checks.items() if name in sorting and check.status == "warn"]


class Band(NamedTuple):
    """How far the effect lies from its line in level, in points a year, among students by lot."""

    level: float
    departure: float
    std: float


class Levels(NamedTuple):
    """Where students stood on the deciding screening, in SDs of scores from its window's mean."""

    cut: float
    seated: float  # the average in Tier 2
    tier3: float | None
    points: float  # in one of those SDs, at the screenings that end the periods
    bands: tuple[Band, ...] = ()  # from the lowest up, over the levels that a lottery covered


@dataclass(frozen=True, eq=False, repr=False)
class Effect(Posterior):
    """The gain from Tier 2 among the seated, in score points per year in it.

    `posterior` has joint draws of `effect`, `at_cut`, `by_level`, `retained`, `tier3` where there
    is a Tier 3, and `treat_eff`, which is `effect` in SDs of proficiency. `route` is what the
    comparison rests on: a strict `"cut"`; the `"rule"` alone, where there are exceptions to it; or
    the `"placements"` as they stand, widened for unrecorded judgement.
    """

    model: GrowthModel
    route: Route
    students_seated: int
    sham: Sham | None = None
    levels: Levels | None = None  # a fit from before 0.4.0 has none, and none of what follows
    breakdowns: dict[str, Breakdown] = field(default_factory=dict)
    systematic_std: float = 0.0  # the part of `std` that is doubt about the curves, not noise
    measure: str | None = None
    _checks: dict[str, Check] = field(default_factory=dict)
    seated_ranges: tuple[SeatedRange, ...] | None = None  # None in a fit that 0.4.0 saved

    @property
    def mean(self) -> float:
        return self._estimate("effect").mean

    @property
    def std(self) -> float:
        return self._estimate("effect").std

    @property
    def probability_positive(self) -> float:
        return self._estimate("effect").probability_positive

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return the central interval."""
        return self._estimate("effect").interval(level)

    @property
    def at_cut(self) -> Estimate:
        """The effect on students at the cut, which is what more seats buy, in points a year."""
        return self._estimate("at_cut")

    @property
    def has_cut(self) -> bool:
        """Whether a cut chose the seated. If not, as under a lottery, `at_cut` is their average."""
        return self.levels.cut != self.levels.seated if self.levels else self.route != "placements"

    @property
    def retained(self) -> Estimate:
        """The share of a gain that is left a year later."""
        return self._estimate("retained")

    @property
    def by_level(self) -> Estimate:
        """The change in the effect, in points a year, for each SD of the deciding score."""
        return self._estimate("by_level")

    @property
    def tier3(self) -> Estimate | None:
        """The effect of Tier 3 on its students, in points a year; None if nobody had it."""
        self._require("tier3")
        return self._estimate("tier3") if "tier3" in self.draws else None

    def by(self, grouping: str, level: float = 0.95) -> pd.DataFrame:
        """Return the effect by "programme", "tier", "grade", "school" or a subgroup's column.

        The table has `mean`, `std`, `lower` and `upper`, in points per year of a seat. The groups
        are partially pooled. Where `compared` is false, a row rests on the other groups alone.
        """
        return self.breakdown(grouping).table(level)

    def differences(self, grouping: str, level: float = 0.95) -> pd.DataFrame:
        """Return the difference between the effects of each pair of groups in `by`.

        Where `compared` is false the records cannot tell the two apart fairly, as when teachers
        chose between two programmes, and the interval is the prior's.
        """
        return self.breakdown(grouping).differences(level)

    @property
    def checks(self) -> dict[str, Check]:
        """The checks of the design: bunching, attrition, continuity, outcomes and scale."""
        self._require("checks")
        return self._checks

    @property
    def verdict_stands(self) -> bool:
        """Whether no check shows the comparison to be unfair. If one does, plans go by need."""
        return not unfair(self._checks)

    def breakdown(self, grouping: str) -> Breakdown:
        """Return the draws and facts behind `by`."""
        self._require("by")
        return breakdown_named(self.breakdowns, grouping)

    def _estimate(self, name: str) -> Estimate:
        if name not in self.draws:
            self._require(name)
        return Estimate(self.flat(name))

    def _require(self, part: str) -> None:
        if self.levels is None:
            raise RtiplanError(
                f"This fit was saved by rtiplan 0.3.0 or earlier, which did not work out `{part}`. "
                "Estimate the effect again from the records."
            )

    def in_units(self, level: float = 0.95) -> pd.DataFrame:
        """Return the effect in score points, SDs of proficiency and weeks of growth.

        `mean`, `lower` and `upper` are for a year in Tier 2, and `per_school_year` for 36 weeks.
        Weeks of growth are NaN unless the records show clear growth, on a scale that does not
        start again each autumn.
        """
        assert self.model.windows
        windows = self.model.windows.table
        growth, doubt = np.average(windows[["growth", "growth_std"]], 0, windows.tests)
        # DIBELS rescales its composite in each grade, which one grade's records cannot show.
        restarts = self.model.windows.restarts or re.search("DIBELS.*Composite", self.measure or "")
        week = growth * WEEK if growth > Z_95 * doubt and not restarts else np.nan
        units = {
            "score points": (1.0, "The test's own points."),
            "SDs": (self.model.obs_slope, "SDs of error-free scores at the first screening."),
            "weeks of growth": (
                week,
                "Weeks of the average student's growth. This takes the rise in average scores "
                "for growth, so it holds only if the test's forms are equally hard.",
            ),
        }
        points = np.array([self.mean, *self.interval(level), self.mean * SCHOOL_YEAR])
        return pd.DataFrame(
            [(unit, *points / size, note) for unit, (size, note) in units.items()],
            columns=["unit", "mean", "lower", "upper", "per_school_year", "note"],
        )

    def __repr__(self) -> str:
        lower, upper = self.interval()
        size = f"{self.mean:.3g} points a year, 95% interval {lower:.3g} to {upper:.3g}"
        return f"Effect({size}{'' if self.verdict_stands else '; a check of the design failed'})"
