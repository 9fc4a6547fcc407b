"""The model written slowly and obviously, for every back end to be held against."""

import itertools
import math

import numpy as np
from scipy.special import softmax
from scipy.stats import multivariate_t


def grid_distances(rows, cols, topology="rectangular", boundary="zpc"):
    hexagonal = topology == "hexagonal"
    height = math.sqrt(3) / 2 if hexagonal else 1
    points = [
        (col + (0.5 if hexagonal and row % 2 else 0), row * height)
        for row in range(rows)
        for col in range(cols)
    ]
    turns = [-1, 0, 1] if boundary == "periodic" else [0]

    def between(a, b):
        return min(
            math.dist(a, (b[0] + i * cols, b[1] + j * rows * height))
            for i, j in itertools.product(turns, turns)
        )

    return np.array([[between(a, b) for b in points] for a in points])


def neighborhood(on_grid, radius):
    g = np.exp(-(on_grid**2) / (2 * radius**2))
    return g / g.sum(axis=1, keepdims=True)


def unit_length(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def directions(vectors, metric):
    """Return vectors as the metric sees them."""
    if metric == "correlation":
        vectors = vectors - vectors.mean(axis=1, keepdims=True)
    return unit_length(vectors) if metric in ("cosine", "correlation") else vectors


def distances(X, prototypes, metric="euclidean"):
    X, prototypes = np.asarray(X, float), np.asarray(prototypes, float)
    if metric == "cosine":
        return 1 - unit_length(X) @ unit_length(prototypes).T
    if metric == "correlation":
        return distances(directions(X, metric), directions(prototypes, metric), "cosine")
    if metric == "manhattan":
        return np.array([abs(x - prototypes).sum(axis=1) for x in X])
    squared = np.array([((x - prototypes) ** 2).sum(axis=1) for x in X])
    return np.sqrt(squared) if metric == "euclidean" else squared


def smoothed(X, prototypes, metric, g, s, o):
    return (o - s * distances(X, prototypes, metric)) @ g.T


def energy(X, weights, prototypes, metric, g, s, o, beta=None):
    c = smoothed(X, prototypes, metric, g, s, o)
    by_row = c.max(axis=1) if beta is None else (c * softmax(beta * c, axis=1)).sum(1)
    return np.average(by_row, weights=weights)


def pull_and_mass(X, weights, prototypes, strengths):
    pull = np.zeros(prototypes.shape)
    for x, weight, strength in zip(X, weights, strengths, strict=True):
        pull += weight * strength[:, None] * (x - prototypes)
    return pull / weights.sum(), weights @ strengths / weights.sum()


def scale_matrices(mixture):
    return [
        (directions.T * variances @ directions + noise * np.eye(len(mixture.scales)))
        * np.outer(mixture.scales, mixture.scales)
        for directions, variances, noise in zip(
            mixture.directions @ mixture.axes if len(mixture.axes) else mixture.directions,
            mixture.variances,
            mixture.noise,
            strict=True,
        )
    ]


def component_log_densities(X, mixture):
    units = zip(mixture.means, scale_matrices(mixture), strict=True)
    return np.transpose([multivariate_t(*u, df=mixture.degrees).logpdf(X) for u in units])


def topographic_error(X, prototypes, on_grid):
    first, second = np.argsort(distances(X, prototypes), axis=1)[:, :2].T
    return np.mean(on_grid[first, second] > math.sqrt(2) + 1e-9)


def u_matrix(prototypes, on_grid):
    gaps = distances(prototypes, prototypes)
    return [
        gap[np.isclose(steps, 1)].mean() for gap, steps in zip(gaps, on_grid, strict=True)
    ]


def rank_agreement(choosing, ranking, k):
    """Venna and Kaski's measure, averaged over every rank that a tied row could take."""
    n, total = len(choosing), 0.0

    def ranks(row, i, j):
        others = np.delete(row, i)
        first = np.sum(others < row[j] - 1e-9) + 1
        return np.arange(first, np.sum(others <= row[j] + 1e-9) + 1)

    for i, j in itertools.permutations(range(n), 2):
        chosen = np.mean(ranks(choosing[i], i, j) <= k)
        total += chosen * np.mean(np.maximum(ranks(ranking[i], i, j) - k, 0))
    return 1 - 2 * total / (n * k * (2 * n - 3 * k - 1))
