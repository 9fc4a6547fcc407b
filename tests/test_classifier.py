import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris, make_moons
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split

from sksom import ReSTMap, SOMClassifier


@pytest.mark.parametrize(("share", "accuracy"), [(1, 0.95), (0.1, 0.88)])
def test_digits(rng, share, accuracy):
    X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    y[rng.permutation(len(y))[round(share * len(y)) :]] = -1
    classifier = SOMClassifier(unlabeled=-1, random_state=0).fit(X, y)
    assert classifier.classes_.tolist() == list(range(10))
    assert classifier.score(X_test, y_test) > accuracy


def test_with_few_labels_a_unit_takes_its_majority(rng):
    X, y = rng.normal(size=(29, 2)), rng.choice(["a", "b", "c"], 29)
    som = ReSTMap((3, 3), topology="hexagonal").fit(X)
    classifier = SOMClassifier(FrozenEstimator(som)).fit(X, y)
    for unit in np.unique(som.labels_):
        names, counts = np.unique(y[som.labels_ == unit], return_counts=True)
        assert classifier.unit_labels_[unit] in names[counts == counts.max()]
    assert_allclose(classifier.unit_proba_.sum(axis=1), 1)


@pytest.mark.parametrize("relation", ["linear", "ring", "none"])
def test_noisy_labels_give_probabilities_near_the_true_ones(rng, relation):
    X = rng.normal(size=(4000, 8 if relation == "linear" else 2))
    logits = {
        "linear": X.sum(axis=1) / 2,
        "ring": 3 * np.hypot(*X.T[:2]) - 4,
        "none": 0 * X[:, 0],
    }
    truth = 1 / (1 + np.exp(-logits[relation]))
    classifier = SOMClassifier(random_state=0).fit(
        X[:3000], rng.random(3000) < truth[:3000]
    )
    found = classifier.predict_proba(X[3000:])
    assert np.abs(found[:, 1] - truth[3000:]).mean() < 0.05
    assert found.min() > 0
    assert_array_equal(classifier.predict(X[3000:]), found[:, 1] > 0.5)


def test_labels_spread_along_the_data():
    X, y = make_moons(800, noise=0.05, random_state=0)
    two_labels = np.full(800, -1)
    two_labels[X[:, 0].argmin()], two_labels[X[:, 0].argmax()] = 0, 1
    assert SOMClassifier(unlabeled=-1).fit(X, two_labels).score(X, y) > 0.99


def test_labels_never_reach_the_map(rng):
    X, y = load_iris(return_X_y=True)
    first, second = (
        SOMClassifier(random_state=0).fit(X, z) for z in [y, rng.permutation(y)]
    )
    assert_array_equal(first.estimator_.prototypes_, second.estimator_.prototypes_)


@pytest.mark.parametrize(
    ("y", "marker", "classes"),
    [
        (["a", -1, -1, "b"], -1, ["a", "b"]),
        (np.array(["a", -1, -1, "b"], object), -1, ["a", "b"]),
        (np.array([3, "?", "?", 4], object), "?", [3, 4]),
        ([3, "?", "?", 4], "?", [3, 4]),
        ([3.0, -1.0, -1.0, 4.0], -1, [3, 4]),
        ([3, np.nan, np.nan, 4], np.nan, [3, 4]),
        (pd.Series(["a", None, None, "b"], index=[9, 2, 5, 0]), np.nan, ["a", "b"]),
        (pd.Series([3, None, None, 4], dtype="Int64"), np.nan, [3, 4]),
        (pd.Series(["a", "?", "?", "b"], dtype="category"), "?", ["a", "b"]),
    ],
)
def test_markers_in_any_form(y, marker, classes):
    classifier = SOMClassifier(unlabeled=marker).fit([[0], [1], [8], [9]], y)
    assert classifier.classes_.tolist() == classes
    assert classifier.predict([[0], [9]]).tolist() == classes
    assert classifier.score([[0], [1], [8], [0]], y) == 0.5


def test_no_label_at_all_is_refused():
    with pytest.raises(ValueError, match="No row has a label"):
        SOMClassifier(unlabeled=-1).fit(np.eye(3), [-1, -1, -1])
