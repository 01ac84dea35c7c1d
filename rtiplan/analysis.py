"""The main job: from records to a verdict, an effect and a plan."""

from dataclasses import dataclass

from rtiplan.auditing.tables import Audit, audit
from rtiplan.estimation.effect.estimate import Effect
from rtiplan.estimation.fitting import fit_records
from rtiplan.estimation.growth.model import GrowthModel
from rtiplan.estimation.records import Records, check_records
from rtiplan.estimation.threads import one_blas_thread
from rtiplan.rosters.planner import Benchmark, Seats, plan
from rtiplan.rosters.plans import Plan
from rtiplan.rosters.schedule import Moment


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """`effect` is None where the records cannot support one, and `no_effect_reason` says why."""

    records: Records
    audit: Audit
    effect: Effect | None
    no_effect_reason: str | None
    model: GrowthModel
    plan: Plan
    seats: Seats
    benchmark: Benchmark
    seed: int
    year_end: Moment | None = None
    true_effect: float | None = None  # known only for a simulated district

    def __repr__(self) -> str:
        return f"{self.effect or self.no_effect_reason}\n{self.audit.verdict.summary}\n{self.plan}"


def schedule_to(records: Records, year_end: Moment | None) -> tuple[float, Moment] | None:
    """Return the schedule of one decision, at the latest test. None leaves the end to the plan."""
    return None if year_end is None else (check_records(records).latest_test[0], year_end)


@one_blas_thread
def analyze(
    records: Records,
    seats: Seats,
    benchmark: Benchmark,
    year_end: Moment | None = None,
    seed: int = 0,
) -> Analysis:
    """Audit, estimate and plan. Without an estimate of the effect, the seats go by need."""
    model, effect, reason = fit_records(records, seed)
    seating = plan(model, records, seats, benchmark, schedule_to(records, year_end), seed=seed)
    return Analysis(
        records, audit(records), effect, reason, model, seating, seats, benchmark, seed, year_end
    )
