"""How far sample covariances are shrunk. The data sets both amounts."""

import numpy as np

from sksom._base.types import Array

# With as many rows as features the least eigenvalues are 0 by chance. Claiming fewer rows
# costs little, and keeps clear of that case.
_DISCOUNT = 0.9
_PRIOR_ROWS = 2.0 ** np.arange(0, 12.5, 0.5)


def shrunk_eigenvalues(values: Array, n_rows: float) -> Array:
    """Return the variance that fresh rows will have along a sample's eigenvectors.

    This is the nonlinear shrinkage of Ledoit and Péché. Unlike a ridge, it evens out the
    noise and leaves a tight relation tight. The values must be in rising order.
    """
    n_rows *= _DISCOUNT
    n_null = max(len(values) - max(int(n_rows), 1), 0)
    seen = values[n_null:].clip(1e-14 * values[-1] + 1e-100)
    points = seen * (1 - 1j * n_rows ** (-1 / 3))
    stieltjes = np.sum(seen / (points[:, None] - seen), axis=1) / n_rows
    shrunk = seen / np.abs(1 + stieltjes) ** 2
    unseen = min(len(seen) / max(n_null, 1) / np.mean(1 / seen), shrunk.mean())
    return np.r_[np.full(n_null, unseen), shrunk].clip(max=seen[-1])


def prior_rows(spectra: Array, freedom: Array) -> float:
    """Return how many rows the pool is worth to a unit, by leave-one-out likelihood.

    ``spectra`` has the eigenvalues of some units' scatters, whitened by the pool. As in
    generalised cross-validation, each row is given its unit's mean leverage.
    """
    prior, n_features = _PRIOR_ROWS[:, None], spectra.shape[1]
    sums, others = spectra + prior[..., None], freedom - 1 + prior
    leverage = (np.sum(spectra / sums, axis=2) / freedom).clip(max=1 - 1e-9)
    losses = np.log(sums).sum(axis=2) + np.log1p(-leverage) - n_features * np.log(others)
    losses += others * leverage / (1 - leverage)
    return float(_PRIOR_ROWS[losses.sum(axis=1).argmin()])
