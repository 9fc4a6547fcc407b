import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from sksom._base.copies import key_multipliers, row_keys


@pytest.fixture(params=[np.float32, np.float64])
def rows(request, rng):
    values = [0.0, -0.0, np.nan, -np.nan, 1, -1, 2, 1e-30, 1e30]
    return rng.choice(values, (5000, 4)).astype(request.param)


def test_only_equal_rows_share_a_key(rows):
    kinds = np.unique(np.nan_to_num(rows, nan=7) + 0.0, axis=0, return_inverse=True)[1]
    pairs = set(zip(kinds.ravel(), row_keys(rows), strict=True))
    assert len(pairs) == kinds.max() + 1 == len(set(row_keys(rows)))


def test_sparse_and_strided_rows_have_the_same_keys(rows):
    assert_array_equal(row_keys(csr_array(rows)), row_keys(rows))
    assert_array_equal(row_keys(np.asfortranarray(rows)), row_keys(rows))


def test_torch_rows_have_the_same_keys(rows):
    import torch

    keys = row_keys(torch.from_numpy(rows), torch.from_numpy(key_multipliers(4)))
    assert_array_equal(keys, row_keys(rows))
