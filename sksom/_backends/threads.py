"""A thread pool for serial kernels, with BLAS held to one thread meanwhile."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import joblib
import scipy.linalg  # noqa: F401  (loads the BLAS that Numba calls, so it gets limited)
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _n_cores() -> int:
    return joblib.cpu_count(only_physical_cores=True)


class _BlasLimit:
    """Of concurrent calls, only the first sets the limit, and the same one lifts it.

    With a limit each, they would restore each other's value and leave BLAS throttled.
    """

    def __init__(self) -> None:
        self._allowed: int | None = None
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[int]:
        """Yield how many threads the user or a joblib worker allowed before."""
        with ExitStack() as stack:
            if self._lock.acquire(blocking=False):
                stack.callback(self._lock.release)
                allowed = [library["num_threads"] for library in _blas().info()]
                self._allowed = min([_n_cores(), *allowed])
                stack.enter_context(_blas().limit(limits=1))
            yield self._allowed or 1


_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):  # the lock's holder does not exist in a child
    os.register_at_fork(after_in_child=_limit.reset)


def _limit_this_thread() -> None:
    """MKL and OpenMP builds keep a limit for each thread, which ends with it."""
    _blas().select(internal_api="mkl", threading_layer="openmp").limit(limits=1)


class Workers:
    """Runs a function over spans of work, and gives the results in order."""

    def __init__(self, pool: ThreadPoolExecutor | None) -> None:
        self._pool = pool

    def map(
        self, function: Callable[[slice], Result], length: int, span: int
    ) -> Iterable[Result]:
        spans = [slice(at, min(at + span, length)) for at in range(0, length, span)]
        if self._pool is None or len(spans) == 1:
            return map(function, spans)
        return self._pool.map(function, spans)

    def run(self, function: Callable[[slice], object], length: int, span: int) -> None:
        for _ in self.map(function, length, span):
            pass


@contextmanager
def workers(n_jobs: int | None) -> Iterator[Workers]:
    """Provide threads for one call, so that none outlives it or crosses a fork."""
    with _limit.held() as allowed:
        n_threads = allowed if n_jobs is None else n_jobs
        if n_threads < 0:
            n_threads = max(joblib.cpu_count() + 1 + n_threads, 1)
        pool = ThreadPoolExecutor(n_threads, initializer=_limit_this_thread)
        try:
            yield Workers(pool if n_threads > 1 else None)
        finally:
            pool.shutdown(cancel_futures=True)
