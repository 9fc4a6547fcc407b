"""A fit on a Dask cluster of two processes: passes, bytes, time and quality."""

import pickle

import dask.array as da
from distributed import Client, LocalCluster

from benchmarks import data
from benchmarks.timing import timed
from sksom import ReSTMap, metrics

CHUNK_ROWS = 1_000_000


def main():
    X, held_out = data.tall(4 * CHUNK_ROWS)
    som, received = ReSTMap((30, 30), random_state=0), []
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        parts = client.scatter(
            [X[at : at + CHUNK_ROWS] for at in range(0, len(X), CHUNK_ROWS)]
        )
        shape = (CHUNK_ROWS, X.shape[1])
        lazy = da.concatenate([da.from_delayed(part, shape, X.dtype) for part in parts])
        som.fit(da.from_array(held_out, chunks=5000))
        gather = client.gather

        def counting(*args, **kwargs):
            result = gather(*args, **kwargs)
            received.append(len(pickle.dumps(result)))
            return result

        client.gather = counting
        seconds, _ = timed(som.fit, lazy)
    error = metrics.quantization_error(som, held_out)
    print(f"Dask: {seconds:.1f} s, QE {error:.3f}; bytes received by pass: {received}")
    seconds, _ = timed(som.fit, X)
    print(f"in memory: {seconds:.1f} s, QE {metrics.quantization_error(som, held_out):.3f}")


if __name__ == "__main__":
    main()
