"""Separate modes of normal rows, such as idling and running, and their scores' levels."""

import numpy as np

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._clustering.grouping import separate_pieces
from sksom._clustering.unit_graph import unit_graph
from sksom._detector.remoteness import is_remote, least_mode_rows
from sksom._detector.residuals import squared_from_center
from sksom._restmap.fitted_map import FittedMap

# A mode has this share of the rows unless it is remote, and none within so many unit radii
# of another. Small pieces of a discrete table are no modes: their rarity should count.
_LEAST_SHARE, _REACH = 0.016, 3
LEAST_MODE_ROWS = 30
# Modes are aligned at whichever of these quantiles of their scores gives the fewest alarms.
_QUANTILES = (0.05, 0.2, 0.95)
# Where 5% of the largest mode lie below the threshold, at least this much of another do.
_FEWEST_ALARMS = 0.005


def find_modes(fitted: FittedMap, table: Table) -> Array | None:
    """Return each unit's mode, from the largest down. No rows lie between two modes."""
    labels = fitted.labels(table)
    graph = unit_graph(fitted, table, labels, _REACH)
    pieces = separate_pieces(graph)
    sizes, n_rows = np.bincount(pieces, graph.hits), graph.hits.sum()
    enough = sizes >= max(least_mode_rows(n_rows), LEAST_MODE_ROWS)
    if np.any(small := enough & (sizes < _LEAST_SHARE * n_rows)):
        remote = is_remote(squared_from_center(fitted, table, None))
        enough[small] = (np.bincount(pieces[graph.nodes[labels]], remote) > sizes / 2)[
            small
        ]
    populated = np.flatnonzero(enough)[np.argsort(-sizes[enough], kind="stable")]
    if len(populated) < 2:
        return None
    modes = np.full(len(sizes), -1)
    modes[populated] = np.arange(len(populated))
    inside = modes[pieces] >= 0
    prototypes = Table(fitted.prototypes, fitted.prototypes.dtype)
    nearest = fitted.find_bmus(prototypes, among=graph.units[inside]).units[:, 0]
    return modes[pieces][inside][nearest]


def mode_levels(scores: Array, modes: Array, n_modes: int) -> Array:
    """Return how much higher each mode's rows score than the largest mode's."""
    by_mode = [scores[modes == mode] for mode in range(n_modes)]
    by_mode = [own if len(own) else scores for own in by_mode]
    levels = np.array([np.quantile(own, _QUANTILES) for own in by_mode])
    levels = np.min(levels - levels[0], axis=1)
    fewest, usual, median = np.quantile(by_mode[0], [_FEWEST_ALARMS, 0.05, 0.5])
    # A mode with a long tail would be lifted until its outliers passed too.
    medians = np.array([np.median(own) for own in by_mode])
    levels = np.maximum(levels, medians - median - (median - usual) / 2)
    # Lowering a dense mode to the full rate would cost the others their power. And a small
    # mode's level is uncertain, so it gets the benefit of a standard error.
    doubt = (median - usual) / np.sqrt([len(own) for own in by_mode])
    levels[1:] -= levels[1:].clip(0, usual - fewest) + doubt[1:]
    return levels
