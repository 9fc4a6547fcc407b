"""Time beside an earlier release of sksom, which takes turns in a process of its own.

Needs Linux.
"""

import argparse
import ctypes
import importlib
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from unittest import mock

import numpy as np

from benchmarks import data
from benchmarks.timing import timed

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def use(folder):
    if folder:
        sys.path.insert(0, folder)


@cache
def warm(workload):
    """Return sksom with its kernels compiled, the rows, and held-out ones."""
    sksom = importlib.import_module("sksom")
    X, held_out = data.tall()
    if workload == "noise":
        X, held_out = (
            np.random.default_rng(len(a)).standard_normal(a.shape, "f")
            for a in (X, held_out)
        )
    sksom.ReSTMap((41, 41)).fit(X[:20_000]).predict(held_out)
    return sksom, X, held_out


def fit_and_predict(seed, workload, side):
    sksom, X, held_out = warm(workload)
    from sksom.metrics import quantization_error, topographic_error

    seconds, som = timed(sksom.ReSTMap((side, side), random_state=seed).fit, X)
    return {
        "fit, s": seconds,
        "predict, s": timed(som.predict, X)[0],
        "QE": quantization_error(som, held_out),
        "TE": topographic_error(som, held_out),
    }


def one_row(seed, side):
    from sklearn.mixture import GaussianMixture

    sksom, X, held_out = warm("tall")
    X, grid = X[:20_000], (side, side)
    detector = sksom.SOMOutlierDetector(sksom.ReSTMap(grid), random_state=seed).fit(X)
    calls = {
        "GaussianMixture.score_samples": GaussianMixture(8, random_state=0)
        .fit(X)
        .score_samples,
        "the detector's predict": detector.predict,
        "the detector's partial_fit": detector.partial_fit,
        "ReSTMap.partial_fit": sksom.ReSTMap(grid, random_state=seed).fit(X).partial_fit,
    }
    # Means, since a stream saves some of its work up.
    seconds = [
        [timed(call, row[None])[0] for call in calls.values()] for row in held_out[:1001]
    ]
    return {
        f"{name}, ms": 1e3 * mean
        for name, mean in zip(calls, np.mean(seconds[1:], 0), strict=True)
    }


def on_the_host(seed, side):
    """Let CPU torch stand in for a device, and take the time outside its operations."""
    import torch

    class Clock(torch.overrides.TorchFunctionMode):
        seconds, calls = 0.0, 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            start = time.perf_counter()
            result = function(*args, **kwargs or {})
            self.seconds += time.perf_counter() - start
            self.calls += 1
            return result

    # A device keeps the memory that tensors free. Here glibc must do so too.
    for option, value in [(M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1)]:
        ctypes.CDLL(None).mallopt(option, value)
    sksom, X, _ = warm("tall")
    som = sksom.ReSTMap((side, side), backend="torch", random_state=seed)
    with Clock():
        som.fit(torch.from_numpy(X[:5000]))
    rows = torch.from_numpy(X)
    with Clock() as idle:  # what the clock itself adds to each operation
        seconds, _ = timed(lambda: [rows.dim() for _ in range(20_000)])
    overhead = (seconds - idle.seconds) / idle.calls
    (arrays,) = (
        m
        for name, m in sys.modules.items()
        if "sksom" in name and hasattr(m, "_CPU_BLOCK_VALUES")
    )
    with (
        mock.patch.object(arrays, "_CPU_BLOCK_VALUES", 2**26),  # as on a device
        mock.patch.object(torch, "from_numpy", wraps=torch.from_numpy) as wrapped,
        mock.patch.object(torch, "tensor", wraps=torch.tensor) as copied,
        Clock() as clock,
    ):
        seconds, _ = timed(som.fit, rows)
    return {
        "host, s": seconds - clock.seconds - overhead * clock.calls,
        "uploads": wrapped.call_count + copied.call_count,
    }


CASES = {
    "tall 30x30": (fit_and_predict, "tall", 30),
    "tall 100x100": (fit_and_predict, "tall", 100),
    "tall 200x200": (fit_and_predict, "tall", 200),
    "noise 30x30": (fit_and_predict, "noise", 30),
    "one row 10x10": (one_row, 10),
    "one row 30x30": (one_row, 30),
    "torch 30x30": (on_the_host, 30),
    "torch 100x100": (on_the_host, 100),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", help="a folder with that release's sksom in it")
    parser.add_argument("--only", nargs="+", choices=CASES)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    pools = [
        ProcessPoolExecutor(1, spawn, use, [folder]) for folder in (args.earlier, None)
    ]
    print("| Case | Measure | Earlier | Now | Earlier / now |\n" + "|---" * 5 + "|")
    for name in args.only or CASES:
        function, *options = CASES[name]
        runs = [
            [pool.submit(function, seed, *options).result() for pool in pools]
            for seed in range(args.seeds)
        ]
        for measure in runs[0][0]:
            earlier, now = np.median(
                [[own[measure] for own in run] for run in runs], axis=0
            )
            print(
                f"| {name} | {measure} | {earlier:.4g} | {now:.4g} | {earlier / now:.3g} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
