"""Store small models of the current format, with their answers. Run it once per format."""

import lzma
import pickle
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris
from sklearn.pipeline import make_pipeline

from sksom import (
    ReSTMap,
    SOCOMClusterer,
    SOMClassifier,
    SOMClusterer,
    SOMImputer,
    SOMOutlierDetector,
    SOMRegressor,
    TableEncoder,
)
from sksom._base.estimator import FORMAT_VERSION

METHODS = (
    "predict predict_proba transform energy score_samples decision_function explain impute"
)


def pickled(X, models):
    def answers(model):
        return {m: getattr(model, m)(X) for m in METHODS.split() if hasattr(model, m)}

    return pickle.dumps((X, [(model, answers(model)) for model in models]), protocol=5)


def shallow():
    X, y = load_iris(return_X_y=True)
    X[np.arange(0, 150, 2), np.arange(75) % 4] = np.nan
    som = ReSTMap((2, 3), topology="hexagonal", random_state=0)
    models = [som, SOMOutlierDetector(som), SOMClusterer(som, 3), SOMClassifier(som)]
    models += [SOMRegressor(som), SOMImputer(som), TableEncoder()]
    return pickled(X[::13], [clone(model).fit(X, y) for model in models])


def series():
    """A timestamp, a window, and rows that wait for a verdict."""
    rng, hours = np.random.default_rng(0), np.arange(620)
    X = np.column_stack([hours.astype("M8[h]").astype(object), rng.normal(size=620)])
    som = make_pipeline(TableEncoder(), ReSTMap((2, 3)))
    detector = SOMOutlierDetector(som, window=5, random_state=0).fit(X[:600])
    return pickled(X[607:], [detector.partial_fit(X[600:607])])


def wide():
    """Leading axes, and rows that a stream has not yet absorbed."""
    X = np.tile(load_digits().data[:400], 3)[:, 10:150].astype(np.float32)
    som = ReSTMap((1, 2), random_state=0).fit(X).partial_fit(X[:1])
    assert som._backlog.batches
    return pickled(X[::80], [som])


def raw():
    cells = [["1,5", "a", "2020-01-02"], ["?", "B ", "2021-03-04"], ["7,25", "c", None]]
    X = np.array(cells * 40 + [["3", "seldom", ""], ["4", "hardly", ""]], object)
    return pickled(X[-5:], [TableEncoder({0: 2}).fit(X)])


def deep():
    X, models = load_digits().data[:60], []
    X[::2] += 16  # two level groups
    som = SOCOMClusterer(
        (2, 3), n_clusters=2, embedding_size=4, max_iter=100, pretrained=False
    )
    images = {"image_shape": (8, 8)}
    frozen = {"trainable": "none", "views": "photos", "input_size": 32}
    for options in [
        {"encoder": "mlp"},
        images | {"encoder": "conv"},
        images | frozen | {"encoder": "test_resnet"},
    ]:
        model = clone(som).set_params(random_state=0, **options).fit(X)
        for weights in model._weights.values():
            if weights.size > 256:  # three levels make the file small
                step = 1.5 * weights.std()
                weights[...] = np.rint(weights / step).clip(-1, 1) * step + 0.0
        models.append(pickle.loads(pickle.dumps(model)))  # without the network it has built
    return lzma.compress(pickled(X[:6], models))


if __name__ == "__main__":
    for suffix, make in [
        (".pickle", shallow),
        ("_wide.pickle", wide),
        ("_raw.pickle", raw),
        ("_series.pickle", series),
        ("_deep.pickle.xz", deep),
    ]:
        with (
            Path(__file__).with_name(f"format_{FORMAT_VERSION}{suffix}").open("xb") as file
        ):
            file.write(make())
