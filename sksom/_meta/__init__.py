"""Meta-estimators, which fit a map and build on it."""
