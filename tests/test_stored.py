"""Models stored by released versions. Add a file for each new format; never rewrite one.

A file holds some rows, and a list of fitted estimators with their answers for those rows.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sksom._base import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_models_answer_as_they_did_and_go_on_learning(version):
    path = Path(__file__).parent / "stored" / f"format_{version}.pickle"
    X, models = pickle.loads(path.read_bytes())
    for model, answers in models:
        for method, expected in answers.items():
            check = assert_array_equal if method == "predict" else assert_allclose
            check(getattr(model, method)(X), expected)
        if hasattr(model, "partial_fit"):
            scores = model.partial_fit(X).score_samples(X)
            assert np.isfinite(scores).all()
            assert scores.mean() > answers["score_samples"].mean()
