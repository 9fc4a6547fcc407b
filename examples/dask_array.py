"""
A Dask array
============

Workers make the rows and sum over them; only a sample comes to the client. The workers
here are threads. With a real cluster, give ``Client`` its address.
"""

import dask.array as da
import matplotlib.pyplot as plt
from distributed import Client

from sksom import ReSTMap
from sksom.plot import MeshDisplay

rng, rows = da.random.default_rng(0), {"size": 1_000_000, "chunks": 100_000}
angles, radii = rng.uniform(0, 5, **rows), rng.normal(3, 0.4, **rows)
X = da.stack([radii * da.cos(angles), radii * da.sin(angles)], axis=1)

with Client(processes=False, dashboard_address=None):
    som = ReSTMap((4, 20), random_state=0).fit(X)
    units = som.predict(X)  # lazy
    print(units, "uses", len(da.unique(units).compute()), "units")
    MeshDisplay.from_estimator(som, X[::500].compute())
plt.savefig("dask_array.png")
