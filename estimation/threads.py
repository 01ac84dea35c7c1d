"""Keeping BLAS to one thread during a fit."""

import threading
from contextlib import ContextDecorator, ExitStack
from functools import cache

import scipy.linalg  # noqa: F401  # the controller sees only the libraries that are loaded
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


class _OneBlasThread(ContextDecorator):
    """The matrices are thin, so threads only spin, and their number would change the rounding.

    The limit is the whole process's, and a Dask worker runs tasks side by side in threads. So the
    first caller sets it, and the last lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._callers, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._callers += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.close()


one_blas_thread = _OneBlasThread()
