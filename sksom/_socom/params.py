"""SOCOMClusterer's parameters: the values each may take, and what "auto" stands for.

Defaults follow the kind and the amount of input, and nothing else about it.
"""

from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol

import numpy as np
from tqdm import tqdm

from sksom._base.estimator import is_auto, unless_auto
from sksom._base.sklearn_compat import HasMethods, Interval, StrOptions
from sksom._images.samples import Form, Samples
from sksom._model.grid import Grid
from sksom._model.schedule import Schedule
from sksom._restmap.params import AUTO, COUNT, NON_NEGATIVE, POSITIVE, radius_range
from sksom._restmap.params import CONSTRAINTS as MAP_CONSTRAINTS

_SHARED = "topology radius_start radius_end assign learning_rate random_state"
CONSTRAINTS: dict[str, list[Any]] = {
    **{name: MAP_CONSTRAINTS[name] for name in _SHARED.split()},
    "grid_shape": ["array-like"],
    "max_iter": [AUTO, COUNT],
    "n_clusters": [None, AUTO, COUNT],
    "encoder": [str, HasMethods(["forward", "state_dict"])],
    "pretrained": ["boolean"],
    "trainable": [
        StrOptions({"auto", "all", "none"}),
        Interval(Integral, 0, None, closed="left"),
    ],
    "embedding_size": [None, Interval(Integral, 2, 4096, closed="both")],
    "image_shape": [None, "array-like"],
    "channels": [StrOptions({"auto", "first", "last"})],
    "input_size": [AUTO, Interval(Integral, 1, 4096, closed="both")],
    "views": [StrOptions({"auto", "figures", "photos"}), callable],
    "agreement_weight": [NON_NEGATIVE],
    "map_weight": [NON_NEGATIVE],
    "temperature": [AUTO, POSITIVE],
    "codebook": [StrOptions({"refit", "joint"})],
    "solver": [StrOptions({"adam", "sgd"})],
    "momentum": [Interval(Real, 0, 1, closed="left")],
    "batch_size": [Interval(Integral, 2, 16_384, closed="both")],
    "schedule": [StrOptions({"exponential", "linear"})],
    "output": [StrOptions({"distances", "embedding", "coordinates"})],
    "warm_start": ["boolean"],
    "device": [str],
    "verbose": [AUTO, "verbose"],
}

BUILT_IN = ("conv", "mlp")
_RESNET = "resnet18.tv_in1k"
_DINO = "vit_small_patch14_dinov2.lvd142m"
_RADIUS_END = 0.35
# Passes over the data, and the least and most steps, by what is being trained.
_LENGTHS = {
    "pretrained": (20, 100, 1600),
    "images": (60, 200, 4000),
    "table": (40, 100, 3000),
    "head": (20, 200, 600),
}
# The most features in a summary. A backbone that has learned this data alone needs few.
_GENERAL_SUMMARY = 512
_OWN_SUMMARY = 128
# A backbone that knows photos would forget them at the head's rate.
_FINE_TUNING_SPEED = 0.02


class DeepParams(Protocol):
    """The parameters that training reads. `SOCOMClusterer` describes them."""

    encoder: Any
    pretrained: bool
    trainable: str | int
    embedding_size: int | None
    input_size: int | str
    views: str | Callable[[Any], Any]
    agreement_weight: float
    map_weight: float
    temperature: float | str
    codebook: str
    solver: str
    learning_rate: float | str
    momentum: float
    batch_size: int
    schedule: str
    radius_start: float | str
    radius_end: float | str
    max_iter: int | str
    verbose: bool | str


class Design(NamedTuple):
    """All it takes to build an encoder again. Stored models depend on its meaning."""

    backbone: str | None  # "mlp", "conv", a timm name, or None for the user's module
    sample_shape: tuple[int, ...]
    input_size: tuple[int, ...] | None  # images are resized to this
    embedding_size: int | None
    enlarging: str = "bilinear"
    residual_head: bool = False
    summary_size: int | None = None  # models from before format 4 have no summaries
    # What builds a timm model without its hub or folder.
    architecture: str | None = None
    arguments: dict[str, Any] | None = None

    @property
    def n_levels(self) -> int:
        """How many values of a summary are the channels' means, contrast and sharpness."""
        is_image = len(self.sample_shape) > 1
        return self.sample_shape[0] + 2 if is_image and self.summary_size else 0

    @property
    def channel_means(self) -> slice:
        """Where those lie in a summary."""
        return slice(-self.n_levels, -2)

    @property
    def has_bands(self) -> bool:
        """Whether the channels are measurements, and no picture's grey or colours."""
        return len(self.sample_shape) > 1 and self.sample_shape[0] not in (1, 3)


class DeepConfig(NamedTuple):
    """The settings of a training run, with every "auto" resolved."""

    kind: str  # "table", "figures" or "photos"
    design: Design
    pretrained: bool
    wanted_side: int | None  # the user's input_size
    warm: bool
    grid: Grid
    schedule: Schedule
    trainable: str | int
    views: Any
    needs_copies: bool  # whether even a frozen backbone encodes augmented copies
    agreement_weight: float
    map_weight: float
    temperature: float
    solver: str
    learning_rate: float
    backbone_speed: float  # as a share of that rate
    momentum: float
    batch_size: int
    max_iter: int
    progress_bar: dict[str, Any]

    def steps(self) -> Iterable[float]:
        """Return the radius of each step."""
        progress = np.linspace(1, 0, self.max_iter)[::-1]
        radii = [self.schedule.radius(share, (), ()) for share in progress]
        return tqdm(radii, "SOCOM", **self.progress_bar)


def _backbone_name(encoder: Any, form: Form) -> str | None:
    if is_auto(encoder):
        return _RESNET if form.is_image else "mlp"
    if isinstance(encoder, str) and encoder != "mlp" and not form.is_image:
        raise ValueError(
            f"encoder={encoder!r} takes images, but X has flat rows. Pass image_shape, or "
            "use encoder='mlp'."
        )
    return encoder if isinstance(encoder, str) else None


def _input_size(
    wanted: int | str, backbone: str | None, form: Form, kind: str
) -> tuple[int, ...] | None:
    """Return the height and width that the backbone gets; None leaves them as they are."""
    if not form.is_image or (is_auto(wanted) and backbone is None):
        return None
    size = np.array(form.standard_shape[1:])
    if not is_auto(wanted):
        shorter = int(wanted)
    elif backbone in BUILT_IN:
        shorter = np.clip(size.min(), 16, 32 if kind == "figures" else 64)
    else:
        # A pretrained network knows photos at its own scale, and learns figures anew.
        shorter = 32 if kind == "figures" else np.clip(size.min(), 128, 224)
    return tuple(np.rint(shorter * np.minimum(size / size.min(), 4)).astype(int).tolist())


def make_config(
    params: DeepParams, grid: Grid, samples: Samples, kind: str, warm: bool
) -> DeepConfig:
    views = kind if is_auto(params.views) else params.views
    if isinstance(views, str) and views != kind:
        if kind == "table":
            raise ValueError(f"views={views!r} needs images. Pass image_shape.")
        kind = views
    backbone = _backbone_name(params.encoder, samples.form)
    pretrained = bool(params.pretrained) and backbone not in (None, *BUILT_IN)
    knows_photos = pretrained and kind == "photos"
    # Fine-tuning on photos takes hours without a GPU, and loses on a few thousand.
    trainable = params.trainable
    if is_auto(trainable):
        trainable = "none" if knows_photos and params.embedding_size else "all"
    # To train all of a transformer at its size would take over 10 GB.
    if is_auto(params.encoder) and knows_photos and trainable != "all":
        backbone = _DINO
    general = knows_photos or trainable in ("none", 0)
    design = Design(
        backbone,
        samples.form.standard_shape,
        _input_size(params.input_size, backbone, samples.form, kind),
        params.embedding_size and int(params.embedding_size),
        enlarging="lanczos" if kind == "photos" else "bilinear",
        residual_head=general,
        summary_size=_GENERAL_SUMMARY if general else _OWN_SUMMARY,
    )
    if trainable in ("none", 0):
        job = "head"
    else:
        job = "table" if kind == "table" else "pretrained" if pretrained else "images"
    passes, least, most = _LENGTHS[job]
    steps = int(np.clip(passes * len(samples) // int(params.batch_size), least, most))

    widest = _RADIUS_END if warm else max(grid.shape) / 2
    radii = radius_range(params.radius_start, params.radius_end, widest, _RADIUS_END)
    if params.codebook == "joint" and not params.map_weight:
        raise ValueError("codebook='joint' learns from eq. 2, so map_weight must not be 0.")
    total_weight = float(params.agreement_weight) + float(params.map_weight)
    if not total_weight:
        raise ValueError("agreement_weight and map_weight must not both be 0.")
    return DeepConfig(
        kind=kind,
        design=design,
        pretrained=pretrained,
        wanted_side=unless_auto(params.input_size, None),
        warm=warm,
        grid=grid,
        schedule=Schedule(params.schedule, *radii),
        trainable=trainable,
        views=views,
        needs_copies=kind != "photos" or not is_auto(params.views),
        agreement_weight=params.agreement_weight / total_weight,
        map_weight=params.map_weight / total_weight,
        temperature=float(unless_auto(params.temperature, 0.35 if general else 0.25)),
        solver=params.solver,
        learning_rate=unless_auto(
            params.learning_rate, 2e-3 if params.solver == "adam" else 1e-2
        ),
        backbone_speed=_FINE_TUNING_SPEED if knows_photos else 1.0,
        momentum=float(params.momentum),
        batch_size=int(params.batch_size),
        max_iter=unless_auto(params.max_iter, steps),
        progress_bar=progress_bar(params.verbose),
    )


def progress_bar(verbose: bool | str, *, late: bool = False) -> dict[str, Any]:
    """Return tqdm's options. To that, disable=None means: unless on a terminal."""
    disable = None if is_auto(verbose) else not verbose
    return {"disable": disable, "delay": 2 * (late or is_auto(verbose))}


def check_warm_start(
    params: DeepParams, config: DeepConfig, old: Design, grid: Grid
) -> None:
    new = config.design
    changes = {
        "grid_shape or topology": config.grid != grid,
        "encoder": new.backbone != old.backbone
        and not (is_auto(params.encoder) and old.backbone),
        "embedding_size": new.embedding_size != old.embedding_size,
        "input_size": config.wanted_side not in (None, min(old.input_size or [0])),
    }
    for name in filter(changes.get, changes):
        raise ValueError(f"warm_start goes on with the fitted model, so {name} must stay.")
