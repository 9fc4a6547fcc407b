"""The statistics of units' rows on a torch device. `row_groups.py` has the host's."""

from sksom._base.arrays import Values, module_of
from sksom._base.copies import row_keys


def standardized(
    rows: Values, shares: Values, prototypes: Values, ranges: Values, multipliers: Values
) -> tuple[Values, ...]:
    """Return the factors of (units, rows, features), and then the fields of `Spread`."""
    module = module_of(rows)
    missing, across = module.isnan(rows), shares[:, None]
    rows = module.where(missing, prototypes[:, None], rows)
    keys = row_keys(rows, multipliers)
    factors = (rows - rows[:, :1]) / ranges
    shifts = across @ factors
    factors = (factors - shifts) * shares[..., None] ** 0.5
    lacking = (across @ missing.to(rows.dtype))[:, 0]
    return factors, rows[:, 0], shifts[:, 0], (factors**2).sum(axis=1), lacking, keys
