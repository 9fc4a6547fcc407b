"""Compiler settings for all kernels.

Kernels are serial and release the GIL. Numba's own threading layers abort after a fork
or under concurrent calls, so threads come from ``threads.py``.

Numba's cache notices a change only in a kernel's own file: keep a kernel in the same
file as everything it calls.

A loop that both stores and sums is vectorised only if its arrays lie far enough apart in
memory, so its rounding may change from call to call. Give such a sum a loop of its own.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from sksom._base.types import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough to vectorise sums, while infinity and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile on first use, and cache the result if any folder is writable."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)


def read_only(array: Array) -> Array:
    """Give writable and read-only arrays one type, so that kernels compile once."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
