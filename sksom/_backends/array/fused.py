"""The search for nearest units as one Triton kernel, which stores no distance."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from sksom._backends.array.blocks import DenseBlock
from sksom._model.metric import Metric

_TILE_ROWS = 128
_TILE_UNITS = 64
_TILE_FEATURES = 32  # more would not fit in the 99 KB that smaller GPUs share


def nearest(
    block: DenseBlock, metric: Metric, shares: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the BMUs of float32 rows; with ``shares``, also their distances' moments."""
    rows, codebook = block.values.contiguous(), block.codebook
    (n_rows, n_features), n_units = rows.shape, len(codebook.points)
    bmus = rows.new_empty(n_rows, dtype=torch.int64)
    moments = rows.new_zeros(2, n_units, dtype=torch.float64)
    with torch.cuda.device_of(rows):
        _search[(triton.cdiv(n_rows, _TILE_ROWS),)](
            rows,
            block.lift,
            shares,
            codebook.points.contiguous(),
            codebook.norms,
            bmus,
            moments,
            n_rows,
            n_units,
            n_features,
            metric.root,
            metric.factor,
            _TILE_ROWS,
            _TILE_UNITS,
            _TILE_FEATURES,
        )
    return bmus, moments


@triton.jit(do_not_specialize=["n_rows", "n_units"])
def _search(  # type: ignore[no-untyped-def]  # Triton reads annotations itself
    rows,
    lift,
    shares,
    points,
    norms,
    bmus,
    moments,
    n_rows,
    n_units,
    n_features: tl.constexpr,
    root: tl.constexpr,
    factor: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_units: tl.constexpr,
    tile_features: tl.constexpr,
):
    places = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)
    row = tl.minimum(places, n_rows - 1)
    if shares is not None:
        share = tl.load(shares + row, places < n_rows, 0.0)[:, None]
        own = tl.zeros([tile_rows], tl.float32)
        if lift is not None:
            own += tl.load(lift + row)
        for start in range(0, n_features, tile_features):
            k = start + tl.arange(0, tile_features)[None, :]
            x = tl.load(rows + row[:, None] * n_features + k, k < n_features, 0.0)
            own += tl.sum(x * x, 1)

    least, bmu = tl.full([tile_rows], float("inf"), tl.float32), tl.zeros_like(row)
    for first in range(0, n_units, tile_units):
        lanes = first + tl.arange(0, tile_units)
        unit = tl.minimum(lanes, n_units - 1)
        products = tl.zeros([tile_rows, tile_units], tl.float32)
        for start in range(0, n_features, tile_features):
            k = start + tl.arange(0, tile_features)[None, :]
            x = tl.load(rows + row[:, None] * n_features + k, k < n_features, 0.0)
            p = tl.load(points + unit[:, None] * n_features + k, k < n_features, 0.0)
            # Three products on the tensor cores have the precision of float32.
            products = tl.dot(x, tl.trans(p), products, input_precision="tf32x3")
        partial = tl.load(norms + unit)[None, :] - 2 * products
        found, at = tl.min(partial, 1, return_indices=True)
        bmu, least = tl.where(found < least, first + at, bmu), tl.minimum(found, least)
        if shares is not None:
            squared = tl.maximum(partial + own[:, None], 0.0)
            # Fourth powers would leave the range of float32.
            distances = tl.sqrt(squared) if root else factor * squared.to(tl.float64)
            for power in tl.static_range(2):
                sums = tl.sum(share * (distances * distances if power else distances), 0)
                target = moments + power * n_units + unit
                tl.atomic_add(target, sums.to(tl.float64), lanes < n_units, sem="relaxed")
    tl.store(bmus + row, tl.minimum(bmu, n_units - 1))
