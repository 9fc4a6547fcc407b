"""Time to fit beside other libraries, with held-out QE and TE; time to predict."""

import pickle
from functools import partial

import numpy as np
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_info

from benchmarks import data, peers
from benchmarks.timing import best_seconds, timed
from sksom import ReSTMap

MAIN_LIBRARIES = {"sksom": peers.fit_sksom, "fastersom": peers.fit_fastersom}
SLOW_LIBRARIES = {
    "XPySom": peers.fit_xpysom,
    "MiniSom": peers.fit_minisom,
    "torchsom": peers.fit_torchsom,
}


def compare_fits(workload, X, held_out, side, libraries, n_seeds=3):
    runs = {name: [] for name in libraries}
    for name, fit in libraries.items():
        fit(X[:20_000] if name in MAIN_LIBRARIES else X[:2000], side, 0)
    # The libraries take turns, so that a busy spell of the machine falls on all.
    for seed in range(n_seeds):
        for name, fit in libraries.items():
            if seed == 0 or name in MAIN_LIBRARIES:
                seconds, prototypes = timed(fit, X, side, seed)
                runs[name].append((seconds, *peers.errors(prototypes, held_out, side)))
    ours = np.median(runs["sksom"], axis=0)[0]
    for name, results in runs.items():
        seconds, qe, te = np.median(results, axis=0)
        print(
            f"| {workload} | {name} | {seconds:.3f} | {seconds / ours:.2f} "
            f"| {qe:.3f} | {te:.3f} |",
            flush=True,
        )


def against_gemm(X, side, peak):
    """Compare the kernels with NumPy's bare product of rows and prototypes."""
    som = ReSTMap((side, side), random_state=0).fit(X)
    out = np.empty((len(X), side * side), X.dtype)
    product = best_seconds(np.matmul, X, som.prototypes_.T, out)
    predict, energy = best_seconds(som.predict, X), best_seconds(som.energy, X)
    at_peak = 2 * X.size * side * side / peak
    return (
        f"predict takes {predict / product:.2f} times the bare product. Of the GEMM rate, "
        f"{peak / 1e9:.0f} GFLOP/s, it reaches {at_peak / predict:.0%}, and energy "
        f"{at_peak / energy:.0%}. It is stored in {len(pickle.dumps(som)) / 1e6:.1f} MB"
    )


def main():
    parser = data.parser(__doc__)
    parser.add_argument("--all", action="store_true", help="time the slow libraries too")
    args = parser.parse_args()
    mnist = data.images(args.data_dir, "mnist")[::2]
    workloads = {
        "MNIST 10x10": (*mnist, 10),
        "MNIST 30x30": (*mnist, 30),
        "tall 30x30": (*data.tall(), 30),
    }
    print("BLAS kernels:", {library.get("architecture") for library in threadpool_info()})
    print("| Workload | Library | Seconds | / sksom's | QE | TE |\n" + "|---" * 6 + "|")
    for name, workload in workloads.items():
        compare_fits(name, *workload, MAIN_LIBRARIES | (SLOW_LIBRARIES if args.all else {}))
    compare_fits("noise 20x20", *data.wide_noise(), 20, MAIN_LIBRARIES)
    by_angle = {
        "sksom": partial(peers.fit_sksom, metric="cosine"),
        "fastersom": lambda *args: normalize(peers.fit_fastersom(*args)),
    }
    compare_fits("embeddings 30x30", *data.embeddings(), 30, by_angle)
    square = np.ones((3000, 3000), np.float32)
    peak = 2 * 3000**3 / best_seconds(np.matmul, square, square, repeats=15)
    for name, (X, _, side) in workloads.items():
        print(f"{name}: {against_gemm(X, side, peak)}")


if __name__ == "__main__":
    main()
