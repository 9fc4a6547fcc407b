"""Seconds for every public method and function, on 1000 and on 500,000 tall rows."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import sksom
from benchmarks import data
from benchmarks.timing import timed
from sksom import inspection, metrics, plot

ANSWERS = [
    *("predict", "predict_proba", "transform", "score_samples", "energy", "impute"),
    *("p_values", "explain", "expected_values", "alarms", "calibrate", "partial_fit"),
]
MEASURES = [
    *(metrics.quantization_error, metrics.topographic_error, metrics.hit_counts),
    *(metrics.trustworthiness, metrics.neighborhood_preservation),
    *(metrics.cluster_stability, inspection.describe_units, inspection.describe_clusters),
]
DISPLAYS = ["Hits", "ComponentPlanes", "Profile", "Overview"]


def calls(X):
    """Yield names and calls. Each may rely on those before it."""
    gaps = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    clusterer = sksom.SOMClusterer(random_state=0)
    for model, rows, y in [
        (sksom.ReSTMap(random_state=0), X, None),
        (sksom.SOMOutlierDetector(random_state=0), X, None),
        (clusterer, X, None),
        (sksom.SOMClassifier(random_state=0), X, X[:, 0] > 0),
        (sksom.SOMRegressor(random_state=0), X, X[:, 0] * X[:, 1]),
        (sksom.SOMImputer(random_state=0), gaps, None),
        (sksom.TableEncoder(), pd.DataFrame(X), None),
    ]:
        yield f"{type(model).__name__}.fit", partial(model.fit, rows, y)
        for name in (name for name in ANSWERS if hasattr(model, name)):
            given = gaps if name == "impute" else rows
            yield f"{type(model).__name__}.{name}", partial(getattr(model, name), given)
    for measure in MEASURES:
        yield measure.__name__, partial(measure, clusterer, X)
    for name in DISPLAYS:
        yield (
            f"{name}Display",
            partial(getattr(plot, f"{name}Display").from_estimator, clusterer, X),
        )
    yield "explore", partial(sksom.explore, clusterer, X)


def main():
    plt.switch_backend("agg")
    for _, call in calls(data.tall(20_000)[0]):  # this compiles the kernels
        call()
    seconds = {}
    for n_rows in (1000, 500_000):
        for name, call in calls(data.tall(n_rows)[0]):
            seconds.setdefault(name, []).append(timed(call)[0])
            plt.close("all")
    for name, (small, large) in seconds.items():
        print(f"| `{name}` | {small:.3f} | {large:.2f} |")


if __name__ == "__main__":
    main()
