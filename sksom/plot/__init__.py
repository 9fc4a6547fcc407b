"""Pictures of a fitted map, as displays in scikit-learn's style.

``from_estimator`` takes a map: alone, in one of the wrappers, at the end of a Pipeline, or
as the best estimator of a search. It draws on ``ax``, or on a new figure, and returns the
display, which has ``ax_``, ``figure_`` and ``plot(ax)``. Nothing calls ``show``.
The constructors take arrays, whose first two axes are the grid's, and its ``topology``.
A data frame may have more columns than the map takes. ``clusters`` draws borders and
numbers: by default a clusterer's own, or those of another, of each unit's label, or None.
Matplotlib is imported when the first picture is drawn.
"""

from sksom.plot._codes import CodesDisplay
from sksom.plot._dendrogram import DendrogramDisplay
from sksom.plot._images import ExemplarDisplay, MosaicDisplay
from sksom.plot._labels import ClassDisplay, ClusterDisplay, PlacementDisplay
from sksom.plot._mesh import MeshDisplay
from sksom.plot._overview import OverviewDisplay
from sksom.plot._planes import ComponentPlanesDisplay, PropertyDisplay
from sksom.plot._profile import ProfileDisplay
from sksom.plot._training import ActivityDisplay, HistoryDisplay
from sksom.plot._values import (
    AdaptationDisplay,
    HitsDisplay,
    UMatrixDisplay,
)

__all__ = [
    "ActivityDisplay",
    "AdaptationDisplay",
    "ClassDisplay",
    "ClusterDisplay",
    "CodesDisplay",
    "ComponentPlanesDisplay",
    "DendrogramDisplay",
    "ExemplarDisplay",
    "HistoryDisplay",
    "HitsDisplay",
    "MeshDisplay",
    "MosaicDisplay",
    "OverviewDisplay",
    "PlacementDisplay",
    "ProfileDisplay",
    "PropertyDisplay",
    "UMatrixDisplay",
]
