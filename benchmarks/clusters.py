"""SOMClusterer beside general clusterers, and SOMClassifier on digits."""

import time
from collections import defaultdict
from itertools import combinations, product

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.datasets import load_digits, load_wine
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from benchmarks import data
from sksom import SOMClassifier, SOMClusterer, TableEncoder

SEEDS = range(3)


def ari(y, labels):
    """Rows of the label 0 are noise, and are not scored."""
    return adjusted_rand_score(y[y > 0], labels[y > 0])


def ours(X, y):
    """Return the mean ARI over seeds with the number of clusters given, and found."""

    def score(count, seed):
        return ari(y, SOMClusterer(n_clusters=count, random_state=seed).fit_predict(X))

    counts = len(set(y) - {0}), "auto"
    return np.mean([[score(count, seed) for count in counts] for seed in SEEDS], axis=0)


def suite(data_dir):
    from genieclust import Genie

    found = defaultdict(list)
    for X, y in data.clustering(data_dir):
        count = len(set(y) - {0})
        found["SOMClusterer"].append(ours(X, y))
        for peer in [
            Genie(count),
            GaussianMixture(count, random_state=0),
            KMeans(count, random_state=0),
        ]:
            found[type(peer).__name__].append([ari(y, peer.fit_predict(X)), np.nan])
        found["HDBSCAN"].append([np.nan, ari(y, HDBSCAN(copy=True).fit_predict(X))])
    print("| Method | Number given | Held-out half | Number found | Held-out half |")
    print("|---" * 5 + "|")
    for name, scores in found.items():
        means = np.ravel([np.mean(scores, axis=0), np.mean(scores[1::2], axis=0)], "F")
        figures = " | ".join(f"{v:.3f}".replace("nan", "") for v in means)
        print(f"| {name} | {figures} |", flush=True)


def real_tables(data_dir):
    (digits, digit), (wines, grower) = (
        load_digits(return_X_y=True),
        load_wine(return_X_y=True),
    )
    penguins = data.table(data_dir, "penguins").dropna()
    cells, gates = data.cytometry(data_dir)
    gates = (np.unique(gates, return_inverse=True)[1] + 1) * (gates != "Unlabeled")
    news = pd.read_csv(data.located(data_dir, "tables/bbc.csv.gz"))
    words = TfidfVectorizer(stop_words="english", min_df=5)
    sets = {
        "digits": (digits, digit + 1),
        "wine": (scale(wines), grower + 1),
        "penguins": (scale(penguins.iloc[:, 2:6]), penguins["species"].factorize()[0] + 1),
        "cytometry": (cells, gates),
        "news": (words.fit_transform(news["text"]), news["topic"].factorize()[0] + 1),
    }
    print("| Data | Number given | Number found | KMeans |\n" + "|---" * 4 + "|")
    for name, (X, y) in sets.items():
        theirs = [
            KMeans(len(set(y) - {0}), n_init=5, random_state=seed).fit_predict(X)
            for seed in SEEDS
        ]
        scores = [*ours(X, y), np.mean([ari(y, labels) for labels in theirs])]
        print(f"| {name} | {' | '.join(f'{score:.3f}' for score in scores)} |", flush=True)

    blood = pd.read_csv(data.located(data_dir, "tables/pbmc.csv.gz"))
    markers = "CD3 CD45 CD4 CD20 CD33 CD123 CD14 IgM HLA-DR CD7"
    X = np.arcsinh(blood[markers.split()] / 5)
    for shape in [(10, 10), "auto"]:
        models = [SOMClusterer(grid_shape=shape, random_state=seed) for seed in range(10)]
        print(f"blood, grid {shape}: {[model.fit(X).n_clusters_ for model in models]}")

    customers = data.table(data_dir, "telco").drop(columns=["customerID", "Churn"])
    X = SimpleImputer().fit_transform(TableEncoder().fit_transform(customers))
    for kind in [SOMClusterer, KMeans]:
        labels = [kind(n_clusters=4, random_state=seed).fit_predict(X) for seed in range(5)]
        agreement = np.mean([adjusted_rand_score(*two) for two in combinations(labels, 2)])
        print(f"Telco, 4 clusters, {kind.__name__}: seeds agree with {agreement:.3f}")


def noise(data_dir):
    rng, counts = np.random.default_rng(20), []
    draws = [rng.normal, rng.random]
    for draw, n_rows, n_features, _ in product(
        draws, [200, 600, 2000, 6000, 20_000], [2, 3, 5, 10, 50], SEEDS
    ):
        model = SOMClusterer(random_state=0).fit(draw(size=(n_rows, n_features)))
        counts.append(model.n_clusters_)
        if model.n_clusters_ > 1:
            print(f"{draw.__name__}, {n_rows} x {n_features}: {model.n_clusters_} clusters")
    print(f"noise: one cluster in {counts.count(1)} of {len(counts)} tables")


def speed(data_dir):
    X, ratios = data.tall()[0], []
    for seed in range(4):
        started = time.perf_counter()
        som = SOMClusterer(random_state=seed).fit(X).estimator_
        middle = time.perf_counter()
        clone(som).fit(X)
        ratios.append((middle - started) / (time.perf_counter() - middle))
    print(f"tall workload: {np.median(ratios[1:]):.2f} times the fit of its map")


def digits_accuracy(labeled_share, seed):
    X, X_test, y, y_test = train_test_split(
        *load_digits(return_X_y=True), random_state=seed
    )
    y[round(labeled_share * len(y)) :] = -1
    return SOMClassifier(unlabeled=-1, random_state=seed).fit(X, y).score(X_test, y_test)


def classes(data_dir):
    for share in [1, 0.1]:
        accuracy = np.mean([digits_accuracy(share, seed) for seed in SEEDS])
        print(f"digits, {share:.0%} of the labels: accuracy {accuracy:.3f}")


def main():
    parts = {f.__name__: f for f in [suite, real_tables, noise, speed, classes]}
    parser = data.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts)
    args = parser.parse_args()
    for name in args.only or parts:
        parts[name](args.data_dir)


if __name__ == "__main__":
    main()
