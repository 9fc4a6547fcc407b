"""A fitted map, as the estimators, metrics and plots use it."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, ClassVar, Concatenate, Literal, NamedTuple, ParamSpec, cast

import numpy as np

from sksom._backends import BMUs, Rows
from sksom._backends.engine import Placement
from sksom._base.devices import on_host
from sksom._base.estimator import Estimator
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._density.mixture import Mixture
from sksom._input.checks import working_dtype
from sksom._input.containers import refuse_lazy
from sksom._input.dask import check_chunk, map_parts, map_rows
from sksom._input.filling import filled_like
from sksom._model.energy import Objective
from sksom._model.grid import Grid
from sksom._model.metric import Metric
from sksom._restmap.imputation import completions, fill_missing
from sksom._restmap.training_data import data_in_memory

Options = ParamSpec("Options")

# A row's company is min(3 * the mean hits, 10% of all hits), among its 8 nearest units.
_COMPANY_UNITS = 3
_MOST_COMPANY = 0.1
_NEAREST_UNITS = 8


def _row_wise(
    method: Callable[Concatenate["FittedMap", Table, Options], Array],
) -> Callable[Concatenate["FittedMap", Any, Options], Array]:
    """Let a method on tables take any input. For a Dask array it returns one too."""

    @wraps(method)
    def read_first(
        self: "FittedMap", X: Any, /, *args: Options.args, **kwargs: Options.kwargs
    ) -> Array:
        rows = X if isinstance(X, Table) else self.check(X)
        if isinstance(rows, Table):
            return method(self, rows, *args, **kwargs)
        # Workers get the map without the estimator that checks the columns.
        shipped = replace(self, check=check_chunk)
        if method.__name__ != "log_density":  # the density is most of the map's size
            shipped = replace(shipped, mixture=cast(Mixture, None))
        task = partial(_call, shipped, method.__name__, args, kwargs)
        example = self.prototypes[:1].astype(working_dtype(rows))
        return map_rows(task, rows, task(Table(example, example.dtype)))

    return read_first


def _call(fitted: "FittedMap", name: str, args: tuple, kwargs: dict, table: Table) -> Array:
    return getattr(fitted, name)(table, *args, **kwargs)


class ImageLayout(NamedTuple):
    shape: tuple[int, ...]
    channels: str  # "first" or "last"


@dataclass(frozen=True, kw_only=True)
class FittedMap:
    """Later fits of the estimator leave it as it is.

    X is what the estimator takes, or the `Table` that `read` made of that.
    """

    grid: Grid
    metric: Metric
    prototypes: Array
    selectivities: Array
    activity_offsets: Array
    activity_median: float
    activity_spread: float
    final_radius: float
    mixture: Mixture
    hits: Array  # the weight of each unit's training rows
    bounds: Array  # the least and greatest value met in each column
    history: Mapping[str, Array]
    n_iter: int
    n_rows_seen: int
    assign: str = "nearest"
    placement: Placement = Placement()  # noqa: RUF009  (it is immutable)
    # Validates X, and encodes it for a deep map. It gives a Table or a Dask array.
    check: Callable[[Any], Any] = check_chunk
    feature_names: Array | None = None  # of the prototypes' columns
    images: ImageLayout | None = None  # if it takes images
    # Whether the prototypes' columns are those of the map's input.
    keeps_columns: ClassVar[bool] = True

    @property
    def n_features(self) -> int:
        return self.prototypes.shape[1]

    def read(self, X: Any) -> Table:
        """Return rows in memory as the map sees them, for several calls to share."""
        table = X if isinstance(X, Table) else self.check(X)
        refuse_lazy(table)
        return table

    def open(self, table: Table) -> AbstractContextManager[Rows]:
        """Hand rows to a back end."""
        dtype = np.promote_types(table.dtype, self.prototypes.dtype)
        stand_in = None if table.empty is None else self.codebook(dtype)[self.hits.argmax()]
        engine = self.placement.engine(
            self.metric, dtype, self.grid.n_units, self.n_rows_seen, training=False
        )
        return engine.open(table, None, stand_in)

    def learned_weights(self, table: Table, weights: Array | None) -> Array:
        """Return the weights, with 0 for the rows that a fit of this map sets aside."""
        engine = self.placement.engine(
            self.metric, table.dtype, self.grid.n_units, self.n_rows_seen, training=False
        )
        with data_in_memory(table, weights, engine, np.random.default_rng(0)) as data:
            kept = data.sampler.weights
        return np.ones(table.values.shape[0]) if kept is None else kept

    def codebook(self, dtype: np.dtype) -> Array:
        """Return the prototypes as a back end of this precision needs them."""
        return self.metric.prepare_prototypes(self.prototypes.astype(dtype, copy=False))

    def prototype_distances(self, first: Array, second: Array) -> Array:
        """Return the metric's distances between pairs of units."""
        return self.metric.paired_distances(
            self.codebook(self.prototypes.dtype), first, second
        )

    def find_bmus(self, X: Any, count: int = 1, among: Any = slice(None)) -> BMUs:
        """Return each row's nearest units, as positions ``among`` the units.

        The distances of a row without any value are NaN.
        """
        found = np.asarray(self._packed_bmus(X, count, among))
        return BMUs(found[:, :count].astype(np.intp), found[:, count:])

    @_row_wise
    def predict(self, table: Table) -> Array:
        """Return `labels`, with a warning of rows without any value."""
        if (empty := table.empty) is not None:
            warnings.warn(
                f"{empty.sum()} row(s) of X have no value at all, and get the most "
                "probable unit.",
                stacklevel=4,
            )
        return self.labels(table)

    def labels(self, table: Table) -> Array:
        """Return each row's BMU, by the rule that `assign` names."""
        if self.assign == "energy":
            units = self._energy_bmus(table)[0]
        else:
            with self.open(table) as rows:
                units = rows.find_bmus(self.codebook(rows.dtype), 1).units[:, 0]
        if (empty := table.empty) is not None:
            units[empty] = self.hits.argmax()
        return units

    @_row_wise
    def transform(self, table: Table, output: str) -> Array:
        if output == "coordinates":
            return self.grid.coordinates()[self.predict(table)].astype(table.dtype)
        with self.open(table) as rows:
            result = rows.distances(self.codebook(rows.dtype))
        if output != "distances":
            result *= -self.selectivities
            result += self.activity_offsets
        result = result.astype(table.dtype, copy=False)
        if output == "activities":
            # A far outlier with a unit of its own can exceed the type's range.
            np.minimum(result, np.log(np.finfo(result.dtype).max / 2), out=result)
            np.exp(result, out=result)
        return result

    @_row_wise
    def energy(self, table: Table) -> Array:
        return self._energy_bmus(table)[1]

    @_row_wise
    def log_density(
        self, table: Table, missing: Literal["marginalize", "rescale"] = "marginalize"
    ) -> Array:
        """With "rescale", rows with missing values score on the scale of complete ones."""
        with self.open(table) as rows:
            mixture = self.mixture.astype(rows.dtype)
            if table.missing is None:
                return rows.log_density(mixture)
            scores, whole = np.empty(rows.n_rows), np.flatnonzero(table.missing == 0)
            if len(whole):
                scores[whole] = rows.take(whole).log_density(mixture)
            for at, found, _ in completions(
                rows, table.missing, mixture, self.metric, with_means=False
            ):
                scores[at] = found.rescaled if missing == "rescale" else found.log_density
        return scores

    def familiarity(self, table: Table) -> Array:
        """Return a score that is low for odd rows, even if the map was trained on them.

        It is the mean distance to the nearest units that hold some rows together, negated.
        The density would hide such a row: its unit widens towards it, or is its alone.
        """
        used = np.flatnonzero(self.hits)
        hits = self.hits[used]
        company = min(_COMPANY_UNITS * hits.mean(), _MOST_COMPANY * hits.sum())
        units, distances = self.find_bmus(table, min(_NEAREST_UNITS, len(used)), used)
        weights = np.diff(hits[units].cumsum(axis=1).clip(max=company), prepend=0)
        means = np.average(distances, axis=1, weights=weights)
        return -np.nan_to_num(means)  # a row without any value departs from nothing

    def misfits(self, table: Table) -> Array:
        """Return the positions of rows that are odd, though near a prototype."""
        return np.zeros(0, np.intp)

    def impute(self, X: Any) -> Any:
        """Return a copy of X, with conditional means for the missing values."""
        table = self.check(X)
        if not isinstance(table, Table):
            return map_parts(replace(self, check=check_chunk).impute, X)
        return filled_like(X, table.values, self.filled(table))

    def filled(self, table: Table) -> Any:
        """Return a dense or CSR copy, with conditional means for the missing values."""
        filled = on_host(table.values).astype(table.dtype)
        if table.missing is None:
            return filled
        with self.open(table) as rows:
            mixture = self.mixture.astype(rows.dtype)
            for at, found, placed in completions(
                rows, table.missing, mixture, self.metric, with_means=True
            ):
                expected = np.clip(found.expected, *self.bounds)
                fill_missing(filled, at, expected, placed, self.metric)
        return filled

    def imputed(self, table: Table) -> Table:
        """Return a table without missing values."""
        return Table(self.filled(table), table.dtype) if table.has_missing else table

    def complete_rows(self, table: Table) -> Any:
        """Return a dense or CSR matrix of an imputed table, as the map sees its rows."""
        with self.open(table) as rows:
            return rows.to_matrix().astype(np.float64, copy=False)

    @_row_wise
    def _packed_bmus(self, table: Table, count: int, among: Any) -> Array:
        """Return units and then distances in one array, as a Dask chunk must be."""
        with self.open(table) as rows:
            found = np.hstack(rows.find_bmus(self.codebook(rows.dtype)[among], count))
        if (empty := table.empty) is not None:
            found[empty, count:] = np.nan
        return found

    def _energy_bmus(self, table: Table) -> tuple[Array, Array]:
        neighborhood = self.grid.neighborhood(self.final_radius)
        objective = Objective(neighborhood, self.selectivities, self.activity_offsets)
        with self.open(table) as rows:
            return rows.energies(self.codebook(rows.dtype), objective)


class MapEstimator(Estimator):
    """An estimator that is a map."""

    def __sksom_map__(self) -> FittedMap:
        """Return the fitted map, or raise a `NotFittedError`."""
        raise NotImplementedError


class DeepMapEstimator(MapEstimator):
    """A map over features that it learns. They fit the training rows more closely."""
