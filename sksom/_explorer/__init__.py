"""The interactive map: its contents as arrays, and a Bokeh page that shows them."""
