"""Energy-based self-organizing maps for scikit-learn."""

from sksom import metrics, plot
from sksom._classifier import SOMClassifier
from sksom._cluster import SOMClusterer
from sksom._outlier import SOMOutlierDetector
from sksom._restmap import ReSTMap
from sksom._socom import SOCOMClusterer

__all__ = [
    "ReSTMap",
    "SOCOMClusterer",
    "SOMClassifier",
    "SOMClusterer",
    "SOMOutlierDetector",
    "metrics",
    "plot",
]
__version__ = "0.2.0"
