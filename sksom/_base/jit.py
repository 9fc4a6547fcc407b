"""Compiler settings for all kernels.

Kernels are serial and release the GIL. Numba's own threading layers abort after a fork
or under concurrent calls, so threads come from ``threads.py``.

Numba's cache notices a change only in a kernel's own file: keep a kernel in the same
file as everything it calls.

A loop that both stores and sums is vectorised only if its arrays lie far enough apart in
memory, so its rounding may change from call to call. Give such a sum a loop of its own.
"""

import linecache
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite.ir import FunctionType
from numba.extending import intrinsic

from sksom._base.types import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# On fewer numbers, whole-array operations are done long before the compiler would be.
LEAST_COMPILED_VALUES = 2**17
# Enough to vectorise sums, while infinity and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile on first use, and cache the result if any folder is writable."""
    # Numba unpickles a cache before it sees that it is stale, and fails if an upgrade has
    # renamed a record. So each version of a file gets caches of another name.
    source = "".join(linecache.getlines(function.__code__.co_filename))
    function.__qualname__ += f"_{zlib.crc32(source.encode()):x}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)


@intrinsic
def _minnum(context: Any, first: Any, second: Any) -> tuple[Any, Callable[..., Any]]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        minnum = builder.module.declare_intrinsic(
            "llvm.minnum", [kind], FunctionType(kind, [kind, kind])
        )
        return builder.call(minnum, values)

    return first(first, first), emit


# C's fmin, for kernels. LLVM turns `a[i] = min(a[i], x)` into a masked store, which takes
# ten times as long on AMD's processors without AVX-512.
lesser: Callable[[Any, Any], Any] = _minnum  # type: ignore[assignment]


def read_only(array: Array) -> Array:
    """Give writable and read-only arrays one type, so that kernels compile once."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
