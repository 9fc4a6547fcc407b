"""Images as samples: their layout, range and kind, and thumbnails."""
