import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose

from sksom import ReSTMap
from sksom._backends.numba import kernels
from sksom._model.grid import Grid


def gaussian_matrix(grid, radius):
    out = np.empty((grid.n_units, grid.n_units))
    kernels.convolve(grid.neighborhood(radius), np.eye(grid.n_units), out)
    return out


@pytest.mark.parametrize("row", [2, 3])
def test_an_inner_hexagon_has_six_neighbours(row):
    coordinates = Grid(6, 5, hexagonal=True).coordinates()
    distances = np.linalg.norm(coordinates - coordinates[row * 5 + 2], axis=1)
    assert np.isclose(distances, 1).sum() == 6


@pytest.mark.parametrize("shape", [(4, 7), (6, 4), (2, 2), (2, 1), (8, 1), (2, 19)])
@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("boundary", ["zpc", "periodic"])
@pytest.mark.parametrize("radius", [0.1, 1.0, 5.0])
def test_the_kernel_is_a_gaussian_of_grid_distance(shape, topology, boundary, radius):
    grid = Grid(*shape, topology == "hexagonal", boundary == "periodic")
    on_grid = naive.grid_distances(*shape, topology, boundary)
    g = gaussian_matrix(grid, radius)
    assert_allclose(g, np.exp(-0.5 * (on_grid / radius) ** 2), atol=1e-9)
    assert_allclose(g, g.T, atol=1e-15)
    assert_allclose(grid.distance(*np.indices(g.shape)), on_grid, atol=1e-12)


def test_the_kernel_at_one_radius():
    assert gaussian_matrix(Grid(1, 9), 3.0)[0, 3] == pytest.approx(np.exp(-0.5))


def test_units_are_numbered_row_by_row(rng):
    som = ReSTMap((3, 5)).fit(rng.normal(size=(20, 2)))
    assert som.unit_coordinates_[2 * 5 + 4].tolist() == [4, 2]


def test_a_hexagonal_torus_needs_even_rows():
    with pytest.raises(ValueError, match="even number of rows"):
        ReSTMap((5, 4), topology="hexagonal", boundary="periodic").fit(np.eye(3))
