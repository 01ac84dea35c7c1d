"""`rtiplan/Classroom-v0`: a classroom's year, as a partially observed decision process."""

from rtiplan.classroom.catalogue import SCENARIOS, make_scenario
from rtiplan.classroom.env import ClassroomEnv
from rtiplan.classroom.scenario import Observation, Scenario
from rtiplan.classroom.vector import ClassroomVectorEnv

__all__ = [
    "SCENARIOS",
    "ClassroomEnv",
    "ClassroomVectorEnv",
    "Observation",
    "Scenario",
    "make_scenario",
]
