"""Simulating with a researcher's own dynamics, observation or effect in place of the model's."""

import copy
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rtiplan.estimation.arrays import Floats, Ints
from rtiplan.estimation.errors import RtiplanError
from rtiplan.estimation.growth.cohorts import Cohorts, Course
from rtiplan.estimation.growth.dynamics import GAIN, LEVEL


class Students(NamedTuple):
    """What a part of your own is given. Each array is a copy, shaped (classrooms, students)."""

    time: Floats  # of their latest test, in years
    proficiency: Floats  # in SDs at time 0
    level: Floats  # the same, less the model's average growth so far
    slope: Floats  # their own growth a year
    eta: Floats
    gain: Floats  # the part of proficiency that support has added
    tier: np.ndarray  # in the period to come; at a test, in the period just ended
    true_score: Floats  # the model's error-free score


class OwnParts(NamedTuple):
    """Functions that replace the model's parts of the same names. `noise` is standard normal."""

    dynamics: Callable[[Students, Floats, Floats], Floats] | None = None
    """Of students, years and noise: the proficiency that they gain, apart from support."""
    observation: Callable[[Students, Floats], Floats] | None = None
    """Of students and noise: their scores."""
    effect: Callable[[Students], Floats] | None = None
    """Of students: the proficiency that a year in their tier adds."""

    @property
    def given(self) -> list[str]:
        return [name for name, part in self._asdict().items() if part is not None]


_REPEATED_CALLS = 100  # of each part, which are made twice to see that they agree
_ROUNDING = 1e-6
_CALLS = {
    "dynamics": "dynamics(students, years, noise)",
    "observation": "observation(students, noise)",
    "effect": "effect(students)",
}


def check_parts(parts: OwnParts) -> None:
    for name in parts.given:
        if isinstance(part := getattr(parts, name), type) or not callable(part):
            raise RtiplanError(
                f"{name} is a function, {_CALLS[name]}, or an object that is called so. To change "
                "only the model's parameters, give model=."
            )


class CohortsWithOwnParts(Cohorts):
    """The compiled step does what is left of the model, and the parts add the rest."""

    def __init__(self, parts: OwnParts, course: Course, *arguments: Any) -> None:
        self.parts, self.gap, tables = parts, course.tables.gap, course.tables
        self.calls = Counter[str]()
        course = copy.copy(course)
        if parts.dynamics is not None:
            before_first = np.arange(len(tables.gap)) == 0
            tables = tables._replace(
                gap=tables.gap * before_first, growth_std=tables.growth_std * before_first
            )
        if parts.effect is not None:
            tables = tables._replace(
                effect=0 * tables.effect, curve=0 * tables.curve, by_eta=0 * tables.by_eta
            )
        course.tables = tables
        super().__init__(course, *arguments)

    def advance(self, which: Ints) -> Floats:
        self._grow(which)
        scores = self.scores_at_level(which)
        if self.parts.observation is not None:
            students, noise = self._students(which), self.error_noise(which)
            scores[which] = self._call("observation", students, noise)
        return scores

    def final_scores(self, which: Ints, supported: bool = True) -> Floats:
        # Growth may now depend on the gain, so the rest of the year is run again.
        again = copy.copy(self)
        again.state, again.test = self.state.copy(), self.test.copy()
        again.tier, again.group = np.ones_like(self.tier), np.zeros_like(self.group)
        again.scaled = self.scaled.copy()
        if not supported:
            again.test[which] = -1
        while len(moving := which[again.test[which] < len(self.gap) - 1]):
            again._grow(moving)
        return again.truth()["true_score"][which]

    def _grow(self, which: Ints) -> None:
        begun = which[self.test[which] >= 0]
        before = self._students(begun)
        super().advance(which)
        if not len(begun):
            return
        draw, test = self.draw[begun, None], self.test[begun, None]
        if self.parts.effect is not None and (seated := before.tier > 1).any():
            effect = self._call("effect", Students(*map(np.copy, before)))
            for state in (LEVEL, GAIN):
                self.state[state, begun] += effect * seated * self.course.tables.dose[draw, test]
        if self.parts.dynamics is not None:
            average, years = self.course.slope_mu[draw], self.gap[test]
            each = np.repeat(years, self.tier.shape[1], axis=1)
            growth = self._call("dynamics", before, each, self.growth_noise(begun))
            self.state[LEVEL, begun] += growth - average * years

    def _students(self, which: Ints) -> Students:
        truth = {name: values[which] for name, values in self.truth().items()}
        time = np.repeat(self.course.times[self.test[which], None], self.tier.shape[1], axis=1)
        level, gain = self.state[LEVEL, which], self.state[GAIN, which]
        return Students(time=time, level=level, gain=gain, tier=self.tier[which], **truth)

    def _call(self, name: str, students: Students, *arguments: Floats) -> Floats:
        self.calls[name] += 1
        if self.calls[name] > _REPEATED_CALLS:
            return self._values(name, students, *arguments)
        first = self._values(name, copy.deepcopy(students), *map(np.copy, arguments)).copy()
        again = self._values(name, students, *arguments)
        if np.abs(first - again).max(initial=0) > _ROUNDING * np.abs(first).max(initial=0):
            raise RtiplanError(
                f"{_CALLS[name]} gave two answers for the same students, so policies could not be "
                "compared on the same year. A part must draw no random numbers and keep nothing "
                "between calls. Take chance from `noise`, or from `students.eta`."
            )
        return again

    def _values(self, name: str, students: Students, *arguments: Floats) -> Floats:
        wanted = (
            f"{_CALLS[name]} takes arrays shaped (classrooms, students), and returns a finite "
            "number for each student."
        )
        try:
            values = np.asarray(getattr(self.parts, name)(students, *arguments), dtype=float)
            values = np.broadcast_to(values, students.level.shape)
        except (TypeError, ValueError) as error:
            raise RtiplanError(f"{wanted} Yours raised: {error}") from error
        if not np.isfinite(values).all():
            raise RtiplanError(wanted)
        return values
