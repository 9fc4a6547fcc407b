"""The ReSTMap estimator."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted
from tqdm import tqdm

from sksom._backends import Rows
from sksom._backends.numba_rows import NumbaRows
from sksom._backends.threads import workers
from sksom._base import Estimator, is_auto
from sksom._core.activities import Moments
from sksom._core.cells import Cells
from sksom._core.density import Mixture, build_mixture, prior_variance
from sksom._core.energy import Objective
from sksom._core.grid import Grid
from sksom._core.initialization import automatic_shape, initial_prototypes
from sksom._core.plan import Plan, Progress, Step, sample_size
from sksom._core.sampling import Sampler
from sksom._core.sphere import as_directions
from sksom._core.types import Array
from sksom._parameters import CONSTRAINTS, make_plan
from sksom._train import MapState, train
from sksom._validation import (
    check_grid_shape,
    check_initial_prototypes,
    check_rows,
    check_spread,
    check_weights,
    working_dtype,
)

_STREAM_HISTORY_STEPS = 10_000


class ReSTMap(TransformerMixin, Estimator):
    """An energy-based self-organizing map with log-normal activities.

    The defaults need no tuning, but features are not rescaled: put a scaler first when
    their units differ.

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
    metric : {"euclidean", "sqeuclidean", "cosine"}, default="euclidean"
        The distance between a row and a prototype. "cosine" is 1 - cosine similarity,
        and gives prototypes of length 1.
    solver : {"batch", "sgd", "adam"}, default="batch"
        "batch" needs no learning rate: it orders the map by moving prototypes to the means
        of their nearest rows, then settles on the energy. "sgd" is the paper's Algorithm
        1, and "adam" follows the same gradient; wild values in X disturb both more.
    schedule : {"exponential", "linear", "energy"}, default="exponential"
        How the radius falls. "energy" shrinks it whenever the energy stops rising.
    radius_start : float or "auto", default="auto"
        The neighbourhood's first standard deviation, in grid steps. "auto" is a quarter
        of the longer side and at least 1, or `radius_end` on a warm start.
    radius_end : float or "auto", default="auto"
        Its last. Less fits the data more closely, more keeps the map better ordered.
        "auto" rises from 0.58 for up to 100 units to 0.63 for 900 or more.
    self_adaptation : {"late", "always", "never"}, default="late"
        When each unit gets a selectivity and an offset of its own: in the last steps of
        `fit`, in all steps (the paper), or never (Heskes' map).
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
        smoothed log-activity (the paper's winner). Can be changed after `fit`.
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
        fall, and when it arrives. "auto" is (0, 0, 0.75) for the batch solver, and
        (0.01, 0.05, 0.75) for the others.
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
        Steps, not epochs. "auto" is 40 for the batch solver and 1000 for the others, or
        ten times that under the energy schedule.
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
    n_jobs : int, default=None
        Threads. None uses all the cores that joblib and threadpoolctl allow. The result
        does not depend on it.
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
        The unit of each training row; after `partial_fit`, of the last batch.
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

    __module__ = "sksom"
    _parameter_constraints = CONSTRAINTS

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
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train the map.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts a row twice, and 0 leaves it out. Only the size of an
            "auto" grid and of the batches goes by the number of rows.

        Returns
        -------
        self
        """
        return self._learn(X, sample_weight, stream=False)

    def partial_fit(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more batch of any size, of a stream or after `fit`.

        A new map orders itself over its first 10 rows per unit (at least 1000, and five
        times that for "sgd" and "adam"), so those should be a fair sample. A first batch
        of that size is trained as in `fit`; otherwise `max_iter` and `phases` do not
        apply. After that the map follows the stream at `forgetting_rate`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        return self._learn(X, sample_weight, stream=True)

    def fit_predict(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Train the map as `fit` does, and return each row's unit."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's unit, as an array of shape (n_samples,)."""
        with self._checked_rows(X) as rows:
            return self._assign(rows)

    def transform(self, X: ArrayLike) -> Array:
        """Return what `output` selects, of shape (n_samples, n_units or 2)."""
        check_is_fitted(self)
        X = check_rows(self, X, reset=False)
        with self._rows(X) as rows:
            if self._checked("output") == "coordinates":
                result = self.unit_coordinates_[self._assign(rows)]
            else:
                result = rows.distances(self._prototypes(rows))
        if self.output in ("log_activities", "activities"):
            result *= -self.selectivities_
            result += self.activity_offsets_
        result = result.astype(working_dtype(X), copy=False)
        if self.output == "activities":
            # A far outlier with a unit of its own can exceed the type's range.
            np.minimum(result, np.log(np.finfo(result.dtype).max / 2), out=result)
            np.exp(result, out=result)
        return result

    def energy(self, X: ArrayLike) -> Array:
        """Return each row's highest smoothed log-activity; higher is more familiar."""
        with self._checked_rows(X) as rows:
            return rows.energies(self._prototypes(rows), self._objective())[1]

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each row's log-density, with the map read as a mixture.

        Each unit contributes a heavy-tailed component with a local covariance. Under the
        cosine metric it is the density of the rows scaled to length 1.
        """
        with self._checked_rows(X) as rows:
            return rows.log_density(self._mixture(rows))

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the columns that `transform` gives."""
        check_is_fitted(self)
        _check_feature_names_in(self, input_features, generate_names=False)
        by_unit = self._checked("output") != "coordinates"
        suffixes = range(len(self.prototypes_)) if by_unit else ("_x", "_y")
        return np.array([f"restmap{suffix}" for suffix in suffixes], dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "prototypes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _learn(self, X: ArrayLike, sample_weight: ArrayLike | None, stream: bool) -> Self:
        self._validate_params()
        resume = self.__sklearn_is_fitted__() and (stream or self.warm_start)
        with self._all_or_nothing():
            X = check_rows(self, X, reset=not resume)
            weights = check_weights(sample_weight, X)
            rows_seen = self._rows_seen if resume and stream else 0
            rng = np.random.default_rng([self._draw_seed(), rows_seen])
            sampler = Sampler(len(X), weights, rng)
            dtype = self._dtype(X) if resume else working_dtype(X)
            with workers(self.n_jobs) as pool:
                rows = NumbaRows(X, dtype, self.metric, pool, weights)
                state = self._resume(rows, stream) if resume else self._start(rows, sampler)
                plan = make_plan(self.get_params(), self._grid, warm=resume and not stream)
                steps: Iterable[Step]
                if stream and (resume or sampler.n_rows < plan.stream_ordering_rows):
                    steps = plan.stream_steps(sampler, state.progress, rows_seen)
                else:
                    steps = plan.fit_steps(sampler, state.progress)
                    steps = tqdm(steps, "ReSTMap", plan.max_iter, disable=not self.verbose)
                earlier_steps = len(state.progress.radii)
                moments = train(state, rows, steps, plan)
                survey = rows.survey(state.prototypes)
                new_steps = len(state.progress.radii) - earlier_steps
                self.n_iter_: int = new_steps + (self.n_iter_ if rows_seen else 0)
                self._rows_seen: int = rows_seen + sampler.n_rows
                self._keep(state, moments if rows_seen else survey.moments, plan, stream)
                by_distance = self.assign == "nearest"
                self.labels_ = survey.labels if by_distance else self._assign(rows)
                self._summarize(rows, survey.labels, plan, sampler.n_rows * bool(rows_seen))
        return self

    def _start(self, rows: Rows, sampler: Sampler) -> MapState:
        indices, weights = sampler.draw(sample_size(sampler.n_rows))
        sample = rows.take(indices, weights).to_numpy()
        shape = self.grid_shape
        if is_auto(shape):
            shape = automatic_shape(sampler.n_rows, sample, weights)
        self.grid_shape_ = check_grid_shape(shape, self.n_features_in_)
        self._geometry = self._requested_geometry()
        self.unit_coordinates_ = self._grid.coordinates()
        bounds = rows.bounds()
        check_spread(bounds)
        if isinstance(self.init, str):
            start = initial_prototypes(self.init, self._grid, sample, weights, sampler.rng)
            start = np.clip(start, *bounds).astype(rows.dtype)
        else:
            start = check_initial_prototypes(
                self.init, self.grid_shape_, self.n_features_in_, rows.dtype
            )
        if self.metric == "cosine":
            start = as_directions(start)
        return MapState(start, _spanning(bounds, start))

    def _resume(self, rows: Rows, stream: bool) -> MapState:
        same_shape = is_auto(self.grid_shape) or self.grid_shape_ == check_grid_shape(
            self.grid_shape, self.n_features_in_
        )
        if not same_shape or self._geometry != self._requested_geometry():
            raise ValueError(
                "grid_shape, topology, boundary and metric cannot change while a map "
                "goes on learning. Call fit with warm_start=False for a new map."
            )
        bounds = _spanning(rows.bounds(), self._bounds)
        if not stream:
            return MapState(self._prototypes(rows), bounds)
        progress = Progress(
            self.history_["radius"].tolist(), self.history_["energy"].tolist()
        )
        moments = Moments(*self._moments)
        return MapState(
            self._prototypes(rows), bounds, moments, dict(self._solver_memory), progress
        )

    def _keep(self, state: MapState, moments: Moments, plan: Plan, stream: bool) -> None:
        self.prototypes_: Array = state.prototypes
        self._bounds: Array = state.bounds
        self._moments: Array = np.array(moments)
        self._solver_memory: dict[str, Array] = state.solver_memory
        if plan.self_adaptation == "never":
            moments = moments.pooled()
        self.selectivities_, self.activity_offsets_ = moments.scaling(
            plan.activity_median, plan.activity_spread
        )
        kept = slice(-_STREAM_HISTORY_STEPS if stream else None, None)
        self.history_: dict[str, Array] = {
            "energy": np.array(state.progress.energies[kept]),
            "radius": np.array(state.progress.radii[kept]),
        }

    def _summarize(self, rows: Rows, labels: Array, plan: Plan, streamed_rows: int) -> None:
        if streamed_rows:
            retention = plan.stream_retention(streamed_rows, self._rows_seen)
            cells = Cells(**self._cells).faded(retention, rows.dtype)
        else:
            cells = Cells.empty(plan.grid.n_units, self.n_features_in_, rows.dtype)
        rows.absorb_into(cells, labels)
        self._cells: dict[str, Array] = cells._asdict()
        self._prior_variance = prior_variance(cells, self.prototypes_, plan.grid)

    def _requested_geometry(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in ("topology", "boundary", "metric")}

    @property
    def _grid(self) -> Grid:
        return Grid(
            *self.grid_shape_,
            hexagonal=self._geometry["topology"] == "hexagonal",
            periodic=self._geometry["boundary"] == "periodic",
        )

    def _dtype(self, X: Array) -> np.dtype:
        return np.promote_types(working_dtype(X), self.prototypes_.dtype)

    @contextmanager
    def _rows(self, X: Array) -> Iterator[Rows]:
        with workers(self.n_jobs) as pool:
            yield NumbaRows(X, self._dtype(X), self._geometry["metric"], pool)

    @contextmanager
    def _checked_rows(self, X: ArrayLike) -> Iterator[Rows]:
        check_is_fitted(self)
        with self._rows(check_rows(self, X, reset=False)) as rows:
            yield rows

    def _prototypes(self, rows: Rows) -> Array:
        prototypes = self.prototypes_.astype(rows.dtype, copy=False)
        return (
            as_directions(prototypes)
            if self._geometry["metric"] == "cosine"
            else prototypes
        )

    def _objective(self) -> Objective:
        neighborhood = self._grid.neighborhood(self.history_["radius"][-1])
        return Objective(neighborhood, self.selectivities_, self.activity_offsets_)

    def _mixture(self, rows: Rows) -> Mixture:
        cells = Cells(**self._cells)
        return build_mixture(cells, self._prototypes(rows), self._prior_variance)

    def _assign(self, rows: Rows) -> Array:
        if self._checked("assign") == "energy":
            return rows.energies(self._prototypes(rows), self._objective())[0]
        return rows.nearest(self._prototypes(rows), 1)[0][:, 0]


def _spanning(bounds: Array, points: Array) -> Array:
    return np.stack(
        [
            np.minimum(bounds[0], points.min(axis=0)),
            np.maximum(bounds[1], points.max(axis=0)),
        ]
    )
