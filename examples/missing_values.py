"""
From a raw data frame to clusters
=================================

A table with a text column and missing values needs no imputer before the map, and the map
can fill them in afterwards.
"""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline

from sksom import ReSTMap, SOMClusterer, SOMImputer, TableEncoder, inspection, plot

wines, growers = load_wine(return_X_y=True, as_frame=True)
wines["grower"] = growers.map({0: "first", 1: "second", 2: "third"})
wines = wines.mask(np.random.default_rng(0).random(wines.shape) < 0.15)

som = make_pipeline(TableEncoder(), ReSTMap((6, 8), topology="hexagonal"))
print(SOMImputer(som).fit_transform(wines).iloc[:3, -4:])

clusterer = SOMClusterer(som, n_clusters=3, random_state=0).fit(wines)
print(inspection.describe_clusters(clusterer, wines)[["size", "distinctive"]])
features = ["grower", "alcohol", "flavanoids", "proline"]
display = plot.ComponentPlanesDisplay.from_estimator(clusterer, features=features)
display.figure_.savefig("missing_values.png")
