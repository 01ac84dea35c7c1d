"""Drawing students, their growth and their tests from a growth model.

All of a cohort's noise is drawn before its year starts, so policies can be compared on common
random numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from rtiplan.estimation.arrays import Floats, Ints
from rtiplan.estimation.growth.dynamics import GAIN, LEVEL, SLOPE, growth_transition
from rtiplan.estimation.growth.observation import expected_score
from rtiplan.estimation.growth.process import GrowthProcess
from rtiplan.estimation.growth.streams import Streams
from rtiplan.estimation.growth.treatment import EffectCurve, curve_at, treatment_transition
from rtiplan.estimation.growth.windows import Norms
from rtiplan.estimation.statespace.algebra import plus, times

GROUP_SIZE = 4
_ETA, _GROUPS = -2, -1  # rows of a cohort's noise


class _Tables(NamedTuple):
    """What compiled code reads of a course. The first axis runs over the posterior's draws."""

    gap: Floats  # (tests,): years since the test before, or since time 0
    mean: Floats  # (draws, tests), as are the next seven
    spread: Floats
    error: Floats
    floor: Floats
    ceiling: Floats
    growth_std: Floats  # of the chance growth over the gap
    dose: Floats  # what a gap in support counts for, once its own fading is allowed for
    retention: Floats
    slope_root: Floats  # (draws, 2): the slope's row of the Cholesky factor at time 0
    effect: Floats  # (draws, treatments)
    curve: Floats  # (draws, knots)
    by_eta: Floats  # (draws,)
    group_std: Floats


class Course:
    """A model laid out over the times of its tests, once for each of its posterior `draws`."""

    def __init__(
        self, process: GrowthProcess, times: Floats, draws: Sequence[GrowthProcess] = ()
    ) -> None:
        self.processes, self.times = tuple(draws) or (process,), times
        self.scale = process.observation.scale
        if draws and process.observation.windows:
            # The draws share their windows, whose means are uncertain past the last one seen.
            seen = process.observation.norms(times)
            errors = np.random.default_rng(0).standard_normal(len(draws))
            self.norms = [seen._replace(mean=seen.mean + z * seen.mean_std) for z in errors]
        else:
            self.norms = [each.observation.norms(times) for each in self.processes]
        gap, same = np.diff(times, prepend=0.0), np.ones(len(times))
        knots = max(len(each.effect.curve.values) for each in self.processes)
        by_draw = [
            (
                *(norms.mean, norms.spread, norms.error, norms.floor, norms.ceiling),
                np.sqrt(each.dynamics.var_innov * gap),
                gap * each.effect.build_up(gap),
                same * each.effect.retention(gap),
                each.dynamics.initial_root[SLOPE, :2],
                each.effect.mean,
                EffectCurve.of(each.effect.curve, knots).values,
                each.effect.by_eta,
                each.effect.group_std,
            )
            for each, norms in zip(self.processes, self.norms, strict=True)
        ]
        self.tables = _Tables(gap, *(np.array(field) for field in zip(*by_draw, strict=True)))
        self.grouped = bool(self.tables.group_std.any())
        self.slope_mu = np.array([each.dynamics.slope_mu for each in self.processes])


@dataclass(frozen=True, eq=False)
class Cohort:
    """Simulated students' hidden states at one test, in the paper's terms."""

    process: GrowthProcess
    time: float
    norms: Norms
    proficiency: Floats
    slope: Floats
    eta: Floats

    def score(self, error: float | Floats = 0.0) -> Floats:
        """Return the scores in raw points, with `error` in SDs of the test's error."""
        level = self.proficiency - self.process.dynamics.slope_mu * self.time
        scaled = expected_score(self.norms.mean, self.norms.spread, level)
        return self.process.observation.scale.to_points(scaled + self.norms.error * error)


class Cohorts:
    """Cohorts of one size that each go through a course at their own pace.

    Arrays are shaped (cohorts, students), and `which` lists the cohorts to act on. `noise` has
    rows of standard normals: level and slope; growth and error for each test; eta; and the
    groups' effects.
    """

    def __init__(
        self,
        course: Course,
        shape: tuple[int, int],
        group_size: int = GROUP_SIZE,
        eta_std: float = 1.0,
    ) -> None:
        self.course, self.group_size, self.eta_std = course, group_size, eta_std
        self.noise = np.zeros((shape[0], 2 * len(course.times) + 4, shape[1]))
        self.draw, self.test = np.zeros((2, shape[0]), dtype=np.int64)
        self.state = np.zeros((3, *shape))
        self.tier = np.ones(shape, dtype=np.int8)
        self.group = np.zeros(shape, dtype=np.int32)  # from 1 in Tier 2, where groups differ
        self.scaled = np.zeros(shape)  # the latest scores

    def enrol(self, which: Ints, streams: Streams) -> None:
        """Draw new students, who stand at time 0 with no support and no test yet."""
        streams.normals(which, self.noise)
        if len(self.course.processes) > 1:
            self.draw[which] = streams.integers(which, len(self.course.processes))
        self.test[which], self.tier[which], self.group[which] = -1, 1, 0

    def form_groups(self, which: Ints) -> None:
        """Put the students of Tier 2 in small groups, where those differ."""
        if self.course.grouped:
            _regroup(which, self.tier, self.group, self.group_size)

    def advance(self, which: Ints) -> Floats:
        """Grow to the next test in the present `tier`, and return the latest scores of all."""
        self.form_groups(which)
        _advance(
            *(which, self.draw, self.test, self.tier, self.group, self.noise, self.eta_std),
            *(tuple(self.course.tables), self.state, self.scaled),
        )
        return self.course.scale.to_points(self.scaled)

    @property
    def proficiency_rows(self) -> Ints:
        """The rows of `noise` behind the level, the slope and the growth."""
        return np.array([0, 1, *range(2, 2 * len(self.course.times) + 2, 2)])

    def growth_noise(self, which: Ints) -> Floats:
        """Return the standard normals behind the growth up to each cohort's latest test."""
        return self.noise[which, 2 * self.test[which] + 2]

    def error_noise(self, which: Ints) -> Floats:
        """Return the standard normals behind the errors of each cohort's latest test."""
        return self.noise[which, 2 * self.test[which] + 3]

    def scores_at_level(self, which: Ints) -> Floats:
        """Return the latest scores of all, after a change to the level of some."""
        tables, at = self.course.tables, (self.draw[which, None], self.test[which, None])
        true = expected_score(tables.mean[at], tables.spread[at], self.state[LEVEL, which])
        score = true + tables.error[at] * self.error_noise(which)
        self.scaled[which] = np.clip(score, tables.floor[at], tables.ceiling[at])
        return self.course.scale.to_points(self.scaled.copy())

    @property
    def eta(self) -> Floats:
        return self.eta_std * self.noise[:, _ETA]

    def group_effect(self, index: int) -> Floats:
        """Return what each student's group adds to `treat_eff`."""
        process, group = self.course.processes[self.draw[index]], self.group[index]
        group_std = process.effect.group_std / process.observation.spread
        return group_std * self.noise[index, _GROUPS, group - 1] * (group > 0)

    def final_scores(self, which: Ints, supported: bool = True) -> Floats:
        """Return the last test's error-free scores if support stopped now, or had never begun."""
        arguments = self.draw, self.test, self.noise, tuple(self.course.tables), self.state
        return self.course.scale.to_points(_final_scores(which, *arguments, supported))

    def truth(self) -> dict[str, Floats]:
        """Return every cohort's states at its latest test, and its error-free scores."""
        course, at = self.course, (self.draw[:, None], self.test[:, None])
        slope_mu, level = course.slope_mu[at[0]], self.state[LEVEL]
        scaled = expected_score(course.tables.mean[at], course.tables.spread[at], level)
        return {
            "proficiency": level + slope_mu * course.times[at[1]],
            "slope": self.state[SLOPE] + slope_mu,
            "eta": self.eta,
            "true_score": course.scale.to_points(scaled),
        }

    def cohort(self, index: int) -> Cohort:
        """Return a copy of one cohort's states at its latest test."""
        course, draw, test = self.course, self.draw[index], self.test[index]
        norms, truth = course.norms[draw].take(slice(test, test + 1)), self.truth()
        states = (truth[name][index] for name in ("proficiency", "slope", "eta"))
        return Cohort(course.processes[draw], course.times[test], norms, *states)


@njit(cache=True, error_model="numpy")
def _advance(
    which: Ints,
    draws: Ints,
    latest: Ints,
    tiers: np.ndarray,
    groups: np.ndarray,
    noise: Floats,
    eta_std: float,
    fields: tuple,
    state: Floats,
    scaled: Floats,
) -> None:
    """Draw the states of a new cohort, and then take one step of support, growth and testing."""
    tables = _Tables(*fields)  # Numba takes a plain tuple far faster than a named one
    students, seated = range(scaled.shape[1]), np.empty(scaled.shape[1], dtype=np.int64)
    level, slope, gain = state[LEVEL], state[SLOPE], state[GAIN]
    added = np.zeros(scaled.shape[1])
    for index in which:
        draw, test = draws[index], latest[index] + 1
        latest[index], at = test, (draw, test)
        if not test:
            shared, own = tables.slope_root[draw, 0], tables.slope_root[draw, 1]
            for student in students:
                first, second = noise[index, 0, student], noise[index, 1, student]
                level[index, student], gain[index, student] = first, 0.0
                slope[index, student] = shared * first + own * second
        count = 0  # listing the seated first spares a branch that cannot be predicted
        for student in students:
            seated[count], added[student] = student, 0.0
            count += tiers[index, student] > 1
        curve, mean, spread = tables.curve[draw], tables.mean[at], tables.spread[at]
        for student in seated[:count]:
            effect = tables.effect[draw, tiers[index, student] - 2]
            effect += curve_at(curve, level[index, student])
            effect += tables.by_eta[draw] * eta_std * noise[index, _ETA, student]
            if groups[index, student]:
                effect += tables.group_std[draw] * noise[index, _GROUPS, groups[index, student] - 1]
            added[student] = effect * tables.dose[at] / spread
        growth, growth_std = growth_transition(tables.gap[test]), tables.growth_std[at]
        retention, error = tables.retention[at], tables.error[at]
        floor, ceiling = tables.floor[at], tables.ceiling[at]
        for student in students:
            support, control = treatment_transition(added[student], 0.0, retention)
            before = level[index, student], slope[index, student], gain[index, student]
            after = times(growth, plus(times(support, before), 1.0, control))
            reached = after[LEVEL] + growth_std * noise[index, 2 * test + 2, student]
            level[index, student], gain[index, student] = reached, after[GAIN]
            score = (
                expected_score(mean, spread, reached) + error * noise[index, 2 * test + 3, student]
            )
            scaled[index, student] = min(max(score, floor), ceiling)


@njit(cache=True)
def _final_scores(
    which: Ints,
    draws: Ints,
    latest: Ints,
    noise: Floats,
    fields: tuple,
    state: Floats,
    supported: bool,
) -> Floats:
    # Grown afresh from time 0, so that without support it is the same number at every test.
    tables, scaled = _Tables(*fields), np.empty((len(which), noise.shape[2]))
    for row, index in enumerate(which):
        draw, level, left = draws[index], scaled[row], 1.0 * supported
        for student in range(len(level)):
            level[student] = noise[index, 0, student]
        for test in range(len(tables.gap)):
            growth, growth_std = growth_transition(tables.gap[test]), tables.growth_std[draw, test]
            left *= tables.retention[draw, test] if test > latest[index] else 1.0
            for student in range(len(level)):
                grown = times(growth, (level[student], state[SLOPE, index, student], 0.0))
                level[student] = grown[LEVEL] + growth_std * noise[index, 2 * test + 2, student]
        for student in range(len(level)):
            reached = level[student] + left * state[GAIN, index, student]
            level[student] = expected_score(tables.mean[draw, -1], tables.spread[draw, -1], reached)
    return scaled


@njit(cache=True)
def _regroup(which: Ints, tiers: np.ndarray, groups: np.ndarray, group_size: int) -> None:
    """Students keep their group while they are in Tier 2. Newcomers fill the first vacancies."""
    for index in which:
        tier, group = tiers[index], groups[index]
        members = np.zeros(len(tier) + 1, dtype=np.int64)
        for student in range(len(tier)):
            if tier[student] != 2:
                group[student] = 0
            members[group[student]] += 1
        vacant = 1
        for student in range(len(tier)):
            if tier[student] == 2 and not group[student]:
                while members[vacant] == group_size:
                    vacant += 1
                group[student] = vacant
                members[vacant] += 1
