"""Dask arrays, on two worker processes; and files larger than memory."""

import pickle
import tracemalloc

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs

from sksom import ReSTMap, SOMClusterer, metrics
from sksom._backends import engine
from sksom._backends.dask import DaskRows

CLUSTER = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
SORTED = make_blobs(60_000, 6, centers=8, shuffle=False, random_state=0)[0]


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(**CLUSTER) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster(client):
    with dask.config.set(scheduler=client.get):
        yield client


@pytest.fixture(autouse=True)
def one_thread_elsewhere():
    with dask.config.set(scheduler="synchronous"):
        yield


def lazy(X, chunks=7000):
    return da.from_array(X, (chunks, -1))


def error(som, X=SORTED):
    return metrics.quantization_error(som, X)


def test_sorted_uneven_empty_and_unknown_chunks_fit_as_well_as_in_memory(cluster):
    X = da.from_array(SORTED, ((20_000, 0, 3, 9997, 30_000), (2, 4)))
    unknown = X[X[:, 0] < np.inf]
    assert np.isnan(unknown.shape[0])
    som = ReSTMap(random_state=0).fit(unknown)
    assert error(som) < 1.02 * error(ReSTMap(random_state=0).fit(SORTED))
    assert_array_equal(som.predict(unknown).compute(), som.predict(SORTED))
    assert not hasattr(som, "labels_")
    assert b"dask" not in pickle.dumps(som)


def test_the_whole_array_is_never_gathered(cluster, monkeypatch):
    received, gather = [], cluster.gather

    def counting(*args, **kwargs):
        result = gather(*args, **kwargs)
        received.append(len(pickle.dumps(result)))
        return result

    monkeypatch.setattr(cluster, "gather", counting)
    X = da.random.default_rng(0).normal(size=(400_000, 6), chunks=(50_000, 6))
    ReSTMap(random_state=0).fit(X)
    assert len(received) == 5  # one for each pass
    assert sum(received) < 0.1 * X.nbytes


def test_a_rare_far_cluster_in_one_chunk_shows_in_the_hit_shares(cluster):
    X = SORTED.copy()
    X[30_000:30_060] += 200
    som = ReSTMap(random_state=0).fit(lazy(X))
    far, hits = np.unique(som.predict(X[30_000:30_060])), som._unit_stats.weights
    assert hits[far].sum() == 60
    assert_array_equal(hits, metrics.hit_counts(som, lazy(X)).ravel())


def test_a_worker_stopped_in_mid_fit_changes_nothing(monkeypatch):
    X = lazy(SORTED) + 0
    expected, sums = ReSTMap(random_state=0).fit(X), DaskRows.energy_sums

    def stop_a_worker_first(*args):
        client.sync(own.workers[0].close)  # its chunks are lost
        return sums(*args)

    monkeypatch.setattr(DaskRows, "energy_sums", stop_a_worker_first)
    with (
        LocalCluster(processes=False, **CLUSTER) as own,
        Client(own, set_as_default=False) as client,
        dask.config.set(scheduler=client.get),
    ):
        som = ReSTMap(random_state=0).fit(client.persist(X))
        assert len(client.nthreads()) == 1
    assert_array_equal(som.prototypes_, expected.prototypes_)
    assert_array_equal(som.score_samples(SORTED), expected.score_samples(SORTED))


@pytest.mark.parametrize(
    "method", ["predict", "transform", "energy", "score_samples", "impute"]
)
def test_answers_are_lazy(method):
    X = SORTED[::100].astype(np.float32)
    X[::7, 2] = np.nan
    ask = getattr(ReSTMap((3, 4)).fit(X), method)
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        answer = ask(lazy(X, (250, 0, 350)))
    assert (answer.shape, answer.dtype) == (ask(X).shape, ask(X).dtype)
    assert_allclose(answer.compute(), ask(X), rtol=1e-4, atol=1e-5)


def test_the_final_statistics_cover_every_row():
    som = ReSTMap((4, 4), output="log_activities", random_state=0).fit(lazy(SORTED))
    assert_allclose(som.transform(SORTED).mean(axis=0), np.log(0.1))
    units = som.predict(SORTED)
    for unit in np.unique(units)[:3]:
        members, stats = SORTED[units == unit], som._unit_stats
        assert_allclose(stats.means[unit], members.mean(axis=0))
        covariance = stats.factors[unit].T @ stats.factors[unit]
        assert_allclose(covariance, np.cov(members.T, ddof=0), atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [{"solver": "sgd"}, {"solver": "adam"}, {"metric": "cosine"}, {"grid_shape": "auto"}],
    ids=str,
)
def test_other_settings_fit_as_well_as_in_memory(options):
    ours, theirs = (
        ReSTMap(random_state=0, **options).fit(X) for X in (lazy(SORTED), SORTED)
    )
    assert error(ours) < 1.03 * error(theirs)


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_weights(wrap):
    weights = 2.0 * (np.arange(len(SORTED)) < 15_000)
    som = ReSTMap((4, 4), random_state=0).fit(lazy(SORTED), sample_weight=wrap(weights))
    assert som._unit_stats.weights.sum() == 30_000
    alone = ReSTMap((4, 4), random_state=0).fit(SORTED[:15_000])
    assert error(som, SORTED[:15_000]) < 1.02 * error(alone, SORTED[:15_000])


def test_missing_values_in_one_chunk_sparse_chunks_and_frames():
    X = SORTED[::10].copy()
    X[:1000, 1] = np.nan
    reference = error(ReSTMap((4, 4), random_state=0).fit(X), X)
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=3)
    for rows in [lazy(X, 1000), lazy(X, 1000).map_blocks(sparse.csr_array), frame]:
        som = ReSTMap((4, 4), random_state=0).fit(rows)
        assert error(som, rows) < 1.03 * reference


def test_a_masked_array_trains_as_in_memory():
    X = SORTED[::100].copy()
    X[::9, 1] = -9999
    masked = np.ma.masked_equal(X, -9999)
    ours, theirs = (ReSTMap((3, 3)).fit(rows) for rows in (lazy(masked, 200), masked))
    assert_allclose(ours.prototypes_, theirs.prototypes_, atol=0.05)
    assert_allclose(ours.impute(lazy(masked, 200)).compute(), ours.impute(masked))


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, 2, 3], dtype="int8"),
        pd.Series([1, None, 3], dtype="Int16"),
        pd.Series([1, 2, 3]),
        pd.Series([1, None, 3], dtype="category"),
        pd.Series(["1", "2", "3"], dtype="category"),
        pd.cut(pd.Series([1, 2, 3]), 2),
    ],
    ids=lambda column: str(column.dtype),
)
def test_a_frame_is_read_as_in_pandas(column):
    def outcome(X):
        try:
            som = ReSTMap((1, 2)).fit(X)
        except ValueError as error:
            return str(error).partition(" holds ")[0]
        (filled,) = dask.compute(som.impute(X))
        return som.prototypes_.dtype, filled.dtypes.astype(str).tolist(), filled.shape

    frame = pd.DataFrame({"a": np.float32([0, 1, 5]), "b": column})
    parts = dd.from_pandas(frame, npartitions=3)
    assert outcome(parts) == outcome(frame)
    if column.dtype == "category":
        assert outcome(parts.assign(b=parts.b.cat.as_unknown())) == outcome(frame)


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_frames_as_output_are_refused_and_nothing_is_computed(output):
    som = ReSTMap((2, 2)).fit(SORTED[:100]).set_output(transform=output)
    with (
        dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")),
        pytest.raises(ValueError, match="set_output"),
    ):
        som.transform(lazy(SORTED))


@pytest.mark.parametrize("method", ["predict", "transform", "energy"])
def test_the_density_travels_only_where_it_is_needed(method, rng):
    X = rng.normal(size=(100, 30))
    som, rows = ReSTMap((20, 20), max_iter=2).fit(X), da.zeros((100, 30))
    graph = dict(getattr(som, method)(rows).__dask_graph__())
    assert len(cloudpickle.dumps(graph)) < 1.5 * som.prototypes_.nbytes


def test_each_worker_chooses_its_own_device(cluster, monkeypatch):
    torch = pytest.importorskip("torch")
    real, chosen = engine.Engine.open, []

    def on_the_client(self, *args):
        chosen.append(self.device)
        return real(self._replace(device=None), *args)

    # The workers are other processes, and see none of this.
    monkeypatch.setattr(engine, "find_device", lambda name: torch.device("cuda:7"))
    monkeypatch.setattr(engine.Engine, "open", on_the_client)
    som = ReSTMap((3, 3), device="auto", random_state=0).fit(lazy(SORTED))
    assert chosen == ["cuda:7"]
    assert som._unit_stats.weights.sum() == len(SORTED)


def test_faults_in_a_chunk_are_named():
    X = SORTED[:100].copy()
    X[90, 0] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        ReSTMap().fit(lazy(X, 30))
    with pytest.raises(ValueError, match="Dask Series"):
        ReSTMap().fit(dd.from_array(X[:, 0]))
    with pytest.raises(ValueError, match="nothing to learn"):
        ReSTMap().fit(lazy(X[:0], 30))
    with pytest.raises(ValueError, match="needs rows in memory"):
        SOMClusterer().fit(lazy(X, 30))
    with pytest.raises(ValueError, match="Dask array to fit"):
        ReSTMap().partial_fit(lazy(X, 30))


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", "f4"])
def test_a_read_only_file_is_read_a_block_at_a_time(tmp_path, rng, dtype):
    some = rng.integers(100, size=(1000, 64)).astype(dtype)
    np.save(tmp_path / "rows.npy", np.tile(some, (600, 1)))
    X = np.load(tmp_path / "rows.npy", mmap_mode="r")
    som = ReSTMap((6, 6), n_jobs=1, random_state=0).fit(some)
    tracemalloc.start()
    units = som.fit(X).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.size * som.prototypes_.itemsize / 3
    assert_array_equal(units[-1000:], som.predict(some.astype(som.prototypes_.dtype)))
