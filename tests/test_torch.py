"""The torch back end against Numba, and its manners on a device."""

import pickle
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sksom import ReSTMap, SOMClassifier, SOMClusterer, SOMRegressor, metrics
from sksom._backends.array import torch as torch_arrays
from sksom._backends.engine import Engine, Placement
from sksom._input.tabular import as_checked
from sksom._model.energy import Objective
from sksom._model.metric import METRICS
from sksom._restmap.fit import Fit
from sksom._restmap.training_data import data_in_memory

X = make_blobs(600, 5, centers=4, random_state=0)[0]
INCOMPLETE = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X)
METHODS = ["predict", "transform", "energy", "score_samples", "impute"]
pytestmark = pytest.mark.usefixtures("as_for_large_tables")


@pytest.fixture
def on_torch(device, monkeypatch):
    if device == "cpu":  # rows are kept as on any other device
        monkeypatch.setattr("sksom._backends.engine._resident", lambda X, xp, _: xp.put(X))
    return {"backend": "torch", "device": device}


def assert_same_map(ours, theirs, rows, atol=1e-3):
    # Numba skips the faintest pulls, which shows in units between clusters.
    assert_allclose(ours.prototypes_, theirs.prototypes_, atol=atol)
    assert np.mean(ours.predict(rows) != theirs.predict(rows)) < 0.005  # those on a border
    for method in METHODS[1:]:
        assert_allclose(
            getattr(ours, method)(rows), getattr(theirs, method)(rows), atol=10 * atol
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "sgd", "max_iter": 60, "self_adaptation": "always"},
        {"solver": "adam", "max_iter": 60, "softmax_beta": 50},
        {"topology": "hexagonal", "boundary": "periodic", "metric": "sqeuclidean"},
        {"topology": "hexagonal", "metric": "cosine", "assign": "energy"},
        {"metric": "manhattan", "max_iter": 8},
        {"batch_size": 200, "init": "sample", "output": "log_activities"},
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [X, X[:, :2], INCOMPLETE], ids=["dense", "narrow", "nan"])
def test_one_seed_gives_the_same_map(on_torch, options, rows, rng):
    weights = rng.integers(3, size=len(rows))
    ours, theirs = (
        ReSTMap((4, 5), radius_end=0.58, random_state=0, **options, **place).fit(
            rows, sample_weight=weights
        )
        for place in (on_torch, {})
    )
    assert_same_map(ours, theirs, rows)


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_wide_rows_with_copies_get_the_same_density(on_torch, rng, metric):
    rows = (X @ rng.normal(size=(5, 80)) + rng.normal(size=(600, 80)))[np.r_[:600, :150]]
    rows[::9, :3] = np.nan
    start = ReSTMap((3, 4), metric=metric).fit(rows).prototypes_
    ours, theirs = (
        ReSTMap((3, 4), metric=metric, init=start, max_iter=0, **place).fit(rows)
        for place in (on_torch, {})
    )
    assert_allclose(ours._unit_stats.counts, theirs._unit_stats.counts)
    # Rows of mean 0 leave one direction to rounding, which EM magnifies.
    assert_same_map(ours, theirs, rows, atol=1e-6 if metric == "euclidean" else 1e-3)


def test_the_widest_rows_get_nearly_the_same_density(on_torch, rng):
    rows = rng.normal(size=(1500, 10)) @ rng.normal(size=(10, 400))
    rows = (rows + rng.normal(0, 0.3, rows.shape))[np.r_[:1500, [0] * 200]].astype("f")
    start = ReSTMap((4, 5)).fit(rows).prototypes_
    ours, theirs = (
        ReSTMap((4, 5), init=start, max_iter=0, **place).fit(rows).score_samples(rows)
        for place in (on_torch, {})
    )
    assert np.median(abs(ours - theirs)) < 0.05 * theirs[:1500].std()


def test_a_device_is_asked_only_for_decompositions_that_it_batches(
    on_torch, rng, monkeypatch
):
    shapes, eigh, qr = [], torch.linalg.eigh, torch.linalg.qr
    monkeypatch.setattr(torch.linalg, "eigh", lambda a: shapes.append(a.shape) or eigh(a))
    monkeypatch.setattr(torch.linalg, "qr", lambda a: qr(a) if a.ndim == 2 else None)
    for module in ("row_groups", "covariances"):
        monkeypatch.setattr(f"sksom._density.{module}.MOST_BATCHED", 5)
    for n_features in (20, 60, 400):
        ReSTMap((4, 5), max_iter=2, **on_torch).fit(rng.normal(size=(700, n_features)))
    count, side, _ = np.max([shape for shape in shapes if len(shape) == 3], axis=0)
    assert count <= 5
    assert side <= 32


def test_a_coarse_grid_gives_the_same_map(on_torch, monkeypatch):
    monkeypatch.setattr("sksom._restmap.train_config._COARSE_UNITS", 1)
    options = {"batch_size": 200, "max_iter": 4, "radius_end": 1.5, "random_state": 0}
    ours, theirs = (
        ReSTMap((12, 14), **options, **place).fit(X) for place in (on_torch, {})
    )
    assert_allclose(ours.prototypes_, theirs.prototypes_, atol=1e-3)


def test_a_stream_gives_the_same_map(on_torch):
    ours, theirs = (
        ReSTMap((4, 5), random_state=0, **on_torch),
        ReSTMap((4, 5), random_state=0),
    )
    for batch in np.split(X, 6):
        ours.partial_fit(batch), theirs.partial_fit(batch)
    assert_same_map(ours, theirs, X)


@pytest.mark.parametrize("apart", [0, 1e4])
def test_single_precision_is_as_good(on_torch, digits, apart):
    rows = (digits + apart * (np.arange(len(digits)) % 2)[:, None]).astype(np.float32)
    ours, theirs = (ReSTMap(**place).fit(rows) for place in (on_torch, {}))
    assert ours.prototypes_.dtype == ours.transform(rows).dtype == np.float32
    errors = [metrics.quantization_error(som, rows) for som in (ours, theirs)]
    # Rounding sends the two on different ways, and differently on each processor.
    assert errors[0] == pytest.approx(errors[1], rel=0.02)
    assert ours.transform(ours.prototypes_).min(axis=1).max() < 1e-3


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int16])
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_tensors(on_torch, backend, dtype):
    tensor = torch.tensor(X, requires_grad=True).to(on_torch["device"], dtype)
    rows = (tensor.float() if dtype == torch.bfloat16 else tensor).numpy(force=True)
    som = ReSTMap((4, 5), **on_torch | {"backend": backend})
    expected = som.fit(rows).score_samples(rows)
    assert_allclose(som.fit(tensor).score_samples(tensor), expected, rtol=1e-3)
    assert SOMClusterer(som, 4).fit(tensor).labels_.max() == 3


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_tensor_is_filled_on_its_device(on_torch, dtype):
    tensor = torch.tensor(INCOMPLETE).to(on_torch["device"], dtype)
    som = ReSTMap((4, 5), **on_torch).fit(tensor)
    filled, rows = som.impute(tensor), tensor.double().numpy(force=True)
    assert (filled.dtype, filled.device) == (dtype, tensor.device)
    assert_allclose(filled.double().numpy(force=True), som.impute(rows), 0.01, 0.01)
    assert tensor.isnan().any()


def test_targets_and_a_start_may_be_tensors_too(device):
    rows, y, weights = X[:200], X[:200, 0] > 0, np.arange(200.0)
    placed = [torch.tensor(a, device=device) for a in (rows, y, weights)]
    placed[0].requires_grad_()  # NumPy refuses that on any device
    placed[2].requires_grad_()
    for kind in (SOMClassifier, SOMRegressor):
        model = kind(grid_shape=(2, 3), random_state=0)
        expected = model.fit(rows, y).score(rows, y, weights)
        assert model.fit(*placed[:2]).score(*placed) == pytest.approx(expected)
    som = ReSTMap((2, 3), init=placed[0][:6], max_iter=0).fit(rows)
    assert_array_equal(som.prototypes_, rows[:6])
    assert metrics.purity_score(placed[1], placed[1]) == 1


def test_a_device_without_float64_keeps_an_offset(monkeypatch):
    def single(self, dtype, device):
        original(self, np.float32, device)

    original = torch_arrays.TorchArrays.__init__
    monkeypatch.setattr(torch_arrays.TorchArrays, "__init__", single)
    som, reference = ReSTMap((4, 5), backend="torch").fit(X + 1e9), ReSTMap((4, 5)).fit(X)
    assert_allclose(som.prototypes_ - 1e9, reference.prototypes_, atol=0.01)
    scores = som.score_samples(X + 1e9)
    expected = som.set_params(backend="numba").score_samples(X + 1e9)
    assert np.median(abs(scores - expected)) < 1e-4
    far_apart = X + 1e4 * (np.arange(len(X)) % 2)[:, None]
    som.set_params(grid_shape=(5, 7)).fit(far_apart)
    assert_array_equal(som.set_params(backend="torch").predict(far_apart), som.labels_)


def test_a_reversed_row():
    rows = X.astype(np.float32)
    som = ReSTMap((4, 5), backend="torch").fit(rows)
    assert som.predict(rows[::-1][:1]) == som.labels_[-1]


def test_an_absent_device_is_refused_and_only_auto_falls_back(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    for device in ["cuda", "cuda:1", "mps"]:
        with pytest.raises(ValueError, match="is absent"):
            ReSTMap(device=device).fit(X)
    with pytest.raises(ValueError, match="runs on the CPU"):
        ReSTMap(backend="numba", device="cuda").fit(X)
    expected = ReSTMap().fit(X).prototypes_
    assert_array_equal(ReSTMap(device="auto").fit(X).prototypes_, expected)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert_array_equal(ReSTMap(device="auto").fit(X).prototypes_, expected)
    for options in [{"device": "cuda"}, {"backend": "torch"}]:
        with pytest.raises(ImportError, match="needs torch"):
            ReSTMap(**options).fit(X)


def test_a_map_from_a_gpu_answers_without_one_and_without_torch(on_torch, monkeypatch):
    som = ReSTMap((4, 5), **on_torch).fit(X)
    stored = pickle.dumps(som.set_params(device="cuda"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert_array_equal(pickle.loads(stored).predict(X), som.labels_)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert_array_equal(pickle.loads(stored).predict(X), som.labels_)


@pytest.mark.parametrize(("n_gpus", "found"), [(0, "cpu"), (1, "cuda"), (2, "cuda:1")])
def test_a_map_from_a_second_gpu_answers_where_it_can(monkeypatch, n_gpus, found):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: n_gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_gpus)
    placement = Placement("torch", "cuda:1")
    assert (
        placement.engine(METRICS["euclidean"], X.dtype, 4, 9, training=False).device
        == found
    )


def test_many_results_come_back_in_one_piece(monkeypatch):
    arrays = torch_arrays.TorchArrays(np.float32, torch.device("meta"))
    parts = [torch.arange(3.0), torch.arange(6).view(2, 3).T, torch.tensor(0.5).double()]
    for fetched, part in zip(arrays.fetch(*parts), parts, strict=True):
        assert_array_equal(fetched, part.numpy(), strict=True)


class Watcher(TorchDispatchMode):
    """Fails on an operation that mixes devices, and notes the largest tensor."""

    largest = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        if function is not torch.ops.aten.copy_.default:
            assert len({t.device for t in tensors if t.ndim}) <= 1, function
        result = function(*args, **kwargs or {})
        sizes = [t.numel() for t in tree_leaves(result) if isinstance(t, torch.Tensor)]
        self.largest = max([self.largest, *sizes])
        return result


@pytest.mark.parametrize("free", [10**6, 10**4], ids=["resident", "streamed"])
@pytest.mark.parametrize("metric", ["euclidean", "correlation", "manhattan"])
@pytest.mark.parametrize("rows", [X, INCOMPLETE], ids=["dense", "nan"])
def test_work_stays_on_the_device_and_comes_back_once(monkeypatch, rows, metric, free):
    """A meta tensor has no values, so any other look at one would raise."""
    som, trips = ReSTMap((6, 6), topology="hexagonal", metric=metric).fit(X), []

    def to_host(values):
        trips.append(values.is_meta)
        return torch.zeros(values.shape, dtype=values.dtype).numpy()

    monkeypatch.setattr(torch_arrays, "to_host", to_host)
    monkeypatch.setattr(torch_arrays, "free_bytes", lambda device: free)
    monkeypatch.setattr("sksom._backends.engine.find_device", torch.device)
    objective = Objective(
        som._grid.neighborhood(1), som.selectivities_, som.activity_offsets_
    )
    prototypes, engine = som.prototypes_, Engine(METRICS[metric], X.dtype, "meta", 1)
    with Watcher() as watcher, engine.open(as_checked(rows, training=True)) as whole:
        assert (whole.resident is not None) == (free > rows.nbytes)
        batch = whole.take(np.arange(0, 600, 3), np.ones(200))
        calls = [
            lambda: batch.ordering_sums(prototypes, objective),
            lambda: batch.energy_sums(prototypes, objective),
            lambda: batch.energy_sums(prototypes, objective._replace(beta=3)),
            lambda: batch.find_bmus(prototypes, 2),
            lambda: batch.energies(prototypes, objective),
            lambda: batch.log_density(som._mixture),
            lambda: whole.assign(prototypes),
            whole.bounds,
        ]
        for call in calls:
            trips.clear()
            call()
            assert trips == [True]
    assert watcher.largest < 200 * 36


@pytest.mark.parametrize("rows", [X, INCOMPLETE], ids=["dense", "nan"])
def test_a_step_takes_one_upload_and_brings_back_nothing_large(monkeypatch, rows):
    class Uploads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            given = [t for t in tree_leaves(args) if isinstance(t, torch.Tensor) and t.ndim]
            self.count += getattr(result, "is_meta", False) and any(t.is_cpu for t in given)
            return result

    def to_host(values):
        sizes.append(values.numel() * values.element_size())
        return torch.zeros(values.shape, dtype=values.dtype).numpy()

    som, sizes = ReSTMap((6, 6), batch_size=100, max_iter=4, tol=0), []
    table, rng = as_checked(rows, training=True), np.random.default_rng(0)
    monkeypatch.setattr(torch_arrays, "to_host", to_host)
    monkeypatch.setattr(torch_arrays, "free_bytes", lambda device: 10**8)
    monkeypatch.setattr("sksom._backends.engine.find_device", torch.device)
    engine = Engine(METRICS["euclidean"], X.dtype, "meta", 1)
    with (
        data_in_memory(table, None, engine._replace(device=None), rng) as data,
        engine.open(table) as placed,
    ):
        data = data._replace(rows=placed, whole=placed)
        fit = Fit(som, data, None, stream=False, feature_names=None)
        steps = iter(fit.steps())
        fit.take([next(steps)])
        with Uploads() as uploads, torch.device("cpu"):  # as under a user's default device
            fit.take(steps)
    assert uploads.count == 3
    assert max(sizes) < 36 * X[0].nbytes


@pytest.mark.gpu
def test_a_tall_fit_asks_little_of_a_device(request):
    if not request.config.pluginmanager.has_plugin("stand_in"):
        pytest.skip("only the stand-in counts")
    rows = make_blobs(100_000, 32, centers=24, random_state=0)[0].astype(np.float32)
    counts = request.getfixturevalue("device_counts")
    ReSTMap((30, 30), device="cuda", random_state=0).fit(rows)
    assert 1000 < counts["operations"] <= 2000
    assert 10 < counts["transfers"] <= 30


def test_steps_that_ran_ahead_have_the_same_history(on_torch):
    rows = make_blobs(6000, 5, centers=4, random_state=0)[0]
    ours, theirs = (
        ReSTMap((16, 16), random_state=0, **place).fit(rows) for place in (on_torch, {})
    )
    for name, values in theirs.history_.items():
        assert_allclose(ours.history_[name], values, atol=1e-3)


def test_a_loose_tol_ends_a_large_fit_early(on_torch):
    rows = make_blobs(6000, 5, centers=4, random_state=0)[0]
    assert ReSTMap((4, 4), tol=0.1, random_state=0, **on_torch).fit(rows).n_iter_ < 35
