"""The SOCOMClusterer estimator."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted

from sksom._base.callbacks import Watch, watching
from sksom._base.copies import Distinct
from sksom._base.devices import require
from sksom._base.estimator import PublicModule, is_auto, unless_auto
from sksom._base.sklearn_compat import check_feature_names_in
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._clustering.unit_clusters import TreeMixin, UnitTree, unit_tree
from sksom._images.kinds import kind_of
from sksom._images.samples import Form, Samples, later_samples, training_samples
from sksom._input.checks import check_grid_shape, check_some_weight, working_dtype
from sksom._input.containers import pick_rows
from sksom._input.tabular import check_columns, check_samples
from sksom._migrations import upgrade_socom
from sksom._model.grid import Grid
from sksom._restmap.estimator import ReSTMap
from sksom._restmap.fitted_map import DeepMapEstimator, FittedMap, ImageLayout
from sksom._socom.embedder import Embedder, as_table, cache_of, file_versions
from sksom._socom.fitted_map import FittedDeepMap
from sksom._socom.gallery import ODD_SHARE, Space, nearest
from sksom._socom.level_groups import LevelGroups
from sksom._socom.network import Network
from sksom._socom.params import (
    CONSTRAINTS,
    DeepConfig,
    Design,
    check_warm_start,
    make_config,
    progress_bar,
)

# Features have collapsed with 5% of their greatest variance left, or with 50% if they use
# under 30% of the units.
_COLLAPSED = 0.05
_SHRUNK = 0.5
_FEW_UNITS = 0.3
_RESOLUTION = 0.1  # the blur in `score`, as a share of the features' length


class SOCOMClusterer(TreeMixin, ClusterMixin, TransformerMixin, DeepMapEstimator):
    """A deep map: an encoder and a self-organizing map, trained together without labels.

    It takes a folder, a list of files, PIL images or arrays of any size, a torch Dataset,
    an array of shape (n, height, width) or with a channel axis, or flat rows. It needs the
    `torch` extra.

    Parameters
    ----------
    grid_shape : (int, int), default=(10, 10)
        Rows and columns of the grid; unit = row * cols + col.
    topology : {"hexagonal", "rectangular"}, default="hexagonal"
    n_clusters : int, "auto" or None, default=None
        Groups the units as `SOMClusterer` does. With None every unit is a cluster.
    encoder : "auto", "conv", "mlp", timm name or torch module, default="auto"
        "auto" is DINOv2-small for photos, "resnet18.tv_in1k" for figures and wherever all
        of it learns, and "mlp" for tables. The first two are downloaded from Hugging Face
        on first use; "conv" is a small network that needs no download. A module is copied;
        it gets (n, channels, height, width) from 0 to 1, or centred rows.
    pretrained : bool, default=True
        Whether a timm model starts from its published weights. Most were learned from
        labels, such as ImageNet's. DINOv2's were not.
    trainable : "auto", "all", "none" or int, default="auto"
        How many of the encoder's last blocks learn: a timm model's stages, or a module's
        children. The head always does. "auto" is "none" for a pretrained model on
        photos, and else "all".
    embedding_size : int or None, default=32
        A head reduces the encoder's output to this many features of joint length 1. None
        leaves it as it is, as the paper does.
    image_shape : tuple of 2 or 3 ints, default=None
        Reads flat rows as images of this shape. Without it they are a table, whose
        columns are not rescaled against each other.
    channels : {"auto", "first", "last"}, default="auto"
        Where the channel axis is. "auto" refuses a shape that leaves it open.
    input_size : int or "auto", default="auto"
        Images are resized to this shorter side, or for a transformer to this square.
        "auto" is 224 for DINOv2, and for a ResNet 32 for figures and 128 to 224 for
        photos. A module gets images as they are.
    views : "auto", "figures", "photos" or callable, default="auto"
        The augmentations, which should not change a sample's features. "auto" takes
        "figures" for shapes on a plain background. A callable turns a batch tensor into
        another, of any image size; a torchvision transform is applied to each image.
        On photos a frozen backbone uses none with "auto", and so takes a third as long.
    agreement_weight : float, default=1.0
        The weight of the contrastive (NT-Xent) loss, which prevents collapse: augmented
        copies of a sample, and of its nearest neighbours, must agree with each other and
        differ from the rest. 0 leaves the paper's eq. 2 alone.
    map_weight : float, default=1.0
        The weight of eq. 2. Only the ratio of the two weights matters.
    temperature : float or "auto", default="auto"
        Of the contrastive loss. Higher makes fewer, tighter groups. "auto" is 0.35 for a
        backbone that is frozen or knows photos, and else 0.25.
    codebook : {"refit", "joint"}, default="refit"
        The codebook lags behind a moving encoder, so "refit" finishes it on the final
        features with `ReSTMap`'s solver. "joint" keeps it as backpropagation left it.
    solver : {"adam", "sgd"}, default="adam"
    learning_rate : float or "auto", default="auto"
        The peak of a rate that rises and falls. "auto" is 0.002, or 0.01 for "sgd".
    momentum : float in [0, 1), default=0.9
    batch_size : int, default=128
        Samples in a step; the contrastive loss adds a partner to each.
    schedule : {"exponential", "linear"}, default="exponential"
        How the radius falls.
    radius_start, radius_end : float or "auto", default="auto"
        In grid steps. "auto" is half of the longer side, and 0.35.
    max_iter : int or "auto", default="auto"
        Steps, not epochs. "auto" grows with the number of samples, up to a limit.
    output : {"distances", "embedding", "coordinates"}, default="distances"
        What `transform` returns: the Euclidean distance to each unit, the learned
        features, or the (x, y) of the sample's unit. Can be changed after `fit`.
    assign : {"nearest", "energy"}, default="nearest"
        The nearest prototype, or the BMU by eq. 1. Can be changed after `fit`.
    warm_start : bool, default=False
        Whether `fit` trains the fitted encoder and map further, for `max_iter` more steps
        at the final radius. `trainable` may change. X may be other images, which then
        are the training images for `paths_`, `kneighbors` and `score_samples`.
    device : str, default="auto"
        "cpu", "cuda", "cuda:1", "mps", or "auto" for the best one present.
    random_state : int, RandomState or None, default=None
        On one CPU with one number of threads, a seed gives the same result every time.
    verbose : bool or "auto", default="auto"
        Whether `fit` shows progress bars. "auto" does on a terminal.

    Attributes
    ----------
    map_ : ReSTMap
        The map over the learned features.
    prototypes_ : ndarray of shape (n_units, embedding_size)
    grid_shape_ : (int, int)
    unit_coordinates_ : ndarray of shape (n_units, 2)
    labels_ : ndarray of shape (n_samples,)
    unit_labels_ : ndarray of shape (n_units,)
        Each unit's cluster, numbered from the largest down. Only with `n_clusters`.
    n_clusters_ : int
    linkage_, cluster_scores_
        As in `SOMClusterer`, and like `cut` only with `n_clusters`.
    kind_ : {"figures", "photos", "table"}
        What the input was taken for.
    paths_ : ndarray of shape (n_samples,)
        The training files, in the order of `labels_`. Only if X was files or a folder.
    history_ : dict of ndarray
        "loss", "map_loss", "agreement_loss", "feature_variance" and "radius" by step.
    n_iter_ : int
    n_features_in_ : int
        The number of values in a sample, or in the size that a collection is read at.
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    References
    ----------
    C. Ferles et al., "Deep learning self-organizing map of convolutional layers".

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sksom import SOCOMClusterer
    >>> images = load_digits().images
    >>> som = SOCOMClusterer((4, 5), encoder="conv", max_iter=20).fit(images)
    >>> som.transform(images).shape, som.kind_
    ((1797, 20), 'figures')
    """

    __module__ = PublicModule(__name__)
    _parameter_constraints = CONSTRAINTS
    _records: ClassVar = {
        "_form": Form,
        "_design": Design,
        "_level_groups": LevelGroups,
        "_space": Space,
        "_tree": UnitTree,
    }
    _upgrade = staticmethod(upgrade_socom)
    _design: Design
    prototypes_: Array
    history_: dict[str, Array]

    def __init__(
        self,
        grid_shape: tuple[int, int] = (10, 10),
        *,
        topology: str = "hexagonal",
        n_clusters: int | str | None = None,
        encoder: Any = "auto",
        pretrained: bool = True,
        trainable: str | int = "auto",
        embedding_size: int | None = 32,
        image_shape: tuple[int, ...] | None = None,
        channels: str = "auto",
        input_size: int | str = "auto",
        views: str | Callable[[Any], Any] = "auto",
        agreement_weight: float = 1.0,
        map_weight: float = 1.0,
        temperature: float | str = "auto",
        codebook: str = "refit",
        solver: str = "adam",
        learning_rate: float | str = "auto",
        momentum: float = 0.9,
        batch_size: int = 128,
        schedule: str = "exponential",
        radius_start: float | str = "auto",
        radius_end: float | str = "auto",
        max_iter: int | str = "auto",
        output: str = "distances",
        assign: str = "nearest",
        warm_start: bool = False,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.grid_shape = grid_shape
        self.topology = topology
        self.n_clusters = n_clusters
        self.encoder = encoder
        self.pretrained = pretrained
        self.trainable = trainable
        self.embedding_size = embedding_size
        self.image_shape = image_shape
        self.channels = channels
        self.input_size = input_size
        self.views = views
        self.agreement_weight = agreement_weight
        self.map_weight = map_weight
        self.temperature = temperature
        self.codebook = codebook
        self.solver = solver
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.batch_size = batch_size
        self.schedule = schedule
        self.radius_start = radius_start
        self.radius_end = radius_end
        self.max_iter = max_iter
        self.output = output
        self.assign = assign
        self.warm_start = warm_start
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Train the encoder and the map. `y` is ignored.

        The weights shape the map and the clusters. The encoder learns alike from all
        samples that have any. A `ConvergenceWarning` tells if
        the features have collapsed.
        """
        self._fit(X, y, sample_weight, params)
        return self

    def fit_transform(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Array:
        """Fit, and return what `transform` would, without encoding X again."""
        return self._transformed(self._fit(X, y, sample_weight, params))

    def predict(self, X: ArrayLike) -> Array:
        """Return each sample's unit, or its cluster if `n_clusters` was set."""
        return self._clusters_of(self.__sksom_map__().predict(X))

    def transform(self, X: ArrayLike) -> Array:
        """Return what `output` selects, with a row for each sample."""
        return self._transformed(self.__sksom_map__().read(X))

    def kneighbors(
        self, X: ArrayLike | None = None, n_neighbors: int = 5, return_distance: bool = True
    ) -> tuple[Array, Array] | Array:
        """Find the most similar training samples.

        Parameters
        ----------
        X : images or rows, default=None
            None takes the training samples, none of which is then its own neighbour.
        n_neighbors : int, default=5
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_samples, n_neighbors)
            Ascending. Two unrelated images are about 1 apart, and equal ones 0. Only
            with `return_distance`.
        indices : ndarray of shape (n_samples, n_neighbors)
            Positions among the training samples, and so in `paths_`.
        """
        fitted = self.__sksom_map__()
        if self._gallery is None:
            raise ValueError(
                "This model was stored without its training samples. Refit it."
            )
        most = len(self._gallery) - (X is None)
        check_scalar(n_neighbors, "n_neighbors", Integral, min_val=1, max_val=most)
        queries = None
        if X is not None:
            table = fitted.read(X)
            queries = table.values if table.details is None else table.details
        found = nearest(self._gallery, queries, int(n_neighbors))
        return found if return_distance else found[1]

    def energy(self, X: ArrayLike) -> Array:
        """Return each sample's eq. 2, negated and rescaled; higher is more familiar."""
        return self.__sksom_map__().energy(X)

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each sample's log-density; for images, in the features before the head.

        It compares samples under one fit. To compare fits, use `score`.
        """
        return self.__sksom_map__().log_density(X)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return how well the map tells samples apart, while it ignores augmentations.

        This is the logarithm of how many times likelier a sample is to share its unit
        with an augmented copy of itself than with one of another sample. It always uses
        the built-in augmentations and a slight blur of the features, so it compares across
        encoders: collapsed features score 0, and the most is about log(n_units).
        """
        fitted, samples = self.__sksom_map__(), self._samples(X)
        units = fitted.labels(self._embedder.table(samples))
        augmented = self._embedder.encode(samples, self.kind_).features
        blur = _RESOLUTION * np.sqrt(np.mean(augmented**2))
        augmented += blur * np.random.default_rng(0).normal(size=augmented.shape)
        others = fitted.labels(Table(augmented, samples.dtype))
        matches = np.sum(units == others)
        pairs = np.bincount(others, minlength=len(self.prototypes_))[units].sum()
        return math.log((1 + matches) / (1 + (pairs - matches) / max(len(units) - 1, 1)))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the columns that `transform` gives."""
        check_is_fitted(self)
        check_feature_names_in(self, input_features, generate_names=False)
        return self._column_names(self._checked("output"))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "map_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sksom_map__(self) -> FittedMap:
        check_is_fitted(self)
        form, space = self._form, self._space
        layout = ImageLayout(form.shape, "last" if form.channels_last else "first")
        own = {
            "history": self.history_,
            "n_iter": self.n_iter_,
            "assign": self._checked("assign"),
            "check": self._snapshot()._encode,  # noqa: SLF001
            "feature_names": self._column_names("embedding"),
            "images": layout if form.is_image else None,
        }
        return FittedDeepMap(
            **vars(self.map_.__sksom_map__()) | own,
            density_of_details=partial(space.log_density, self._gallery) if space else None,
            misfit_share=ODD_SHARE * (self.kind_ == "photos"),
        )

    def _column_names(self, output: str) -> Array:
        n_units, embedding_size = self.prototypes_.shape
        suffixes: dict[str, Any] = {
            "distances": range(n_units),
            "embedding": (f"_feature{at}" for at in range(embedding_size)),
            "coordinates": ("_x", "_y"),
        }
        return np.array([f"socomclusterer{end}" for end in suffixes[output]], dtype=object)

    def _fit(
        self, X: ArrayLike, y: object, sample_weight: Any, params: dict[str, Any]
    ) -> Table:
        self._validate_params()
        require("torch", "SOCOMClusterer")
        warm = self.warm_start and self.__sklearn_is_fitted__()
        with self._all_or_nothing():
            given = check_samples(self, X, reset=not warm)
            weights = check_some_weight(sample_weight, len(given))
            some = _to_learn_from(given, weights, self.image_shape is None)
            samples = self._later_samples(some) if warm else self._first_samples(some)
            if len(samples) < 2:
                raise ValueError(
                    "A deep map needs at least 2 samples, but got n_samples=1."
                )
            shape = check_grid_shape(self.grid_shape, self.embedding_size or 1)
            grid = Grid.named(shape, self.topology)
            config = make_config(self, grid, samples, self.kind_, warm)
            if warm:
                check_warm_start(self, config, self._design, self.__sksom_map__().grid)
            self.grid_shape_ = shape
            with watching(self, X, y, config.max_iter, params, weights) as watch:
                every = samples if some is given else self._later_samples(given)
                return self._learn(samples, every, weights, config, watch)

    def _first_samples(self, given: Any) -> Samples:
        side = unless_auto(self.input_size, 0)
        samples = training_samples(given, self.image_shape, self.channels, side)
        if len(given.shape) != 2:
            check_columns(self, (1, math.prod(samples.form.shape)), reset=True)
        self.kind_ = kind_of(samples)
        any_size = samples.form.any_size or self.kind_ == "photos"
        self._form = samples.form._replace(any_size=any_size)
        return samples

    def _learn(
        self,
        some: Samples,
        samples: Samples,
        weights: Array | None,
        config: DeepConfig,
        watch: Watch,
    ) -> Table:
        """The encoder learns from ``some`` of the samples, and the map from all."""
        from sksom._socom.nn.model import learn

        seed, versions = self._draw_seed(), file_versions(samples)
        network, codebook, history, encoded = learn(
            some,
            config,
            lambda: watch.steps(config.steps()),
            self.encoder,
            self.device,
            seed,
            (self._network, self.prototypes_) if config.warm else None,
        )
        self._design, self._weights, self._level_groups = network
        if config.warm:
            history = {
                name: np.r_[self.history_[name], new] for name, new in history.items()
            }
        self.history_, self.n_iter_ = history, len(history["loss"])
        self.map_, self._space = self._final_map(config, codebook, seed), None
        if some is not samples:
            encoded = self._embedder.encode(samples)
        self.map_.fit(encoded.features, None, weights)
        self.prototypes_ = self.map_.prototypes_
        self.unit_coordinates_ = self.map_.unit_coordinates_
        self._warn_of_collapse(encoded.features)

        if encoded.summaries is not None:
            self._space = Space.fit(encoded.summaries, weights, network.design.n_levels)
        table = as_table(samples, encoded, self._space)
        self._gallery = table.values.copy() if table.details is None else table.details
        cache_of(self.map_).remember(versions, table)
        self.__dict__.pop("paths_", None)
        if samples.paths is not None:
            self.paths_ = samples.paths
        self._group_units(table, weights)
        return table

    @property
    def _network(self) -> Network:
        return Network(self._design, self._weights, self._level_groups)

    def _samples(self, X: ArrayLike) -> Samples:
        return self._later_samples(check_samples(self, X, reset=False))

    def _later_samples(self, given: Any) -> Samples:
        return later_samples(given, self._form, self.channels)

    def _encode(self, X: ArrayLike) -> Table:
        return self._embedder.table(self._samples(X))

    @property
    def _embedder(self) -> Embedder:
        bar, cache = progress_bar(self.verbose, late=True), cache_of(self.map_)
        return Embedder(self._network, self._space, self.encoder, self.device, bar, cache)

    def _transformed(self, table: Table) -> Array:
        if self._checked("output") == "embedding":
            return table.values
        result = self.__sksom_map__().transform(table, self.output)
        return np.sqrt(result, out=result) if self.output == "distances" else result

    def _final_map(self, config: DeepConfig, codebook: Array, seed: int) -> ReSTMap:
        # Squared distances and one scale for all units make the energy's BMU eq. 1's.
        return ReSTMap(
            self.grid_shape_,
            topology=self.topology,
            metric="sqeuclidean",
            self_adaptation="never",
            radius_end=config.schedule.end,
            init=codebook,
            max_iter=0 if self.codebook == "joint" else "auto",
            assign=self.assign,
            random_state=seed,
        )

    def _group_units(self, features: Table, weights: Array | None) -> None:
        units = self.map_.labels_
        self.__dict__.pop("unit_labels_", None)
        self._tree, self.n_clusters_ = None, len(self.prototypes_)
        if self.n_clusters is not None:
            wanted = None if is_auto(self.n_clusters) else int(self.n_clusters)
            fitted = self.__sksom_map__()
            weights = fitted.learned_weights(features, weights)
            self._tree = unit_tree(fitted, features, units, weights, wanted)
            self.unit_labels_ = self._tree.cut(wanted)
            self.n_clusters_ = int(self.unit_labels_.max()) + 1
        self.labels_ = self._clusters_of(units)

    def _clusters_of(self, units: Array) -> Array:
        return self.unit_labels_[units] if hasattr(self, "unit_labels_") else units

    def _warn_of_collapse(self, features: Array) -> None:
        left = features.var(axis=0, dtype=np.float64).sum()
        greatest = self.history_["feature_variance"].max()
        used = len(np.unique(self.map_.labels_))
        crowded = used < _FEW_UNITS * min(len(self.prototypes_), len(features))
        if left <= (_SHRUNK if crowded else _COLLAPSED) * greatest:
            warnings.warn(
                f"The features have collapsed: their variance fell from {greatest:.3g} to "
                f"{left:.3g}, and {used} units are in use. Unless the samples are all "
                "alike, raise agreement_weight or max_iter, or lower learning_rate.",
                ConvergenceWarning,
                stacklevel=5,
            )


def _to_learn_from(given: Any, weights: Array | None, unshaped: bool) -> Any:
    """Return the samples that have a weight. A table's copies would be their own pairs."""
    some = given if weights is None else pick_rows(given, weights > 0)
    if not (unshaped and len(some.shape) == 2):
        return some
    distinct = Distinct.of(some, working_dtype(some)).first_rows
    return some[distinct] if len(distinct) > 1 else some
