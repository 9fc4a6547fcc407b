"""Monitoring real time series: window=10, 1% asked, and no point adjustment."""

import copy
from functools import partial

import numpy as np
import pandas as pd
from sklearn.covariance import EmpiricalCovariance
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from benchmarks import data
from benchmarks.timing import timed
from sksom import ReSTMap, SOMOutlierDetector

RATE, WINDOW, SEEDS, ONSET = 0.01, 10, range(3), 160


def ours(X, seed, window=WINDOW):
    """A method learns from X, and returns a function that is positive for alarms."""
    detector = SOMOutlierDetector(window=window, false_alarm_rate=RATE, random_state=seed)
    detector.fit(X)
    return lambda rows: -detector.decision_function(rows)


def peer(X, seed, statistic):
    """Its threshold comes from the last third of the rows, scored by the others."""
    past, later = np.split(X, [2 * len(X) // 3])
    threshold, final = np.quantile(statistic(past)(later), 1 - RATE), statistic(X)
    return lambda rows: final(rows) - threshold


def hotelling(X):
    pca = PCA(0.9, whiten=True).fit(X)
    return lambda rows: np.sum(pca.transform(rows) ** 2, axis=1)


def residual(X):
    pca = PCA(0.9).fit(X)
    return lambda rows: np.sum((rows - pca.inverse_transform(pca.transform(rows))) ** 2, 1)


def smoothed_neighbors(X):
    search = NearestNeighbors(n_neighbors=5).fit(X)

    def statistic(rows):
        distances = pd.Series(search.kneighbors(rows)[0].mean(axis=1))
        return distances.ewm(span=WINDOW).mean().to_numpy()

    return statistic


OURS = {"window=10": ours, "window=None": partial(ours, window=None)}
NEIGHBORS = {"smoothed neighbours": partial(peer, statistic=smoothed_neighbors)}
CHARTS = {
    "PCA's T²": partial(peer, statistic=hotelling),
    "PCA's Q": partial(peer, statistic=residual),
    "Mahalanobis": partial(
        peer, statistic=lambda X: EmpiricalCovariance().fit(X).mahalanobis
    ),
}


def scaled(X, *others):
    return map(StandardScaler().fit(X).transform, (X, *others))


def plant(data_dir):
    print("\nTennessee Eastman, runs pooled: AUROC, false alarms, median delay in rows")
    X, runs = data.tennessee_eastman(data_dir)
    X, *runs = scaled(X, *runs)
    faults = (np.arange(len(runs)) > 0)[:, None] & (np.arange(960) >= ONSET)
    for name, method in (OURS | CHARTS).items():
        results = []
        for seed in SEEDS:
            scores = np.array([*map(method(X, seed), runs)])
            delays = [np.r_[run[ONSET:] > 0, True].argmax() for run in scores[1:]]
            auroc = roc_auc_score(faults.ravel(), scores.ravel())
            results.append([auroc, np.mean(scores[~faults] > 0), np.median(delays)])
        auroc, false, delay = np.mean(results, axis=0)
        print(f"| {name} | {auroc:.3f} | {false:.1%} | {delay:.1f} |", flush=True)


def compare(title, series):
    print(f"\n{title}: means of AUROC, false alarms, faulty rows flagged")
    for name, method in (OURS | NEIGHBORS).items():
        results = []
        for train, test, faults in (s for s in series if s[2].any()):
            X, rows = scaled(train, test)
            for seed in SEEDS:
                scores = method(X, seed)(rows)
                rates = np.mean(scores[~faults] > 0), np.mean(scores[faults] > 0)
                results.append([roc_auc_score(faults, scores), *rates])
        auroc, false, found = np.mean(results, axis=0)
        print(f"| {name} | {auroc:.3f} | {false:.1%} | {found:.0%} |", flush=True)


def first_servers(data_dir):
    compare("Servers 1 to 3", [*data.servers(data_dir)][:3])


def other_servers(data_dir):
    compare("Servers 4 to 6", [*data.servers(data_dir)][3:])


def nab(data_dir):
    compare("NAB", [*data.nab(data_dir)])


def streamed(detector, X, size=20):
    """Return each batch's alarms, raised before the detector sees it."""
    alarms, detector = [], copy.deepcopy(detector)
    for batch in np.split(X, range(size, len(X), size)):
        alarms.append(detector.predict(batch))
        detector.partial_fit(batch)
    return np.concatenate(alarms)


def pump(data_dir):
    print("\nSKAB at the default rate, runs pooled: F1, false alarms, missed faults")
    runs = [(StandardScaler().fit(X[:400]).transform(X), f) for X, f in data.skab(data_dir)]
    drifting = partial(SOMOutlierDetector, drift=True)
    both, fixed = partial(drifting, window=WINDOW), SOMOutlierDetector.predict
    faults = np.concatenate([fault[400:] for _, fault in runs])
    for name, kind, predict in [
        ("window=10, drift=True", both, fixed),
        ("the same, streaming", both, streamed),
        ("drift=True alone", drifting, fixed),
        ("neither", SOMOutlierDetector, fixed),
        ("IsolationForest", IsolationForest, IsolationForest.predict),
    ]:
        results = []
        for seed in SEEDS:
            found = [
                predict(kind(random_state=seed).fit(X[:400]), X[400:]) for X, _ in runs
            ]
            alarms = np.concatenate(found) == -1
            rates = alarms[~faults].mean(), 1 - alarms[faults].mean()
            results.append([f1_score(faults, alarms), *rates])
        f1, false, missed = np.mean(results, axis=0)
        print(f"| {name} | {f1:.3f} | {false:.1%} | {missed:.1%} |", flush=True)


def stream(data_dir):
    print("\nTennessee Eastman from row 160 on: run, flagged when fixed, and in a stream")
    X, runs = data.tennessee_eastman(data_dir)
    X, *runs = scaled(X, *runs)
    detector = SOMOutlierDetector(window=WINDOW, false_alarm_rate=RATE, random_state=0).fit(
        X
    )
    for at, run in enumerate(runs):
        found = detector.predict(run), streamed(detector, run)
        fixed, learning = np.mean(np.array(found)[:, ONSET:] == -1, axis=1)
        print(f"| {at} | {fixed:.1%} | {learning:.1%} |", flush=True)


def one_row(data_dir):
    print("\nOne tall row at a time, in ms: grid, window, GMM, predict, partial_fit")
    X, later = data.tall(20_000)
    mixture = GaussianMixture(8, random_state=0).fit(X)
    for side in (10, 30):
        for window in (None, WINDOW):
            som = ReSTMap((side, side))
            detector = SOMOutlierDetector(som, window=window, random_state=0).fit(X)
            calls = mixture.score_samples, detector.predict, detector.partial_fit
            seconds = [
                [timed(call, row[None])[0] for call in calls] for row in later[:2100]
            ]
            means = " | ".join(f"{1e3 * s:.2f}" for s in np.mean(seconds[100:], axis=0))
            print(f"| {side}x{side} | {window} | {means} |", flush=True)


def main():
    parts = [plant, first_servers, other_servers, nab, pump, stream, one_row]
    data.run_parts(parts, __doc__)


if __name__ == "__main__":
    main()
