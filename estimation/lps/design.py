"""A trial as the arrays that both engines fit, under every model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rtiplan.checks import Check
from rtiplan.estimation.arrays import Bools, Floats, Ints, group_ids
from rtiplan.estimation.lps.class_models import ClassModel
from rtiplan.estimation.lps.covariates import Terms
from rtiplan.estimation.lps.families import Family, Interval
from rtiplan.estimation.lps.grouping import share_inside
from rtiplan.estimation.lps.items import Measurement
from rtiplan.estimation.lps.log import ResponseLog
from rtiplan.estimation.lps.nested import GroupTree
from rtiplan.estimation.lps.study import LpsSettings
from rtiplan.estimation.lps.traits import Trait

_FEWEST_LEAVERS = 10


@dataclass(frozen=True, eq=False)
class Outcome:
    """The recorded outcomes, with NaN for a missing one, and what they say of the latent ones."""

    family: Family
    recorded: Floats
    pooled_std: float

    @cached_property
    def standard(self) -> Floats:
        return (self.recorded - self.family.centre) / self.family.unit

    @cached_property
    def intervals(self) -> tuple[Ints, Ints, Ints]:
        return self.family.intervals(self.recorded)

    @property
    def inexact(self) -> Ints:
        """The students whose latent outcome is not known exactly."""
        return self.intervals[0]

    def noise(self, mean: Floats, std: Floats, edges: Floats) -> Interval:
        """Return what is known of the standardised residuals of `inexact`."""
        rows, lower, upper = self.intervals
        mean, std = mean[..., rows], std[rows]
        return Interval((edges[lower] - mean) / std, (edges[upper] - mean) / std)

    def draw_latent(
        self, mean: Floats, std: Floats, edges: Floats, rng: np.random.Generator
    ) -> Floats:
        latent, rows = self.standard.copy(), self.inexact
        latent[rows] = mean[rows] + std[rows] * self.noise(mean, std, edges).draw(rng)
        return latent

    def log_likelihood(self, mean: Floats, std: Floats, edges: Floats) -> Floats:
        """Return each student's, on the recorded scale. `mean` is shaped (..., student)."""
        z = (self.standard - mean) / std
        density = -0.5 * z * z - np.log(np.sqrt(2 * np.pi) * std * self.family.unit)
        density[..., self.inexact] = np.log(self.noise(mean, std, edges).probability)
        return density

    def head(self, students: int) -> "Outcome":
        return Outcome(self.family, self.recorded[:students], self.pooled_std)


@dataclass(frozen=True, eq=False)
class Moderators:
    """The terms that may change the effect directly, and the test of whether any does."""

    terms: Ints
    averaged: bool = False
    """Whether the fit averages over which of them do. If not, they all do."""
    test: Check | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class TrialArrays:
    """Students run from those with a log, through the other treated, to the controls.

    For the measurement model alone, all count as treated.
    """

    settings: LpsSettings
    ids: pd.Index
    arm: Ints
    """Each student's, with 0 for the control."""
    logged: int
    """The number of students with a log."""
    terms: Terms
    raw_x: pd.DataFrame
    """The terms in their own units, shaped (student, term)."""
    groups: dict[str, Ints]
    """Each student's group at each level: finest first, each nested in the next."""
    block: Ints
    set_aside: pd.DataFrame
    notes: tuple[str, ...]
    reversed_items: tuple[str, ...] = ()
    """`log` holds them scored in reverse, unless the model gives them a negative slope."""
    responses: ResponseLog | None = None
    outcomes: Outcome | None = None
    take_up: Bools | None = None
    traits: tuple[Trait, ...] = ()
    classes: ClassModel | None = None
    moderators: Moderators = Moderators(np.empty(0, np.int64))

    @property
    def log(self) -> ResponseLog:
        assert self.responses is not None
        return self.responses

    @property
    def outcome(self) -> Outcome:
        assert self.outcomes is not None
        return self.outcomes

    @property
    def class_model(self) -> ClassModel:
        assert self.classes is not None
        return self.classes

    @property
    def has_outcome(self) -> bool:
        return self.outcomes is not None

    @cached_property
    def size(self) -> int:
        return len(self.ids)

    @cached_property
    def treated(self) -> int:
        """The number of students in the treated arms."""
        return int(np.count_nonzero(self.arm))

    @property
    def arms(self) -> int:
        """The number of treated arms."""
        return len(self.settings.arms) - 1

    @property
    def model(self) -> Measurement:
        return self.log.model

    @property
    def quadratic(self) -> bool:
        return self.settings.effect == "quadratic"

    @property
    def y_std(self) -> float:
        """The reported units in one of the latent outcome's."""
        return self.outcome.family.unit

    @property
    def sampled(self) -> int:
        """The number of students whose eta is sampled. The rest are integrated out."""
        return self.treated if self.quadratic else self.logged

    @cached_property
    def cell(self) -> Ints:
        """0 for a control; the arm where eta is sampled; and that plus `arms` where it is not."""
        return self.arm + self.arms * (self.arm > 0) * (np.arange(self.size) >= self.sampled)

    @cached_property
    def cell_arm(self) -> Ints:
        return np.array([0, *[*range(1, self.arms + 1)] * 2])

    @cached_property
    def arms_with_leavers(self) -> list[int]:
        """The arms in which enough students with logs have an outcome, and enough lack one."""
        if not self.has_outcome:
            return []
        left, arm = np.isnan(self.outcome.recorded[: self.logged]), self.arm[: self.logged]
        counts = np.bincount(2 * arm + left, minlength=2 * self.arms + 2).reshape(-1, 2)
        return np.flatnonzero(counts.min(axis=1) >= _FEWEST_LEAVERS).tolist()

    @cached_property
    def z(self) -> Floats:
        return (self.arm > 0).astype(float)

    @cached_property
    def in_arm(self) -> Floats:
        """Indicators of the treated arms, shaped (arm, student)."""
        return (self.arm == np.arange(1, self.arms + 1)[:, None]).astype(float)

    @cached_property
    def x(self) -> Floats:
        """The standardised terms, shaped (term, student)."""
        return np.ascontiguousarray(((self.raw_x - self.raw_x.mean()) / self.raw_x.std(ddof=0)).T)

    def by_arm(self, terms: Floats) -> Floats:
        """Return the terms' interactions with each treated arm in turn."""
        return (self.in_arm[:, None] * terms).reshape(-1, self.size)

    @cached_property
    def interactions(self) -> Floats:
        """The terms whose coefficients are `gamma`."""
        return self.by_arm(self.x[self.moderators.terms])

    @cached_property
    def mastery_tree(self) -> GroupTree:
        return GroupTree.of(list(self.groups.values()), self.size)

    @cached_property
    def blocks_nest(self) -> bool:
        """Whether blocks hold whole groups, so that they can top the outcome's tree."""
        return all(share_inside(group, self.block) == 1 for group in self.groups.values())

    @cached_property
    def outcome_tree(self) -> GroupTree:
        return GroupTree.of([*self.groups.values(), *[self.block] * self.blocks_nest], self.size)

    @cached_property
    def crossed_blocks(self) -> Floats:
        """Indicators of the blocks, shaped (block, student), unless the tree holds them."""
        count = 0 if self.blocks_nest else self.block.max() + 1
        return (self.block == np.arange(count)[:, None]).astype(float)

    @cached_property
    def sites(self) -> tuple[Ints, Ints]:
        """A student of each site, and each student's site. A site shares every intercept."""
        site = group_ids(self.mastery_tree.leaf, self.block)
        return np.unique(site, return_index=True)[1], site

    def assigned_whole(self, group: Ints) -> bool:
        """Whether each of these groups lies in one arm."""
        return share_inside(group, self.arm) == 1

    def advice(self, slowest: str = "") -> str:
        """Say what the data probably lack, given the parameter that mixed worst."""
        if slowest in ("sd_m", "sd_y"):
            return "The groups are too few or too small to show their spread. Leave a level out."
        if slowest == "cutpoints":
            return "Some categories of the outcome hold too few students. Merge them."
        if self.settings.classes:
            return "The responses may not hold so many distinct classes. Try fewer, or a trait."
        if self.take_up is not None:
            return "The data hardly show the strata. That takes covariates that predict take-up."
        if slowest in ("a", "b2", "slope_per_iqr") or slowest.startswith(
            ("b0", "b1", "beta_y", "sigma_y")
        ):
            if self.moderators.averaged:
                return "The data do not settle which covariates moderate. Name them in moderators."
            return (
                "The data hardly show how the outcome depends on eta. That takes covariates that "
                "predict eta, such as a pretest, and logs for many of the treated."
            )
        if slowest == "correlation":
            return "The traits may be one and the same. Fit them as one."
        simpler = " Try the Rasch model." if self.model.name in ("2pl", "3pl") else ""
        return (
            f"The responses, {self.log.worked.mean():.1f} a student, may say too little about eta "
            f"or the items, or not measure one trait.{simpler}"
        )
