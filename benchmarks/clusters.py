"""SOMClusterer beside KMeans, and SOMClassifier on digits, as means over three seeds."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import train_test_split

from benchmarks import data
from sksom import SOMClassifier, SOMClusterer


def mean_ari(kind, X, y):
    models = [kind(n_clusters=len(set(y)), random_state=seed) for seed in range(3)]
    return np.mean([adjusted_rand_score(y, model.fit_predict(X)) for model in models])


def digits_accuracy(labeled_share, seed):
    X, X_test, y, y_test = train_test_split(
        *load_digits(return_X_y=True), random_state=seed
    )
    y[round(labeled_share * len(y)) :] = -1
    return SOMClassifier(unlabeled=-1, random_state=seed).fit(X, y).score(X_test, y_test)


def main():
    data_dir = data.parser(__doc__).parse_args().data_dir
    sets = {name: data.fcps(data_dir, name) for name in data.FCPS_SETS}
    sets["cytometry"] = data.cytometry(data_dir)
    print('| Data | Classes | SOMClusterer | KMeans | "auto" finds |\n' + "|---" * 5 + "|")
    for name, (X, y) in sets.items():
        ours, theirs = mean_ari(SOMClusterer, X, y), mean_ari(KMeans, X, y)
        found = SOMClusterer(random_state=0).fit(X).n_clusters_
        print(f"| {name} | {len(set(y))} | {ours:.3f} | {theirs:.3f} | {found} |")
    for share in [1, 0.1]:
        accuracy = np.mean([digits_accuracy(share, seed) for seed in range(3)])
        print(f"digits, {share:.0%} of the labels: accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
