"""Time and memory as rows and units grow, and the cost of compiling. Needs Linux."""

import multiprocessing
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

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
    ReSTMap().fit(held_out)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_megabytes("VmRSS")
    seconds, som = timed(ReSTMap((side, side), random_state=0).fit, X)
    extra = resident_megabytes("VmHWM") - before
    qe = quantization_error(som, held_out)
    return f"| {n_rows:,} | {side}x{side} | {seconds:.2f} | {extra:.0f} | {qe:.3f} |"


def first_fit_seconds():
    return timed(ReSTMap().fit, np.random.default_rng(0).normal(size=(500, 8)))[0]


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_CACHE_DIR"] = folder
        for cache in ["empty", "filled"]:
            print(f"first fit, {cache} cache: {in_new_process(first_fit_seconds):.1f} s")
        path = Path(folder) / "tall.npy"
        np.save(path, np.vstack(data.tall(5_000_000)))
        print("| Rows | Grid | Seconds | Extra MB | Held-out QE |\n" + "|---" * 5 + "|")
        for size in [(50_000, 30), (500_000, 30), (5_000_000, 30), (500_000, 200)]:
            print(in_new_process(measure, path, *size), flush=True)


if __name__ == "__main__":
    main()
