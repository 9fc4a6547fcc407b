"""The cycles in a column of dates: the time of day, and of the week."""

import numpy as np

from sksom._base.types import Array

_DAY = 86_400.0
PERIODS = {"day": _DAY, "week": 7 * _DAY}
_LEAST_CYCLES = 3


def cycles_in(seconds: Array) -> tuple[str, ...]:
    """Return the cycles that come round often enough in some local times.

    The weekday of scattered dates, such as birthdays, would only be noise.
    """
    days, times = np.divmod(np.unique(seconds[~np.isnan(seconds)]), _DAY)
    n_days, timed = len(np.unique(days)), len(np.unique(times // 3600)) > 2
    daily = n_days > (days[-1] - days[0]) / 2
    wanted = {"day": timed, "week": timed or daily}
    span = min(days[-1] - days[0] + 1, 2 * n_days) * _DAY
    return tuple(n for n in PERIODS if wanted[n] and span >= _LEAST_CYCLES * PERIODS[n])


def on_cycles(seconds: Array, cycles: tuple[str, ...]) -> Array:
    """Return a sine and a cosine for each cycle."""
    angles = [2 * np.pi * (seconds % PERIODS[name]) / PERIODS[name] for name in cycles]
    return np.column_stack([wave(angle) for angle in angles for wave in (np.sin, np.cos)])
