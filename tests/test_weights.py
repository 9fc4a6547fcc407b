"""A weight of 2 is the row twice, and rows that are repeated or spoiled change nothing."""

import sys
import types
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_diabetes, make_blobs, make_classification
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from sksom import (
    ReSTMap,
    SOMClassifier,
    SOMClusterer,
    SOMImputer,
    SOMOutlierDetector,
    SOMRegressor,
    TableEncoder,
    inspection,
    metrics,
)
from sksom._input import checks

ANSWERS = [
    (SOMRegressor(), "predict"),
    (SOMClassifier(), "predict_proba"),
    (SOMClusterer(), "predict"),
    (SOMOutlierDetector(), "decision_function"),
    (SOMOutlierDetector(contamination=0.1), "decision_function"),
    (SOMImputer(), "transform"),
]


@pytest.fixture
def diabetes():
    X, y = load_diabetes(return_X_y=True)
    return train_test_split(scale(X), y, random_state=1)


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize(("model", "method"), ANSWERS, ids=str)
def test_weights_are_repeats(rng, model, method, discrete):
    X, y = make_blobs(300, 3, cluster_std=3, random_state=0)
    X = (X / 6).round() + rng.normal(size=3) if discrete else X
    weights, new = rng.integers(4, size=300), rng.normal(0, 2, (50, 3))
    new[::5, 1] = np.nan
    model = clone(model).set_params(random_state=0)
    repeated = clone(model).fit(X.repeat(weights, 0), y.repeat(weights))
    for factor in [1, 1234.5]:
        model.fit(X[::-1], y[::-1], sample_weight=factor * weights[::-1])
        assert_allclose(
            getattr(model, method)(new), getattr(repeated, method)(new), atol=1e-5
        )


@pytest.mark.parametrize("routed", [False, True])
def test_weights_reach_every_step(rng, routed):
    X = pd.DataFrame({"a": rng.lognormal(size=200), "b": rng.choice([*"xyz"], 200)})
    y, weights = X["a"] + (X["b"] == "x") + rng.normal(size=200), rng.integers(4, size=200)
    at = X.index.repeat(weights)
    with config_context(enable_metadata_routing=routed):
        steps = [TableEncoder(), StandardScaler(), ReSTMap((3, 3))]
        steps = [s.set_fit_request(sample_weight=True) if routed else s for s in steps]
        model = SOMRegressor(make_pipeline(*steps))
        expected = clone(model).fit(X.loc[at], y[at]).predict(X)
        if routed:
            model = make_pipeline(model.set_fit_request(sample_weight=True))
        assert_allclose(model.fit(X, y, sample_weight=weights).predict(X), expected)


@pytest.mark.parametrize(
    ("copies", "noise"), [(2, 0), (3, 0), (10, 0), (2, 0.02), (2, 0.1), (5, 0.05)]
)
def test_copies_make_no_local_model_look_good(rng, diabetes, copies, noise):
    X, X_test, y, y_test = diabetes
    regressor = SOMRegressor(random_state=0)
    expected = regressor.fit(X, y).score(X_test, y_test)
    X = rng.normal(X.repeat(copies, axis=0), noise)
    found = regressor.fit(X, y.repeat(copies)).score(X_test, y_test)
    assert found == pytest.approx(expected, abs=0.03 if noise else 0.005)


@pytest.mark.parametrize("noise", [0, 0.03])
def test_copies_leave_the_probabilities(rng, noise):
    table = make_classification(1000, 8, flip_y=0.2, random_state=0)
    X, X_test, y, y_test = train_test_split(*table, train_size=300, random_state=0)
    once, often = (
        log_loss(y_test, SOMClassifier(random_state=0).fit(*given).predict_proba(X_test))
        for given in [(X, y), (rng.normal(X.repeat(5, axis=0), noise), y.repeat(5))]
    )
    assert often == pytest.approx(once, abs=0.05 if noise else 1e-6)


def test_rows_that_are_equal_by_chance_are_all_evidence(rng):
    X = rng.integers(2, size=(3000, 2))
    y = rng.random(3000) < np.where(X[:, 0] == X[:, 1], 0.65, 0.35)
    for found in [
        SOMClassifier().fit(X, y).predict_proba([[0, 0], [0, 1]])[:, 1],
        SOMRegressor().fit(X, y).predict([[0, 0], [0, 1]]),
    ]:
        assert_allclose(found, [0.65, 0.35], atol=0.05)


@pytest.mark.parametrize("kind", ["thrice", "repeats", "survey", "one light"])
def test_weights_are_no_evidence_in_a_table_of_flags(rng, kind):
    X = rng.integers(2, size=(2400, 9))
    y = X[:, 0] + rng.normal(size=2400)
    weights = {
        "thrice": np.full(400, 3),
        "repeats": rng.integers(1, 5, 400),
        "survey": rng.lognormal(0, 0.5, 400),
        "one light": np.r_[0.1, np.ones(399)],
    }[kind]
    regressor = SOMRegressor(random_state=0).fit(X[:400], y[:400], weights)
    assert regressor.score(X[400:], y[400:]) > 0.12
    classifier = SOMClassifier(random_state=0).fit(X[:400], y[:400] > 0.5, weights)
    assert log_loss(y[400:] > 0.5, classifier.predict_proba(X[400:])) < 0.68


@pytest.mark.parametrize("stratum", [True, False])
def test_heavy_rows_do_not_score_themselves(rng, stratum):
    rates = []
    for X, fresh in rng.normal(size=(6, 2, 500, 3)):
        weights = np.repeat([20, 1], [50, 450]) if stratum else rng.lognormal(0, 1.5, 500)
        detector = SOMOutlierDetector(random_state=0).fit(X, sample_weight=weights)
        rates.append(np.mean(detector.predict(fresh) == -1))
    assert np.mean(rates) < 0.09  # of 5% asked, from rows that are worth about 60


def test_skewed_weights_leave_the_size_of_the_map(diabetes):
    X, _, y, _ = diabetes
    regressor = SOMRegressor().fit(X, y, 0.95 ** np.arange(len(y)))
    assert regressor.estimator_.grid_shape_ == (6, 6)


def test_routed_weights_reach_the_scorers_and_the_refits(rng):
    X, weights = rng.normal(size=(90, 2)), rng.lognormal(size=90)
    halves = [(np.arange(45), np.arange(45, 90))]
    som = ReSTMap((2, 2)).fit(X[:45], sample_weight=weights[:45])
    model = make_pipeline(StandardScaler(), SOMClusterer(n_clusters=2)).fit(X)
    stability = partial(
        metrics.cluster_stability, model, X, sample_weight=weights, random_state=0
    )
    expected = stability()
    with config_context(enable_metadata_routing=True):
        assert_allclose(stability(), expected)
        found = cross_val_score(
            som.set_fit_request(sample_weight=True),
            X,
            scoring=metrics.quantization_scorer,
            cv=halves,
            params={"sample_weight": weights},
        )
    assert_allclose(
        -found, metrics.quantization_error(som, X[45:], sample_weight=weights[45:])
    )


@pytest.mark.parametrize("kind", [SOMImputer, SOMOutlierDetector])
def test_a_score_takes_weights(rng, kind):
    X, weights = rng.normal(size=(60, 2)), rng.integers(4, size=60)
    model = kind().fit(X)
    assert_allclose(
        model.score(X, sample_weight=weights), model.score(X.repeat(weights, 0))
    )


def test_the_weights_of_a_survey_are_no_copies(rng, diabetes):
    X, X_test, y, y_test = diabetes
    weights = 1000 * rng.lognormal(size=len(y))
    assert SOMRegressor(random_state=0).fit(X, y, weights).score(X_test, y_test) > 0.35


def test_a_glitch_changes_nothing(rng):
    X = rng.normal(size=(3000, 5))
    y = X.sum(axis=1) + rng.normal(0, 0.6, 3000)
    X[0, 0] = -9999
    found = SOMRegressor(random_state=0).fit(X[:2000], y[:2000]).predict(X[2000:])
    assert root_mean_squared_error(y[2000:], found) < 0.64
    assert SOMClassifier().fit(X[:2000], y[:2000] > 0).score(X[2000:], y[2000:] > 0) > 0.89


@pytest.mark.parametrize(("relation", "least"), [(np.asarray, 0.95), (np.log, 0.9)])
def test_a_relation_to_a_skewed_column_survives_the_encoder(rng, relation, least):
    X = np.c_[rng.lognormal(0, 1.5, 3000), rng.normal(size=(3000, 2))]
    y = relation(X[:, 0]) + X[:, 1] + rng.normal(0, 0.2, 3000)
    model = make_pipeline(TableEncoder(), SOMRegressor(random_state=0))
    assert model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > least


@pytest.mark.parametrize("holds", [True, False])
def test_extreme_rows_tell_whether_a_line_holds_out_there(rng, holds):
    X = rng.normal(size=(1000, 3))
    X[0, 0] = 1000
    y = X.sum(axis=1) if holds else X.clip(max=3).sum(axis=1)
    found = SOMRegressor(random_state=0).fit(X, y).predict([[500, 0, 0], [0, 20, 0]])
    assert_allclose(found, [500 if holds else 3, 20], rtol=0.25)


def test_a_frequent_level_is_never_pooled(rng):
    shops = rng.integers(100, size=3000)
    X = pd.DataFrame({"shop": [f"s{at}" for at in shops], "n": rng.normal(size=3000)})
    y = rng.normal(size=100)[shops] + rng.normal(0, 0.2, 3000)
    model = make_pipeline(TableEncoder(), SOMRegressor(random_state=0))
    assert model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.9


def test_a_default_map_shrinks_to_the_limits(rng, monkeypatch):
    monkeypatch.setattr(checks, "MAX_PROTOTYPE_VALUES", 2000 * 30)
    X = sparse.random_array((200, 2000), density=0.01, format="csr")
    assert SOMClassifier().fit(X, np.arange(200) % 2).estimator_.grid_shape_ == (5, 5)
    assert 10 < len(ReSTMap("auto").fit(X).prototypes_) <= 30


def test_an_anndata_is_refused_at_once(monkeypatch):
    package = types.SimpleNamespace(AnnData=type("AnnData", (), {}))
    monkeypatch.setitem(sys.modules, "anndata", package)
    for model in [ReSTMap(), SOMClusterer(), TableEncoder()]:
        with pytest.raises(ValueError, match=r"X\.X"):
            model.fit(package.AnnData())


def test_a_classifier_is_described_by_its_predictions(diabetes):
    X, _, y, _ = diabetes
    classifier = SOMClassifier(grid_shape=(2, 2), random_state=0).fit(X, y > 200)
    sizes = inspection.describe_clusters(classifier, X)["size"]
    assert_array_equal(sizes, np.bincount(classifier.predict(X)))


@pytest.fixture
def survey(rng):
    X = pd.DataFrame(make_blobs(200, 2, random_state=0)[0], columns=["a", "b"])
    model = SOMClusterer(n_clusters=3, grid_shape=(4, 4), random_state=0).fit(X)
    X = X.assign(kind=rng.choice([*"xyz"], 200), w=rng.integers(4, size=200))
    return model, X, X.loc[X.index.repeat(X["w"])]


def test_measures_and_descriptions_take_weights(survey):
    model, X, repeated = survey
    for measure in [
        metrics.quantization_error,
        metrics.topographic_error,
        metrics.hit_counts,
    ]:
        assert_allclose(measure(model, X, sample_weight="w"), measure(model, repeated))
    assert metrics.purity_scorer(model, X, "kind", X["w"]) == pytest.approx(
        metrics.purity_scorer(model, repeated, "kind")
    )
    for measure in [metrics.trustworthiness, metrics.neighborhood_preservation]:
        some = measure(model, X, sample_weight=X["w"] > 0)
        assert some == pytest.approx(measure(model, X[X["w"] > 0]))
        assert measure(model, X, sample_weight="w") != pytest.approx(some, abs=1e-6)
    assert metrics.cluster_stability(model, X, sample_weight="w", n_resamples=2).min() > 0.3
    for describe in [inspection.describe_units, inspection.describe_clusters]:
        pd.testing.assert_frame_equal(
            describe(model, X, sample_weight="w"),
            describe(model, repeated),
            check_dtype=False,
        )


def test_displays_take_weights(survey):
    plt = pytest.importorskip("matplotlib.pyplot")
    from sksom import plot

    model, X, repeated = survey
    for display, args, shown in [
        (plot.HitsDisplay, [], lambda d: d.values),
        (plot.ClassDisplay, ["kind"], lambda d: d.counts),
        (plot.PropertyDisplay, ["kind"], lambda d: d.values),
        (plot.ProfileDisplay, [], lambda d: d.effects),
        (plot.OverviewDisplay, ["kind"], lambda d: d.panels[3].values),
    ]:
        weighted = display.from_estimator(model, X, *args, sample_weight="w")
        expected = shown(display.from_estimator(model, repeated, *args))
        assert_allclose(shown(weighted), expected, atol=1e-9)
    dots = plot.PlacementDisplay.from_estimator(
        model, X, "kind", sample_weight="w"
    ).scatter_
    assert_allclose(dots.get_sizes() / dots.get_sizes().mean(), X["w"] / X["w"].mean())
    plt.close("all")
