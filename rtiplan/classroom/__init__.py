"""`rtiplan/Classroom-v0`: a classroom's year, as a partially observed decision process."""

from rtiplan.classroom.env import ClassroomEnv
from rtiplan.classroom.vector import ClassroomVectorEnv

__all__ = ["ClassroomEnv", "ClassroomVectorEnv"]  # Gymnasium's entry points
