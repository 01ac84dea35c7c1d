"""What every plan starts from: the students, the rest of the year, and what is believed of each."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.growth.all_measures import AllMeasures
from rtiplan.estimation.growth.model import GrowthModel
from rtiplan.estimation.growth.outlook import IndividualEffect, Outlook
from rtiplan.estimation.records import Records
from rtiplan.estimation.values import finite_score
from rtiplan.planning.problem import Year
from rtiplan.rosters import cautions
from rtiplan.rosters.benchmarks import Benchmark, check_benchmarks
from rtiplan.rosters.enrolment import Enrolment, enrolment_of
from rtiplan.rosters.limits import by_grade
from rtiplan.rosters.schedule import Moment, year_of
from rtiplan.rosters.trial import TrialEffect, check_trial

_USUAL_SHARES = (0.15, 0.4)  # of a grade: who have a seat, and who end below the benchmark


class Situation(NamedTuple):
    """One skill's students. `students` has each one's last row, in the grade of their forecast."""

    records: Records
    model: GrowthModel
    year: Year
    enrolment: Enrolment
    students: pd.DataFrame
    outlook: Outlook
    benchmark: Floats
    goals: Benchmark  # the benchmarks as they were given
    first_notes: list[str]  # on the scale, the schedule and any trial

    @property
    def facts(self) -> dict[str, np.ndarray]:
        """The roster's columns that come straight from the records."""
        return self.enrolment.facts | {"grade": self.students.grade.to_numpy(dtype=object)}

    @property
    def target(self) -> Floats:
        """The benchmark that the seats are planned for.

        Grades compete for seats. Until this year's growth is known, the distance to a spring
        benchmark says nothing of a grade's need, so the students at the usual line for a
        seat are taken to fall equally short in every grade.
        """
        outlook = self.outlook
        unknown = ~outlook.is_known & (outlook.horizon.school_years == 0)
        if not unknown.any() or self.students.grade.nunique() < 2:
            return self.benchmark
        norms, (last_seat, below) = outlook.norms, ndtri(_USUAL_SHARES)
        usual = norms.mean + last_seat * norms.spread + (below - last_seat) * norms.spread.mean()
        return np.where(unknown, self.model.scale.to_points(usual), self.benchmark)

    def notes(self, chance: Floats) -> list[str]:
        """Return the cautions that do not depend on who gets the seats."""
        records, enrolment, outlook = self.records, self.enrolment, self.outlook
        return [
            *self.first_notes,
            *cautions.extrapolation_notes(outlook, self.students.grade.nunique() > 1),
            *cautions.next_year_notes(
                records.calendar, self.year.times[-1], outlook, enrolment.leavers
            ),
            *cautions.settings_notes(
                self.year.times, self.students, chance, not isinstance(self.goals, Real)
            ),
            *cautions.testing_notes(enrolment, records.enrolment is not None),
            *cautions.withdrawal_notes(len(enrolment.left)),
            *cautions.absence_notes(records, enrolment.tested_this_year),
        ]


def situation_of(
    model: GrowthModel,
    records: Records,
    benchmark: Benchmark,
    schedule: Sequence[Moment] | None = None,
    monitoring_weeks: float | None = None,
    trial: TrialEffect | None = None,
    informed: bool = True,
) -> Situation:
    """Return it at the schedule's first decision. Unless `informed`, by the screener alone."""
    year, notes = year_of(records.calendar, schedule, monitoring_weeks)
    enrolment = enrolment_of(records, *year.times[[0, -1]])
    students, facts = enrolment.students, enrolment.facts
    individual = IndividualEffect.unseen(model.process, len(students))
    if trial is not None:
        model, individual, information, assumed = check_trial(trial).applied(
            model, facts["student"], facts["latest_score"]
        )
        notes += assumed
        year = year._replace(information=information)
    wait = np.maximum(year.times[0] - students.time.to_numpy(), 0)
    horizon = records.horizon(students, year.times[-1])
    outlook = Outlook(model.process, enrolment.history, wait, horizon, individual)
    other_scale = cautions.scale_notes(outlook)
    if informed and records.others:
        outlook = AllMeasures(model.joint_model(records), records, students).inform(outlook)
    students = _in_final_grades(students, outlook)
    outlook = replace(outlook, offer=model.offer(records, students))
    benchmarks = by_grade(benchmark, students, "benchmark", finite_score)
    if not other_scale:
        check_benchmarks(benchmarks, students.grade.to_numpy(dtype=object), outlook)
    return Situation(
        records,
        model,
        year,
        enrolment,
        students,
        outlook,
        benchmarks,
        benchmark,
        other_scale + notes,
    )


def _in_final_grades(students: pd.DataFrame, outlook: Outlook) -> pd.DataFrame:
    """Move students up to the grade that their forecast is for."""
    horizon = outlook.horizon
    moves_up = (horizon.school_years > 0) & pd.notna(horizon.grade) & outlook.is_known
    if not moves_up.any():
        return students
    return students.assign(grade=pd.Categorical(np.where(moves_up, horizon.grade, students.grade)))
