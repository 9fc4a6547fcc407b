"""Array aliases."""

from typing import Any

from numpy.typing import NDArray

# Precision follows the caller's data, so it cannot be known statically.
Array = NDArray[Any]
