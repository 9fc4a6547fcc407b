import naive
import numpy as np
import pytest

from sksom import ReSTMap
from sksom.metrics import quantization_error, topographic_error


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_quantization_error_is_a_mean_distance(metric):
    som = ReSTMap((1, 1), metric=metric).fit([[5, 6, 7, 8]])
    assert quantization_error(som, [[1, 2, 3, 4]]) == 8


@pytest.mark.parametrize("shape", [(11, 7), (7, 11)])
@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("boundary", ["zpc", "periodic"])
def test_topographic_error_by_brute_force(rng, shape, topology, boundary):
    if (topology, boundary) == ("hexagonal", "periodic"):
        shape = (shape[0] + 1, shape[1])
    X = rng.normal(size=(500, 5))
    som = ReSTMap(shape, topology=topology, boundary=boundary).fit(X)
    on_grid = naive.grid_distances(*shape, topology, boundary)
    expected = naive.topographic_error(X, som.prototypes_, on_grid)
    assert topographic_error(som, X) == expected > 0


def test_a_single_unit_makes_no_topographic_error():
    assert topographic_error(ReSTMap((1, 1)).fit(np.eye(3)), np.eye(3)) == 0
