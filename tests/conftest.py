import os
import sys

# Without it, scikit-learn skips one of its estimator checks. SciPy reads it on import.
os.environ["SCIPY_ARRAY_API"] = "1"
os.environ["MPLBACKEND"] = "agg"

import numpy as np
import pytest
from sklearn.datasets import load_digits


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
def as_for_large_tables(monkeypatch):
    """Measure by matrix products, which tiny tables would otherwise never reach."""
    monkeypatch.setattr("sksom._backends.array.rows._DIRECT_VALUES", 0)
