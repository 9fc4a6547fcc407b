"""Lay the page out with Bokeh. What a click or a choice does is in `page.js`.

Users' text reaches the page only as data, in widgets that read neither HTML nor TeX.
"""

import html
from importlib.resources import files
from typing import Any

import numpy as np
from bokeh import models, palettes
from bokeh.document import Document
from bokeh.embed import file_html
from bokeh.events import DocumentReady, ValueSubmit
from bokeh.layouts import column, row
from bokeh.plotting import figure
from bokeh.resources import INLINE

from sksom._encoding.scaling import LEAST_FLAG_VARIANCE
from sksom._explorer.listing import Listing
from sksom._explorer.units import UnitTables
from sksom._model.grid import Grid
from sksom.plot._borders import inner_borders

# Map and panel fit side by side on a screen of 1280 pixels, with its scroll bar.
_MAP_WIDTH = 500
_MAP_HEIGHT = 430
_PANEL_WIDTH = 530
_TABLE_HEIGHT = 260
_LEAST_HEIGHT = 200  # for the legend
_N_TRAITS = 12
_LINE_HEIGHT = 30
_HIGHER = "#d6604d"
_LOWER = "#4393c3"
_EMPTY = "#e8e8e8"
_MUTED = "#666666"
_SELECTED = "#ff1744"
_TOOLTIP = '<b>@heading</b><div style="white-space: pre">@shown\n@typical</div>'
_TEMPLATE = """{% block postamble %}<style>
body { box-sizing: border-box; height: auto; padding: 8px 16px; background: white }
</style>{% endblock %}"""

Parts = dict[str, Any]


def render(grid: Grid, tables: UnitTables, listing: Listing, title: str) -> str:
    parts = (
        _controls(tables, listing)
        | _map(grid, listing)
        | _comparison()
        | _rows(listing, tables)
    )
    pairs, sides = inner_borders(grid)
    contents = _plain(tables) | {
        "listing": _plain(listing),
        "pairs": list(pairs.astype(np.int32)),
        "sides": list((sides * [1, -1]).reshape(-1, 4).T.astype(np.float32, "C")),
        "palettes": {view.palette: getattr(palettes, view.palette) for view in tables.views}
        | {"levels": _level_colors(), "clusters": _cluster_colors()},
        "bars": {
            "count": _N_TRAITS,
            "line": _LINE_HEIGHT,
            "least_variance": LEAST_FLAG_VARIANCE,
            "higher": _HIGHER,
            "lower": _LOWER,
        },
    }
    script = models.CustomJS(
        args={"parts": parts, "contents": contents}, code=_script("page"), module=False
    )
    for name in ("view", "cut", "find"):
        parts[name].js_on_change("value", script)
    for name in ("show_borders", "show_tiles", "whole_clusters"):
        parts[name].js_on_change("active", script)
    parts["find"].js_on_event(ValueSubmit, script)
    parts["cells"].selected.js_on_change("indices", script)

    controls = [
        "view",
        "cut",
        "show_borders",
        "whole_clusters",
        "show_tiles",
        "find",
        "found",
    ]
    side = column(
        parts["selection"], parts["gallery"], parts["comparison"], margin=(0, 0, 0, 12)
    )
    wrapping: Parts = {"sizing_mode": "stretch_width", "styles": {"flex-wrap": "wrap"}}
    document = Document()
    document.add_root(
        column(
            row(
                _text(title, font_size="20px", font_weight="bold"),
                _text(_extent(grid, listing), color=_MUTED, padding_top="6px"),
            ),
            row(*(parts[name] for name in controls), spacing=12, **wrapping),
            row(column(parts["caption"], parts["map"]), side, **wrapping),
            parts["listed_count"],
            parts["table"],
            sizing_mode="stretch_width",
        )
    )
    document.js_on_event(DocumentReady, script)
    return file_html(document, INLINE, title, template=_TEMPLATE)


def _script(name: str) -> str:
    folder = files(__package__)
    return "".join((folder / f"{part}.js").read_text("utf-8") for part in ("text", name))


def _plain(value: Any) -> Any:
    """Turn records into dictionaries."""
    if hasattr(value, "_asdict"):
        return {name: _plain(field) for name, field in value._asdict().items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _text(text: str = "", name: str | None = None, **styles: str) -> models.Div:
    css = {key.replace("_", "-"): value for key, value in styles.items()}
    return models.Div(
        text=text, name=name, render_as_text=True, disable_math=True, styles=css
    )


def _extent(grid: Grid, listing: Listing) -> str:
    held = "no rows, only each unit's counts and means"
    if len(listing.labels) == listing.n_rows:
        held = "all of them"
    elif listing.labels:
        held = f"a sample of {len(listing.labels):,}; counts and means cover all"
    rows = f"{listing.n_rows:,} {'images' if listing.pictures else 'rows'}"
    units = f"{grid.rows} \N{MULTIPLICATION SIGN} {grid.cols} units"
    return f"{rows} on {units}. This file holds {held}."


def _controls(tables: UnitTables, listing: Listing) -> Parts:
    options: dict[str, list[Any]] = {}
    for at, view in enumerate(tables.views):
        options.setdefault(view.group, []).append((str(at), view.label))
    counts = [(str(at), str(len(cut.middles))) for at, cut in enumerate(tables.cuts)]

    def checkbox(label: str, active: bool, visible: bool) -> models.Checkbox:
        return models.Checkbox(
            label=label, active=active, visible=visible, align="end", margin=(5, 5, 10, 5)
        )

    parts: Parts = {
        "view": models.Select(
            title="Colour by", options=options, value=str(tables.first_view), width=230
        ),
        "cut": models.Select(
            title="Clusters",
            options=counts,
            value=str(tables.first_cut),
            visible=len(counts) > 1,
        ),
        "show_borders": checkbox("Borders", True, bool(counts)),
        "whole_clusters": checkbox("Select whole clusters", False, bool(counts)),
        "show_tiles": checkbox("Images", True, bool(listing.pictures)),
        "find": models.TextInput(
            title="Find an image by its name"
            if listing.pictures
            else "Find a row by its index",
            visible=bool(listing.labels),
            width=190,
        ),
        "found": _text(padding_top="25px"),
    }
    for name, widget in parts.items():
        widget.name = name
    return parts


def _map(grid: Grid, listing: Listing) -> Parts:
    x, y = (grid.coordinates() * [1, -1]).T
    reach = 3**-0.5 if grid.hexagonal else 0.5
    x_range, y_range = (-0.55, x.max() + 0.55), (y.min() - reach - 0.05, reach + 0.05)
    scale = min(_MAP_WIDTH / np.ptp(x_range), _MAP_HEIGHT / np.ptp(y_range))
    spare = max(_LEAST_HEIGHT / scale - np.ptp(y_range), 0) / 2
    plot = figure(
        name="map",
        x_range=x_range,
        y_range=(y_range[0] - spare, y_range[1] + spare),
        frame_width=max(round(scale * np.ptp(x_range)), 30),
        frame_height=max(round(scale * np.ptp(y_range)), _LEAST_HEIGHT),
        tools="tap,box_select,lasso_select,pan,wheel_zoom,reset",
        active_drag="box_select",
        active_scroll=None,
        toolbar_location="left",
        outline_line_color=None,
    )
    plot.axis.visible = plot.grid.visible = False
    plot.toolbar.logo = None
    units, blank = np.arange(grid.n_units), [""] * grid.n_units
    rows, cols = np.divmod(units, grid.cols)
    cells = models.ColumnDataSource(
        {"x": x, "y": y, "q": cols - rows // 2, "r": rows, "value": np.zeros(len(x))}
        | dict.fromkeys(["heading", "shown", "typical"], blank),
        name="cells",
    )
    mapper = models.LinearColorMapper(
        "Viridis256", low=0, high=1, nan_color=_EMPTY, name="colors"
    )
    color = {"field": "value", "transform": mapper}
    style = {
        "source": cells,
        "color": color,
        "line_width": 0.5,
        "selection_line_color": _SELECTED,
        "selection_line_width": 2.5,
        # Faded, a colour would pass for another.
        "nonselection_alpha": 1,
    }
    if grid.hexagonal:
        drawn = plot.hex_tile("q", "r", size=reach, **style)
    else:
        drawn = plot.rect("x", "y", 1, 1, **style)
    for tool in plot.tools[:3]:  # those that select
        tool.update(renderers=[drawn], mode="replace")
    plot.add_tools(models.HoverTool(renderers=[drawn], tooltips=_TOOLTIP, visible=False))

    tiles, borders, numbers, marks = (
        models.ColumnDataSource({field: [] for field in fields.split()}, name=name)
        for name, fields in [
            ("tiles", "x y url"),
            ("borders", "x0 y0 x1 y1"),
            ("numbers", "x y text"),
            ("marks", "x y"),
        ]
    )
    side = 0.7 if grid.hexagonal else 0.84
    plot.image_url("url", "x", "y", side, side, anchor="center", source=tiles)
    for line_color, width in [("white", 3.5), ("black", 1.5)]:
        plot.segment(
            "x0",
            "y0",
            "x1",
            "y1",
            source=borders,
            color=line_color,
            line_width=width,
            line_cap="round",
        )
    plot.text(
        "x",
        "y",
        "text",
        source=numbers,
        anchor="center",
        text_color="black",
        text_font_size="12px",
        text_font_style="bold",
        background_fill_color="white",
        background_fill_alpha=0.9,
        padding=2,
        border_radius=3,
    )
    for line_color, width in [("white", 6), ("black", 3)]:
        plot.scatter(
            "x",
            "y",
            source=marks,
            size=np.clip(scale, 16, 50),
            fill_color=None,
            line_color=line_color,
            line_width=width,
        )

    ticks = models.CustomJSTickFormatter(args={"colors": mapper}, code=_script("ticks"))
    legend = models.ColorBar(
        color_mapper=mapper,
        ticker=models.FixedTicker(),
        formatter=ticks,
        width=14,
        padding=6,
        major_label_text_font_size="11px",
        major_tick_line_color=None,
        major_label_policy=models.AllLabels(),
        name="legend",
    )
    plot.add_layout(legend, "right")
    plot.min_border_right = 150
    sources = {
        "cells": cells,
        "tiles": tiles,
        "borders": borders,
        "numbers": numbers,
        "marks": marks,
    }
    tickers = {"round_ticks": models.BasicTicker(), "ticks": legend.ticker}
    caption = _text(name="caption", font_weight="bold", max_width=f"{_MAP_WIDTH}px")
    return (
        sources
        | tickers
        | {"map": plot, "colors": mapper, "legend": legend, "caption": caption}
    )


def _comparison() -> Parts:
    """A line for each trait: its name, its two values, and a bar for their difference."""
    fields = ["y", "name", "short", "inside", "outside", "end", "color"]
    traits = models.ColumnDataSource({field: [] for field in fields}, name="traits")
    plot = figure(
        x_range=(-7.2, 1.05),
        y_range=(_N_TRAITS - 0.4, -1.5),
        width=_PANEL_WIDTH,
        height=_LINE_HEIGHT * (_N_TRAITS + 1),
        toolbar_location=None,
        tools="",
        outline_line_color=None,
        name="comparison",
    )
    plot.axis.visible = plot.grid.visible = False
    plot.hbar("y", 0.6, right="end", color="color", source=traits)
    font: dict[str, Any] = {"text_font_size": "13px", "text_baseline": "middle"}
    plot.text(-7.2, "y", "short", source=traits, text_color="black", **font)
    plot.text(
        -2.5,
        "y",
        "inside",
        source=traits,
        text_color="black",
        text_align="right",
        text_font_style="bold",
        **font,
    )
    plot.text(
        -1.2, "y", "outside", source=traits, text_color=_MUTED, text_align="right", **font
    )
    plot.text(
        [-2.5, -1.2, 0.75],
        -1,
        ["these", "the rest", "lower | higher"],
        text_color=_MUTED,
        text_align="right",
        **font,
    )
    lines = plot.hbar("y", 1, left=-7.2, right=1, alpha=0, source=traits)
    plot.add_tools(
        models.HoverTool(renderers=[lines], tooltips="@name", point_policy="follow_mouse")
    )
    gallery = models.Div(
        name="gallery",
        disable_math=True,
        width=_PANEL_WIDTH,
        styles={"max-height": f"{_MAP_HEIGHT}px", "overflow-y": "auto"},
    )
    selection = _text(name="selection", font_weight="bold", max_width=f"{_PANEL_WIDTH}px")
    return {
        "traits": traits,
        "comparison": plot,
        "gallery": gallery,
        "selection": selection,
    }


def _rows(listing: Listing, tables: UnitTables) -> Parts:
    fields = {"index": "index", "unit": "unit"} | (
        {"cluster": "cluster"} if tables.cuts else {}
    )
    fields |= {f"c{at}": name for at, name in enumerate(listing.names)}
    examples = {"index": listing.labels} | {
        f"c{at}": cells for at, cells in enumerate(listing.cells)
    }
    listed = models.ColumnDataSource({field: [] for field in fields}, name="listed")

    def table_column(field: str, name: str) -> models.TableColumn:
        cells = examples.get(field, np.zeros(1))
        length = max(len(text) for text in [name, *map(str, cells[:200])])
        return models.TableColumn(
            field=field,
            title=html.escape(name),  # the grid reads its headings as HTML
            width=min(24 + 7 * length, 280),
            formatter=models.StringFormatter(),
        )

    table = models.DataTable(
        source=listed,
        columns=[table_column(*pair) for pair in fields.items()],
        index_position=None,
        autosize_mode="none",
        reorderable=False,
        height=_TABLE_HEIGHT,
        sizing_mode="stretch_width",
        visible=bool(listing.labels),
        name="table",
    )
    return {
        "listed": listed,
        "table": table,
        "listed_count": _text(name="listed_count", color=_MUTED),
    }


def _level_colors() -> list[str]:
    strong, pale = palettes.Category20_20[::2], palettes.Category20_20[1::2]
    return _without_greys(
        *strong, *pale, *palettes.Category20b_20, *palettes.Category20c_20
    )


def _cluster_colors() -> list[str]:
    """These are pale, so that nobody takes them for the colours of levels."""
    pale = palettes.Category20_20[1::2]
    return _without_greys(
        *palettes.Set3_12, *pale, *palettes.Pastel2_8, *palettes.Pastel1_9
    )


def _without_greys(*colors: str) -> list[str]:
    """Grey is for units that have no value."""
    return [color for color in colors if not color[1:3] == color[3:5] == color[5:7]]
