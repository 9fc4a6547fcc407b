"""What the wrappers share, and finding the map inside an estimator."""
