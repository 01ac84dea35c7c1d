"""The checks that stand beside the estimate and the plan. None of them can sink a report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from estimation.errors import RtiplanError
from estimation.threads import one_blas_thread
from rtiplan.analysis import Analysis


@dataclass(frozen=True)
class Evidence:
    """The checks by name, each with a `table`; and for those that are `missing`, the reason."""

    parts: dict[str, Any] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)


_CHECKS: dict[str, tuple[str, Callable[[Analysis], Any]]] = {}


@one_blas_thread
def gather_evidence(analysis: Analysis, progress: Callable[[str], None]) -> Evidence:
    """Run every check, and tell `progress` of each."""
    evidence = Evidence()
    for name, (step, check) in _CHECKS.items():
        progress(step)
        try:
            evidence.parts[name] = check(analysis)
        except RtiplanError as error:
            evidence.missing[name] = str(error)
        except Exception as error:  # its message could quote a student
            evidence.missing[name] = (
                f"The calculation failed on these records ({type(error).__name__}). "
                "The estimate and the roster do not depend on it."
            )
    return evidence
