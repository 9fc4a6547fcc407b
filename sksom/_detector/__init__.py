"""SOMOutlierDetector: what it takes as normal, how that is calibrated, and streams."""
