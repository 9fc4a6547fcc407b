"""ReSTMap: its parameters, its training, and the fitted map."""
