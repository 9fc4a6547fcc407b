"""The fused search and the estimated steps of large maps, against plain formulas."""

import naive
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs

from sksom import ReSTMap, metrics
from sksom._backends.array.rows import ArrayRows
from sksom._backends.array.torch import TorchArrays
from sksom._base.threads import Workers
from sksom._model.energy import Objective
from sksom._model.grid import Grid
from sksom._model.metric import METRICS


def open_rows(X, metric, weights, device, **options):
    xp = TorchArrays(X.dtype, torch.device(device))
    return ArrayRows(X, X.dtype, METRICS[metric], Workers(), weights, xp=xp, **options)


@pytest.mark.parametrize(
    ("metric", "n_features", "scale"),
    [("euclidean", 3, 1), ("sqeuclidean", 40, 1e12), ("cosine", 70, 1)],
)
@pytest.mark.real_gpu
def test_the_fused_search_is_the_plain_one(device, rng, metric, n_features, scale):
    fused = pytest.importorskip("sksom._backends.array.fused")
    X, weights = scale * rng.normal(1, size=(300, n_features)), rng.uniform(0, 2, 300)
    prototypes = naive.directions(scale * rng.normal(1, size=(150, n_features)), metric)
    d = naive.distances(naive.directions(X, metric), prototypes, metric)
    rows = open_rows(X.astype("f"), metric, weights, device, fused=fused.nearest)
    labels, moments = rows.assign(prototypes.astype("f"))
    assert_array_equal(labels, d.argmin(axis=1))
    assert_allclose(moments, np.average([d, d**2], 1, weights), rtol=1e-4)
    assert_array_equal(rows.find_bmus(prototypes.astype("f"), 1).units[:, 0], labels)


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("boundary", ["zpc", "periodic"])
@pytest.mark.parametrize("shape", [(16, 14), (2, 60)])
def test_under_squares_an_estimated_step_is_exact(device, rng, topology, boundary, shape):
    grid, X = Grid.named(shape, topology, boundary), rng.normal(size=(100, 3))
    prototypes, ones = rng.normal(size=(grid.n_units, 3)), np.ones(grid.n_units)
    objective = Objective(grid.neighborhood(0.6), ones, ones)
    rows = open_rows(X, "sqeuclidean", rng.uniform(0, 2, 100), device)
    assert rows._pulls_on_few(objective)
    for measure in (rows.energy_sums, rows.ordering_sums):
        exact = measure(prototypes, objective)
        estimated = measure(prototypes, objective._replace(approximate=True))
        for ours, theirs in zip(estimated[:5], exact, strict=False):
            assert_allclose(ours, theirs, atol=2e-5)  # the faintest pulls are left out


def test_a_large_map_is_as_good_as_on_the_cpu(device):
    X = make_blobs(20_000, 8, centers=10, random_state=0)[0].astype("f")
    ours, theirs = (
        ReSTMap((42, 42), random_state=0, **place).fit(X)
        for place in ({"backend": "torch", "device": device}, {})
    )
    for measure, tolerance in [
        (metrics.quantization_error, {"rel": 0.01}),
        (metrics.topographic_error, {"abs": 0.02}),
    ]:
        assert measure(ours, X) == pytest.approx(measure(theirs, X), **tolerance)
