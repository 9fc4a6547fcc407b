"""Models stored by released versions. Add a file for each new format; never rewrite one.

A file holds some rows, and a list of fitted estimators with their answers for those rows.
`stored/write.py` makes the files of the current format.
"""

import lzma
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor

from sksom import SOMOutlierDetector
from sksom._base.estimator import FORMAT_VERSION

pytestmark = pytest.mark.usefixtures("as_shipped")
FOLDER = Path(__file__).parent / "stored"


def assert_answers(model, X, answers, **tolerance):
    for method, expected in answers.items():
        if method == "predict" and not is_regressor(model):
            assert_array_equal(model.predict(X), expected)
        else:
            assert_allclose(getattr(model, method)(X), expected, **tolerance)
    assert clone(model).get_params().keys() == model.get_params().keys()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_models_answer_as_they_did_and_go_on_learning(version):
    X, models = pickle.loads((FOLDER / f"format_{version}.pickle").read_bytes())
    for model, answers in models:
        if version < 6:
            answers.pop("explain", None)  # it did not blame broken relations
        assert_answers(model, X, answers)
        if isinstance(model, SOMOutlierDetector):
            before = model.estimator_.n_iter_
            # The first file's rows are mostly outliers, and so an episode.
            assert model.partial_fit(X, confirmed=version == 1).estimator_.n_iter_ > before
            assert np.sum(model.predict(X) == -1) <= np.sum(answers["predict"] == -1)
        elif hasattr(model, "partial_fit"):
            scores = model.partial_fit(X).score_samples(X)
            assert np.isfinite(scores).all()
            assert scores.mean() > answers["score_samples"].mean()


@pytest.mark.parametrize("version", range(5, FORMAT_VERSION + 1))
def test_a_wide_map_answers_as_it_did_and_goes_on_learning(version):
    X, ((som, answers),) = pickle.loads(
        (FOLDER / f"format_{version}_wide.pickle").read_bytes()
    )
    assert_answers(som, X, answers, rtol=1e-5, atol=1e-5)
    assert som.partial_fit(X).score(X) > answers["score_samples"].mean()


@pytest.mark.parametrize("version", range(7, FORMAT_VERSION + 1))
def test_a_stored_window_answers_as_it_did(version):
    stored = (FOLDER / f"format_{version}_series.pickle").read_bytes()
    X, ((detector, answers),) = pickle.loads(stored)
    assert_answers(detector, X, answers, atol=1e-9)


def test_a_stored_detector_keeps_its_rate_when_its_density_is_built_anew():
    """The file holds a detector of format 5, fitted on 300 x 70 standard normal rows."""
    stored = lzma.decompress((FOLDER / "format_5_detector.pickle.xz").read_bytes())
    detector, rng = pickle.loads(stored), np.random.default_rng(1)
    fresh = rng.normal(size=(2000, 70)).astype(np.float32)
    for batch in np.split(rng.normal(size=(300, 70)).astype(np.float32), 30):
        detector = pickle.loads(pickle.dumps(detector.partial_fit(batch)))
        assert 0.005 < np.mean(detector.predict(fresh) == -1) < 0.15
    assert detector._stream.regimes[0].former is None


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_a_stored_encoder_reads_text_as_it_did(version):
    X, ((encoder, answers),) = pickle.loads(
        (FOLDER / f"format_{version}_raw.pickle").read_bytes()
    )
    assert_answers(encoder, X, answers)


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_stored_torch_models_answer_as_they_did(version):
    stored = lzma.decompress((FOLDER / f"format_{version}_deep.pickle.xz").read_bytes())
    X, models = pickle.loads(stored)
    for model, answers in models:
        assert_answers(model, X, answers, rtol=1e-3, atol=1e-2)


def test_no_constant_of_the_library_moves_a_fitted_detector(monkeypatch, rng):
    X = rng.normal(size=(300, 5))
    new = np.where(rng.random(X.shape) < 0.1, np.nan, 3 * X)
    stored = pickle.dumps(SOMOutlierDetector(random_state=0).fit(X))
    before = pickle.loads(stored).decision_function(new)
    for name, module in list(sys.modules.items()):
        if name.startswith(("sksom._density.", "sksom._detector.", "sksom._restmap.")):
            for constant, value in list(vars(module).items()):
                if (
                    constant.isupper()
                    and isinstance(value, int | float)
                    and "QUANT" not in constant
                ):
                    monkeypatch.setattr(module, constant, 2 * value)
    assert_allclose(pickle.loads(stored).decision_function(new), before)
    refitted = SOMOutlierDetector(random_state=0).fit(X)
    assert not np.allclose(refitted.decision_function(new), before)
