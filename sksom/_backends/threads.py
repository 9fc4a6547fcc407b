"""A thread pool for serial kernels, with BLAS held to one thread meanwhile."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

import joblib
import scipy.linalg  # noqa: F401  (loads the BLAS that Numba calls, so it gets limited)
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")


@functools.cache
def _blas() -> tuple[ThreadpoolController, ThreadpoolController]:
    """Return the libraries with a limit for the process, and those with one per thread."""
    blas = ThreadpoolController().select(user_api="blas")
    per_thread = blas.select(internal_api="mkl", threading_layer="openmp")
    return blas.select(threading_layer="pthreads"), per_thread


@functools.cache
def _n_cores() -> int:
    return joblib.cpu_count(only_physical_cores=True)


class _ProcessLimit:
    """One limit shared by concurrent calls: the first sets it and the last lifts it.

    With a limit each, they would restore each other's value and leave BLAS throttled.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0

    @contextmanager
    def held(self) -> Iterator[int]:
        """Yield how many threads the user or a joblib worker allowed before."""
        with self._lock:
            if not self._holders:
                allowed = [info["num_threads"] for blas in _blas() for info in blas.info()]
                self._allowed = min([_n_cores(), *allowed])
                self._limiter = _blas()[0].limit(limits=1)
                self._let_other_threads_limit()
            self._holders += 1
        try:
            yield self._allowed
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limiter.restore_original_limits()
                    self._let_other_threads_limit()

    def _let_other_threads_limit(self) -> None:
        # threadpoolctl obeys only the thread that set a limit, until that leaves a `with`.
        with _blas()[0].limit():
            pass


_process_limit = _ProcessLimit()
if hasattr(os, "register_at_fork"):  # the holders' threads do not exist in a child
    os.register_at_fork(after_in_child=_process_limit.reset)


def _thread_limit() -> AbstractContextManager:
    return _blas()[1].limit(limits=1)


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
    with _process_limit.held() as allowed, _thread_limit():
        n_threads = allowed if n_jobs is None else n_jobs
        if n_threads < 0:
            n_threads = max(joblib.cpu_count() + 1 + n_threads, 1)
        pool = ThreadPoolExecutor(n_threads, initializer=_thread_limit)
        try:
            yield Workers(pool if n_threads > 1 else None)
        finally:
            pool.shutdown(cancel_futures=True)
