"""The joint filter, on the observation of a classroom with two skills."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from rtiplan.classroom.scenario import ObsType, Scenario, of_skill
from rtiplan.estimation.arrays import ends
from rtiplan.estimation.errors import RtiplanError
from rtiplan.estimation.growth.joint import JointModel, Layout, marginal
from rtiplan.estimation.growth.measure_norms import SCALES
from rtiplan.estimation.growth.model import model_of
from rtiplan.estimation.growth.process import GrowthProcess
from rtiplan.estimation.records import History
from rtiplan.estimation.statespace import sparse
from rtiplan.estimation.statespace.belief import Belief
from rtiplan.estimation.statespace.kalman import StateSpace

_NO_NORMS = pd.DataFrame(
    columns=["measure", "grade", "year", "season", *SCALES, "students"], dtype=float
)


class BelievedSkill(NamedTuple):
    """One skill's scenario, the model that is believed, its tests and the belief after them."""

    scenario: Scenario
    process: GrowthProcess
    history: History
    belief: Belief


def believed_skills(observation: ObsType, scenario: Scenario, fit: Any) -> list[BelievedSkill]:
    """Filter each skill on the tests of both. `fit` is None, or the result of `fit_skills`."""
    skills, (processes, joint) = list(scenario.skills.values()), believed_models(scenario, fit)
    histories = [skill.history(of_skill(observation, k)) for k, skill in enumerate(skills)]
    timeline: Any = _Timeline(processes, histories)
    belief = sparse.filtered(joint.state_space(timeline), ends(timeline.first))
    beliefs = (marginal(belief, states) for states in Layout.of(timeline.skills, 0).skills)
    return list(map(BelievedSkill, skills, processes, histories, beliefs))


def believed_models(scenario: Scenario, fit: Any) -> tuple[list[GrowthProcess], JointModel]:
    if fit is None:
        assert scenario.second_skill
        between = np.where(np.eye(2), 1.0, scenario.second_skill.correlation)
        joint = JointModel(
            (), (), _NO_NORMS, block_diag(between, between), between, np.empty(0), np.zeros(2)
        )
        return [skill.model.process for skill in scenario.skills.values()], joint
    if list(getattr(fit, "fits", ())) != list(scenario.skills) or fit.joint.measures:
        raise RtiplanError(
            "With two skills, the model to believe is None, for the classroom's own; or the result "
            f"of fit_skills for {' and '.join(scenario.skills)}, in that order, with no other "
            "measures."
        )
    return [model_of(each).process for each in fit.fits.values()], fit.joint


class _Skill(NamedTuple):
    process: GrowthProcess
    records: Any


class _NoOtherMeasures:
    others = None


class _Timeline:
    """What the joint model reads of a `Timeline`: here two rows for each test, a skill on each."""

    def __init__(self, processes: list[GrowthProcess], histories: list[History]) -> None:
        self.skills = [_Skill(process, _NoOtherMeasures) for process in processes]
        self.histories, self.time = histories, histories[0].age.repeat(2)
        self.source = np.tile([0, 2], len(self) // 2)
        self.first = histories[0].first.repeat(2) & (self.source == 0)

    def __len__(self) -> int:
        return len(self.time)

    def state_space(self, index: int) -> StateSpace:
        own, score, dose = (
            self.histories[index],
            np.full(len(self), np.nan),
            np.zeros((len(self), 2)),
        )
        score[index::2], dose[::2] = own.score, own.dose
        return self.skills[index].process.state_space(History(self.first, self.time, score, dose))
