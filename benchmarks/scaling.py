"""Time and memory as rows and units grow, and the cost of compiling. Needs Linux."""

import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks import data
from benchmarks.timing import timed
from sksom import ReSTMap
from sksom.metrics import quantization_error


def resident_megabytes(field):
    return (
        int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3
    )


def measure(path, n_rows, side):
    rows = np.load(path, mmap_mode="r")
    X, held_out = np.array(rows[:n_rows]), np.array(rows[-20_000:])
    del rows
    ReSTMap((30, 30)).fit(held_out)  # compiles
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_megabytes("VmRSS")
    seconds, som = timed(ReSTMap((side, side), random_state=0).fit, X)
    extra = resident_megabytes("VmHWM") - before
    qe = quantization_error(som, held_out)
    return f"| {n_rows:,} | {side}x{side} | {seconds:.2f} | {extra:.0f} | {qe:.3f} |"


def from_a_file(path, repeats):
    """Fit and predict a read-only memmap, and count what NumPy and Python allocate."""
    rows = np.load(path, mmap_mode="r")[:-20_000]
    with path.with_suffix(".raw").open("wb") as file:
        for _ in range(repeats):
            rows.tofile(file)
    X = np.memmap(path.with_suffix(".raw"), rows.dtype, "r").reshape(-1, rows.shape[1])
    som = ReSTMap((30, 30), random_state=0).fit(X[:5000])
    report = f"memmap of {len(X):,} rows:"
    for method in (som.fit, som.predict):
        tracemalloc.start()
        seconds, _ = timed(method, X)
        extra = (tracemalloc.get_traced_memory()[1] - som.labels_.nbytes) / 1e6
        tracemalloc.stop()
        report += f" {method.__name__} {seconds:.0f} s, {extra:.0f} MB beyond the labels;"
    return report


def on_sparse_rows(n_rows=100_000, n_features=50_000):
    X = sparse.random_array((n_rows, n_features), density=0.001, format="csr", rng=0)
    Path("/proc/self/clear_refs").write_text("5")
    seconds, _ = timed(ReSTMap(random_state=0).fit, X)
    peak = resident_megabytes("VmHWM")
    return (
        f"sparse {n_rows:,} x {n_features:,}: {seconds:.0f} s, {peak:.0f} MB in the process"
    )


def first_fit_seconds():
    """Return the times of 1000 x 20 rows in either precision, and then of many rows."""
    small, X = data.tall(1000, 20)[0], data.tall(20_000)[0]

    def fit_and_score(rows, side):
        return ReSTMap((side, side)).fit(rows).score_samples(rows)

    tasks = [(small, 10), (small.astype(np.float64), 10), (X, 30)]
    return [timed(fit_and_score, *task)[0] for task in tasks]


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_CACHE_DIR"] = folder
        for cache in ["empty", "filled"]:
            seconds = in_new_process(first_fit_seconds)
            print(f"first fits, {cache} cache: {np.round(seconds, 2)} s")
        command = [sys.executable, "-c", "import sksom"]
        print(f"import: {timed(subprocess.check_call, command)[0]:.2f} s")
        path = Path(folder) / "tall.npy"
        np.save(path, np.vstack(data.tall(5_000_000)))
        print("| Rows | Grid | Seconds | Extra MB | Held-out QE |\n" + "|---" * 5 + "|")
        for size in [(50_000, 30), (500_000, 30), (5_000_000, 30), (500_000, 200)]:
            print(in_new_process(measure, path, *size), flush=True)
        print(in_new_process(from_a_file, path, 4))
        print(in_new_process(on_sparse_rows))


if __name__ == "__main__":
    main()
