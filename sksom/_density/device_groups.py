"""The statistics of units' rows on a torch device. `row_groups.py` has the host's."""

import numpy as np

from sksom._base.arrays import Values, module_of
from sksom._base.types import Array


def bit_multipliers(row: Array) -> Array:
    """Return an odd number for each 32 bits of a row."""
    return np.random.default_rng(0).integers(2**63, size=row.nbytes // 4) | 1


def standardized(
    rows: Values, shares: Values, prototypes: Values, ranges: Values, multipliers: Values
) -> tuple[Values, ...]:
    """Return the factors of (units, rows, features), and then the fields of `Spread`."""
    module = module_of(rows)
    missing, across = module.isnan(rows), shares[:, None]
    rows = module.where(missing, prototypes[:, None], rows)
    factors = (rows - rows[:, :1]) / ranges
    # Sums of integers do not depend on their order. Adding 0 turns -0 into 0.
    keys = ((factors + 0.0).view(module.int32) * multipliers).sum(axis=2)
    shifts = across @ factors
    factors = (factors - shifts) * shares[..., None] ** 0.5
    lacking = (across @ missing.to(rows.dtype))[:, 0]
    return factors, rows[:, 0], shifts[:, 0], (factors**2).sum(axis=1), lacking, keys
