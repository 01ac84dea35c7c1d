"""Running independent tasks on every core, or on a Dask cluster."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

from joblib import Parallel, delayed, parallel_config
from tqdm.auto import tqdm

Task = TypeVar("Task")
Result = TypeVar("Result")

Workers: TypeAlias = Any
"""None for every local core, a number of processes, or a `distributed.Client`."""


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    workers: Workers = None,
    label: str | None = None,
) -> list[Result]:
    """Return `function` of each task, in order. A task carries its own seed.

    With a `label`, a terminal shows a progress bar.
    """
    tasks = list(tasks)
    with parallel_config("loky", inner_max_num_threads=1):
        pool = Parallel(n_jobs=workers or -1, return_as="generator")
        results = pool(map(delayed(function), tasks))
        return list(tqdm(results, label, len(tasks), leave=False, disable=None if label else True))
