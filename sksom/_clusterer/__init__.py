"""SOMClusterer. Its tree is in `_clustering`, which the deep map uses too."""
