"""Novelty and outlier detection beside scikit-learn's detectors, all with defaults."""

from collections import defaultdict

import numpy as np
from sklearn.covariance import EmpiricalCovariance
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_blobs
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.preprocessing import StandardScaler, scale

from benchmarks import data
from benchmarks.timing import best_seconds
from sksom import ReSTMap, SOMOutlierDetector

SIDES = [1, 2, 3, 5, 8, 12, 20]


def som_scorers(X, seed):
    som = ReSTMap(random_state=seed).fit(X)
    return {
        "ReSTMap.score_samples": som.score_samples,
        "ReSTMap.energy": som.energy,
        "SOMOutlierDetector": SOMOutlierDetector(random_state=seed).fit(X).score_samples,
    }


def neighbor_scorer(X):
    search = NearestNeighbors(n_neighbors=5).fit(X)
    return lambda rows: -search.kneighbors(rows)[0].mean(axis=1)


def all_scorers(X, seed):
    return som_scorers(X, seed) | {
        "5 nearest neighbours": neighbor_scorer(X),
        "LOF": LocalOutlierFactor(novelty=True).fit(X).score_samples,
        "IsolationForest": IsolationForest(random_state=seed).fit(X).score_samples,
        "GaussianMixture": GaussianMixture(random_state=seed).fit(X).score_samples,
    }


def print_means(title, results):
    print(f"\n{title}")
    for name, values in results.items():
        print(f"| {name} | {np.mean(values):.4f} |", flush=True)


def tables(data_dir):
    clean, dirty = defaultdict(list), defaultdict(list)
    for seed in range(3):
        for X, y in data.adbench(data_dir, seed):
            train = (y == 0) & (np.cumsum(y == 0) <= np.sum(y == 0) // 2)
            scaled = StandardScaler().fit(X[train]).transform(X)
            for name, score in all_scorers(scaled[train], seed).items():
                clean[name].append(roc_auc_score(y[~train], -score(scaled[~train])))
            declared = SOMOutlierDetector(contamination=0.1, random_state=seed).fit(
                scale(X)
            )
            scorers = all_scorers(scale(X), seed) | {
                "contamination=0.1": declared.score_samples
            }
            for name, score in scorers.items():
                dirty[name].append(roc_auc_score(y, -score(scale(X))))
    print_means("ADBench, trained on half of the normal rows: mean AUROC", clean)
    print_means("ADBench, trained on the whole table: mean AUROC", dirty)


def images(data_dir):
    for data_set in ["mnist", "fashion", "devanagari10"]:
        X, y, X_test, y_test = data.images(data_dir, data_set)
        results = defaultdict(list)
        for novel in np.unique(y):
            known = X[y != novel]
            scorers = som_scorers(known, 0) | {
                "5 nearest neighbours": neighbor_scorer(known)
            }
            for name, score in scorers.items():
                results[name].append(roc_auc_score(y_test == novel, -score(X_test)))
        print_means(f"{data_set}, each class left out in turn: mean AUROC", results)


def speed(data_dir):
    X, held_out = data.tall()
    neighbors = best_seconds(neighbor_scorer(X), held_out, repeats=2)
    print(f"\nScoring 20,000 tall rows: nearest neighbours take {neighbors:.2f} s")
    for name, score in som_scorers(X, 0).items():
        print(f"| {name} | {neighbors / best_seconds(score, held_out):.0f}x as fast |")


def false_alarms(data_dir):
    print(
        "\nFresh rows flagged, from 4 Gaussian clusters: mean, least and most of 10 seeds"
    )
    for n_rows in [500, 20_000]:
        for n_features in [5, 50]:
            rates = []
            for seed in range(10):
                X, _ = make_blobs(n_rows + 20_000, n_features, centers=4, random_state=seed)
                detector = SOMOutlierDetector(random_state=seed).fit(X[:n_rows])
                rates.append(np.mean(detector.predict(X[n_rows:]) == -1))
            print(
                f"| {n_rows:,} | {n_features} | {np.mean(rates):.1%} "
                f"| {min(rates):.1%} to {max(rates):.1%} |"
            )


def plant(data_dir):
    print("\nTennessee Eastman, all runs pooled: AUROC, and false alarms for 1% asked")
    X, runs = data.tennessee_eastman(data_dir)
    scaler = StandardScaler().fit(X)
    X, rows = scaler.transform(X), scaler.transform(np.vstack(runs))
    faults = ((np.arange(len(runs)) > 0)[:, None] & (np.arange(960) >= 160)).ravel()
    distances = EmpiricalCovariance().fit(X).mahalanobis(rows)
    print(f"| Mahalanobis | {roc_auc_score(faults, distances):.3f} | |")
    for drift in (False, True):
        detector = SOMOutlierDetector(false_alarm_rate=0.01, drift=drift, random_state=0)
        scores = detector.fit(X).decision_function(rows)
        auroc, alarms = roc_auc_score(faults, -scores), np.mean(scores[~faults] < 0)
        print(f"| SOMOutlierDetector, {drift=} | {auroc:.3f} | {alarms:.1%} |", flush=True)


def selection(data_dir):
    """Search square grids on normal rows alone, and compare the choice with the best."""
    grid = {"grid_shape": [(side, side) for side in SIDES]}
    print("\nGridSearchCV without a scorer, on whole tables: rows, side chosen")
    whole = {
        "breast cancer": load_breast_cancer().data,
        "wine": load_wine().data,
        "digits": load_digits().data,
        "horse colic": data.horse_colic(data_dir)[0],
    }
    for name, X in whole.items():
        search = GridSearchCV(ReSTMap(), grid).fit(StandardScaler().fit_transform(X))
        print(f"| {name} | {len(X)} | {search.best_params_['grid_shape'][0]} |", flush=True)
    print("\nADBench up to 2500 rows: training rows, side chosen, its AUROC, the best")
    losses = []
    for X, y in data.adbench(data_dir, 0):
        if len(X) <= 2500:
            train = (y == 0) & (np.cumsum(y == 0) <= np.sum(y == 0) // 2)
            X = StandardScaler().fit(X[train]).transform(X)
            side = GridSearchCV(ReSTMap(), grid).fit(X[train]).best_params_["grid_shape"][0]
            scores = {
                s: ReSTMap((s, s)).fit(X[train]).score_samples(X[~train]) for s in SIDES
            }
            auroc = {s: roc_auc_score(y[~train], -found) for s, found in scores.items()}
            best = max(auroc.values())
            losses.append(best - auroc[side])
            print(f"| {train.sum()} | {side} | {auroc[side]:.3f} | {best:.3f} |")
    print(f"mean loss {np.mean(losses):.3f}")


def main():
    parts = [tables, images, speed, false_alarms, plant, selection]
    data.run_parts(parts, __doc__)


if __name__ == "__main__":
    main()
