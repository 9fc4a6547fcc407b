"""The neighbourhood on a torch device, as one small matrix for each grid axis."""

import numpy as np
import torch
from torch import Tensor

from sksom._core.grid import Neighborhood
from sksom._core.types import Array


class Smoother:
    """Applies a Gaussian to values that have a row for each unit."""

    def __init__(self, hood: Neighborhood, dtype: torch.dtype, device: torch.device):
        def banded(length: int, offsets: Array, weights: Array) -> Tensor:
            by_offset = np.zeros(2 * length)
            by_offset[offsets] = weights
            if hood.periodic:
                by_offset[offsets - length * np.where(offsets < 0, -1, 1)] = weights
            steps = torch.arange(length, device=device)
            return torch.tensor(by_offset, dtype=dtype).to(device)[steps - steps[:, None]]

        self._shape = hood.rows, hood.cols
        staggered = hood.hexagonal & (hood.row_offsets % 2 == 1)
        self._rows = banded(hood.rows, hood.row_offsets, hood.row_weights * ~staggered)
        self._cols = banded(hood.cols, hood.col_offsets, hood.col_weights[1])
        self._staggered = None
        if staggered.any():
            self._staggered = (
                banded(hood.rows, hood.row_offsets, hood.row_weights * staggered),
                [banded(hood.cols, hood.col_offsets, w) for w in hood.col_weights[::-2]],
            )
        ones = torch.ones(hood.rows * hood.cols, 1, dtype=dtype, device=device)
        # The factors that make each unit's Gaussian sum to 1 (ZPC, eq. 26).
        self.corrections = 1 / self.convolve(ones)

    def convolve(self, values: Tensor) -> Tensor:
        """Apply the Gaussian with peak 1."""
        lines = values.reshape(self._shape[0], -1)
        out = self._cols @ (self._rows @ lines).view(*self._shape, -1)
        if self._staggered is not None:
            rows, cols_by_parity = self._staggered
            gathered = (rows @ lines).view(*self._shape, -1)
            for parity, cols in enumerate(cols_by_parity):
                out[parity::2] += cols @ gathered[parity::2]
        return out.reshape(values.shape)

    def average(self, values: Tensor) -> Tensor:
        """Return each unit's mean over its neighbourhood."""
        return self.corrections * self.convolve(values)
