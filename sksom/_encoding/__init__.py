"""Raw tables: what their columns hold, and TableEncoder."""
