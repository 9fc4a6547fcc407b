"""`explore`, and the page that it returns."""

import html
import os
from numbers import Integral
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from sksom._base.estimator import PublicModule, is_auto
from sksom._explorer.listing import listing_of
from sksom._explorer.placed import placed_rows
from sksom._explorer.units import unit_tables

# A notebook that is narrower than the page shows it smaller. tan(atan2()) divides lengths.
_FRAME = """<div style="container-type: inline-size; overflow: hidden; max-width: 1330px;
aspect-ratio: 1330 / 880"><iframe style="width: 1330px; max-width: none; height: 880px;
border: 0; transform-origin: 0 0; scale: tan(atan2(100cqw, 1330px))" srcdoc="{}"></iframe>
</div>"""


class Explorer:
    """An interactive map, as `explore` returns it. A notebook shows it in place.

    Attributes
    ----------
    html : str
        The whole page, which needs no server and no network.
    """

    __module__ = PublicModule(__name__)

    def __init__(self, html: str) -> None:
        self.html = html

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to one HTML file."""
        Path(path).expanduser().write_text(self.html, "utf-8")

    def _repr_html_(self) -> str:
        return _FRAME.format(html.escape(self.html))


def explore(
    estimator: BaseEstimator,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    columns: Any = None,
    max_rows: int | str = "auto",
    title: str = "Self-organizing map",
) -> Explorer:
    """Return a map to click through, in a notebook or as one file. It needs Bokeh.

    Parameters
    ----------
    estimator : estimator
        A fitted map: alone, in one of the wrappers, at the end of a Pipeline, or as the
        best estimator of a search.
    X : array-like, data frame or images
        What `estimator` takes. A data frame may have more columns.
    y : array-like of shape (n_samples,) or label, default=None
        An outcome, or the label of such a column of X. The map opens in its colours.
        Up to 20 different whole numbers are classes, except for a regressor.
    sample_weight : array-like of shape (n_samples,) or label, default=None
        Colours, shares and comparisons follow the weights. Counts stay those of rows.
    columns : array-like, default=None
        The labels, positions or mask of the columns that the page may hold. None is all.
    max_rows : int or "auto", default="auto"
        How many rows the page lists at most, shared evenly among the units. "auto" is
        10,000, fewer beyond 30 columns, and 2000 images. 0 leaves out all rows, images and
        index labels, and the names of levels with under 10 rows. Counts, colours and
        comparisons always cover all of X.
    title : str, default="Self-organizing map"

    Returns
    -------
    Explorer

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import SOMClusterer, explore
    >>> flowers = load_iris(as_frame=True).frame
    >>> model = SOMClusterer(random_state=0).fit(flowers.drop(columns="target"))
    >>> explore(model, flowers, "target").save("flowers.html")  # doctest: +SKIP
    """
    if not is_auto(max_rows):
        check_scalar(max_rows, "max_rows", Integral, min_val=0)
    try:
        from sksom._explorer.page import render
    except ModuleNotFoundError as error:
        raise ImportError("explore needs Bokeh: pip install bokeh") from error
    placed = placed_rows(estimator, X, y, sample_weight, columns)
    listing = listing_of(placed, None if is_auto(max_rows) else int(max_rows))
    tables = unit_tables(estimator, placed, anonymous=max_rows == 0)
    return Explorer(render(placed.fitted.grid, tables, listing, str(title)))
