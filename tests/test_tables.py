"""Sparse matrices and data frames."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sksom import ReSTMap, SOMClassifier, SOMClusterer, SOMOutlierDetector, metrics

ESTIMATORS = [ReSTMap, SOMOutlierDetector, SOMClusterer, SOMClassifier]


def topics(n_rows, n_features, per_row, seed=0):
    """Return rows whose non-zeros crowd into one of four ranges of columns."""
    rng = np.random.default_rng(seed)
    topic = rng.integers(4, size=n_rows)
    offsets = rng.random((n_rows, per_row)) ** 3 * (n_features // 4)
    columns = topic[:, None] * (n_features // 4) + offsets.astype(int)
    places = np.repeat(np.arange(n_rows), per_row), columns.ravel()
    return sparse.csr_array((rng.random(columns.size), places), (n_rows, n_features)), topic


@pytest.mark.parametrize("n_features", [40, 1200])
@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "cosine"}, {"solver": "sgd", "max_iter": 50, "init": "sample"}],
    ids=str,
)
def test_sparse_and_dense_copies_give_the_same_map(n_features, options):
    X = topics(500, n_features, 12)[0]
    X = sparse.vstack([X, 0 * X[:1]]).tocsr()
    ours, theirs = (
        ReSTMap((2, 3), random_state=0, **options).fit(M) for M in (X, X.toarray())
    )
    assert_allclose(ours.prototypes_, theirs.prototypes_, atol=3e-6)
    for method in ["transform", "energy", "score_samples"]:
        expected = getattr(theirs, method)(X.toarray())
        assert_allclose(getattr(ours, method)(X), expected, rtol=1e-4, atol=1e-6)
    ours.partial_fit(X[:300]), theirs.partial_fit(X[:300].toarray())
    assert_allclose(ours.prototypes_, theirs.prototypes_, atol=3e-6)


@pytest.mark.parametrize("name", ["csc", "coo", "lil", "dok", "bsr"])
def test_other_formats(name):
    X = (10 * topics(60, 1200, 5)[0]).astype(np.uint8)
    other = sparse.csr_matrix(X).asformat(name)
    assert_array_equal(
        ReSTMap((2, 2)).fit(other).prototypes_, ReSTMap((2, 2)).fit(X).prototypes_
    )


def test_duplicate_entries_add_up_and_stay_as_they_were():
    X = sparse.csr_array(([1.0, 2, 4], [1500, 1500, 0], [0, 2, 3]), (2, 2000))
    som = ReSTMap((1, 2)).fit(X)
    assert X.nnz == 3
    assert_allclose(som.transform(X), som.transform(X.toarray()), atol=1e-7)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_features", [40, 1200])
def test_missing_values_in_a_sparse_matrix(n_features, metric):
    X = topics(100, n_features, 8)[0]
    X.data[::9] = np.nan
    ours, theirs = (
        ReSTMap((2, 2), metric=metric, radius_end=0.58).fit(M) for M in (X, X.toarray())
    )
    assert_allclose(ours.transform(X), theirs.transform(X.toarray()), atol=1e-7)
    assert_allclose(ours.impute(X).toarray(), theirs.impute(X.toarray()), atol=1e-7)


@pytest.mark.parametrize("first_value", [1, np.nan])
def test_memory_follows_the_non_zeros(first_value):
    X, topic = topics(5000, 40_000, 30)
    X.data[0] = first_value
    # Neither the compiler's memory nor each further thread's scratch space is in question.
    som = ReSTMap((2, 3), metric="cosine", n_jobs=1, random_state=0)
    clone(som).fit(X[:500, :2000]).score_samples(X[:9, :2000])
    tracemalloc.start()
    scores = som.fit(X).score_samples(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 40_000 * 8 / 10
    assert np.isfinite(scores).all()
    assert metrics.purity_score(topic, som.labels_) > 0.95


def test_texts(rng):
    X, topic = topics(400, 8000, 40)
    texts = [" ".join(f"word{at}" for at in X[[row]].indices) for row in range(400)]
    model = make_pipeline(TfidfVectorizer(), ReSTMap((3, 3), metric="cosine"))
    assert metrics.purity_score(topic, model.fit_predict(texts)) > 0.95
    tfidf = model[0].transform(texts)
    assert SOMClassifier(model[-1]).fit(tfidf, topic).score(tfidf, topic) > 0.95
    flagged = (
        SOMOutlierDetector(model[-1], random_state=0).fit(tfidf[:300]).predict(tfidf[300:])
    )
    assert np.mean(flagged == -1) < 0.2


@pytest.fixture
def plain(rng):
    values = np.c_[rng.normal(size=40), rng.integers(9, size=40), rng.integers(2, size=40)]
    values[[3, 5, 8], [0, 1, 2]] = np.nan
    return values


def frames(plain):
    numbers = pd.DataFrame(plain, np.arange(40)[::-1] * 3, ["size", "count", "flag"])
    nullable = numbers.astype({"size": "Float64", "count": "Int16", "flag": "boolean"})
    columns = [
        pl.Series(name, numbers[name].to_numpy(), nan_to_null=True) for name in numbers
    ]
    polars = pl.DataFrame(columns).cast({"count": pl.UInt8, "flag": pl.Boolean})
    return [
        numbers,
        nullable,
        nullable.astype(object),
        numbers.astype({"count": "category"}),
        numbers.astype({"count": pd.CategoricalDtype(ordered=True)}).set_axis([7] * 40),
        polars,
    ]


def test_every_kind_of_null_is_missing(plain):
    expected = ReSTMap((2, 2)).fit(plain).impute(plain)
    for frame in frames(plain):
        filled = ReSTMap((2, 2)).fit(frame).impute(frame)
        assert type(filled) is type(frame)
        assert list(filled.columns) == ["size", "count", "flag"]
        assert_array_equal(getattr(filled, "index", 0), getattr(frame, "index", 0))
        assert_allclose(filled["size"].to_numpy().astype(float), expected[:, 0])
        assert_allclose(filled.to_numpy().astype(float), expected, atol=0.5)
    for rows in [
        frames(plain)[1].to_numpy(),
        frames(plain)[1].to_numpy().tolist(),
        frames(plain)[-1].rows(),
    ]:
        assert_allclose(ReSTMap((2, 2)).fit(rows).impute(rows), expected)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_column_without_values_is_named(plain, estimator):
    plain[:, 1] = np.nan
    for frame in frames(plain):
        with pytest.raises(ValueError, match="column 'count'"):
            estimator().fit(frame, np.arange(40) % 2)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    "column",
    [
        pd.Series(["1", "2"]),
        pd.Series([1.5, "?"]),
        pd.Series(["a", "b"], dtype="category"),
        pd.Series(pd.to_datetime(["2020-01-01", "2020-01-02"])),
        pd.Series([datetime.date(2020, 1, 1)] * 2),
        pd.Series(pd.period_range("2020", periods=2)),
        pd.Series(pd.to_timedelta([1, 2])),
        pd.Series([1, 2], dtype="string"),
        pl.Series([b"1", b"2"]),
        pl.Series([[1], [2]]),
        pl.Series(["a", None]),
        pl.Series(["a", "b"], dtype=pl.Categorical),
        pl.Series([datetime.date(2020, 1, 1)] * 2),
    ],
)
def test_a_text_or_date_column_is_named(column, estimator):
    library = pd if isinstance(column, pd.Series) else pl
    with pytest.raises(ValueError, match="Column 'odd' holds"):
        estimator().fit(library.DataFrame({"fine": [1.0, 2.0], "odd": column}), [0, 1])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_reordered_columns_are_refused(plain, estimator):
    for frame in frames(plain)[::5]:
        model = estimator().fit(frame, np.arange(40) % 2)
        with pytest.raises(ValueError, match="same order"):
            model.predict(frame[["flag", "size", "count"]])


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_the_output_of_a_column_transformer(plain, sparse_threshold):
    frame = frames(plain)[0].assign(kind=list("abcde") * 8)
    columns = make_column_transformer(
        (StandardScaler(), ["size", "count"]),
        (OneHotEncoder(), ["kind"]),
        sparse_threshold=sparse_threshold,
    )
    model = make_pipeline(columns, ReSTMap((2, 2))).fit(frame)
    dense = np.c_[StandardScaler().fit_transform(plain[:, :2]), np.tile(np.eye(5), (8, 1))]
    assert_allclose(
        model.score_samples(frame), ReSTMap((2, 2)).fit(dense).score_samples(dense)
    )


def test_weights_are_routed(plain, rng):
    weights, split = rng.random(40), [(np.arange(30), np.arange(30, 40))]
    expected = ReSTMap((2, 2)).fit(plain[:30], sample_weight=weights[:30])
    with sklearn.config_context(enable_metadata_routing=True):
        som = ReSTMap((2, 2)).set_fit_request(sample_weight=True)
        make_pipeline(som).fit(plain[:30], sample_weight=weights[:30])
        assert_array_equal(som.prototypes_, expected.prototypes_)
        for weighted in [False, True]:
            som.set_score_request(sample_weight=weighted)
            found = cross_validate(som, plain, cv=split, params={"sample_weight": weights})
            shares = weights[30:] if weighted else None
            score = np.average(expected.score_samples(plain[30:]), weights=shares)
            assert found["test_score"][0] == pytest.approx(score)


@pytest.mark.parametrize("labels", [[0.0, 1.0, np.nan], [0, 1, None]])
def test_a_column_may_be_labelled_as_missing(plain, labels):
    frame = pd.DataFrame(plain, columns=labels).astype(object)
    assert_array_equal(
        ReSTMap((2, 2)).fit(frame).prototypes_, ReSTMap((2, 2)).fit(plain).prototypes_
    )
