"""Response to intervention: identify the effect of Tier 2, estimate it, and plan the seats."""

from importlib import import_module
from typing import Any

import gymnasium

__version__ = "0.2.0"

# Each name is loaded on first use, so that importing the package stays quick.
_AREA_NAMES = ("causal", "classroom", "core", "lps", "paper", "planner", "reading", "report")
_AREAS = [import_module(f"rtiplan._names.{area}") for area in _AREA_NAMES]
_HOME_OF = {name: home for area in _AREAS for home, names in area.HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'rtiplan' has no attribute {name!r}")
    return getattr(import_module(_HOME_OF[name]), name)


def __dir__() -> list[str]:
    return __all__


gymnasium.register(
    "rtiplan/Classroom-v0",
    entry_point="rtiplan.classroom:ClassroomEnv",
    vector_entry_point="rtiplan.classroom:ClassroomVectorEnv",
)
