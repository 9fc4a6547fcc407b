"""A table of the stretches of flagged rows."""

from typing import Any

import numpy as np

from sksom._base.types import Array
from sksom._input.containers import is_pandas, library_for, new_frame


def episode_table(
    X: Any, flagged: Array, p_values: Array, shares: Array, names: list[Any], gap: int
) -> Any:
    """``flagged`` are positions, which ``p_values`` and ``shares`` belong to.

    Alarms that are at most ``gap`` rows apart make one episode.
    """
    firsts = np.flatnonzero(np.diff(flagged, prepend=-gap - 1) > gap)
    starts, ends = flagged[firsts], np.maximum.reduceat(flagged, firsts)
    blame = np.add.reduceat(shares, firsts)
    # A broken relation has two sides, which may differ somewhat in their shares.
    blamed = [
        ", ".join(str(names[at]) for at in np.argsort(-own) if own[at] >= own.max() / 2)
        for own in blame
    ]
    columns = {
        "start": starts,
        "end": ends,
        "length": ends - starts + 1,
        "p_value": np.minimum.reduceat(p_values, firsts),
        "features": np.array(blamed, str),
    }
    library = library_for(X)
    table = new_frame(list(columns.values()), list(columns), library)
    if is_pandas(X):
        index = X.index.to_flat_index()
        table["start"], table["end"] = index[starts], index[ends]
    return table
