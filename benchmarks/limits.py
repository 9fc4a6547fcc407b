"""Time and memory of a fit and a score at the size limits, each in a process of its own."""

import multiprocessing
import resource
import time

import numpy as np
from scipy import sparse

from sksom import ReSTMap

MEMORY_CAP = 5 * 2**30
# The grid, the data's shape and precision, and what kind of values it has.
CASES = [
    ((438, 438), (100, 2), "float64", "dense"),
    ((5, 4000), (100, 2), "float64", "missing"),
    ((200, 200), (100, 838), "float64", "dense"),
    ((100, 100), (50, 3355), "float64", "missing"),
    ((10, 10), (1000, 335_544), "float64", "sparse"),
    ((1000, 1000), (100, 2), "float64", "dense"),
    ((1, 10_000), (100, 2), "float64", "dense"),
    ((100, 100), (50, 26_000), "float64", "dense"),
]


def rows_of(shape, dtype, kind):
    rng = np.random.default_rng(0)
    if kind == "sparse":
        return sparse.random_array(shape, density=50 / shape[1], dtype=dtype, rng=rng)
    X = rng.normal(size=shape).astype(dtype)
    return np.where(rng.random(shape) < 0.1, np.nan, X) if kind == "missing" else X


def measure(grid_shape, shape, dtype, kind):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    X, started = rows_of(shape, dtype, kind), time.perf_counter()
    try:
        ReSTMap(grid_shape, random_state=0).fit(X).score(X)
        outcome = "works"
    except (ValueError, MemoryError) as error:
        outcome = "refused" if isinstance(error, ValueError) else "OUT OF MEMORY"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # on Linux
    return f"{outcome} | {time.perf_counter() - started:.1f} | {peak:.1f}"


def main():
    print("| Grid | Rows | Outcome | Seconds | Peak GB |\n" + "|---" * 5 + "|")
    for case in CASES:
        (rows, cols), (n_rows, n_features), dtype, kind = case
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            result = pool.apply(measure, case)
        data = f"{n_rows:,} x {n_features:,} {dtype}, {kind}"
        print(f"| {rows}x{cols} | {data} | {result} |", flush=True)


if __name__ == "__main__":
    main()
