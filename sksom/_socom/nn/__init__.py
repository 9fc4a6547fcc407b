"""SOCOM's encoders, views, loss and training. Imported only when a deep map is used."""
