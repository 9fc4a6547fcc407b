"""A trained encoder as it is stored, and what it makes of samples."""

from typing import NamedTuple

from sksom._base.types import Array
from sksom._socom.level_groups import LevelGroups
from sksom._socom.params import Design


class Network(NamedTuple):
    design: Design
    weights: dict[str, Array]
    level_groups: LevelGroups | None


class Encoded(NamedTuple):
    features: Array
    summaries: Array | None  # as `Encoder` describes them; only of images
