"""Almond's figure 1, unrolled in time, for a tier policy that declares what it reads."""

from collections.abc import Set
from dataclasses import dataclass
from enum import StrEnum

from causal.graph import CausalGraph, Edge
from causal.sequential import Identification, identify


class Reads(StrEnum):
    """What a policy may look at when it places a student."""

    SCORE = "score"  # the latest test
    EARLIER_SCORE = "earlier-score"  # the test before it
    PLACEMENT = "placement"  # the tier that the student is in
    HISTORY = "history"  # every test and placement so far
    CLASSMATES = "classmates"  # the others' records, as when students compete for seats
    SCHOOL = "school"  # the rule differs from school to school
    RATING = "rating"  # a teacher's view of the student that is written down
    MONITORING = "monitoring"  # tests that only seated students take
    MASTERY = "mastery"  # logs, kept only of seated students, that show who responds
    LOTTERY = "lottery"  # a random draw that can send any student either way
    PROFICIENCY = "proficiency"  # a teacher's unrecorded view of the student


@dataclass(frozen=True)
class UnrolledPolicy:
    """The graph of a policy, with its doses in time order and the last score."""

    graph: CausalGraph
    doses: tuple[str, ...]
    outcome: str

    def identify(self) -> Identification:
        """Check the effect of the whole sequence of doses on the last score."""
        return identify(self.graph, self.doses, [self.outcome])


def unroll(reads: Set[Reads], tests: int) -> UnrolledPolicy:
    """Build the graph of `tests` tests, with a placement after each but the last."""
    if tests < 2:
        raise ValueError("A policy's graph needs at least two tests.")
    levels, scores, doses = (
        [f"{name} {test}" for test in range(1, tests + 1)]
        for name in ("proficiency", "score", "dose")
    )
    doses.pop()
    edges: list[Edge] = [(levels[0], "slope"), *zip(levels, scores, strict=True)]
    for step, dose in enumerate(doses):
        edges += [(cause, levels[step + 1]) for cause in (levels[step], "slope", dose)]
        sources = {
            Reads.SCORE: [scores[step]],
            Reads.HISTORY: scores[: step + 1] + doses[:step],
            Reads.PROFICIENCY: [levels[step]],
        }
        edges += [(source, dose) for kind in sorted(reads) for source in sources.get(kind, [])]
    return UnrolledPolicy(CausalGraph(edges, latent=[*levels, "slope"]), tuple(doses), scores[-1])
