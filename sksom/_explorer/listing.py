"""The rows that the page lists, and those that it can look up."""

import base64
import io
import os
from datetime import timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sksom._base.types import Array
from sksom._encoding.cells import is_null, labels_of
from sksom._explorer.placed import Images, PlacedRows
from sksom._images.thumbnails import thumbnails
from sksom._input.containers import by_position, is_frame, is_pandas, pick_rows
from sksom._input.frames import label_text

# What a page lists under max_rows="auto".
_MOST_ROWS = 10_000
_MOST_CELLS = 300_000
_MOST_IMAGES = 2000
# The index that finds rows which are not listed.
_MOST_LABELS = 100_000
_MOST_POSITIONS = 1_000_000
_LONGEST_TEXT = 200
_DIGITS = 6
_THUMBNAIL_PIXELS = 96
_NOVEL_SHARE = 0.1
_MIDNIGHT = " 00:00:00"


class Lookup(NamedTuple):
    labels: list[str] | None  # None if they count up from 0
    units: Array


class Listing(NamedTuple):
    n_rows: int  # of X
    labels: list[str]  # from the index
    label_ranks: Array | None
    units: Array
    names: list[str]
    cells: list[Array | list[str]]  # for each name
    ranks: list[Array | None]  # the order of cells that are text but stand for quantities
    lookup: Lookup | None  # of all rows, unless all are listed or they are too many
    pictures: list[str] | None = None  # as data URLs
    tiles: Array | None = None  # for each unit which picture stands for it, or -1


def listing_of(placed: PlacedRows, max_rows: int | None) -> Listing:
    n_rows, images = len(placed.units), placed.images
    if max_rows is None:
        fitting = _MOST_CELLS // max(len(placed.positions), 1)
        max_rows = _MOST_IMAGES if images else min(_MOST_ROWS, fitting)
    rows = _sample(placed, max_rows)
    named = _named_cells(placed, rows) if len(rows) else []
    cells = [_shown(values) for _, values in named]
    quantities = {
        column.name: column.values[rows].tolist()
        for column in [*placed.columns, *filter(None, [placed.extra])]
        if column.column_type.kind != "category"
    }
    listing = Listing(
        n_rows,
        _labels(placed, rows),
        None
        if images and images.paths is not None
        else _ranks(_index(placed, rows).tolist()),
        placed.units[rows].astype(np.int32),
        [name for name, _ in named],
        cells,
        [
            _ranks(values, quantities.get(name)) if isinstance(shown, list) else None
            for (name, values), shown in zip(named, cells, strict=True)
        ],
        _lookup(placed) if 0 < len(rows) < n_rows else None,
    )
    if not images or not len(rows):
        return listing
    tiles = np.where(
        np.isin(images.exemplars, rows), rows.searchsorted(images.exemplars), -1
    )
    return listing._replace(pictures=_pictures(images, rows), tiles=tiles)


def _sample(placed: PlacedRows, count: int) -> Array:
    """Take the most novel rows, and then a random row of each unit, a second, and so on."""
    units, images = placed.units, placed.images
    chances = np.random.default_rng(0).random(len(units))
    if images:
        chances[images.exemplars[images.exemplars >= 0]] = 0
    order = np.argsort(units + chances / 2)
    turns = np.empty(len(units))
    turns[order] = np.arange(len(order)) - np.searchsorted(units[order], units[order])
    turns[np.argsort(-placed.novelty)[: int(_NOVEL_SHARE * count)]] = -1
    return np.sort(np.argsort(turns + chances / 2)[:count])


def _labels(placed: PlacedRows, rows: Array) -> list[str]:
    if placed.images and placed.images.paths is not None:
        # Without the folder that all share, which would tell of the sender's disk.
        paths = [os.path.abspath(path) for path in placed.images.paths]
        shared = os.path.commonpath(list(map(os.path.dirname, paths)))
        return _texts([paths[row][len(shared) :].lstrip(os.sep) for row in rows])
    labels = _index(placed, rows)
    if labels.dtype.kind == "f":  # in their own precision
        labels = labels.astype(str)
    return _texts(
        [", ".join(map(str, v)) if isinstance(v, tuple) else v for v in labels.tolist()]
    )


def _index(placed: PlacedRows, rows: Array) -> Any:
    return placed.X.index[rows] if _has_index(placed.X) else rows


def _has_index(X: Any) -> bool:
    return is_pandas(X) or hasattr(X, "iloc")


def _lookup(placed: PlacedRows) -> Lookup | None:
    positions, images = np.arange(len(placed.units)), placed.images
    units = placed.units.astype(
        np.uint16 if placed.fitted.grid.n_units <= 2**16 else np.int32
    )
    plain = not _has_index(placed.X) or np.array_equal(placed.X.index, positions)
    if plain and not (images and images.paths is not None):
        return Lookup(None, units) if len(units) <= _MOST_POSITIONS else None
    return Lookup(_labels(placed, positions), units) if len(units) <= _MOST_LABELS else None


def _named_cells(placed: PlacedRows, rows: Array) -> list[tuple[str, list[Any]]]:
    named = [("novelty, %", (100 * placed.novelty[rows]).round(1).tolist())]
    if placed.flagged is not None:
        named.append(("alarm", np.where(placed.flagged[rows], "yes", "").tolist()))
    if placed.images and placed.images.paths is not None and _has_index(placed.X):
        named.append(("row", placed.X.index[rows].tolist()))
    if placed.extra:
        name, column_type, values = placed.extra
        named.append((name, column_type.restore(values[rows]).tolist()))
    if not placed.positions:
        return named
    chosen = np.zeros(len(placed.units), bool)
    chosen[rows] = True
    table, labels = pick_rows(placed.table, chosen), labels_of(placed.table)
    frame = by_position(table) if is_frame(table) else None
    return named + [
        (
            label_text(labels[at]),
            table[:, at].tolist() if frame is None else frame[:, at].to_list(),
        )
        for at in placed.positions
    ]


def _shown(values: list[Any]) -> Array | list[str]:
    """Return numbers, which sort as such, or else text."""
    known = [value for value in values if not is_null(value)]
    if not all(type(v) is float or (type(v) is int and abs(v) < 2**53) for v in known):
        return _texts(values)
    return np.array(
        [np.nan if is_null(value) else _rounded(value) for value in values], float
    )


def _ranks(values: list[Any], as_read: list[float] | None = None) -> Array | None:
    """Rank quantities, with -1 for a blank. Text goes by the numbers that it spells."""
    known = [value for value in values if not is_null(value)]
    kinds: list[Any] = [Real | Decimal, timedelta]
    if not any(all(isinstance(value, kind) for value in known) for kind in kinds):
        return None if as_read is None else _ranks(as_read)
    ranks = {value: rank for rank, value in enumerate(sorted(set(known)))}
    return np.array([ranks.get(value, -1) for value in values], np.int32)


def _rounded(value: float) -> float:
    return (
        round(value, 2)
        if abs(value) >= 10 ** (_DIGITS - 2)
        else float(f"{value:.{_DIGITS}g}")
    )


def _texts(values: list[Any]) -> list[str]:
    texts = ["" if is_null(value) else str(value) for value in values]
    if all(text.endswith(_MIDNIGHT) for text in texts if text):
        texts = [text.removesuffix(_MIDNIGHT) for text in texts]
    return [t if len(t) <= _LONGEST_TEXT else t[: _LONGEST_TEXT - 1] + "…" for t in texts]


def _pictures(images: Images, rows: Array) -> list[str]:
    from PIL import Image

    pixels = thumbnails(images.samples, rows, _THUMBNAIL_PIXELS)
    pixels -= pixels.min()
    pixels *= 255 / (pixels.max() or 1)
    urls = []
    for own in pixels.round().astype(np.uint8):
        file = io.BytesIO()
        Image.fromarray(own[..., 0] if own.shape[2] == 1 else own).save(
            file, "WEBP", quality=80
        )
        urls.append("data:image/webp;base64," + base64.b64encode(file.getvalue()).decode())
    return urls
