"""Score rows with maps that have not seen them."""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, issparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import gen_batches

from sksom._base.copies import row_keys
from sksom._base.devices import on_host
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._density.low_rank import EXACT_SIZE
from sksom._detector.folds import N_FOLDS, deal_folds, find_originals, is_smooth
from sksom._detector.modes import LEAST_MODE_ROWS
from sksom._detector.regime import Scorer, sparseness
from sksom._input.tabular import as_checked
from sksom._restmap.fitted_map import FittedMap
from sksom._wrapping.unwrap import fitted_map

# Enough rows are held out to expect this many false alarms among them.
CALIBRATION_ALARMS = 100
# So many are scored again, with up to this share of their values hidden.
_MASKED_ROWS, _MOST_MASKED = 1500, 0.7
# In wide data the last tenth of the rows still moves the scores' level. So many folds
# measure what the tenth before it did.
_TREND_FOLDS = 4
# Order and ties are judged on samples of this many values.
_SAMPLE_VALUES = 2**21


class HeldOut(NamedTuple):
    """The map's own scores of rows that it has not seen."""

    scores: Array
    sparseness: Array
    modes: Array
    masked: Array  # which of them are copies with more values hidden


def cross_scores(
    som: BaseEstimator, scorer: Scorer, table: Table, rate: float, seed: int
) -> HeldOut:
    """Refit a fitted map without one fold after another, and score those."""
    fitted, rng = fitted_map(som), np.random.default_rng(seed)
    modes = scorer.modes(fitted, table)
    folds = _folds(fitted, table, modes, rate, seed)
    if len(used := np.unique(folds[folds >= 0])) == 0:
        return measure(scorer, fitted, table, modes, rng)

    def without(*left_out: int) -> FittedMap:
        training = with_every_column(table, ~np.isin(folds, left_out))
        return fitted_map(clone(som).fit(table.take(training).values, None))

    parts, trends = [], []
    n_trends = _TREND_FOLDS * (fitted.n_features > EXACT_SIZE and len(used) == N_FOLDS)
    for at, fold in enumerate(used):
        rows, own_modes = table.take(folds == fold), modes[folds == fold]
        parts.append(measure(scorer, without(fold), rows, own_modes, rng, len(used)))
        if at < n_trends:
            fewer = without(fold, used[at + 1])
            scores = scorer.map_scores(fewer, scorer.steadied(fewer, rows))
            trends.append(np.median(parts[-1].scores[: len(scores)] - scores))
    found = HeldOut._make(map(np.concatenate, zip(*parts, strict=True)))
    return found._replace(scores=found.scores + sum(trends) / max(n_trends, 1))


def measure(
    scorer: Scorer,
    fitted: FittedMap,
    table: Table,
    modes: Array,
    rng: np.random.Generator,
    n_parts: int = 1,
) -> HeldOut:
    """Score unseen rows, and some again with values hidden."""
    parts = [(table, modes)]
    maskable = scorer.criterion == "density" and fitted.keeps_columns
    narrow = fitted.n_features <= EXACT_SIZE
    if maskable and (narrow or (table.has_missing and not issparse(table.values))):
        chosen = rng.permutation(len(modes)) < _MASKED_ROWS // n_parts
        values = fitted.dense(table.take(chosen))
        values[rng.random(values.shape) < _MOST_MASKED * rng.random((len(values), 1))] = (
            np.nan
        )
        masked = as_checked(values, training=False)
        if masked.has_values.any():
            parts.append((masked.take(masked.has_values), modes[chosen][masked.has_values]))
    return HeldOut(
        np.concatenate(
            [scorer.map_scores(fitted, scorer.steadied(fitted, t)) for t, _ in parts]
        ),
        np.concatenate([sparseness(t) for t, _ in parts]) * maskable,
        np.concatenate([m for _, m in parts]),
        np.arange(sum(len(m) for _, m in parts)) >= len(modes),
    )


def with_every_column(table: Table, chosen: Array) -> Array:
    """Return a choice of rows, widened until each column has a value among them."""
    if not table.has_missing:
        return chosen
    values, widened = on_host(table.values), chosen.copy()
    missing = csc_array(values != values)
    for column in np.flatnonzero(chosen.astype(np.intp) @ missing == chosen.sum()):
        widened[missing[:, [column]].toarray().argmin()] = True
    return widened


def _folds(fitted: FittedMap, table: Table, modes: Array, rate: float, seed: int) -> Array:
    """Return each row's fold, or -1 for the rows that calibration does not need."""
    n_rows, size = len(modes), max(_SAMPLE_VALUES // fitted.n_features, 3)
    keys = []
    with fitted.open(table) as rows:
        for batch in gen_batches(n_rows, size):
            part = rows.take(np.arange(batch.start, batch.stop)).to_matrix()
            keys.append(row_keys(part))
        some = rows.take(np.arange(0, n_rows, -(-n_rows // size))).to_numpy()
        originals = find_originals(np.concatenate(keys), some)
        first = np.flatnonzero(originals == np.arange(n_rows))[:size]
        smooth = is_smooth(
            np.nan_to_num(rows.take(first).to_numpy() / fitted.mixture.scales)
        )
    folds = deal_folds(originals, modes, smooth, seed)
    if len(np.unique(folds)) < 2:
        return np.full(n_rows, -1)
    rarest = np.unique(modes, return_counts=True)[1].min()
    share = max(CALIBRATION_ALARMS / rate / n_rows, LEAST_MODE_ROWS / rarest)
    return np.where(folds < math.ceil(N_FOLDS * share), folds, -1)
