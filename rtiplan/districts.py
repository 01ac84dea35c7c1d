"""Analysing many districts at once, each from its own records."""

from collections.abc import Mapping
from functools import partial

from estimation.errors import RtiplanError
from estimation.records import Records, check_records
from estimation.workers import Workers, run_tasks
from rtiplan.analysis import Analysis, analyze
from rtiplan.rosters.planner import Benchmark, Moment, Seats

_WORTH_WORKERS = 500_000  # scores in all; fewer are done before other processes have started


def analyze_districts(
    districts: Mapping[str, Records],
    seats: Seats,
    benchmark: Benchmark,
    year_end: Moment | None = None,
    seed: int = 0,
    workers: Workers = None,
) -> dict[str, Analysis]:
    """Return what `analyze` gives for each district. A cluster is sent the records."""
    for records in districts.values():
        check_records(records)
    if workers is None and sum(map(len, districts.values())) < _WORTH_WORKERS:
        workers = 1
    run = partial(_analyze, seats, benchmark, year_end, seed)
    return dict(
        zip(districts, run_tasks(run, districts.items(), workers, "Districts"), strict=True)
    )


def _analyze(
    seats: Seats,
    benchmark: Benchmark,
    year_end: Moment | None,
    seed: int,
    district: tuple[str, Records],
) -> Analysis:
    name, records = district
    try:
        return analyze(records, seats, benchmark, year_end, seed)
    except RtiplanError as error:
        raise type(error)(f"{name}: {error}") from None
