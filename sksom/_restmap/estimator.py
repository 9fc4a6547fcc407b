"""The ReSTMap estimator."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from sksom._backends.engine import Placement
from sksom._base.callbacks import watching
from sksom._base.devices import on_host
from sksom._base.estimator import PublicModule
from sksom._base.sklearn_compat import check_feature_names_in, output_config
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._density.mixture import Mixture
from sksom._density.pool import Pool
from sksom._density.projection import LeadingAxes
from sksom._density.unit_stats import UnitStats
from sksom._input.checks import check_weights, working_dtype
from sksom._input.containers import is_lazy
from sksom._input.dask import check_lazy
from sksom._input.tabular import check_table
from sksom._migrations import upgrade_restmap
from sksom._model.activities import Moments
from sksom._model.grid import Grid
from sksom._model.metric import METRICS
from sksom._restmap.fit import Checkpoint, Fit
from sksom._restmap.fitted_map import FittedMap, MapEstimator
from sksom._restmap.params import CONSTRAINTS
from sksom._restmap.screening import StreamPast
from sksom._restmap.summary import Backlog, Summary
from sksom._restmap.training_data import (
    TrainingData,
    count_units,
    data_in_dask,
    data_in_memory,
)


class ReSTMap(TransformerMixin, MapEstimator):
    """An energy-based self-organizing map with log-normal activities.

    The defaults need no tuning, but features are not rescaled: put a scaler first when
    their units differ. X may be an array or memmap, a data frame, a sparse matrix, a
    tensor or a Dask array, and may have missing values. Rows with a few extreme cells are
    left out of training.

    Parameters
    ----------
    grid_shape : (int, int) or "auto", default=(10, 10)
        Rows and columns of the grid; unit = row * cols + col. "auto" takes about
        5 * sqrt(n_samples) units, in the proportions of the data's principal axes.
    topology : {"rectangular", "hexagonal"}, default="rectangular"
        On a hexagonal grid, odd rows lie half a step to the right.
    boundary : {"zpc", "periodic"}, default="zpc"
        "zpc" cuts the neighbourhood off at the edges and rescales it. "periodic" makes
        the grid a torus; a hexagonal one needs an even number of rows.
    metric : {"euclidean", "sqeuclidean", "manhattan", "cosine", "correlation"}, \
default="euclidean"
        The distance between a row and a prototype. "manhattan" gives prototypes near their
        rows' medians. "cosine" is 1 - cosine similarity, and gives prototypes of length 1.
        "correlation" is 1 - Pearson's r, and gives them a mean of 0 too.
    solver : {"batch", "sgd", "adam"}, default="batch"
        "batch" needs no learning rate: it orders the map by moving prototypes to the means
        of their nearest rows, then settles on the energy. "sgd" is the paper's Algorithm
        1, and "adam" follows the same gradient.
    schedule : {"exponential", "linear", "energy"}, default="exponential"
        How the radius falls. "energy" shrinks it whenever the energy stops rising.
    radius_start : float or "auto", default="auto"
        The neighbourhood's first standard deviation, in grid steps. "auto" is a quarter
        of the longer side and at least 1, or `radius_end` on a warm start.
    radius_end : float or "auto", default="auto"
        Its last. Less fits the data more closely, more keeps the map better ordered.
        "auto" rises from 0.25 for 2x2 to 0.58 for a longer side of 10, and on to 0.63 for
        900 units and 0.9 for 10,000.
    self_adaptation : {"late", "always", "never"}, default="late"
        When each unit gets a selectivity and an offset of its own: once the prototypes
        have settled, in all steps (the paper), or never (Heskes' map).
    activity_median : float, default=0.1
        The geometric mean that each unit's activities are held to. Without
        self-adaptation, it holds for all units together.
    activity_spread : float, default=3.0
        Their geometric standard deviation, above 1.
    init : {"pca", "sample", "random"} or array of shape (n_units, n_features), \
default="pca"
        Start on the plane of the two principal axes, on random rows, at random near the
        mean, or from the given prototypes.
    assign : {"nearest", "energy"}, default="nearest"
        Whether a row belongs to the nearest prototype, or to the unit with the highest
        smoothed log-activity (the paper's BMU). Can be changed after `fit`.
    output : {"distances", "activities", "log_activities", "coordinates"}, \
default="distances"
        What `transform` returns: a column for each unit, or the (x, y) of the row's
        unit. Can be changed after `fit`.
    softmax_beta : float, default=None
        Train on the softmax form of the energy with this beta. None is its hard limit,
        which is faster. The batch solver uses it only while it settles.
    adaptation_rate : float in (0, 1] or "auto", default="auto"
        The latest batch's weight in the moving averages behind the selectivities and
        offsets. "auto" averages over about 1000 rows.
    phases : (float, float, float) or "auto", default="auto"
        As shares of `max_iter`: when prototypes start to move, when the radius starts to
        fall, and when it arrives. "auto" is (0, 0, 0.75) for the batch solver, or
        (0, 0, 0.5) under "manhattan", and (0.01, 0.05, 0.75) for the others.
    plateau_tol : float, default=0.01
        The energy schedule shrinks the radius when the energy's gain over the last
        window is below this share of its gain since the start.
    radius_decay : float in (0, 1), default=0.95
        The factor by which the energy schedule shrinks the radius.
    plateau_window : int or "auto", default="auto"
        The energy schedule's time scale in steps. "auto" is 1 for the batch solver, and
        20 for the others.
    forgetting_rate : float in [0, 1] or "auto", default="auto"
        In `partial_fit`, the share of the past that each new row displaces. "auto"
        remembers about 20 rows per unit, and at least 2000; 0 never stops averaging.
    max_iter : int or "auto", default="auto"
        Steps, not epochs. "auto" is 40 for the batch solver (60 under "manhattan") and 1000
        for the others, or ten times that under the energy schedule. 0 keeps the prototypes
        of `init` exactly, and takes all else from X.
    batch_size : int or "auto", default="auto"
        Rows in a step. For the batch solver, "auto" takes all of up to 4096 rows, and
        else a sample that grows as the radius falls. For the others it is 100.
    learning_rate : float or "auto", default="auto"
        For "sgd" and "adam". A number is constant and depends on the data's scale.
        "auto" follows that scale, and falls with the radius.
    tol : float, default=1e-4
        At the final radius, `fit` ends early once no prototype moves by more than this
        share of a typical distance.
    warm_start : bool, default=False
        Whether `fit` starts from the prototypes of the previous fit.
    backend : {"auto", "numba", "torch"}, default="auto"
        "auto" is Numba on the CPU, or NumPy for small tables, which then wait for no
        compiler. On any other device it is torch.
    device : str, default="cpu"
        "cpu", "cuda", "cuda:1", "mps", or "auto" for the best one present. `fit` refuses
        a device that is absent; a fitted map then answers on the CPU.
    n_jobs : int, default=None
        CPU threads, but not torch's. None uses all the cores that joblib and
        threadpoolctl allow. The result does not depend on it.
    random_state : int, RandomState or None, default=None
        Seeds the batches and the random starts. NumPy's global generator is never used.
    verbose : bool, default=False
        Whether `fit` shows a progress bar.

    Attributes
    ----------
    prototypes_ : ndarray of shape (n_units, n_features)
        In the data's own scale and precision.
    grid_shape_ : (int, int)
    unit_coordinates_ : ndarray of shape (n_units, 2)
        Each unit's (x, y) on the grid.
    labels_ : ndarray of shape (n_samples,)
        The unit of each training row; after `partial_fit`, of the last batch. Absent
        after a fit on a Dask array.
    selectivities_, activity_offsets_ : ndarray of shape (n_units,)
        The s and o of each unit's log-activity, o - s * distance.
    history_ : dict of ndarray
        "energy" and "radius" for each step; a stream keeps its last 10,000.
    n_iter_ : int
        Steps taken by `fit` and any later `partial_fit`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    References
    ----------
    A. Gepperth, "An energy-based SOM model not requiring periodic boundary conditions".

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap
    >>> X = load_iris().data
    >>> som = ReSTMap((4, 6), random_state=0).fit(X)
    >>> som.prototypes_.shape, som.transform(X).shape
    ((24, 4), (150, 24))
    """

    __module__ = PublicModule(__name__)
    _parameter_constraints = CONSTRAINTS
    __metadata_request__score: ClassVar = {"sample_weight": False}
    _records: ClassVar = {
        "_grid": Grid,
        "_mixture": Mixture,
        "_unit_stats": UnitStats,
        "pool": Pool,
        "leading": LeadingAxes,
        "_backlog": Backlog,
        "_moments": Moments,
    }
    _upgrade = staticmethod(upgrade_restmap)

    def __init__(
        self,
        grid_shape: tuple[int, int] | str = (10, 10),
        *,
        topology: str = "rectangular",
        boundary: str = "zpc",
        metric: str = "euclidean",
        solver: str = "batch",
        schedule: str = "exponential",
        radius_start: float | str = "auto",
        radius_end: float | str = "auto",
        self_adaptation: str = "late",
        activity_median: float = 0.1,
        activity_spread: float = 3.0,
        init: str | ArrayLike = "pca",
        assign: str = "nearest",
        output: str = "distances",
        softmax_beta: float | None = None,
        adaptation_rate: float | str = "auto",
        phases: tuple[float, float, float] | str = "auto",
        plateau_tol: float = 0.01,
        radius_decay: float = 0.95,
        plateau_window: int | str = "auto",
        forgetting_rate: float | str = "auto",
        max_iter: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        tol: float = 1e-4,
        warm_start: bool = False,
        backend: str = "auto",
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.grid_shape = grid_shape
        self.topology = topology
        self.boundary = boundary
        self.metric = metric
        self.solver = solver
        self.schedule = schedule
        self.radius_start = radius_start
        self.radius_end = radius_end
        self.self_adaptation = self_adaptation
        self.activity_median = activity_median
        self.activity_spread = activity_spread
        self.init = init
        self.assign = assign
        self.output = output
        self.softmax_beta = softmax_beta
        self.adaptation_rate = adaptation_rate
        self.phases = phases
        self.plateau_tol = plateau_tol
        self.radius_decay = radius_decay
        self.plateau_window = plateau_window
        self.forgetting_rate = forgetting_rate
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.tol = tol
        self.warm_start = warm_start
        self.backend = backend
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Train the map.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts a row twice, and 0 leaves it out. The size of an "auto"
            grid, of the batches and of the density's evidence goes by the rows alone.
        **params
            Metadata for callbacks, such as `X_val`.

        Returns
        -------
        self
        """
        return self._learn(X, y, sample_weight, params, stream=False)

    def partial_fit(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Learn from one more batch of any size, of a stream or after `fit`.

        A new map orders itself over its first 10 rows per unit (at least 1000, and five
        times that for "sgd" and "adam"), so those should be a fair sample. A first batch
        of that size is trained as in `fit`; otherwise `max_iter` and `phases` do not
        apply. After that the map follows the stream at `forgetting_rate`. So does a
        codebook that `max_iter=0` has kept through the first batch.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
        **params
            Metadata for callbacks, such as `X_val`.

        Returns
        -------
        self
        """
        return self._learn(X, y, sample_weight, params, stream=True)

    def fit_predict(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Array:
        """Train the map as `fit` does, and return each row's unit."""
        self.fit(X, y, sample_weight, **params)
        return self.predict(X) if is_lazy(X) else self.labels_

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's best-matching unit (BMU), as an array of shape (n_samples,).

        A row without any value gets the most probable unit, with a warning.
        """
        return self.__sksom_map__().predict(X)

    def transform(self, X: ArrayLike) -> Array:
        """Return what `output` selects, of shape (n_samples, n_units or 2)."""
        if is_lazy(X) and (kind := output_config("transform", self)["dense"]) != "default":
            raise ValueError(
                f"X is a Dask collection, and {kind} output would load the whole answer. "
                "Call set_output(transform='default') for a lazy one, or compute X."
            )
        return self.__sksom_map__().transform(X, self._checked("output"))

    def energy(self, X: ArrayLike) -> Array:
        """Return each row's highest smoothed log-activity; higher is more familiar."""
        return self.__sksom_map__().energy(X)

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each row's log-density, with the map read as a mixture.

        Each unit contributes a heavy-tailed component with a local covariance. Under
        "cosine" and "correlation" it is the density of the rows as those scale them. For a
        row with missing values it is the marginal density of the observed values.
        """
        return self.__sksom_map__().log_density(X)

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean of `score_samples`."""
        scores = self.score_samples(X)
        if sample_weight is None:
            return float(scores.mean())
        scores = np.asarray(scores)
        return float(np.average(scores, weights=check_weights(sample_weight, len(scores))))

    def impute(self, X: Any) -> Any:
        """Return a copy of X with missing values filled by their conditional means.

        It has X's container, types and observed values. So a column of integers, booleans
        or categories gets the nearest value that it can hold.
        """
        return self.__sksom_map__().impute(X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the columns that `transform` gives."""
        self._check_fitted()
        check_feature_names_in(self, input_features, generate_names=False)
        by_unit = self._checked("output") != "coordinates"
        suffixes = range(len(self.prototypes_)) if by_unit else ("_x", "_y")
        return np.array([f"restmap{suffix}" for suffix in suffixes], dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "prototypes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sksom_map__(self) -> FittedMap:
        self._check_fitted()
        return FittedMap(
            grid=self._grid,
            metric=METRICS[self._metric],
            prototypes=self.prototypes_,
            selectivities=self.selectivities_,
            activity_offsets=self.activity_offsets_,
            activity_median=self.activity_median,
            activity_spread=self.activity_spread,
            final_radius=self._final_radius,
            mixture=self._mixture,
            hits=self._summary.hits,
            bounds=self._bounds,
            history=self.history_,
            n_iter=self.n_iter_,
            n_rows_seen=self._n_rows_seen,
            assign=self._checked("assign"),
            placement=self._placement,
            check=self._snapshot()._check,  # noqa: SLF001
            feature_names=getattr(self, "feature_names_in_", None),
        )

    def _learn(
        self, X: Any, y: object, sample_weight: Any, params: dict[str, Any], stream: bool
    ) -> Self:
        method = "partial_fit" if stream else "fit"
        self._validate_params()
        if stream and is_lazy(X):
            raise ValueError("partial_fit takes rows in memory. Give a Dask array to fit.")
        resume = self.__sklearn_is_fitted__() and (stream or self.warm_start)
        earlier = self._checkpoint() if resume else None
        with self._all_or_nothing():
            # A detector's stream passes the rows that this map has read.
            table = X if isinstance(X, Table) else self._check(X, reset=not resume)
            if stream and earlier and not table.has_values.any():
                self.labels_ = earlier.fitted.labels(table)
                return self
            names = getattr(self, "feature_names_in_", None)
            with self._open(table, sample_weight, earlier, stream) as data:
                if earlier and not data.n_rows:  # every row has an extreme value
                    self.labels_ = earlier.fitted.labels(table)
                    self._n_recent_extremes = data.screening.n_recent_extremes
                    return self
                fit = Fit(self, data, earlier, stream=stream, feature_names=names)
                n_steps = None if fit.follows_stream else fit.config.max_iter
                with watching(self, X, y, n_steps, params, sample_weight, method) as watch:
                    fit.take(watch.steps(fit.steps(), lambda: self._attributes_so_far(fit)))
                    self._set_fitted(*fit.result())
                    if is_lazy(X):
                        del self.labels_
                    elif self.assign == "energy" or table.empty is not None:
                        self.labels_ = self.__sksom_map__().labels(table)
        return self

    def _check(self, X: Any, reset: bool = False) -> Any:
        return (check_lazy if is_lazy(X) else check_table)(self, X, reset=reset)

    def _open(
        self, table: Any, sample_weight: Any, earlier: Checkpoint | None, stream: bool
    ) -> AbstractContextManager[TrainingData]:
        dtype = table.dtype if isinstance(table, Table) else working_dtype(table)
        if earlier:
            dtype = np.promote_types(dtype, earlier.fitted.prototypes.dtype)
        elif self.max_iter == 0 and not isinstance(self.init, str):
            dtype = np.promote_types(dtype, working_dtype(np.asarray(on_host(self.init))))
        past = None
        if earlier and stream:
            past = StreamPast(
                earlier.fitted.bounds, earlier.fitted.n_rows_seen, earlier.n_recent_extremes
            )
        n_rows_seen = past.n_rows if past else 0
        rng = np.random.default_rng([self._draw_seed(), n_rows_seen])
        engine = partial(self._placement.engine, METRICS[self.metric], dtype, training=True)
        if isinstance(table, Table):
            n_units = (
                earlier.fitted.grid.n_units
                if earlier
                else count_units(self.grid_shape, *table.values.shape)
            )
            weights = check_weights(sample_weight, table.values.shape[0])
            return data_in_memory(table, weights, engine(n_units, n_rows_seen), rng, past)
        return data_in_dask(table, sample_weight, engine, rng, self.grid_shape)

    @property
    def _placement(self) -> Placement:
        return Placement(self._checked("backend"), self.device, self.n_jobs)

    @property
    def _summary(self) -> Summary:
        return Summary(self._unit_stats, self._mixture, self._backlog)

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(
            self.__sksom_map__(),
            self._summary,
            self._moments,
            self._solver_memory,
            self._n_recent_extremes,
        )

    def _set_fitted(self, checkpoint: Checkpoint, labels: Array) -> None:
        fitted = checkpoint.fitted
        self.prototypes_ = fitted.prototypes
        self.grid_shape_ = fitted.grid.shape
        self.unit_coordinates_ = fitted.grid.coordinates()
        self.labels_ = labels
        self.selectivities_ = fitted.selectivities
        self.activity_offsets_ = fitted.activity_offsets
        self.history_ = fitted.history
        self.n_iter_ = fitted.n_iter
        self._grid, self._metric = fitted.grid, fitted.metric.name
        self._final_radius, self._bounds = fitted.final_radius, fitted.bounds
        self._unit_stats, self._mixture, self._backlog = checkpoint.summary
        self._moments, self._solver_memory = checkpoint.moments, checkpoint.solver_memory
        self._n_rows_seen = fitted.n_rows_seen
        self._n_recent_extremes = checkpoint.n_recent_extremes

    @classmethod
    def _attributes_so_far(cls, fit: Fit) -> dict[str, Any]:
        blank = cls.__new__(cls)
        blank._set_fitted(*fit.result())  # noqa: SLF001
        return blank.__dict__
