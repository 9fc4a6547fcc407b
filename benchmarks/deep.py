"""SOCOMClusterer: held-out purity, an ablation on MNIST, and novelty."""

import warnings

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import confusion_matrix, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks import data
from benchmarks.timing import timed
from sksom import ReSTMap, SOCOMClusterer, SOMClusterer, metrics

PAPER = {
    "agreement_weight": 0,
    "embedding_size": None,
    "solver": "sgd",
    "learning_rate": 1e-3,
    "schedule": "linear",
    "radius_end": 1,
    "codebook": "joint",
    "assign": "energy",
}
# The backbone's own features, at the input size that the default gives it.
FROZEN = {"trainable": "none", "embedding_size": None, "agreement_weight": 0, "max_iter": 1}
RUNS = {
    "mnist": ("mnist", {}),
    "mnist-seed-1": ("mnist", {"random_state": 1}),
    "mnist-seed-2": ("mnist", {"random_state": 2}),
    "mnist-conv": ("mnist", {"encoder": "conv"}),
    "fashion": ("fashion", {}),
    "fashion-24x24": ("fashion", {"grid_shape": (24, 24)}),
    "devanagari": ("devanagari10", {}),
    "mnist-pixels": ("mnist", None),
    "mnist-frozen": ("mnist", FROZEN),
    "mnist-paper": ("mnist", PAPER),
    "mnist-eq2-alone": ("mnist", {"agreement_weight": 0}),
    "mnist-contrastive-alone": ("mnist", {"map_weight": 0}),
}
NOVELTY = {f"novelty-{digit}": digit for digit in (0, 1, 9)}


def on_pixels():
    flat = FunctionTransformer(lambda X: X.reshape(len(X), -1).astype(np.float32) / 255)
    return make_pipeline(flat, ReSTMap(topology="hexagonal", random_state=0))


def purity(name, data_dir):
    data_set, options = RUNS[name]
    X, y, X_test, y_test = data.pixels(data_dir, data_set)
    model = (
        on_pixels() if options is None else SOCOMClusterer(**{"random_state": 0} | options)
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seconds, _ = timed(model.fit, X)
    collapsed = any("collapsed" in str(warning.message) for warning in caught)
    # Encoding once serves all measures below.
    if options is None:
        som, seen, seen_test = model[-1], model[0].transform(X), model[0].transform(X_test)
    else:
        encode = model.set_params(output="embedding").transform
        som, seen, seen_test = model.map_, encode(X), encode(X_test)
    classes = np.unique(y)
    votes = np.zeros((len(som.prototypes_), len(classes)))
    np.add.at(votes, (som.labels_, classes.searchsorted(y)), 1)
    held_out = np.mean(classes[votes.argmax(axis=1)][som.predict(seen_test)] == y_test)
    accuracy = np.nan
    if len(np.unique(som.labels_)) >= len(classes):
        groups = SOMClusterer(FrozenEstimator(som), len(classes), random_state=0).fit(seen)
        table = confusion_matrix(groups.labels_, classes.searchsorted(y))
        matched = classes[linear_sum_assignment(table, maximize=True)[1]]
        accuracy = np.mean(matched[groups.predict(seen_test)] == y_test)
    error = metrics.topographic_error(som, seen_test)
    return (
        f"purity {held_out:.4f}, accuracy of 10 groups {accuracy:.4f}, TE {error:.3f}, "
        f"{seconds:.0f} s" + ", collapsed" * collapsed
    )


def novelty(name, data_dir):
    X, y, X_test, y_test = data.pixels(data_dir, "mnist")
    known, is_known = X[y != NOVELTY[name]], y_test != NOVELTY[name]
    deep, flat = (
        roc_auc_score(is_known, model.fit(known).score_samples(X_test))
        for model in (SOCOMClusterer(random_state=0), on_pixels())
    )
    return f"AUROC {deep:.3f}, ReSTMap's {flat:.3f}"


def main():
    parser = data.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=[*RUNS, *NOVELTY], help="these runs")
    args = parser.parse_args()
    for name in args.only or [*RUNS, *NOVELTY]:
        measure = purity if name in RUNS else novelty
        print(f"{name}: {measure(name, args.data_dir)}", flush=True)


if __name__ == "__main__":
    main()
