"""
A Dask array
============

Each chunk is made and summed where it lives, and only a sample is gathered. This uses
Dask's threads. On a cluster, create a ``distributed.Client`` first.
"""

import dask.array as da
import matplotlib.pyplot as plt

from sksom import ReSTMap
from sksom.plot import MeshDisplay

rng, rows = da.random.default_rng(0), {"size": 1_000_000, "chunks": 100_000}
angles, radii = rng.uniform(0, 5, **rows), rng.normal(3, 0.4, **rows)
X = da.stack([radii * da.cos(angles), radii * da.sin(angles)], axis=1)

som = ReSTMap((4, 20), random_state=0).fit(X)
units = som.predict(X)  # lazy
print(len(da.unique(units).compute()), "units are in use")
MeshDisplay.from_estimator(som, X[::500].compute())
plt.savefig("dask_array.png")
