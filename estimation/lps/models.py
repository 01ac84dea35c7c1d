"""What the engines, the recorder and the predictive draws need of a model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.random import Generator

from rtiplan.estimation.arrays import Floats
from rtiplan.estimation.lps.design import TrialArrays

Arrays = dict[str, Floats]


class Report(NamedTuple):
    """One state, on the scale that is reported."""

    values: Arrays
    students: Floats
    """Each student's eta, or share in each class, shaped (trait or class, student)."""
    snapshot: Callable[[], Arrays]
    """Returns `fitted` and `items`, as in `LatentDraws`, and what `restored` takes."""


class Sampler(Protocol):
    def start(self, rng: Generator) -> Any: ...

    def sweep(self, state: Any, rng: Generator) -> Any: ...


class LatentModel(Protocol):
    """A trial under latent traits, or under classes. Each has its own kind of state."""

    trial: TrialArrays

    @property
    def sampler(self) -> Sampler: ...

    def labels(self) -> tuple[dict[str, tuple[str, ...]], dict[str, Sequence]]:
        """Return the variables' dimensions, and each dimension's labels."""

    def complete(self, state: Any, rng: Generator) -> None:
        """Draw what the sampler integrates out."""

    def report(self, state: Any) -> Report: ...

    def from_prior(self, rng: Generator) -> Any: ...

    def restored(self, stored: Arrays, rng: Generator) -> Any:
        """Return a snapshot's state, with new students in the same groups."""

    def replicate(self, state: Any, rng: Generator) -> Floats:
        """Return new responses or take-up, and leave new latent outcomes in the state."""

    def log_likelihood(self, stored: Arrays, mean: Floats) -> Floats:
        """Return each student's, with eta or the class integrated out.

        `mean` is that of `LatentDraws`, and says where to integrate.
        """
