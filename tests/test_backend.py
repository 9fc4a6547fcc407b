"""The back ends against the naive reference."""

import itertools
from functools import partial
from types import SimpleNamespace

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sksom._backends.array.host import NumpyArrays
from sksom._backends.array.rows import ArrayRows
from sksom._backends.numba.rows import NumbaRows
from sksom._base.threads import workers
from sksom._model.energy import Objective
from sksom._model.grid import Grid
from sksom._model.metric import METRICS

CASES = [
    *itertools.product(
        ["rectangular", "hexagonal"],
        ["zpc", "periodic"],
        ["euclidean", "sqeuclidean", "cosine"],
        [((4, 7), 0.6), ((6, 3), 2.5), ((2, 1), 1.0)],
    ),
    ("rectangular", "zpc", "manhattan", ((4, 12), 0.6)),
    ("hexagonal", "periodic", "manhattan", ((6, 3), 2.5)),
    ("hexagonal", "zpc", "correlation", ((4, 7), 0.6)),
]


@pytest.fixture
def pool():
    with workers(2) as pool:
        yield pool


@pytest.fixture(
    params=["numba", "numpy", "torch", pytest.param("gpu", marks=pytest.mark.gpu)]
)
def make_rows(request, pool, as_for_large_tables):
    def make(X, dtype, metric="euclidean", weights=None):
        common = X, np.dtype(dtype), METRICS[metric], pool, weights
        if request.param == "numba":
            return NumbaRows(*common)
        return ArrayRows(*common, xp=arrays(np.dtype(dtype)))

    if request.param in ("torch", "gpu"):
        torch = pytest.importorskip("torch")
        from sksom._backends.array.torch import TorchArrays

        device = torch.device("cpu" if request.param == "torch" else "cuda")
        arrays = partial(TorchArrays, device=device)
    else:
        arrays = partial(NumpyArrays, workers=pool)
    return make


@pytest.fixture(params=CASES, ids=str)
def case(request, rng, make_rows):
    topology, boundary, metric, (shape, radius) = request.param
    grid = Grid(*shape, topology == "hexagonal", boundary == "periodic")
    X, weights = rng.normal(1, size=(300, 3)), rng.uniform(0, 2, 300)
    prototypes = rng.normal(1, size=(grid.n_units, 3))
    s, o = rng.uniform(0.5, 2, (2, grid.n_units))
    return SimpleNamespace(
        X=naive.directions(X, metric),
        weights=weights,
        prototypes=naive.directions(prototypes, metric),
        metric=metric,
        g=naive.neighborhood(naive.grid_distances(*shape, topology, boundary), radius),
        s=s,
        o=o,
        objective=Objective(grid.neighborhood(radius), s, o, floor=1e-9),
        rows=lambda dtype=float: make_rows(X, dtype, metric, weights),
    )


def naive_energy(case, prototypes, beta=None):
    return naive.energy(
        case.X, case.weights, prototypes, case.metric, case.g, case.s, case.o, beta
    )


@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-8), (np.float32, 1e-4)])
def test_distances_winners_and_moments(case, dtype, atol):
    rows, prototypes = case.rows(dtype), case.prototypes.astype(dtype)
    d = naive.distances(case.X, case.prototypes, case.metric)
    assert_allclose(rows.distances(prototypes), d, atol=atol)

    units, nearest = rows.find_bmus(prototypes, 2)
    assert_array_equal(units, np.argsort(d, axis=1)[:, :2])
    assert_allclose(nearest, np.sort(d, axis=1)[:, :2], atol=atol)

    assignment = rows.assign(prototypes)
    assert_array_equal(assignment.labels, d.argmin(axis=1))
    assert_allclose(assignment.moments, np.average([d, d**2], 1, case.weights), rtol=atol)

    c = naive.smoothed(case.X, case.prototypes, case.metric, case.g, case.s, case.o)
    winners, energies = rows.energies(prototypes, case.objective)
    assert_array_equal(winners, c.argmax(axis=1))
    assert_allclose(energies, c.max(axis=1), atol=atol)


def test_ordering_sums(case):
    d = naive.distances(case.X, case.prototypes, case.metric)
    strengths = case.g[d.argmin(axis=1)]
    pull, mass = naive.pull_and_mass(case.X, case.weights, case.prototypes, strengths)
    sums = case.rows().ordering_sums(case.prototypes, case.objective)
    assert_allclose(sums.pull, pull, atol=1e-9)
    assert_allclose(sums.mass, mass, atol=1e-9)


def test_energy_sums(case):
    c = naive.smoothed(case.X, case.prototypes, case.metric, case.g, case.s, case.o)
    strengths = shares = case.g[c.argmax(axis=1)]
    if case.metric in ("euclidean", "manhattan"):
        strengths = shares / naive.distances(case.X, case.prototypes, case.metric)
    pull, mass = naive.pull_and_mass(case.X, case.weights, case.prototypes, strengths)
    sums = case.rows().energy_sums(case.prototypes, case.objective)
    if case.metric == "manhattan":
        residuals = case.X[:, None] - case.prototypes
        pull, by_column = (
            np.average(shares[..., None] * part, 0, case.weights)
            for part in (np.sign(residuals), 1 / abs(residuals))
        )
        assert_allclose(sums.column_mass, by_column, rtol=1e-2, atol=1e-3)
    assert_allclose(sums.pull, pull, atol=1e-6)
    assert_allclose(sums.mass, mass, atol=1e-6)
    assert_allclose(sums.support, np.average(shares, 0, case.weights), atol=1e-6)


@pytest.mark.parametrize("beta", [None, 2.0, 300.0])
def test_gradient_agrees_with_finite_differences(case, beta, rng):
    sums = case.rows().energy_sums(case.prototypes, case.objective._replace(beta=beta))
    assert sums.energy == pytest.approx(naive_energy(case, case.prototypes, beta))
    gradient = METRICS[case.metric].slope * case.s[:, None] * sums.pull
    if METRICS[case.metric].spherical:  # only the part along the sphere changes a direction
        gradient -= (gradient * case.prototypes).sum(1, keepdims=True) * case.prototypes
    for direction in rng.normal(size=(3, *gradient.shape)):
        ahead = naive_energy(case, case.prototypes + 1e-7 * direction, beta)
        behind = naive_energy(case, case.prototypes - 1e-7 * direction, beta)
        slope = (ahead - behind) / 2e-7
        assert (gradient * direction).sum() == pytest.approx(slope, abs=1e-5)


def test_single_precision_finds_the_nearest_unit_in_far_apart_clusters(rng, make_rows):
    def two_clusters(n):
        return (rng.normal(size=(n, 4)) + rng.choice([0, 1e4], (n, 1))).astype("f")

    X, prototypes = two_clusters(500), two_clusters(40)
    rows = make_rows(X, X.dtype)
    d = naive.distances(X, prototypes)
    assert_array_equal(rows.find_bmus(prototypes, 3)[0], np.argsort(d, axis=1)[:, :3])
    assert_allclose(rows.distances(prototypes), d, rtol=1e-4)


def test_sums_of_many_slabs_add_up(rng, make_rows):
    X, prototypes = rng.normal(size=(5000, 2000)), rng.normal(size=(4, 2000))
    objective = Objective(Grid(2, 2).neighborhood(1), np.ones(4), np.ones(4), floor=1e-9)
    rows = make_rows(X, X.dtype)
    halves = [rows.take(part, np.ones(1250)) for part in np.arange(5000).reshape(4, -1)]
    assert_allclose(
        rows.energy_sums(prototypes, objective).pull,
        np.mean([half.energy_sums(prototypes, objective).pull for half in halves], 0),
        atol=1e-12,
    )
