"""A thread pool for serial kernels, with BLAS held to one thread meanwhile."""

import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager

import joblib
import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that Numba calls, so it gets limited)
from scipy.sparse.linalg import LinearOperator
from threadpoolctl import ThreadpoolController

from sksom._base.arrays import Result
from sksom._base.process_wide import ProcessWide
from sksom._base.types import Array

_PRODUCT_ROWS = 1024


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@functools.cache
def _blas() -> tuple[ThreadpoolController, ThreadpoolController]:
    """Return the libraries with a limit for the process, and those with one per thread."""
    blas = _libraries().select(user_api="blas")
    per_thread = blas.select(internal_api="mkl", threading_layer="openmp")
    return blas.select(threading_layer="pthreads"), per_thread


@functools.cache
def _n_cores() -> int:
    return joblib.cpu_count(only_physical_cores=True)


@contextmanager
def _single_threaded_blas() -> Iterator[int]:
    """Yield how many threads the user or a joblib worker allowed before."""
    # OpenMP tells that too, where threadpoolctl cannot see the BLAS, as with Accelerate.
    allowed = min([_n_cores(), *(lib.num_threads for lib in _libraries().lib_controllers)])
    limiter = _blas()[0].limit(limits=1)
    _let_other_threads_limit()
    try:
        yield allowed
    finally:
        limiter.restore_original_limits()
        _let_other_threads_limit()


def _let_other_threads_limit() -> None:
    # threadpoolctl obeys only the thread that set a limit, until that leaves a `with`.
    with _blas()[1].limit():
        pass


_process_limit = ProcessWide(_single_threaded_blas)


def one_limit() -> AbstractContextManager:
    """Let several small calls share the work of limiting BLAS."""
    return _process_limit.held()


def _thread_limit() -> AbstractContextManager:
    return _blas()[1].limit(limits=1)


class Workers:
    """Runs a function over spans of work, and gives the results in order."""

    def __init__(self, n_threads: int = 1) -> None:
        self._n_threads = n_threads
        self._pool: ThreadPoolExecutor | None = None

    def map(
        self, function: Callable[[slice], Result], length: int, span: int
    ) -> Iterable[Result]:
        spans = [slice(at, min(at + span, length)) for at in range(0, length, span)]
        if self._n_threads == 1 or len(spans) <= 1:
            return map(function, spans)
        self._pool = self._pool or ThreadPoolExecutor(
            self._n_threads, initializer=_thread_limit
        )
        return self._pool.map(function, spans)

    def run(self, function: Callable[[slice], object], length: int, span: int) -> None:
        for _ in self.map(function, length, span):
            pass

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def threaded(matrix: Array, workers: Workers) -> LinearOperator:
    """Return a tall matrix whose products the threads share, always in the same parts."""

    def parts(product: Callable[[slice], Array]) -> Iterable[Array]:
        return workers.map(product, len(matrix), _PRODUCT_ROWS)

    def forward(right: Array) -> Array:
        return np.concatenate([*parts(lambda rows: matrix[rows] @ right)])

    def backward(left: Array) -> Array:
        return functools.reduce(np.add, parts(lambda rows: matrix[rows].T @ left[rows]))

    return LinearOperator(matrix.shape, forward, backward, forward, matrix.dtype, backward)


@contextmanager
def workers(n_jobs: int | None) -> Iterator[Workers]:
    """Provide threads for one call, so that none outlives it or crosses a fork."""
    with _process_limit.held() as allowed, _thread_limit():
        n_threads = allowed if n_jobs is None else n_jobs
        if n_threads < 0:
            n_threads = max(joblib.cpu_count() + 1 + n_threads, 1)
        with closing(Workers(n_threads)) as pool:
            yield pool
