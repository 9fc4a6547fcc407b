"""What `compare` measures. A job takes a seed and the data folder, and returns numbers."""

import ctypes
import pickle
import sys
import time
from functools import cache, partial
from unittest import mock

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler, scale

import sksom
from benchmarks import data
from benchmarks.timing import timed
from sksom.metrics import quantization_error, topographic_error

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def answers(seed, data_dir):
    """Return a checksum of each estimator's answers, which a refactoring must not move."""
    rng, (X, y) = np.random.default_rng(seed), load_digits(return_X_y=True)
    at = rng.integers(len(X), size=1500)
    X, y = X[at][:, rng.integers(64, size=[3, 20, 50, 100][seed % 4])], y[at]
    deep = sksom.SOCOMClusterer(n_clusters=3, max_iter=20, random_state=seed).fit(X)
    found = {"SOCOMClusterer": deep.score_samples(X)}
    X[rng.random(X.shape) < 0.05 * (seed % 3)] = np.nan
    for kind, method in [
        (sksom.ReSTMap, "score_samples"),
        (partial(sksom.ReSTMap, backend="torch"), "transform"),
        (sksom.SOMOutlierDetector, "decision_function"),
        (sksom.SOMClusterer, "predict"),
        (sksom.SOMClassifier, "predict_proba"),
        (sksom.SOMRegressor, "predict"),
        (sksom.SOMImputer, "transform"),
    ]:
        model = kind(random_state=seed).fit(X[:1000], y[:1000])
        found[f"{type(model).__name__}.{method}"] = getattr(model, method)(X[1000:])
    return {name: np.mean(a * rng.random(a.shape)) for name, a in found.items()}


def adbench(seed, data_dir):
    """Successive seeds go through the tables."""
    X, y = data.adbench_table(data_dir, seed)
    train = (y == 0) & (np.cumsum(y == 0) <= np.sum(y == 0) // 2)
    scaled, whole = StandardScaler().fit(X[train]).transform(X), scale(X)
    detector = sksom.SOMOutlierDetector(random_state=seed)
    clean = detector.fit(scaled[train]).decision_function(scaled[~train])
    dirty = detector.fit(whole).score_samples(whole)
    declared = detector.set_params(contamination=0.1).fit(whole).score_samples(whole)
    return {
        "AUROC, clean": roc_auc_score(y[~train], -clean),
        "false alarms, clean": np.mean(clean[y[~train] == 0] < 0),
        "AUROC, dirty": roc_auc_score(y, -dirty),
        "AUROC, declared dirty": roc_auc_score(y, -declared),
    }


def clustering(seed, data_dir):
    """Successive seeds go through the problems."""
    problems = list(data.clustering(data_dir))
    X, y = problems[seed % len(problems)]
    model = sksom.SOMClusterer(random_state=seed).fit(X)
    labels = {"given": model.cut(len(set(y) - {0})), "found": model.labels_}
    return {
        f"ARI, number {name}": adjusted_rand_score(y[y > 0], own[y > 0])
        for name, own in labels.items()
    }


@cache
def warm(workload, data_dir):
    """Compile the kernels, and return the rows and held-out ones."""
    X, held_out = (
        data.images(data_dir, "mnist")[::2] if workload == "mnist" else data.tall()
    )
    if workload == "wide noise":
        X, held_out = data.wide_noise()
    if workload == "noise":
        X, held_out = (
            np.random.default_rng(len(a)).standard_normal(a.shape, "f")
            for a in (X, held_out)
        )
    sksom.ReSTMap((41, 41)).fit(X[:20_000]).score_samples(held_out)
    return X, held_out


def fit_and_predict(seed, data_dir, workload, side):
    X, held_out = warm(workload, data_dir)
    seconds, som = timed(sksom.ReSTMap((side, side), random_state=seed).fit, X)
    return {
        "fit, s": seconds,
        "predict, s": timed(som.predict, X)[0],
        "score_samples, s": timed(som.score_samples, X[:100_000])[0],
        "stored, MB": len(pickle.dumps(som)) / 1e6,
        "QE": quantization_error(som, held_out),
        "TE": topographic_error(som, held_out),
    }


def detect(seed, data_dir):
    X, held_out = warm("tall", data_dir)
    seconds, detector = timed(sksom.SOMOutlierDetector(random_state=seed).fit, X)
    return {
        "fit, s": seconds,
        "score_samples, s": timed(detector.score_samples, X[:100_000])[0],
        "false alarms": np.mean(detector.predict(held_out) == -1),
    }


def one_row(seed, data_dir, side):
    X, held_out = warm("tall", data_dir)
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


def on_the_host(seed, data_dir, side):
    """Let CPU torch stand in for a device, and take the time outside its operations.

    It needs Linux.
    """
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
    X, _ = warm("tall", data_dir)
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


JOBS = {
    "answers": answers,
    "adbench": adbench,
    "clustering": clustering,
    "time-mnist-10": partial(fit_and_predict, workload="mnist", side=10),
    "time-mnist-30": partial(fit_and_predict, workload="mnist", side=30),
    "time-tall-30": partial(fit_and_predict, workload="tall", side=30),
    "time-tall-100": partial(fit_and_predict, workload="tall", side=100),
    "time-tall-200": partial(fit_and_predict, workload="tall", side=200),
    "time-noise-30": partial(fit_and_predict, workload="noise", side=30),
    "time-wide-noise-20": partial(fit_and_predict, workload="wide noise", side=20),
    "time-detector": detect,
    "time-row-10": partial(one_row, side=10),
    "time-row-30": partial(one_row, side=30),
    "time-torch-30": partial(on_the_host, side=30),
    "time-torch-100": partial(on_the_host, side=100),
}
