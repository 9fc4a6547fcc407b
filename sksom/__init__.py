"""Energy-based self-organizing maps for scikit-learn."""

from sksom import metrics
from sksom._restmap import ReSTMap

__all__ = ["ReSTMap", "metrics"]
__version__ = "0.1.0"
