"""Each library behind one call: (X, side, seed) gives a square map's prototypes."""

import fastersom
import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors

from sksom import ReSTMap


def fit_sksom(X, side, seed, **options):
    return ReSTMap((side, side), random_state=seed, **options).fit(X).prototypes_


def fit_fastersom(X, side, seed, device="cpu"):
    som = fastersom.SOM(
        side, side, n_epochs=10, sigma_final=0.5, random_state=seed, device=device
    )
    return torch.as_tensor(som.fit(X).weights_).numpy(force=True)


def fit_xpysom(X, side, seed):
    import xpysom

    som = xpysom.XPySom(side, side, X.shape[1], random_seed=seed, xp=np)
    som.train(X, 10)
    return som.get_weights().reshape(side * side, -1)


def fit_minisom(X, side, seed):
    import minisom

    som = minisom.MiniSom(side, side, X.shape[1], sigma=side / 4, random_seed=seed)
    som.random_weights_init(X)
    som.train(X, len(X), random_order=True)
    return som.get_weights().reshape(side * side, -1)


def fit_torchsom(X, side, seed):
    import torchsom

    som = torchsom.SOM(
        side, side, X.shape[1], epochs=10, batch_size=1024, sigma=side / 4, random_seed=seed
    )
    rows = torch.from_numpy(X)
    som.initialize_weights(rows, mode="random")
    som.fit(rows, verbose=False)
    return som.weights.detach().numpy().reshape(side * side, -1)


def errors(prototypes, X, side):
    """Return QE and TE, measured in the same way for all and by none of them."""
    search = NearestNeighbors(n_neighbors=2).fit(prototypes.astype(float))
    distances, units = search.kneighbors(X.astype(float))
    steps = np.abs(np.diff(np.divmod(units, side), axis=-1)).max(axis=0)
    return distances[:, 0].mean(), np.mean(steps > 1)
