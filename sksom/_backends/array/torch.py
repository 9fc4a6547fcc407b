"""Arrays on a torch device."""

import warnings
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sksom._base.arrays import Values
from sksom._base.threads import Workers
from sksom._base.types import Array

# A CPU is fastest on blocks that stay in its cache.
_CPU_BLOCK_VALUES = 2**19
_GROUP_WIDTH = 128
_UPLOAD_VALUES = 2**24
_MOST_BLOCK_VALUES = 2**27
_PACKED_BYTES = 2**22  # in a mean part; beyond, packing costs more than its transfer
# A block needs about ten temporary arrays, and the rows may take half of the memory.
_BLOCKS_IN_FREE_MEMORY = 40


class TorchArrays:
    module = torch

    def __init__(self, dtype: np.dtype, device: torch.device) -> None:
        self.device = device
        self.dtype = np.dtype(np.float32) if device.type == "mps" else np.dtype(dtype)
        self._dtype = getattr(torch, self.dtype.name)
        self.map = Workers().map  # torch has threads of its own

    @cached_property  # asking for the free memory takes as long as fifty operations
    def block_values(self) -> int:
        if self.device.type == "cpu":
            return _CPU_BLOCK_VALUES
        affordable = free_bytes(self.device) // (
            _BLOCKS_IN_FREE_MEMORY * self.dtype.itemsize
        )
        # A power of two seldom changes with the memory, so rounding seldom does.
        return min(1 << max(affordable.bit_length() - 1, 0), _MOST_BLOCK_VALUES)

    def widest(self) -> Self:
        return self._widest

    @cached_property
    def _widest(self) -> Self:
        return type(self)(np.dtype(np.float64), self.device)

    def put(self, values: Values) -> Tensor:
        if not isinstance(values, Tensor):
            values = np.require(values, self.dtype, ["C", "W"])
            # NumPy calls a reversed axis of length 1 contiguous, and torch does not.
            values = torch.from_numpy(values.copy() if min(values.strides) < 0 else values)
        return values.detach().to(self.device, self._dtype)

    def send(self, *groups: Iterable[Values]) -> list[list[Values]]:
        lists = [list(group) for group in groups]
        parts = [part for group in lists for part in group if isinstance(part, np.ndarray)]
        # Each part starts on a multiple of 16 bytes, as its type needs.
        starts = np.cumsum([0] + [-(-part.nbytes // 16) * 16 for part in parts]).tolist()
        packed = np.empty(starts[-1], np.uint8)
        for start, part in zip(starts, parts, strict=False):
            np.ndarray(part.shape, part.dtype, packed, start)[...] = part
        sent = torch.from_numpy(packed).to(self.device if parts else "cpu")
        placed = (
            sent[start : start + part.nbytes]
            .view(getattr(torch, part.dtype.name))
            .view(part.shape)
            for start, part in zip(starts, parts, strict=False)
        )
        return [
            [next(placed) if isinstance(part, np.ndarray) else part for part in group]
            for group in lists
        ]

    def arange(self, length: int) -> Tensor:
        return torch.arange(length, device=self.device)

    def full(self, length: int, value: float) -> Tensor:
        return torch.full((length,), value, dtype=self._dtype, device=self.device)

    def squared(
        self, rows: Tensor, points: Tensor, norms: Tensor, own: Values = None
    ) -> Tensor:
        if own is None:
            return torch.addmm(norms, rows, points.T, alpha=-2)
        return (own[:, None] + norms).addmm_(rows, points.T, alpha=-2)

    def manhattan(self, rows: Tensor, points: Tensor) -> Tensor:
        if self.device.type != "mps":
            return torch.cdist(rows, points, p=1)
        # There it holds every difference at once.
        parts = rows.split(max(self.block_values // points.numel(), 1))
        return torch.cat([torch.cdist(part, points, p=1) for part in parts])

    def fetch(self, *parts: Tensor) -> list[Array]:
        large = sum(part.nbytes for part in parts) > _PACKED_BYTES * len(parts)
        if self.device.type == "cpu" or len(parts) == 1 or large:
            return [to_host(part) for part in parts]
        packed = [part.reshape(-1).contiguous().view(torch.uint8) for part in parts]
        ends = np.cumsum([len(part) for part in packed])
        pieces = np.split(to_host(torch.cat(packed)), ends[:-1])
        return [
            piece.copy().view(str(part.dtype).removeprefix("torch.")).reshape(part.shape)
            for piece, part in zip(pieces, parts, strict=True)
        ]

    def smallest(self, values: Tensor, count: int) -> Tensor:
        if count > 1:
            return values.topk(count, largest=False).indices
        if self.device.type != "cpu":
            return values.argmin(dim=1, keepdim=True)
        length = values.shape[1]
        width = max(n for n in range(1, min(length, _GROUP_WIDTH) + 1) if length % n == 0)
        # On a CPU only a minimum without a position is vectorised, so narrow it down.
        groups = values.reshape(len(values), -1, width)
        group = groups.amin(dim=2).argmin(dim=1, keepdim=True)
        return group * width + groups.take_along_dim(group[..., None], dim=1).argmin(dim=2)

    def sum_by(self, groups: Tensor, rows: Tensor, n_groups: int) -> Tensor:
        return rows.new_zeros(n_groups, rows.shape[1]).index_add_(0, groups, rows)

    def mix(self, shares: Tensor, positions: Tensor, rows: Tensor) -> Tensor:
        mixed = rows.new_zeros(len(shares), rows.shape[1])
        for share, position in zip(shares.T, positions.T, strict=True):
            mixed.addcmul_(share[:, None], rows[position])
        return mixed

    def keep(self, X: Values) -> Tensor | None:
        """Move rows to the device for good, if they leave room to work."""
        size = len(X) * X.shape[1] * self.dtype.itemsize
        if self.device.type == "cpu" or 2 * size > free_bytes(self.device):
            return None
        if len(X) * X.shape[1] <= _UPLOAD_VALUES:
            return self.put(X).contiguous()
        kept = torch.empty(X.shape, dtype=self._dtype, device=self.device)
        block_rows = max(_UPLOAD_VALUES // X.shape[1], 1)
        for start in range(0, len(X), block_rows):
            kept[start : start + block_rows] = self.put(X[start : start + block_rows])
        return kept


@cache
def fused_search(device: torch.device) -> Callable[..., tuple[Tensor, Tensor]] | None:
    """Return `fused.nearest` if it runs. It needs TF32, Triton and a C compiler."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device)[0] < 8:
        return None
    try:
        from triton.runtime import driver

        from sksom._backends.array.fused import nearest

        driver.active.get_current_target()  # this compiles Triton's own C module
    except Exception as error:  # each missing tool raises another type
        warnings.warn(
            f"Triton does not run, so the search is slower: {error}", stacklevel=1
        )
        return None
    return nearest


def to_host(values: Tensor) -> Array:
    """The only way back from a device, and so the only place that waits for it."""
    if values.device.type == "cpu":
        return values.numpy(force=True)
    # NumPy asks for huge pages, and so its memory is far quicker to fill than torch's.
    out = np.empty(values.shape, str(values.dtype).removeprefix("torch."))
    torch.from_numpy(out).copy_(values)
    return out


def free_bytes(device: torch.device) -> int:
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached
