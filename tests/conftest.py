import os
import sys

# Without it, scikit-learn skips one of its estimator checks. SciPy reads it on import.
os.environ["SCIPY_ARRAY_API"] = "1"
os.environ["MPLBACKEND"] = "agg"
if "PYTEST_XDIST_WORKER" in os.environ:
    # OpenMP is far slower on cores that it shares. Tests of threads ask for theirs.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="2")

import numpy as np
import pytest
from sklearn.datasets import load_digits

from sksom._backends import engine
from sksom._base.devices import find_device

# Most tables here are small, and would never reach the compiled kernels. `as_shipped` lets
# NumPy take them again.
SHIPPED_LIMIT, engine._LEAST_COMPILED_DISTANCES = engine._LEAST_COMPILED_DISTANCES, 0


def pytest_configure(config):
    # Triton reads this on import, and then runs its kernels with NumPy.
    if config.option.markexpr != "gpu":
        os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def digits():
    X = load_digits().data
    X.flags.writeable = False
    return X


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def as_shipped(monkeypatch):
    monkeypatch.setattr(engine, "_LEAST_COMPILED_DISTANCES", SHIPPED_LIMIT)


@pytest.fixture
def as_for_large_tables(monkeypatch):
    """Measure by matrix products, which tiny tables would otherwise never reach."""
    monkeypatch.setattr("sksom._backends.array.block_rows._DIRECT_VALUES", 0)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """The CPU, and the GPU under `make test-gpu`, which fails without one."""
    if request.param == "cpu":
        return "cpu"
    found = find_device("auto").type
    assert found != "cpu", "torch finds no GPU"
    return found
