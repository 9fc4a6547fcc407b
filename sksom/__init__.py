"""Energy-based self-organizing maps for scikit-learn."""

from sksom import metrics
from sksom._outlier import SOMOutlierDetector
from sksom._restmap import ReSTMap

__all__ = ["ReSTMap", "SOMOutlierDetector", "metrics"]
__version__ = "0.1.0"
