"""SOCOMClusterer's parameters: the values each may take, and what "auto" stands for.

Defaults follow the kind and the amount of input, and nothing else about it.
"""

from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol

import numpy as np
from tqdm import tqdm

from sksom._base import is_auto, unless_auto
from sksom._core.grid import Grid
from sksom._core.schedule import Schedule
from sksom._input.images import Form, Samples
from sksom._restmap.params import AUTO, COUNT, NON_NEGATIVE, POSITIVE, radius_range
from sksom._restmap.params import CONSTRAINTS as MAP_CONSTRAINTS
from sksom._sklearn_compat import HasMethods, Interval, StrOptions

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
    "temperature": [POSITIVE],
    "codebook": [StrOptions({"refit", "joint"})],
    "solver": [StrOptions({"adam", "sgd"})],
    "momentum": [Interval(Real, 0, 1, closed="left")],
    "batch_size": [Interval(Integral, 2, 16_384, closed="both")],
    "schedule": [StrOptions({"exponential", "linear"})],
    "output": [StrOptions({"distances", "embedding", "coordinates"})],
    "device": [str],
    "verbose": [AUTO, "verbose"],
}

DEFAULT_IMAGE_ENCODER = "resnet18.tv_in1k"
_RADIUS_END = 0.35
# Passes over the data, and the least and most steps, by what is being trained.
_LENGTHS = {
    "pretrained": (20, 100, 1600),
    "images": (60, 200, 4000),
    "table": (40, 100, 3000),
    "head": (15, 100, 500),
}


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
    temperature: float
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


class DeepConfig(NamedTuple):
    """The settings of a training run, with every "auto" resolved."""

    kind: str  # "table", "figures" or "photos"
    backbone: str | None  # "mlp", "conv", a timm name, or None for the user's module
    pretrained: bool
    input_size: tuple[int, ...] | None
    embedding_size: int | None
    grid: Grid
    schedule: Schedule
    trainable: str | int
    views: Any
    agreement_weight: float
    map_weight: float
    temperature: float
    solver: str
    learning_rate: float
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
        return DEFAULT_IMAGE_ENCODER if form.is_image else "mlp"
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
    elif backbone in ("conv", "mlp"):
        shorter = np.clip(size.min(), 16, 32 if kind == "figures" else 64)
    else:
        # A pretrained network knows photos at its own scale, and learns figures anew.
        shorter = 32 if kind == "figures" else np.clip(size.min(), 128, 224)
    return tuple(np.rint(shorter * np.minimum(size / size.min(), 4)).astype(int).tolist())


def make_config(params: DeepParams, grid: Grid, samples: Samples, kind: str) -> DeepConfig:
    views = kind if is_auto(params.views) else params.views
    if isinstance(views, str) and views != kind:
        if kind == "table":
            raise ValueError(f"views={views!r} needs images. Pass image_shape.")
        kind = views
    backbone = _backbone_name(params.encoder, samples.form)
    pretrained = bool(params.pretrained) and backbone not in (None, "conv", "mlp")
    # Fine-tuning on photos takes hours without a GPU, and loses on a few thousand.
    frozen = pretrained and kind == "photos" and params.embedding_size is not None
    trainable = params.trainable
    if is_auto(trainable):
        trainable = "none" if frozen else "all"
    if trainable in ("none", 0):
        job = "head"
    else:
        job = "table" if kind == "table" else "pretrained" if pretrained else "images"
    passes, least, most = _LENGTHS[job]
    steps = int(np.clip(passes * len(samples) // int(params.batch_size), least, most))

    radii = radius_range(
        params.radius_start, params.radius_end, max(grid.shape) / 2, _RADIUS_END
    )
    if params.codebook == "joint" and not params.map_weight:
        raise ValueError("codebook='joint' learns from eq. 2, so map_weight must not be 0.")
    total_weight = float(params.agreement_weight) + float(params.map_weight)
    if not total_weight:
        raise ValueError("agreement_weight and map_weight must not both be 0.")
    return DeepConfig(
        kind=kind,
        backbone=backbone,
        pretrained=pretrained,
        input_size=_input_size(params.input_size, backbone, samples.form, kind),
        embedding_size=params.embedding_size and int(params.embedding_size),
        grid=grid,
        schedule=Schedule(params.schedule, *radii),
        trainable=trainable,
        views=views,
        agreement_weight=params.agreement_weight / total_weight,
        map_weight=params.map_weight / total_weight,
        temperature=float(params.temperature),
        solver=params.solver,
        learning_rate=unless_auto(
            params.learning_rate, 2e-3 if params.solver == "adam" else 1e-2
        ),
        momentum=float(params.momentum),
        batch_size=int(params.batch_size),
        max_iter=unless_auto(params.max_iter, steps),
        # To tqdm, disable=None means: unless the output is a terminal.
        progress_bar={"disable": None, "delay": 2}
        if is_auto(params.verbose)
        else {"disable": not params.verbose},
    )
