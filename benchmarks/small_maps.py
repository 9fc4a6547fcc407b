"""Maps of 2x2 to 5x7 units beside R's kohonen, which Rscript must be able to load."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist, pdist

from benchmarks import data
from sksom import ReSTMap

SHAPES, SEEDS = [(2, 2), (2, 3), (3, 3), (3, 4), (4, 5), (5, 7)], range(3)
KOHONEN = """
a <- commandArgs(TRUE); set.seed(a[4]); grid <- kohonen::somgrid(strtoi(a[3]), strtoi(a[2]))
map <- kohonen::som(as.matrix(read.table(a[1])), grid)
write.table(map$codes[[1]], row.names = FALSE, col.names = FALSE)
"""


def fit_sksom(X, shape, seed):
    return ReSTMap(shape, random_state=seed).fit(X).prototypes_


def fit_kohonen(X, shape, seed):
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "rows"), X)
        command = [
            "Rscript",
            "-e",
            KOHONEN.replace("\n", ";").strip(";"),
            path,
            *map(str, (*shape, seed)),
        ]
        return np.loadtxt(subprocess.check_output(command).splitlines())


def measures(prototypes, X, shape):
    """Return the size, the explained variance, TE, and the least gap between prototypes."""
    squared, center = cdist(X, prototypes, "sqeuclidean"), X.mean(axis=0)
    units = squared.argsort(axis=1)[:, :2]
    used, hits = np.unique(units[:, 0], return_counts=True)
    means = np.array([X[units[:, 0] == unit].mean(axis=0) for unit in used])
    ours, theirs = (
        hits @ np.sum((p - center) ** 2, axis=1) for p in (prototypes[used], means)
    )
    steps = np.abs(np.diff(np.divmod(units, shape[1]), axis=-1)).max(axis=0)
    variance = X.var(axis=0).sum()
    explained = 1 - squared.min(axis=1).mean() / variance
    return (
        (ours / theirs) ** 0.5,
        explained,
        np.mean(steps > 1),
        pdist(prototypes).min() / variance**0.5,
    )


def main():
    data_dir = data.parser(__doc__).parse_args().data_dir
    print("Data, grid; size, explained variance, TE and least gap, each with kohonen's")
    for load in (data.sea_temperatures, data.rain):
        X = load(data_dir)
        for shape in SHAPES:
            found = [
                np.mean([measures(fit(X, shape, seed), X, shape) for seed in SEEDS], axis=0)
                for fit in (fit_sksom, fit_kohonen)
            ]
            cells = " | ".join(f"{a:.3f} ({b:.3f})" for a, b in zip(*found, strict=True))
            print(f"| {load.__name__} | {shape[0]}x{shape[1]} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
