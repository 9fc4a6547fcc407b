"""Some distinct rows of a fit, for the leading axes and the pooled covariance."""

from functools import cached_property

from scipy.sparse import issparse

from sksom._base.centering import squared_from, weighted_mean
from sksom._base.copies import Distinct
from sksom._base.sampling import fixed_draw, spread_evenly
from sksom._base.types import Array
from sksom._density.projection import LeadingAxes
from sksom._restmap.initialization import mean_imputed
from sksom._restmap.training_data import TrainingData

_ROWS = 4096
_ROWS_PER_UNIT = 4
_MOST_VALUES = 2**24
_MOST_DENSIFIED_VALUES = 2**21  # of sparse rows


class RowSample:
    """Each row is there once, with its copies' weight, and the values decide the order."""

    def __init__(self, data: TrainingData, n_units: int) -> None:
        n_features, size = data.bounds.shape[1], max(_ROWS, _ROWS_PER_UNIT * n_units)
        if not data.sparse:
            size = min(size, max(_MOST_VALUES // n_features, 2))
        indices, weights = fixed_draw(data.sampler.weights, data.rows.n_rows, size)
        rows = data.rows.take(indices)
        matrix = rows.to_matrix()
        first, _, self._shares = Distinct.of(matrix, rows.dtype, weights / weights.sum())
        self._rows, self._bounds = rows.take(first), data.bounds
        self.matrix = matrix[first]  # dense or CSR

    @cached_property
    def leading(self) -> LeadingAxes:
        complete = self.matrix
        if self._rows.has_missing:
            complete = mean_imputed(complete, self._shares, self._bounds)
        return LeadingAxes.of(complete, self._shares, self._rows.workers)

    def mean_and_variance(self) -> tuple[Array, float]:
        """Return those of complete rows, with the variance summed over the columns."""
        mean = weighted_mean(self.matrix, self._shares)
        return mean, float(self._shares @ squared_from(mean, self.matrix))

    def dense(self, codebook: Array) -> tuple[Array, Array]:
        """Return the rows, or some of sparse ones, and their two nearest units."""
        rows, values = self._rows, self.matrix
        if issparse(values):
            most = max(_MOST_DENSIFIED_VALUES // codebook.shape[1], 2)
            rows = rows.take(spread_evenly(rows.n_rows, most))
            values = rows.to_numpy()
        return values, rows.find_bmus(codebook, min(len(codebook), 2)).units
