"""Energy-based self-organizing maps for scikit-learn."""

from sksom import inspection, metrics, plot
from sksom._classifier.estimator import SOMClassifier
from sksom._clusterer.estimator import SOMClusterer
from sksom._detector.estimator import SOMOutlierDetector
from sksom._encoding.encoder import TableEncoder
from sksom._explorer.explorer import Explorer, explore
from sksom._imputer.estimator import SOMImputer
from sksom._regressor.estimator import SOMRegressor
from sksom._restmap.estimator import ReSTMap
from sksom._socom.estimator import SOCOMClusterer

__all__ = [
    "Explorer",
    "ReSTMap",
    "SOCOMClusterer",
    "SOMClassifier",
    "SOMClusterer",
    "SOMImputer",
    "SOMOutlierDetector",
    "SOMRegressor",
    "TableEncoder",
    "explore",
    "inspection",
    "metrics",
    "plot",
]
__version__ = "0.3.0"
